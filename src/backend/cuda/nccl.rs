//! Collectives on NCCL. They run on a stream of their own, so that communication overlaps with backward.
//!
//! No collective is ever captured in a graph. NCCL needs all ranks to capture one together or none to, but each rank's
//! own shapes and memory decide whether it replays a graph. So [`super::graph`] cuts a capture at each [`Call`].

use super::driver::{check, output};
use super::libraries::{NCCL, Version};
use super::{Gpu, address};
use crate::backend::{Array, Collective, Input, ReduceOp, collective};
use crate::error::Result;
use crate::tensor::DType;
use cudarc::driver::sys::{self, CUevent, CUresult, CUstream};
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t as DataType, ncclRedOp_t as Operation, ncclUniqueId};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

fn library() -> Option<&'static Library> {
    NCCL.handle().ok()
}

/// Calls an NCCL function, whose arguments must have the types that nccl.h gives.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        library().and_then(|library| library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name)).ok())
            .ok_or_else(|| invalid!("NCCL has no {}", stringify!($name)))
            .and_then(|function| check_result(function($($argument),*)))
    };
}

fn check_result(code: c_int) -> Result<()> {
    // SAFETY: the type is nccl.h's, and it gives a static C string for any code.
    let describe = |library: &Library| unsafe {
        let describe = library.get::<unsafe extern "C" fn(c_int) -> *const c_char>("ncclGetErrorString").ok()?;
        Some(CStr::from_ptr(describe(code)).to_string_lossy().into_owned())
    };
    ensure!(code == 0, "NCCL failed: {}", library().and_then(describe).unwrap_or_default());
    Ok(())
}

pub fn version() -> Version {
    let mut packed = 0;
    // SAFETY: the type is nccl.h's, and it writes one integer.
    _ = unsafe { call!(ncclGetVersion(&mut packed => *mut c_int)) };
    super::libraries::split_version(packed as usize)
}

/// It lasts as long as the process does: destroying it would wait for the other ranks.
pub struct Nccl {
    communicator: ncclComm_t,
    stream: CUstream,
    /// For making one stream wait for the other.
    event: CUevent,
    /// Events, as addresses, that the watchdog waits for.
    watched: Sender<usize>,
    failure: Arc<OnceLock<String>>,
}

fn new_event() -> Result<CUevent> {
    // SAFETY: a context is current, and the call writes a handle.
    unsafe { output(|event| sys::cuEventCreate(event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }
}

impl Nccl {
    fn open() -> Result<Nccl> {
        NCCL.load()?;
        let (group, mut id) = (collective::group()?, ncclUniqueId { internal: [0; 128] });
        if group.rank == 0 {
            // SAFETY: the type is nccl.h's, and it writes one id.
            unsafe { call!(ncclGetUniqueId(&mut id => *mut ncclUniqueId))? };
        }
        let ids = group.exchange("a collective on CUDA", bytemuck::cast_slice(&id.internal))?;
        id.internal = bytemuck::try_pod_read_unaligned(&ids[0]).map_err(|_| invalid!("rank 0 sent no NCCL id"))?;
        let (mut communicator, [rank, size]) = (std::ptr::null_mut(), [group.rank, group.size].map(|n| n as c_int));
        // SAFETY: the types are nccl.h's, a context is current, and each call writes one handle.
        let (stream, context) = unsafe {
            call!(ncclCommInitRank(&mut communicator => *mut ncclComm_t, size => c_int, id => ncclUniqueId, rank => c_int))?;
            let (flags, most_urgent) = (sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32, i32::MIN);
            (
                output(|stream| sys::cuStreamCreateWithPriority(stream, flags, most_urgent))?,
                output(|context| sys::cuCtxGetCurrent(context))?,
            )
        };
        let ((watched, events), failure) = (channel(), Arc::<OnceLock<String>>::default());
        let watchdog = Watchdog {
            context: context as usize,
            communicator: communicator as usize,
            timeout: group.timeout,
            failure: failure.clone(),
        };
        std::thread::Builder::new()
            .spawn(move || watchdog.run(events))
            .map_err(|error| invalid!("could not start a thread: {error}"))?;
        Ok(Nccl { communicator, stream, event: new_event()?, watched, failure })
    }

    /// Once this fails, what the GPU holds must not be read: an aborted collective leaves anything.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(invalid!("{failure}")))
    }

    /// Has the watchdog abort the work queued so far if it times out.
    fn watch(&self, gpu: &Gpu) -> Result<()> {
        let event = new_event()?;
        // SAFETY: the event and the stream are live.
        check(unsafe { sys::cuEventRecord(event, gpu.stream()) })?;
        _ = self.watched.send(event as usize);
        self.check()
    }

    fn order(&self, first: CUstream, then: CUstream) -> Result<()> {
        // SAFETY: the event and the streams are live.
        unsafe {
            check(sys::cuEventRecord(self.event, first))
                .and_then(|()| check(sys::cuStreamWaitEvent(then, self.event, 0)))
        }
    }

    fn queue(&self, &Call { collective, from, to, size, dtype }: &Call) -> Result<()> {
        let bytes = size * dtype.bytes();
        let (byte, Nccl { communicator, stream, .. }) = (DataType::ncclUint8, self);
        // SAFETY: the types are nccl.h's. The arrays are contiguous, and stay allocated until the GPU's own stream has
        // been made to wait for this one.
        unsafe {
            match collective {
                Collective::StartReduce(op) => call!(ncclAllReduce(from => u64, to => u64, size => usize,
                    data_type(dtype) => DataType, operation(op) => Operation, *communicator => ncclComm_t, *stream => CUstream)),
                Collective::Broadcast { root } => {
                    call!(ncclBroadcast(from => u64, to => u64, bytes => usize, byte => DataType,
                    root as c_int => c_int, *communicator => ncclComm_t, *stream => CUstream))
                }
                _ => call!(ncclAllGather(from => u64, to => u64, bytes => usize, byte => DataType,
                    *communicator => ncclComm_t, *stream => CUstream)),
            }
        }
    }
}

/// A collective on addresses, which a captured plan keeps from one replay to the next.
pub struct Call {
    collective: Collective,
    from: u64,
    to: u64,
    size: usize,
    dtype: DType,
}

impl Call {
    pub fn run(&self, gpu: &Gpu) -> Result<()> {
        let nccl = gpu.state(Nccl::open)?;
        nccl.check()?;
        if self.collective != Collective::FinishReduce {
            nccl.order(gpu.stream(), nccl.stream)?;
            nccl.queue(self)?;
        }
        if matches!(self.collective, Collective::StartReduce(_)) {
            return Ok(());
        }
        nccl.order(nccl.stream, gpu.stream()).and_then(|()| nccl.watch(gpu))
    }
}

pub fn run(gpu: &Gpu, collective: Collective, inputs: &[Input], target: &Array) -> Result<()> {
    if gpu.existing_state::<Nccl>().is_none() {
        // NCCL takes its buffers from the driver, which cannot see that the pool has any to spare.
        target.device().empty_cache();
    }
    let source = inputs.first().map_or(target, Input::array);
    let call =
        Call { collective, from: address(source), to: address(target), size: source.size(), dtype: source.dtype() };
    if gpu.is_capturing() { super::graph::cut(gpu, call) } else { call.run(gpu) }
}

fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::F32 => DataType::ncclFloat32,
        DType::F64 => DataType::ncclFloat64,
        _ => DataType::ncclInt64,
    }
}

fn operation(op: ReduceOp) -> Operation {
    match op {
        ReduceOp::Product => Operation::ncclProd,
        ReduceOp::Max => Operation::ncclMax,
        ReduceOp::Min => Operation::ncclMin,
        _ => Operation::ncclSum,
    }
}

/// NCCL waits for a dead rank for ever, and the host with it. Aborting the communicator frees both.
struct Watchdog {
    context: usize,
    communicator: usize,
    timeout: Duration,
    failure: Arc<OnceLock<String>>,
}

impl Watchdog {
    fn run(self, events: Receiver<usize>) {
        // SAFETY: the GPU retains the context for as long as it can send events.
        unsafe { sys::cuCtxSetCurrent(self.context as sys::CUcontext) };
        for event in events.iter().map(|event| event as CUevent) {
            let deadline = Instant::now() + self.timeout;
            // SAFETY: the event is live, and only this thread has it now.
            while unsafe { sys::cuEventQuery(event) } == CUresult::CUDA_ERROR_NOT_READY {
                if Instant::now() > deadline {
                    _ = self.failure.set(collective::timed_out(self.timeout).to_string());
                    // SAFETY: the type is nccl.h's. With the failure set, no further call uses the communicator.
                    _ = unsafe { call!(ncclCommAbort(self.communicator => usize)) };
                    return;
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            // SAFETY: it is not used again.
            unsafe { sys::cuEventDestroy_v2(event) };
        }
    }
}
