//! Process groups and their collectives. A collective is a kernel like any other, so `compile` records and replays it.
//!
//! MPI carries tensors by way of the host, and the CUDA back end hands its own to NCCL. Small messages between the
//! ranks, such as NCCL's id, go through MPI or, in a job that torchrun started, through a [`rendezvous`].

mod mpi;
mod rendezvous;
mod worker;

use super::{Collective, Input, Output, host_vec, store, watch};
use crate::backend::Array;
use crate::error::Result;
use rendezvous::Rendezvous;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use worker::{MpiWorker, Operation, PendingResult};

pub struct Group {
    pub rank: usize,
    pub size: usize,
    /// How long to wait for the other ranks.
    pub timeout: Duration,
    transport: Transport,
    /// The sums that have been started, each with the address of the buffer that is to get it.
    pending_reductions: RefCell<Vec<(usize, PendingResult)>>,
}

enum Transport {
    Mpi(MpiWorker),
    Rendezvous(Rendezvous),
}

thread_local! {
    static GROUP: RefCell<Option<Rc<Group>>> = const { RefCell::new(None) };
}

fn join(rank: usize, size: usize, timeout: Duration, transport: Transport) -> Rc<Group> {
    let group = Rc::new(Group { rank, size, timeout, transport, pending_reductions: RefCell::default() });
    GROUP.set(Some(group.clone()));
    group
}

/// Joins the job that an MPI launcher started, through the first of `libraries` that loads.
pub fn join_by_mpi(libraries: Vec<String>, timeout: Duration) -> Result<Rc<Group>> {
    let (worker, [rank, size]) = MpiWorker::start(libraries, timeout)?;
    Ok(join(rank, size, timeout, Transport::Mpi(worker)))
}

pub fn join_at(host: &str, port: u16, rank: usize, size: usize, timeout: Duration) -> Result<Rc<Group>> {
    Ok(join(rank, size, timeout, Transport::Rendezvous(Rendezvous::meet(host, port, rank, size, timeout)?)))
}

pub fn group() -> Result<Rc<Group>> {
    GROUP.with_borrow(Option::clone).ok_or_else(|| invalid!("needs a process group, and this process has left its own"))
}

/// With `is_clean`, waits for all ranks to end. Otherwise the launcher takes this rank's end for a failure, and ends them.
pub fn leave(is_clean: bool) {
    if let Some(Group { transport: Transport::Mpi(worker), .. }) = GROUP.take().as_deref() {
        worker.end(is_clean);
    }
}

pub fn timed_out(timeout: Duration) -> crate::error::Error {
    let seconds = timeout.as_secs_f64();
    invalid!(
        "the other ranks did not answer within {seconds} s, so one has died or is stuck. If it is only slow, raise timeoutSeconds"
    )
}

/// Each rank says what it is doing. Going on with different answers would hang, or mix unrelated tensors.
fn check_agreement(calls: &[String]) -> Result<()> {
    let Some(other) = calls.iter().position(|call| *call != calls[0]) else { return Ok(()) };
    bail!("every rank must make the same call, but rank 0 {} and rank {other} {}", calls[0], calls[other])
}

impl Group {
    /// Every rank's message, in the order of the ranks. `purpose` is a word, which all of them must give.
    pub fn exchange(&self, purpose: &str, message: &[u8]) -> Result<Vec<Vec<u8>>> {
        let call = format!("called {purpose}");
        let worker = match &self.transport {
            Transport::Rendezvous(rendezvous) => return rendezvous.exchange(&call, message),
            Transport::Mpi(worker) => worker,
        };
        let gather = |bytes: Vec<u8>| worker.send(call.clone(), Operation::Gather, bytes).receive();
        let lengths: Vec<usize> = bytemuck::pod_collect_to_vec(&gather(message.len().to_ne_bytes().into())?);
        let longest = lengths.iter().copied().fold(1, usize::max);
        let all = gather(message.iter().copied().chain(std::iter::repeat(0)).take(longest).collect())?;
        Ok(all.chunks(longest).zip(lengths).map(|(padded, length)| padded[..length].into()).collect())
    }
}

/// Runs a collective on a device that has no library of its own for it. MPI works on a copy, on another thread.
pub fn through_host(collective: Collective, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (group, target) = (group()?, outputs[0].expect("a collective has an output"));
    let Transport::Mpi(worker) = &group.transport else {
        ensure!(
            group.size == 1,
            "tensors on {} travel by MPI, and this job has none. Start it with mpirun",
            target.device()
        );
        let source = inputs.first().and_then(Input::as_array);
        return source.map_or(Ok(()), |source| watch::unwatched(|| store(source.into(), target)));
    };
    let (buffer, dtype) = (target.storage().buffer(), target.dtype());
    let send = |name: String, operation: Operation, source: &Array| {
        let mut bytes = host_vec(source.size() * dtype.bytes())?;
        source.device().backend().download(
            source.storage().buffer(),
            source.layout().offset * dtype.bytes(),
            &mut bytes,
        )?;
        Result::Ok(worker.send(format!("called {name} on {dtype} {:?}", source.shape()), operation, bytes))
    };
    let pending = match collective {
        Collective::StartReduce(op) => {
            let pending = send(format!("allReduce ({op:?})"), Operation::Reduce(op, dtype), target)?;
            group.pending_reductions.borrow_mut().push((buffer.address, pending));
            return Ok(());
        }
        Collective::FinishReduce => {
            let mut pending_reductions = group.pending_reductions.borrow_mut();
            let latest = pending_reductions.iter().rposition(|(address, _)| *address == buffer.address);
            pending_reductions.remove(latest.expect("it was started")).1
        }
        Collective::Broadcast { root } => send(format!("broadcast from {root}"), Operation::Broadcast(root), target)?,
        Collective::Gather => send("allGather".into(), Operation::Gather, inputs[0].array())?,
    };
    target.device().backend().upload(&pending.receive()?, buffer)
}
