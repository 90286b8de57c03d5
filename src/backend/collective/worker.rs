//! The thread that talks to MPI. It runs jobs in the order that they were sent, while the caller goes on computing.

use super::mpi::{Mpi, Request};
use super::{check_agreement, timed_out};
use crate::backend::ReduceOp;
use crate::error::Result;
use crate::tensor::DType;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

/// MPI counts in 32 bits.
const PIECE_BYTES: usize = 1 << 30;
const CALL_BYTES: usize = 128;
const ENDED: &str = "has ended";

pub enum Operation {
    Reduce(ReduceOp, DType),
    Broadcast(usize),
    Gather,
    End,
}

struct Job {
    call: String,
    operation: Operation,
    data: Vec<u8>,
    reply: Sender<Result<Vec<u8>>>,
}

#[derive(Default)]
struct Signals {
    is_awaited: AtomicBool,
    /// An operation was left unfinished, so MPI can be used no more.
    is_abandoned: AtomicBool,
}

pub struct MpiWorker {
    jobs: Sender<Job>,
    signals: Arc<Signals>,
    timeout: Duration,
}

/// A job's result, to come.
pub struct PendingResult {
    reply: Receiver<Result<Vec<u8>>>,
    signals: Arc<Signals>,
    timeout: Duration,
}

impl PendingResult {
    pub fn receive(self) -> Result<Vec<u8>> {
        self.signals.is_awaited.store(true, Relaxed);
        let reply = self.reply.recv_timeout(self.timeout);
        self.signals.is_awaited.store(false, Relaxed);
        reply.unwrap_or_else(|_| {
            self.signals.is_abandoned.store(true, Relaxed);
            Err(timed_out(self.timeout))
        })
    }
}

impl MpiWorker {
    pub fn start(libraries: Vec<String>, timeout: Duration) -> Result<(MpiWorker, [usize; 2])> {
        let ((jobs, inbox), (started, start), signals) = (channel(), channel(), Arc::<Signals>::default());
        let shared = signals.clone();
        let serve = move || match Mpi::start(&libraries) {
            Ok((mpi, place @ [rank, size])) => {
                _ = started.send(Ok(place));
                MpiThread { mpi, rank, size, signals: shared }.serve(inbox);
            }
            Err(error) => _ = started.send(Err(error)),
        };
        let thread = std::thread::Builder::new().name("weft-mpi".into()).stack_size(8 << 20);
        thread.spawn(serve).map_err(|error| invalid!("could not start a thread: {error}"))?;
        let place = start.recv_timeout(timeout).map_err(|_| timed_out(timeout))??;
        Ok((MpiWorker { jobs, signals, timeout }, place))
    }

    /// `call` says what this rank asked for, and must be the same on all.
    pub fn send(&self, call: String, operation: Operation, data: Vec<u8>) -> PendingResult {
        let (sender, reply) = channel();
        _ = self.jobs.send(Job { call, operation, data, reply: sender });
        PendingResult { reply, signals: self.signals.clone(), timeout: self.timeout }
    }

    /// A clean end has no timeout: one rank may well go on alone, to evaluate or to save.
    pub fn end(&self, is_clean: bool) {
        self.signals.is_abandoned.fetch_or(!is_clean, Relaxed);
        let timeout = if self.signals.is_abandoned.load(Relaxed) { Duration::from_secs(1) } else { Duration::MAX };
        _ = PendingResult { timeout, ..self.send(ENDED.into(), Operation::End, Vec::new()) }.receive();
    }
}

struct MpiThread {
    mpi: Mpi,
    rank: usize,
    size: usize,
    signals: Arc<Signals>,
}

impl MpiThread {
    fn serve(self, inbox: Receiver<Job>) {
        for Job { call, operation, data, reply } in inbox {
            if !matches!(operation, Operation::End) {
                _ = reply.send(
                    self.calls(&call).and_then(|all| check_agreement(&all)).and_then(|()| self.run(operation, data)),
                );
                continue;
            }
            // A rank that is still making calls gets an error for each, until it ends too.
            let mut rounds = std::iter::repeat_with(|| self.calls(ENDED));
            let last = rounds.find(|round| round.as_ref().map_or(true, |all| check_agreement(all).is_ok()));
            let finished = if matches!(last, Some(Ok(_))) { self.mpi.finalize() } else { Ok(()) };
            _ = reply.send(finished.map(|()| Vec::new()));
            return;
        }
    }

    fn calls(&self, own: &str) -> Result<Vec<String>> {
        let all = self.run(Operation::Gather, format!("{own:CALL_BYTES$.CALL_BYTES$}").into())?;
        Ok(all.chunks(CALL_BYTES).map(|text| String::from_utf8_lossy(text).trim_end().into()).collect())
    }

    fn run(&self, operation: Operation, data: Vec<u8>) -> Result<Vec<u8>> {
        self.check_usable()?;
        let share = data.len();
        // After a failure MPI may still be using the data, so it is freed only on success.
        let mut data =
            ManuallyDrop::new(if matches!(operation, Operation::Gather) { self.spread(data)? } else { data });
        for piece in data.chunks_mut(PIECE_BYTES) {
            // SAFETY: the piece is under 2 GiB, and is left alone until the request is done, or else for ever.
            let request = unsafe {
                match operation {
                    Operation::Reduce(op, dtype) => self.mpi.reduce(piece, op, dtype),
                    Operation::Broadcast(root) => self.mpi.broadcast(piece, root),
                    _ => self.mpi.gather(piece, share),
                }
            };
            request
                .and_then(|request| self.finish(request))
                .inspect_err(|_| self.signals.is_abandoned.store(true, Relaxed))?;
        }
        Ok(ManuallyDrop::into_inner(data))
    }

    /// Room for every rank's data, with this rank's in its place.
    fn spread(&self, own: Vec<u8>) -> Result<Vec<u8>> {
        let total = own.len() * self.size;
        ensure!(total <= PIECE_BYTES, "MPI can gather at most {PIECE_BYTES} bytes in one call, got {total}");
        let mut all = crate::backend::host_vec(total)?;
        all[self.rank * own.len()..][..own.len()].copy_from_slice(&own);
        Ok(all)
    }

    fn check_usable(&self) -> Result<()> {
        ensure!(
            !self.signals.is_abandoned.load(Relaxed),
            "the process group has failed earlier, and can be used no more"
        );
        Ok(())
    }

    /// Polls flat out only while the caller has nothing better to do with the core, and the wait is short.
    fn finish(&self, mut request: Request) -> Result<()> {
        let began = Instant::now();
        while !self.mpi.is_done(&mut request)? {
            self.check_usable()?;
            match self.signals.is_awaited.load(Relaxed) && began.elapsed() < Duration::from_secs(2) {
                true => std::thread::yield_now(),
                false => std::thread::sleep(Duration::from_micros(200)),
            }
        }
        Ok(())
    }
}
