//! The CUDA back end. Kernels are compiled as they are first needed, and queued on one stream for each GPU.

pub mod compiler;
mod cudnn;
pub mod driver;
mod fused;
mod gpu;
mod launch;
pub mod libraries;
mod steps;

pub use compiler::{Define, Source};
pub use gpu::Gpu;
pub use launch::{Argument, Arguments, Function, Grid, address};

#[allow(unused_imports)]
pub(crate) use compiler::source;

use super::{Backend, Buffer, Input, Kernel, Output};
use crate::error::Result;
use crate::tensor::DType;
use cudarc::driver::sys;
use driver::{Properties, check, output};
use std::cell::OnceCell;

pub struct Cuda {
    properties: Properties,
    /// Opened on first use, since a context takes time and GPU memory.
    gpu: OnceCell<Gpu>,
}

impl Cuda {
    pub fn new(properties: Properties) -> Cuda {
        Cuda { properties, gpu: OnceCell::new() }
    }

    /// The GPU, bound to this thread.
    fn gpu(&self) -> Result<&Gpu> {
        let gpu = match self.gpu.get() {
            Some(gpu) => gpu,
            None => Gpu::open(&self.properties).map(|gpu| self.gpu.get_or_init(|| gpu))?,
        };
        gpu.bind().map(|()| gpu)
    }
}

impl Backend for Cuda {
    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        self.gpu().ok()?;
        // SAFETY: a context is current, and the call writes an address.
        let address = unsafe { output(|address| sys::cuMemAlloc_v2(address, bytes)) }.ok()?;
        Some(Buffer { address: address as usize, bytes })
    }

    fn free(&self, buffer: Buffer) {
        if self.gpu().and_then(Gpu::wait).is_ok() {
            // SAFETY: the buffer came from `allocate`, and no queued work can still use it.
            unsafe { sys::cuMemFree_v2(buffer.address as u64) };
        }
    }

    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        let gpu = self.gpu()?;
        // SAFETY: the source stays borrowed until the wait below has ended the copy.
        check(unsafe {
            sys::cuMemcpyHtoDAsync_v2(buffer.address as u64, bytes.as_ptr().cast(), bytes.len(), gpu.stream())
        })?;
        gpu.wait()
    }

    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        let gpu = self.gpu()?;
        gpu.read((buffer.address + offset) as u64, into)?;
        gpu.check_fault()
    }

    fn synchronize(&self) -> Result<()> {
        if self.gpu.get().is_none() {
            return Ok(());
        }
        let gpu = self.gpu()?;
        gpu.wait()?;
        gpu.check_fault()
    }

    fn supports(&self, _kernel: &Kernel, dtype: DType) -> bool {
        fused::supports(dtype)
    }

    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        fused::run(self.gpu()?, kernel, inputs, outputs)
    }
}
