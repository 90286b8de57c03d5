//! Decides when to make V8 collect garbage, so that tensors are freed even in a loop that never yields.
//!
//! V8 cannot see tensor memory, so it would not collect in time by itself. A minor collection costs some tens of
//! microseconds, and finds nearly all dead tensors. A major one stops the program for about a millisecond for each MB
//! of its JS heap, and runs only when it can pay.

use super::copies;
use super::host::{Host, Reply};
use super::protocol::Request;
use super::store::{self, Promoted};
use crate::backend::{Device, MemoryBudget, Pressure};
use crate::error::Result;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Tensors handed to JS between two minor collections, however small they are.
const MOST_YOUNG: usize = 2048;
/// Tensors promoted between two major collections, beyond as many as outlived the last.
const MOST_PROMOTED: usize = 50_000;
/// Major collections may take a tenth of the time, and save up this much.
const MOST_CREDIT: Duration = Duration::from_millis(300);

/// Saved time is spent only on more garbage than this. A major collection promotes the tensors in use at the time, so
/// a loop over tensors of a few MB would otherwise set off one at every step.
const WORTH_CREDIT: usize = 32 << 20;

/// A major collection is forced only for tensor memory of at least the JS heap's size divided by this.
const HEAP_SHARE: usize = 8;
/// In a smaller JS heap, a major collection is short enough to run on a guess that a long-lived tensor has been dropped.
const SMALL_HEAP: usize = 128 << 20;
/// Roughly what a tensor takes beside its buffer.
const BYTES_PER_TENSOR: usize = 300;

/// Why garbage is being collected.
#[derive(Clone, Copy)]
enum Occasion {
    Growth,
    Report,
    Idleness,
    Exhaustion,
}

/// What is known of one device's memory.
#[derive(Clone, Copy)]
struct Marks {
    /// The most bytes that were live, or about to be, right after a collection.
    high_water: usize,
    high_water_at_major: usize,
    budget: MemoryBudget,
}

#[derive(Clone, Copy)]
struct State {
    promoted: Promoted,
    survivors_of_major: usize,
    young_limit: usize,
    /// A token bucket: the time since this moment is credit for major collections, and each one moves it forward.
    earning_since: Instant,
    /// The moment at which the last major collection alone has been paid for.
    paid_at: Instant,
    /// The store's count of calls at the last minor collection.
    calls_at_minor: u64,
    /// The store's count of calls at the last check for idleness, and how many checks in a row have seen it unchanged.
    calls: u64,
    idle_checks: u32,
}

thread_local! {
    /// By the device's number.
    static MARKS: RefCell<HashMap<usize, Marks>> = RefCell::default();
    static STATE: Cell<State> = Cell::new(State {
        promoted: Promoted::default(),
        survivors_of_major: 0,
        young_limit: MOST_YOUNG,
        earning_since: Instant::now().checked_sub(10 * MOST_CREDIT).unwrap_or_else(Instant::now),
        paid_at: Instant::now(),
        calls_at_minor: 0,
        calls: 0,
        idle_checks: 0,
    });
}

impl Marks {
    fn of(device: &Device) -> Marks {
        MARKS.with_borrow(|marks| marks.get(&device.number()).copied()).unwrap_or_else(|| Marks {
            high_water: 0,
            high_water_at_major: 0,
            budget: device.backend().budget(),
        })
    }

    /// How much garbage the device may hold.
    fn slack(&self) -> usize {
        self.budget.garbage_bytes.max(self.high_water / self.budget.garbage_share)
    }

    /// How far it may grow before a minor collection. Those cost so little that they need not wait for all the slack.
    fn headroom(&self) -> usize {
        self.budget.garbage_bytes.max(self.slack() / 4)
    }
}

impl State {
    fn can_afford_major(&self) -> bool {
        Instant::now() >= self.earning_since
    }

    /// `live` may hide garbage in the old generation: a promoted tensor can hold a whole graph.
    fn suspect_bytes(&self, marks: &Marks, live: usize) -> usize {
        self.promoted.bytes.max(live.saturating_sub(marks.high_water_at_major))
    }

    fn is_major_due(&self, marks: &Marks, live: usize) -> bool {
        let suspect = self.suspect_bytes(marks, live);
        let allowed = if self.can_afford_major() && (suspect > WORTH_CREDIT || Instant::now() >= self.paid_at) {
            marks.slack() * 3 / 5
        } else {
            (marks.slack() * 2).max(marks.high_water_at_major)
        };
        suspect > allowed || self.promoted.tensors > MOST_PROMOTED + self.survivors_of_major
    }

    /// Whether a major collection is due, and could free enough to be worth its pause.
    fn wants_major(&self, occasion: Occasion, marks: &Marks, live: usize) -> Result<bool> {
        match occasion {
            Occasion::Exhaustion => return Ok(true),
            Occasion::Idleness => {}
            Occasion::Report if self.can_afford_major() => {}
            _ if self.is_major_due(marks, live) => {}
            _ => return Ok(false),
        }
        let heap = Host::current()?.request_with(Request::HeapBytes, &[], Reply::count)?;
        let held: usize = Device::all().iter().map(|device| device.stats().live_bytes).sum();
        let at_stake = match occasion {
            Occasion::Report if heap < SMALL_HEAP => return Ok(true),
            Occasion::Report => held,
            Occasion::Idleness if heap < SMALL_HEAP => held,
            _ => held.min(self.suspect_bytes(marks, live)),
        };
        Ok(at_stake + self.promoted.tensors * BYTES_PER_TENSOR >= heap / HEAP_SHARE)
    }
}

/// Drops the recordings and the copies that a collection has freed.
fn sweep_owners(host: Host) -> Result<()> {
    host.scoped(|| {
        super::compile::sweep(host, |_, owner| !host.is_alive(owner));
        copies::sweep(|other| !host.served_by(other).has_server());
    })
}

/// Takes what V8's own collections have found, which costs no pause.
fn sweep_unasked() -> Result<()> {
    let host = Host::current()?;
    sweep_owners(host)?;
    host.scoped(|| store::with(|store| store.sweep_unasked(host)))
}

fn sweep(request: Request) -> Result<()> {
    let (host, began) = (Host::current()?, Instant::now());
    let major = request == Request::MajorCollection;
    host.request(request, &[])?;
    sweep_owners(host)?;
    let (promoted, young) = host.scoped(|| store::with(|store| (store.sweep(host, major), store.young_count())))?;
    let mut state = STATE.get();
    (state.young_limit, state.calls_at_minor) = (young + MOST_YOUNG, store::with(|store| store.calls));
    if major {
        (state.promoted, state.survivors_of_major) = (Promoted::default(), promoted.tensors);
        let oldest_credit = began.checked_sub(10 * MOST_CREDIT).unwrap_or(state.earning_since);
        state.earning_since = state.earning_since.max(oldest_credit) + 10 * began.elapsed();
        state.paid_at = began + 10 * began.elapsed();
    } else {
        state.promoted.tensors += promoted.tensors;
        state.promoted.bytes += promoted.bytes;
    }
    STATE.set(state);
    Ok(())
}

/// Collects, with a major collection too if that can pay, and sets the next mark.
fn collect(device: &Device, incoming: usize, occasion: Occasion) -> Result<()> {
    let live = || device.stats().live_bytes + incoming;
    // No JS runs during an op, so a second collection there would find nothing, and would promote what the op uses.
    // So would one with nothing young beside the op's own arguments.
    let is_same_op = incoming > 0 && STATE.get().calls_at_minor == store::with(|store| store.calls);
    if !is_same_op && (incoming == 0 || store::with(|store| store.may_have_young_garbage())) {
        sweep(Request::MinorCollection)?;
    }
    let mut marks = Marks::of(device);
    let is_major = STATE.get().wants_major(occasion, &marks, live())?;
    if is_major {
        sweep(Request::MajorCollection)?;
    }
    marks.high_water = marks.high_water.max(live());
    if is_major {
        // What seemed live before may have been garbage, so the mark starts again from what is known to be.
        (marks.high_water, marks.high_water_at_major) = (live(), live());
    }
    MARKS.with_borrow_mut(|all| all.insert(device.number(), marks));
    device.reclaim_above(marks.high_water + marks.headroom());
    Ok(())
}

/// What a device calls from inside an allocation. The running op holds its own references to its inputs.
pub fn reclaim(device: &Device, pressure: Pressure) -> Result<()> {
    match pressure {
        Pressure::Growing(bytes) => collect(device, bytes, Occasion::Growth),
        Pressure::Exhausted => collect(device, 0, Occasion::Exhaustion),
    }
}

pub fn start(device: &Device) {
    let marks = Marks::of(device);
    device.reclaim_above(marks.high_water + marks.slack());
}

#[inline]
pub fn after_insert(young: usize) -> Result<()> {
    if young >= MOST_YOUNG && young >= STATE.get().young_limit {
        return collect(&Device::current(), 0, Occasion::Growth);
    }
    Ok(())
}

/// Collects as fully as can pay, so that statistics count what is really in use.
pub fn before_report() -> Result<()> {
    sweep_unasked()?;
    collect(&Device::current(), 0, Occasion::Report)
}

/// Gives memory back once the program has stopped using tensors. Later checks, ever more rarely, force no collection.
pub fn when_idle() -> Result<()> {
    let (calls, state) = (store::with(|store| store.calls), STATE.get());
    let idle_checks = if calls == state.calls { state.idle_checks.saturating_add(1) } else { 0 };
    STATE.set(State { calls, idle_checks, ..state });
    if calls == 0 || !idle_checks.is_power_of_two() {
        return Ok(());
    }
    sweep_unasked()?;
    if idle_checks == 1 {
        collect(&Device::current(), 0, Occasion::Idleness)?;
    }
    Device::all().iter().for_each(Device::empty_cache);
    Ok(())
}
