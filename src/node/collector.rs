//! Decides when to make V8 collect garbage, so that tensors are freed even in a loop that never yields.
//!
//! V8 cannot see tensor memory, so it would not collect in time by itself. A minor collection costs some tens of
//! microseconds, and finds nearly all dead tensors. A major one costs milliseconds, and runs only when it can pay.

use super::host::{Host, Request};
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
    /// The moment from which major collections have earned time; spending moves it on.
    earning_since: Instant,
    is_tidy: bool,
}

thread_local! {
    /// By the device's number.
    static MARKS: RefCell<HashMap<usize, Marks>> = RefCell::default();
    static STATE: Cell<State> = Cell::new(State {
        promoted: Promoted::default(),
        survivors_of_major: 0,
        young_limit: MOST_YOUNG,
        earning_since: Instant::now().checked_sub(10 * MOST_CREDIT).unwrap_or_else(Instant::now),
        is_tidy: true,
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
}

impl State {
    fn can_afford_major(&self) -> bool {
        Instant::now() >= self.earning_since
    }

    /// `live` may hide garbage in the old generation: a promoted tensor can hold a whole graph.
    fn wants_major(&self, marks: &Marks, live: usize) -> bool {
        let suspect = self.promoted.bytes.max(live.saturating_sub(marks.high_water_at_major));
        let allowed = if self.can_afford_major() {
            marks.slack() * 3 / 5
        } else {
            (marks.slack() * 2).max(marks.high_water_at_major)
        };
        suspect > allowed || self.promoted.tensors > MOST_PROMOTED + self.survivors_of_major
    }
}

fn sweep(request: Request) -> Result<()> {
    let (host, began) = (Host::current()?, Instant::now());
    let major = matches!(request, Request::MajorCollection);
    host.request(request)?;
    host.scoped(|| super::compile::sweep(host, |_, owner| !host.is_alive(owner)))?;
    let (promoted, young) = host.scoped(|| store::with(|store| (store.sweep(host, major), store.young_count())))?;
    let mut state = STATE.get();
    state.young_limit = young + MOST_YOUNG;
    if major {
        (state.promoted, state.survivors_of_major) = (Promoted::default(), promoted.tensors);
        let oldest_credit = began.checked_sub(10 * MOST_CREDIT).unwrap_or(state.earning_since);
        state.earning_since = state.earning_since.max(oldest_credit) + 10 * began.elapsed();
    } else {
        state.promoted.tensors += promoted.tensors;
        state.promoted.bytes += promoted.bytes;
    }
    STATE.set(state);
    Ok(())
}

/// Collects, with a major collection too if `major` asks for one, and sets the next mark.
fn collect(device: &Device, incoming: usize, major: impl FnOnce(&State, &Marks, usize) -> bool) -> Result<()> {
    let live = || device.stats().live_bytes + incoming;
    sweep(Request::MinorCollection)?;
    let mut marks = Marks::of(device);
    let is_major = major(&STATE.get(), &marks, live());
    if is_major {
        sweep(Request::MajorCollection)?;
    }
    marks.high_water = marks.high_water.max(live());
    if is_major {
        // What seemed live before may have been garbage, so the mark starts again from what is known to be.
        (marks.high_water, marks.high_water_at_major) = (live(), live());
    }
    STATE.set(State { is_tidy: false, ..STATE.get() });
    MARKS.with_borrow_mut(|all| all.insert(device.number(), marks));
    device.reclaim_above(marks.high_water + marks.slack());
    Ok(())
}

/// What a device calls from inside an allocation. The running op holds its own references to its inputs.
pub fn reclaim(device: &Device, pressure: Pressure) -> Result<()> {
    match pressure {
        Pressure::Growing(bytes) => collect(device, bytes, State::wants_major),
        Pressure::Exhausted => collect(device, 0, |_, _, _| true),
    }
}

pub fn start(device: &Device) {
    device.reclaim_above(Marks::of(device).slack());
}

#[inline]
pub fn after_insert(young: usize) -> Result<()> {
    if young >= MOST_YOUNG && young >= STATE.get().young_limit {
        return collect(&Device::current(), 0, State::wants_major);
    }
    Ok(())
}

/// Collects as fully as the time allowance lets it, so that statistics count what is really in use.
pub fn before_report() -> Result<()> {
    collect(&Device::current(), 0, |state, marks, live| state.can_afford_major() || state.wants_major(marks, live))
}

/// Gives memory back once the program has stopped using tensors.
pub fn when_idle() -> Result<()> {
    if STATE.get().is_tidy && store::with(|store| store.young_count()) == 0 {
        return Ok(());
    }
    collect(&Device::current(), 0, |_, _, _| true)?;
    Device::all().iter().for_each(Device::empty_cache);
    STATE.set(State { is_tidy: true, ..STATE.get() });
    Ok(())
}
