//! The exports behind `compile` and `profile`. A recording lives here, under a number, while its JS owner does.

use super::guarded;
use super::host::{Host, Weak};
use super::mailbox::{self, Arguments};
use super::protocol::ReplayOutcome;
use super::store::{self, Handle};
use crate::autograd::{Tensor, mode};
use crate::compile::{Arena, Failure, Plan, Trace, profile, recorder};
use crate::error::Result;
use crate::ops::argument::parse;
use napi::{JsValue, Unknown};
use napi_derive::napi;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

struct Recording {
    trace: Trace,
    /// The handles of the trace's outside tensors.
    handles: Vec<Handle>,
    /// See [`Trace::accumulating`].
    accumulating: Vec<Tensor>,
    plan: RefCell<Option<Plan>>,
    /// Shared with the other recordings of its function.
    arena: Rc<RefCell<Arena>>,
}

thread_local! {
    static RECORDINGS: RefCell<BTreeMap<u32, (Weak, Rc<Recording>)>> = const { RefCell::new(BTreeMap::new()) };
    static NUMBERS_USED: Cell<u32> = const { Cell::new(0) };
    /// In the recording under way: the outside tensors that it has used, and the store's count when it began.
    static CAPTURED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
    static FIRST_MADE: Cell<u64> = const { Cell::new(0) };
}

fn find(number: u32) -> Result<Rc<Recording>> {
    let found = RECORDINGS.with_borrow(|all| all.get(&number).map(|(_, recording)| recording.clone()));
    found.ok_or_else(|| invalid!("there is no recording {number}"))
}

/// Drops the recordings that `is_dead` picks. Finalizers would not run inside a synchronous loop.
pub fn sweep(host: Host, is_dead: impl Fn(u32, &Weak) -> bool) {
    let dead: Vec<_> = RECORDINGS.with_borrow_mut(|all| {
        let numbers: Vec<u32> =
            all.iter().filter(|(number, (owner, _))| is_dead(**number, owner)).map(|(n, _)| *n).collect();
        numbers.iter().filter_map(|number| all.remove(number)).collect()
    });
    dead.into_iter().for_each(|(owner, _)| host.forget(owner));
}

fn arguments() -> Result<Arguments> {
    let mut arguments = Arguments::new();
    mailbox::read_arguments(&mut arguments).map(|()| arguments)
}

fn are_in_store<'a>(handles: &[Handle], tensors: impl Iterator<Item = &'a Tensor>) -> bool {
    store::with(|store| {
        handles.iter().zip(tensors).all(|(&handle, tensor)| store.get(handle).is_ok_and(|x| x.is(tensor)))
    })
}

fn offer(tensors: Vec<Tensor>) {
    mailbox::offer(tensors.into_iter().map(Some).collect());
}

#[napi]
pub fn is_detecting_anomalies() -> bool {
    mode::get().detect_anomaly
}

/// Starts a recording. The mailbox holds the tensor arguments, and each is offered again for a new JS object:
/// that distinguishes the function's use of an argument from its use of the same tensor in a closure.
#[napi]
pub fn begin_recording() -> napi::Result<()> {
    guarded("compile", || {
        let arguments = arguments()?;
        let tensors: Vec<&Tensor> = parse(arguments.first(), "arguments")?;
        recorder::begin(&tensors);
        CAPTURED.take();
        FIRST_MADE.set(store::with(|store| store.inserted));
        offer(tensors.into_iter().cloned().collect());
        Ok(())
    })
}

#[napi]
pub fn record_call(number: u32) {
    recorder::enter_call(number);
}

/// A freed tensor is left for the op to complain about.
#[napi]
pub fn record_outside_tensor(handle: u32) {
    if let Ok(tensor) = store::with(|store| store.get(handle).cloned()) {
        recorder::add_captured(&tensor);
        CAPTURED.with_borrow_mut(|met| met.push(handle));
    }
}

#[napi]
pub fn abandon_recording() {
    recorder::abandon();
}

/// Ends the recording and returns its number. `outer` and `inner` are the handles that the caller and the function have
/// for the arguments, and `sibling` is another recording of the function, if there is one.
/// The mailbox holds the results, which are offered again as a replay would give them.
#[napi]
pub fn finish_recording(owner: Unknown, outer: Vec<u32>, inner: Vec<u32>, sibling: Option<u32>) -> napi::Result<u32> {
    guarded("compile", || {
        let (values, handles) = (arguments()?, CAPTURED.take());
        let results: Vec<&Tensor> = parse(values.first(), "results")?;
        let trace = recorder::finish(&results)?;
        let given: Result<Vec<_>> =
            store::with(|store| inner.iter().map(|&handle| store.get(handle).cloned()).collect());
        ensure!(
            are_in_store(&handles, trace.outside_tensors())
                && given.is_ok_and(|given| are_in_store(&outer, given.iter())),
            "cannot free, move or convert an argument or a tensor from outside inside compile(). Do that before the call"
        );
        offer(trace.results_from(results.iter().map(|result| result.array().clone()))?);
        let arena = sibling.map(find).transpose()?.map(|sibling| sibling.arena.clone()).unwrap_or_default();
        let recording =
            Recording { accumulating: trace.accumulating(), trace, handles, plan: RefCell::new(None), arena };
        let (number, owner) = (NUMBERS_USED.get().wrapping_add(1), Host::current()?.watch(owner.raw())?);
        NUMBERS_USED.set(number);
        RECORDINGS.with_borrow_mut(|all| all.insert(number, (owner, Rc::new(recording))));
        Ok(number)
    })
}

/// Frees the tensors made since the last recording began, except those whose handles are given.
#[napi]
pub fn free_recorded_tensors(kept: Vec<u32>) {
    store::with(|store| store.free_since(FIRST_MADE.get(), &kept));
}

#[napi]
pub fn drop_recording(number: u32) -> napi::Result<()> {
    guarded("compile", || Host::current().map(|host| sweep(host, |other, _| other == number)))
}

/// Lets go of the memory that the plans of this recording's function hold, to make room for an eager run.
#[napi]
pub fn release_plan_memory(number: u32) -> napi::Result<()> {
    guarded("compile", || {
        let arena = &find(number)?.arena;
        RECORDINGS.with_borrow(|all| {
            for (_, sibling) in all.values().filter(|(_, other)| Rc::ptr_eq(&other.arena, arena)) {
                sibling.plan.borrow_mut().iter_mut().for_each(Plan::release_memory);
            }
        });
        arena.borrow_mut().release();
        Ok(())
    })
}

#[napi(object)]
pub struct Difference {
    pub what: String,
    pub call: Option<u32>,
    pub earlier_call: Option<u32>,
}

#[napi]
pub fn compare_recordings(later: u32, earlier: u32) -> napi::Result<Option<Difference>> {
    guarded("compile", || {
        let found = find(later)?.trace.difference_from(&find(earlier)?.trace);
        Ok(found.map(|found| Difference { what: found.what, call: found.calls[0], earlier_call: found.calls[1] }))
    })
}

/// For a recording that only accumulates gradients, a number that changes when they are applied or dropped.
#[napi]
pub fn accumulation_stamp(number: u32) -> napi::Result<Option<f64>> {
    let stamp = |x: &Tensor| (x.storage().version() + x.grad().map_or(0, |grad| grad.storage().serial())) as f64;
    guarded("compile", || Ok(find(number)?.accumulating.iter().map(stamp).reduce(|a, b| a + b)))
}

/// If a recording fits the call and `replays`, replays it and offers the results. Returns a `ReplayOutcome`.
/// The mailbox holds the tensor arguments and the live numbers. After a throw it holds the failed call's number, or -1.
#[napi]
pub fn enter_recording(number: u32, replays: bool) -> napi::Result<i32> {
    let failed_at = Cell::new(None);
    let outcome = guarded("compile", || {
        let (recording, values) = (find(number)?, arguments()?);
        let Recording { trace, handles, plan, arena, .. } = &*recording;
        if !are_in_store(handles, trace.outside_tensors()) {
            return Ok(ReplayOutcome::Obsolete);
        }
        let tensors: Vec<&Tensor> = parse(values.first(), "arguments")?;
        let Some(call) = trace.bind(&tensors) else { return Ok(ReplayOutcome::DoesNotFit) };
        if !replays {
            return Ok(ReplayOutcome::MustRecord);
        }
        let mut plan = plan.borrow_mut();
        let plan = match &mut *plan {
            Some(plan) => plan,
            None => plan.insert(Plan::new(trace)?),
        };
        let results = plan.replay(trace, call, &parse::<Vec<f64>>(values.get(1), "settings")?, &mut arena.borrow_mut());
        offer(results.map_err(|Failure { error, failed_at: failed }| {
            failed_at.set(failed);
            error
        })?);
        Ok(ReplayOutcome::Replayed)
    });
    outcome.map(|outcome| outcome as i32).map_err(|mut error| {
        mailbox::with(|cells| cells[0] = failed_at.get().map_or(-1.0, |(_, call)| call.into()));
        if let Some((op, _)) = failed_at.get() {
            error.reason = error.reason.replacen("compile", op, 1);
        }
        error
    })
}

#[napi]
pub fn describe_recording(number: u32) -> napi::Result<String> {
    guarded("compile", || {
        let recording = find(number)?;
        Ok(Plan::new(&recording.trace)?.describe(&recording.trace))
    })
}

#[napi(object)]
pub struct KernelEvent {
    pub kernel: String,
    pub op: String,
    pub shapes: String,
    pub start_ms: f64,
    pub ms: f64,
    pub flops: f64,
    pub bytes: f64,
}

#[napi]
pub fn begin_profile() -> napi::Result<()> {
    guarded("profile", profile::begin)
}

#[napi]
pub fn finish_profile() -> Vec<KernelEvent> {
    let convert = |event: profile::Event| KernelEvent {
        kernel: event.kernel,
        op: event.op.into(),
        shapes: event.shapes,
        start_ms: event.start.as_secs_f64() * 1e3,
        ms: event.duration.as_secs_f64() * 1e3,
        flops: event.flops as f64,
        bytes: event.bytes as f64,
    };
    profile::finish().into_iter().map(convert).collect()
}
