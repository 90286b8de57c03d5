//! Stores a compiled function's launches as a CUDA graph, which the driver then queues in one call.
//! A function with collectives becomes several graphs, with those between them.

use super::driver::{check, output};
use super::scratch::{self, Scratch};
use super::{Cuda, Gpu, address, nccl};
use crate::backend::{Array, Backend, Buffer, Captured};
use crate::error::Result;
use cudarc::driver::sys::{self, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED};
use std::cell::RefCell;
use std::ptr;
use std::rc::Rc;
use std::time::{Duration, Instant};

struct CapturedWork {
    pieces: Vec<Piece>,
    gpu: Rc<Gpu>,
    scratch: Vec<Rc<Scratch>>,
}

enum Piece {
    Graph(Executable),
    Collective(nccl::Call),
}

/// What the capture that is under way has gathered.
#[derive(Default)]
struct Gathered {
    pieces: RefCell<Vec<Piece>>,
    /// Buffers that the pool has given up meanwhile, for want of memory.
    freed: RefCell<Vec<Buffer>>,
}

pub fn capture(cuda: &Cuda, keys: &Array, work: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Captured>> {
    // Maps that share a launch need kernels of their own, and loading those is best done outside a capture.
    cuda.dry_run(work)?;
    // Only a capture shows what scratch the kernels need. If other graphs have some to share, it is made again on that.
    let mut captured = capture_on(cuda, keys, &[], work)?;
    if let Some(parts) = scratch::share(&captured.gpu, &mut captured.scratch)? {
        let mut again = capture_on(cuda, keys, &parts, work)?;
        again.scratch.append(&mut captured.scratch);
        captured = again;
    }
    Ok(Box::new(captured))
}

/// Kernels borrow from `lent` first. The result holds whatever else they have borrowed.
fn capture_on(
    cuda: &Cuda,
    keys: &Array,
    lent: &[Buffer],
    work: &mut dyn FnMut() -> Result<()>,
) -> Result<CapturedWork> {
    let (gpu, device) = (cuda.gpu()?, keys.device());
    let gathered = gpu.state(|| Ok(Gathered::default()))?;
    // With the cache empty now, what is in it afterwards is what the kernels borrowed.
    device.empty_cache();
    let last = device.lending(lent, || record(gpu, address(keys), || gpu.trials.paused(|| cuda.batch(work))));
    let (mut pieces, freed) = (gathered.pieces.take(), gathered.freed.take());
    freed.iter().filter(|buffer| !lent.contains(buffer)).for_each(|&buffer| cuda.free(buffer));
    pieces.extend(last?.map(Piece::Graph));
    ensure!(freed.is_empty(), "memory ran short on {device}");
    Ok(CapturedWork { pieces, gpu: gpu.clone(), scratch: Scratch::take_cached(device) })
}

/// Ends the graph that is being captured with `call`, and begins the next.
pub fn cut(gpu: &Gpu, call: nccl::Call) -> Result<()> {
    let graph = end(gpu);
    begin(gpu)?;
    let pieces = graph?.map(Piece::Graph).into_iter().chain([Piece::Collective(call)]);
    gpu.state(|| Ok(Gathered::default())).map(|gathered| gathered.pieces.borrow_mut().extend(pieces))
}

/// Freeing waits for the stream, which a capture forbids. Captured kernels may use the buffer, so the capture fails.
pub fn free_afterwards(gpu: &Gpu, buffer: Buffer) {
    gpu.existing_state::<Gathered>().expect("`capture` made it").freed.borrow_mut().push(buffer);
}

/// How long some runs of `work` take on the GPU. In a graph, the host's part in a launch does not count.
pub fn time(gpu: &Gpu, work: impl Fn() -> Result<()>) -> Result<Duration> {
    const RUNS: usize = 8;
    work()?;
    let Some(graph) = record(gpu, 0, || (0..RUNS).try_for_each(|_| work()))? else { return Ok(Duration::ZERO) };
    let once = || {
        let began = Instant::now();
        graph.launch(gpu).and_then(|()| gpu.wait()).map(|()| began.elapsed())
    };
    (0..3).try_fold(Duration::MAX, |fastest, _| once().map(|time| time.min(fastest)))
}

/// What `work` launches after its last cut.
fn record(gpu: &Gpu, keys: u64, work: impl FnOnce() -> Result<()>) -> Result<Option<Executable>> {
    /// Ends the capture even if `work` fails or panics.
    struct Abandon<'a>(&'a Gpu);
    impl Drop for Abandon<'_> {
        fn drop(&mut self) {
            if self.0.captured_keys.take().is_some() {
                _ = end(self.0);
            }
        }
    }
    begin(gpu)?;
    let _abandon = (gpu.captured_keys.set(Some(keys)), Abandon(gpu));
    work()?;
    gpu.captured_keys.set(None);
    end(gpu)
}

fn begin(gpu: &Gpu) -> Result<()> {
    // SAFETY: the stream is live. The relaxed mode lets the pool allocate meanwhile.
    check(unsafe { sys::cuStreamBeginCapture_v2(gpu.stream(), CU_STREAM_CAPTURE_MODE_RELAXED) })
}

/// `None` if nothing was launched.
fn end(gpu: &Gpu) -> Result<Option<Executable>> {
    // SAFETY: each call writes its one result, and the graph is destroyed once its executable copy has been made.
    unsafe {
        let (graph, mut nodes) = (output(|graph| sys::cuStreamEndCapture(gpu.stream(), graph))?, 0);
        let instantiate =
            || output(|executable| sys::cuGraphInstantiateWithFlags(executable, graph, 0)).map(Executable);
        let counted = check(sys::cuGraphGetNodes(graph, ptr::null_mut(), &mut nodes));
        let executable = counted.and_then(|()| (nodes > 0).then(instantiate).transpose());
        sys::cuGraphDestroy(graph);
        executable
    }
}

struct Executable(sys::CUgraphExec);

impl Executable {
    fn launch(&self, gpu: &Gpu) -> Result<()> {
        // SAFETY: the graph and the stream are live, and the caller keeps the operands so.
        check(unsafe { sys::cuGraphLaunch(self.0, gpu.stream()) })
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver keeps one that is running until it ends.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

impl Captured for CapturedWork {
    fn launch(&self) -> Result<()> {
        self.gpu.bind()?;
        // Any of its kernels may report a fault.
        self.gpu.fault();
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Graph(graph) => graph.launch(&self.gpu),
            Piece::Collective(call) => call.run(&self.gpu),
        })
    }
}

impl Drop for CapturedWork {
    fn drop(&mut self) {
        if self.gpu.bind().is_err() {
            // The driver has shut down, and its graphs with it.
            std::mem::forget(std::mem::take(&mut self.pieces));
        }
    }
}
