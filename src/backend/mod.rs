//! The seam between ops and hardware: work is described as a [`Kernel`], and [`dispatch`] hands it to a [`Backend`].

mod array;
pub mod builtin;
pub mod collective;
mod copy;
#[cfg(feature = "cpu")]
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;
mod fault;
mod generator;
mod kernel;
mod pool;
pub mod recording;
pub mod registered;
mod settings;
mod storage;
pub mod trial;
pub mod warning;
pub mod watch;
#[cfg(feature = "webgpu")]
pub mod webgpu;

pub use crate::expr::random::Stream;
pub use array::Array;
pub use builtin::Finding;
pub use copy::{host_vec, store};
pub use device::{Device, Pressure, set_reclaimer};
pub use fault::Fault;
pub use generator::{Generator, next_stream};
pub use kernel::*;
pub use pool::{MemoryBudget, MemoryStats};
pub use settings::Settings;
pub use storage::Storage;

use crate::error::Result;
use crate::tensor::DType;

/// A block of device memory. What `address` means is up to the back end that allocated it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Buffer {
    pub address: usize,
    pub bytes: usize,
}

pub trait Backend {
    /// Refuses a tensor that it could not hold however much memory were free.
    fn check_size(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }
    /// `None` when the device is out of memory. `bytes` is never 0.
    fn allocate(&self, bytes: usize) -> Option<Buffer>;
    /// Takes a buffer from `allocate`, once, after its last use.
    fn free(&self, buffer: Buffer);
    /// Copies `bytes` to the start of `buffer`.
    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()>;
    /// Fills `into` from byte `offset` of `buffer`, after all work queued so far.
    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()>;
    /// Queues what `download` does, for `bytes` bytes. Later work and `free` do not change what it reads.
    fn begin_download(&self, buffer: Buffer, offset: usize, bytes: usize) -> Result<Box<dyn Download>> {
        let mut copy = host_vec(bytes)?;
        self.download(buffer, offset, &mut copy)?;
        Ok(Box::new(copy))
    }
    fn synchronize(&self) -> Result<()>;
    fn budget(&self) -> MemoryBudget {
        MemoryBudget::default()
    }
    /// Whether it computes on the host's own processor, in the host's memory.
    fn is_software(&self) -> bool {
        false
    }
    /// Ops that would take float64 only for its precision take this.
    fn widest_float(&self) -> DType {
        DType::F64
    }
    /// How many arrays a compiled function may fuse into one kernel.
    fn most_arrays(&self) -> usize {
        usize::MAX
    }
    /// Whether [`Kernel::CrossEntropyBackward`] can work in place. A language model's logits are its largest tensor.
    fn overwrites_logits(&self) -> bool {
        false
    }
    /// Its kernels are fastest on rows whose length is a multiple of this, so an op may pad its own temporaries to it.
    fn row_multiple(&self) -> usize {
        1
    }
    /// Calls `work`. The kernels that it runs may be held back until it ends, so that several can share a launch.
    fn batch(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        work()
    }
    /// Whether it has a fused kernel, and that kernel's backward, for `dtype`. It lists those that it has,
    /// so that a new kernel is decomposed until it says otherwise. Required kernels are never asked about.
    fn supports(&self, kernel: &Kernel, dtype: DType) -> bool;
    /// Runs a kernel on operands that keep the contract of [`Kernel::contract`].
    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()>;

    /// Whether it implements [`Backend::capture`]. Without that, a compiled function calls `run` for each kernel.
    fn can_capture(&self) -> bool {
        false
    }

    /// Stores the launches that `work` makes, without running them, so that they can all be launched at once.
    ///
    /// - `work` calls `run` and nothing else. The same kernels have just run on the same buffers, so all is compiled.
    /// - Each [`Stream`] in them is `[n, 0]`. Its real key is row `n` of `keys`, int32 `[streams, 2]`,
    ///   which the kernel must read when it runs. Other numbers that change reach a Map as 0-d float64 arrays.
    /// - Both are rewritten by `upload` before each launch, which must be ordered after the launch before.
    /// - The operands outlive its last launch. Any other memory that `run` uses meanwhile, the capture must keep.
    /// - After an error nothing has run, and the device works as before.
    fn capture(&self, _keys: &Array, _work: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Captured>> {
        bail!("this device cannot capture its work")
    }
}

/// A copy to the host that is under way. It may be dropped at any time.
pub trait Download {
    /// Fills `into` and gives true if the bytes have arrived. It never waits.
    fn poll(&mut self, into: &mut [u8]) -> Result<bool>;
}

impl Download for Vec<u8> {
    fn poll(&mut self, into: &mut [u8]) -> Result<bool> {
        into.copy_from_slice(self);
        Ok(true)
    }
}

/// Launches stored by [`Backend::capture`], such as a CUDA graph.
pub trait Captured {
    /// Queues them all, as if by `run`.
    fn launch(&self) -> Result<()>;
}

/// What a back end answers when it is given a fused kernel that it does not support.
pub fn unsupported(kernel: &Kernel) -> Result<()> {
    bail!("internal error in Weft: this device has no {} kernel", kernel.name())
}

/// The one way that work reaches a device.
#[inline]
pub fn dispatch(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let mut arrays = inputs.iter().filter_map(Input::as_array).chain(outputs.iter().copied().flatten());
    let Some(device) = arrays.next().map(Array::device) else { return Ok(()) };
    if let Some(other) = arrays.find(|array| array.device() != device) {
        bail!("tensors must be on one device, got {device} and {}. Move one with to()", other.device());
    }
    if outputs.iter().flatten().all(|output| output.size() == 0) {
        return Ok(());
    }
    if kernel::is_checking() {
        kernel::check(kernel, inputs, outputs)?;
    }
    if watch::is_on() {
        return watch::run(kernel, inputs, outputs);
    }
    device.backend().run(kernel, inputs, outputs)
}
