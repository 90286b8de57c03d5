//! Training across processes. A collective is a kernel like any other, so `compile` records and replays it.
//!
//! MPI carries tensors by way of the host, and the CUDA back end hands its own to NCCL. Small messages between the
//! ranks, such as NCCL's id, go through MPI or, in a job that torchrun started, through a [`rendezvous`].

pub mod averaging;
mod courier;
mod mpi;
mod rendezvous;

use crate::backend::{Collective, Input, Output};
use crate::error::Result;
use crate::tensor::Array;
use courier::{Courier, Parcel, Work};
use rendezvous::Rendezvous;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

pub struct Group {
    pub rank: usize,
    pub size: usize,
    /// How long to wait for the other ranks.
    pub timeout: Duration,
    link: Link,
    /// The sums that have been started, each with the address of the buffer that is to get it.
    under_way: RefCell<Vec<(usize, Parcel)>>,
}

enum Link {
    Mpi(Courier),
    Rendezvous(Rendezvous),
}

thread_local! {
    static GROUP: RefCell<Option<Rc<Group>>> = const { RefCell::new(None) };
}

fn join(rank: usize, size: usize, timeout: Duration, link: Link) -> Rc<Group> {
    let group = Rc::new(Group { rank, size, timeout, link, under_way: RefCell::default() });
    GROUP.set(Some(group.clone()));
    group
}

/// Joins the job that an MPI launcher started, through the first of `libraries` that loads.
pub fn join_by_mpi(libraries: Vec<String>, timeout: Duration) -> Result<Rc<Group>> {
    let (courier, [rank, size]) = Courier::start(libraries, timeout)?;
    Ok(join(rank, size, timeout, Link::Mpi(courier)))
}

pub fn join_at(host: &str, port: u16, rank: usize, size: usize, timeout: Duration) -> Result<Rc<Group>> {
    Ok(join(rank, size, timeout, Link::Rendezvous(Rendezvous::meet(host, port, rank, size, timeout)?)))
}

pub fn group() -> Result<Rc<Group>> {
    GROUP.with_borrow(Option::clone).ok_or_else(|| invalid!("needs a process group, and this process has left its own"))
}

/// With `is_clean`, waits for all ranks to end. Otherwise the launcher takes this rank's end for a failure, and ends them.
pub fn leave(is_clean: bool) {
    if let Some(Group { link: Link::Mpi(courier), .. }) = GROUP.take().as_deref() {
        courier.end(is_clean);
    }
}

pub fn timed_out(timeout: Duration) -> crate::error::Error {
    let seconds = timeout.as_secs_f64();
    invalid!(
        "the other ranks did not answer within {seconds} s, so one has died or is stuck. If it is only slow, raise timeoutSeconds"
    )
}

/// Each rank says what it is doing. Going on with different answers would hang, or mix unrelated tensors.
fn check_agreement(doings: &[String]) -> Result<()> {
    let Some(other) = doings.iter().position(|doing| *doing != doings[0]) else { return Ok(()) };
    bail!("every rank must make the same call, but rank 0 {} and rank {other} {}", doings[0], doings[other])
}

impl Group {
    /// Every rank's message, in the order of the ranks. `purpose` is a word, which all of them must give.
    pub fn exchange(&self, purpose: &str, message: &[u8]) -> Result<Vec<Vec<u8>>> {
        let doing = format!("called {purpose}");
        let courier = match &self.link {
            Link::Rendezvous(rendezvous) => return rendezvous.exchange(&doing, message),
            Link::Mpi(courier) => courier,
        };
        let gather = |bytes: Vec<u8>| courier.send(doing.clone(), Work::Gather, bytes).receive();
        let lengths: Vec<usize> = bytemuck::pod_collect_to_vec(&gather(message.len().to_ne_bytes().into())?);
        let longest = lengths.iter().copied().fold(1, usize::max);
        let all = gather(message.iter().copied().chain(std::iter::repeat(0)).take(longest).collect())?;
        Ok(all.chunks(longest).zip(lengths).map(|(padded, length)| padded[..length].into()).collect())
    }
}

/// Runs a collective on a device that has no library of its own for it. MPI works on a copy, on another thread.
pub fn by_way_of_host(collective: Collective, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (group, target) = (group()?, outputs[0].expect("a collective has an output"));
    let Link::Mpi(courier) = &group.link else {
        ensure!(
            group.size == 1,
            "tensors on {} travel by MPI, and this job has none. Start it with mpirun",
            target.device()
        );
        let source = inputs.first().and_then(Input::as_array);
        return source
            .map_or(Ok(()), |source| crate::backend::watch::unwatched(|| crate::ops::store(source.into(), target)));
    };
    let (buffer, dtype) = (target.storage().buffer(), target.dtype());
    let send = |name: String, work: Work, source: &Array| {
        let mut bytes = crate::ops::host_vec(source.size() * dtype.bytes())?;
        source.device().backend().download(
            source.storage().buffer(),
            source.layout().offset * dtype.bytes(),
            &mut bytes,
        )?;
        Result::Ok(courier.send(format!("called {name} on {dtype} {:?}", source.shape()), work, bytes))
    };
    let parcel = match collective {
        Collective::StartReduce(op) => {
            let parcel = send(format!("allReduce ({op:?})"), Work::Reduce(op, dtype), target)?;
            group.under_way.borrow_mut().push((buffer.address, parcel));
            return Ok(());
        }
        Collective::FinishReduce => {
            let mut under_way = group.under_way.borrow_mut();
            let latest = under_way.iter().rposition(|(address, _)| *address == buffer.address);
            under_way.remove(latest.expect("it was started")).1
        }
        Collective::Broadcast { root } => send(format!("broadcast from {root}"), Work::Broadcast(root), target)?,
        Collective::Gather => send("allGather".into(), Work::Gather, inputs[0].array())?,
    };
    target.device().backend().upload(&parcel.receive()?, buffer)
}
