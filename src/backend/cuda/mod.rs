//! The CUDA back end. Kernels are compiled as they are first needed, and queued on one stream for each GPU.
//! The host waits for a GPU only to read from it, or to give memory back to the driver.

mod batch;
mod blas;
mod cache;
pub mod compiler;
mod cudnn;
pub mod discovery;
mod download;
pub mod driver;
mod fused;
mod gpu;
mod graph;
mod indexing;
mod launch;
pub mod libraries;
mod map;
mod matmul;
mod nccl;
mod order;
mod program;
mod reduce;
mod scratch;
mod staging;
mod steps;
#[cfg(test)]
pub(crate) mod tests;
mod walk;

pub(crate) use compiler::source;
pub use compiler::{Define, KernelSource};
pub use gpu::Gpu;
pub use launch::{Argument, Arguments, Function, Grid, address};

use super::{Backend, Buffer, Captured, Download, Input, Kernel, MemoryBudget, Output};
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use batch::Batch;
use cudarc::driver::sys;
use driver::{Properties, check, output};
use once_cell::unsync::OnceCell;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Memory that tensors leave free, for loading kernels and for the libraries' own needs.
const RESERVED_BYTES: usize = 128 << 20;

pub struct Cuda {
    properties: Properties,
    /// Opened on first use, since a context takes time and GPU memory.
    gpu: OnceCell<Rc<Gpu>>,
    is_used: Cell<bool>,
    /// `Some` while Maps are being gathered into shared launches.
    batch: RefCell<Option<Batch>>,
}

impl Cuda {
    fn new(properties: Properties) -> Cuda {
        Cuda { properties, gpu: OnceCell::new(), is_used: Cell::new(false), batch: RefCell::new(None) }
    }

    /// The GPU, bound to this thread.
    fn bound(&self) -> Result<&Rc<Gpu>> {
        self.is_used.set(true);
        let gpu = self.gpu.get_or_try_init(|| Gpu::open(&self.properties).map(Rc::new))?;
        gpu.bind().map(|()| gpu)
    }

    /// The GPU, with all the work that was asked for so far on its stream.
    fn gpu(&self) -> Result<&Rc<Gpu>> {
        let gpu = self.bound()?;
        self.batch.borrow_mut().as_mut().map_or(Ok(()), |batch| batch.launch(gpu)).map(|()| gpu)
    }

    fn capturing(&self) -> Option<&Rc<Gpu>> {
        self.gpu.get().filter(|gpu| gpu.is_capturing())
    }

    fn run_batched(&self, batch: Batch, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        /// Ends the batch even if `work` panics.
        struct End<'a>(&'a Cuda);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.batch.take();
            }
        }
        let _end = (self.batch.replace(Some(batch)), End(self));
        work().and(self.gpu().map(drop))
    }

    /// Loads the kernels that a batch of `work` would launch, and tunes its products. It changes no array.
    fn dry_run(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.run_batched(Batch::dry_run(), work)
    }
}

impl Backend for Cuda {
    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        self.bound().ok()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: a context is current, and the call writes two sizes.
        check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }).ok()?;
        free.checked_sub(bytes + RESERVED_BYTES)?;
        // SAFETY: a context is current, and the call writes an address.
        let address = unsafe { output(|address| sys::cuMemAlloc_v2(address, bytes)) }.ok()?;
        Some(Buffer { address: address as usize, bytes })
    }

    fn free(&self, buffer: Buffer) {
        if let Some(gpu) = self.capturing() {
            return graph::free_afterwards(gpu, buffer);
        }
        let _ = self.gpu().and_then(|gpu| gpu.wait());
        // SAFETY: the buffer came from `allocate`, and queued work has either ended or failed.
        unsafe { sys::cuMemFree_v2(buffer.address as u64) };
    }

    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        assert!(bytes.len() <= buffer.bytes);
        staging::upload(self.gpu()?, bytes, buffer.address as u64)
    }

    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        let gpu = self.gpu()?;
        gpu.read((buffer.address + offset) as u64, into)?;
        gpu.check_fault()
    }

    fn begin_download(&self, buffer: Buffer, offset: usize, bytes: usize) -> Result<Box<dyn Download>> {
        Ok(Box::new(download::begin(self.gpu()?, (buffer.address + offset) as u64, bytes)?))
    }

    fn synchronize(&self) -> Result<()> {
        // A failed allocation comes here even during a capture, which waiting would ruin.
        if !self.is_used.get() || self.capturing().is_some() {
            return Ok(());
        }
        let gpu = self.gpu()?;
        gpu.wait()?;
        gpu.check_fault()
    }

    /// A GPU fills memory far faster than a collection runs, and freeing any makes the host wait. Still, buffers of
    /// sizes that have gone out of use must not fill a card that other programs share.
    fn budget(&self) -> MemoryBudget {
        let memory = self.properties.memory_bytes;
        MemoryBudget { garbage_bytes: (memory / 64).min(128 << 20), garbage_share: 64, cached_bytes: memory / 4 }
    }

    fn batch(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if self.batch.borrow().is_some() { work() } else { self.run_batched(Batch::default(), work) }
    }

    fn overwrites_logits(&self) -> bool {
        true
    }

    fn row_multiple(&self) -> usize {
        8
    }

    fn can_capture(&self) -> bool {
        true
    }

    fn capture(&self, keys: &Array, work: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Captured>> {
        graph::capture(self, keys, work)
    }

    fn supports(&self, kernel: &Kernel, dtype: DType) -> bool {
        fused::supports(kernel, dtype)
    }

    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        if let (Kernel::Map(map), Some(batch)) = (kernel, self.batch.borrow_mut().as_mut()) {
            return self.bound().map(|gpu| batch.add(gpu, map, inputs, outputs));
        }
        let gpu = self.gpu()?;
        // A fused kernel may run Maps itself. Batching those would reorder them with its other launches.
        let batch = self.batch.take();
        let is_dry_run = batch.as_ref().is_some_and(|batch| batch.is_dry_run);
        let done = match kernel {
            Kernel::Matmul { .. } if is_dry_run => matmul::tune(gpu, inputs, outputs[0].expect("it has one output")),
            _ if is_dry_run => Ok(()),
            _ => run(gpu, kernel, inputs, outputs),
        };
        self.batch.replace(batch);
        done
    }
}

fn run(gpu: &Gpu, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let input = |index: usize| inputs[index].array();
    let output = || outputs[0].expect("the kernel's only output is wanted");
    match *kernel {
        Kernel::Map(map) => map::run(gpu, &map, inputs, outputs),
        Kernel::Reduce { map, op, dims } => reduce::run(gpu, &map, op, dims, inputs, output()),
        Kernel::Matmul { accumulate } => matmul::run(gpu, accumulate, inputs, output()),
        Kernel::Gather { dim } => indexing::gather(gpu, dim, input(0), input(1), output()),
        Kernel::Scatter { dim, add } => indexing::scatter(gpu, dim, add, input(0), input(1), output()),
        Kernel::Scan { op } => order::scan(gpu, op, input(0), output()),
        Kernel::Sort { descending } => order::sort(gpu, descending, input(0), output()),
        Kernel::Collective(collective) => nccl::run(gpu, collective, inputs, output()),
        Kernel::Host(_) => super::registered::run_on_cpu(&input(0).device().backend(), kernel, inputs, outputs),
        _ => fused::run(gpu, kernel, inputs, outputs),
    }
}
