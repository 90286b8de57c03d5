//! Stores a compiled function's launches as a CUDA graph, which the driver then queues in one call.

use super::driver::{check, output};
use super::{Cuda, Gpu, address};
use crate::backend::{Array, Backend, Buffer, Captured, Device};
use crate::error::Result;
use cudarc::driver::sys::{self, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED};
use std::ptr;
use std::rc::Rc;
use std::time::{Duration, Instant};

struct CudaGraph {
    executable: sys::CUgraphExec,
    gpu: Rc<Gpu>,
    /// The memory that its kernels use for their own steps.
    scratch: Vec<Buffer>,
    device: Device,
}

pub fn capture(cuda: &Cuda, keys: &Array, work: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Captured>> {
    let (gpu, device) = (cuda.gpu()?, keys.device().clone());
    // Maps that share a launch need kernels of their own, and loading those is best done outside a capture.
    cuda.dry_run(work)?;
    // With the cache empty now, what is in it afterwards is what the kernels borrowed.
    device.empty_cache();
    let capturing = StreamCapture::begin(gpu, address(keys))?;
    cuda.batch(work)?;
    let executable = capturing.end()?;
    Ok(Box::new(CudaGraph { executable, gpu: gpu.clone(), scratch: device.take_cached(), device }))
}

/// How long some runs of `work` take on the GPU. In a graph, the host's part in a launch does not count.
pub fn time(gpu: &Gpu, work: impl Fn() -> Result<()>) -> Result<Duration> {
    const RUNS: usize = 8;
    work()?;
    let capturing = StreamCapture::begin(gpu, 0)?;
    (0..RUNS).try_for_each(|_| work())?;
    let executable = capturing.end()?;
    let once = || {
        let began = Instant::now();
        // SAFETY: the graph and the stream are live, and the caller keeps the operands so.
        check(unsafe { sys::cuGraphLaunch(executable, gpu.stream()) })
            .and_then(|()| gpu.wait())
            .map(|()| began.elapsed())
    };
    let fastest = (0..3).try_fold(Duration::MAX, |fastest, _| once().map(|time| time.min(fastest)));
    // SAFETY: it has ended, and is not used again.
    unsafe { sys::cuGraphExecDestroy(executable) };
    fastest
}

/// A stream that is being captured. Dropping this ends the capture, also after an error.
struct StreamCapture<'a>(&'a Gpu);

impl<'a> StreamCapture<'a> {
    fn begin(gpu: &'a Gpu, keys: u64) -> Result<Self> {
        // SAFETY: the stream is live. The relaxed mode lets the pool allocate meanwhile.
        check(unsafe { sys::cuStreamBeginCapture_v2(gpu.stream(), CU_STREAM_CAPTURE_MODE_RELAXED) })?;
        gpu.captured_keys.set(Some(keys));
        Ok(StreamCapture(gpu))
    }

    fn end(&self) -> Result<sys::CUgraphExec> {
        self.0.captured_keys.set(None);
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is being captured, and the graph is destroyed once its executable copy has been made.
        unsafe {
            check(sys::cuStreamEndCapture(self.0.stream(), &mut graph))?;
            let executable = output(|executable| sys::cuGraphInstantiateWithFlags(executable, graph, 0));
            sys::cuGraphDestroy(graph);
            executable
        }
    }
}

impl Drop for StreamCapture<'_> {
    fn drop(&mut self) {
        if self.0.captured_keys.get().is_some()
            && let Ok(executable) = self.end()
        {
            // SAFETY: it was just made, and nothing else has it.
            unsafe { sys::cuGraphExecDestroy(executable) };
        }
    }
}

impl Captured for CudaGraph {
    fn launch(&self) -> Result<()> {
        self.gpu.bind()?;
        // Any of its kernels may report a fault.
        self.gpu.fault();
        // SAFETY: the graph and the stream are live, and the caller keeps the operands so.
        check(unsafe { sys::cuGraphLaunch(self.executable, self.gpu.stream()) })?;
        self.gpu.existing_state::<super::nccl::Nccl>().map_or(Ok(()), |nccl| nccl.watch(&self.gpu))
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: it is not used again, and the driver keeps one that is running until it ends.
            unsafe { sys::cuGraphExecDestroy(self.executable) };
        }
        self.scratch.drain(..).for_each(|buffer| self.device.release(buffer));
    }
}
