//! Spreads a kernel's tasks over the cores.
//!
//! Waking a sleeping thread takes longer than many kernels do. So the caller works too, never waits for a helper
//! to arrive, and helpers watch for the next job for a moment before they go back to sleep in rayon's pool.
//!
//! Several Node workers may call at once. Each needs a core for itself, so each further caller sends one helper
//! to sleep, and the helpers that are left are dealt out among the callers.

use super::simd::FlushDenormals;
use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Longer than the JS between two kernels of a training step takes.
const WATCH_FOR: Duration = Duration::from_micros(500);
/// A caller is taken to need its core for this long after a job, for its JS and its small kernels.
const BUSY_FOR: Duration = Duration::from_millis(5);
const MAX_THREADS: usize = 1024;
/// Further callers run their tasks alone.
const MAX_CALLERS: usize = 32;

static THREADS: AtomicUsize = AtomicUsize::new(0);
static POOL: Mutex<Option<rayon::ThreadPool>> = Mutex::new(None);
static BOARDS: [Board; MAX_CALLERS] = [const { Board::new() }; MAX_CALLERS];
/// Until when each board but the first counts as a caller, by [`now`]. It is 0 once that is known to be past.
static BUSY_UNTIL: [AtomicU64; MAX_CALLERS] = [const { AtomicU64::new(0) }; MAX_CALLERS];
/// Whether each helper is watching or working.
static AWAKE: [AtomicBool; MAX_THREADS] = [const { AtomicBool::new(false) }; MAX_THREADS];

thread_local! {
    /// A call from inside a task runs its tasks alone.
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

#[cfg(test)]
thread_local! {
    /// While this is set, the thread plans for 16, runs every task itself, and notes how many each job had.
    pub static TASKS_FOR_SIXTEEN: std::cell::RefCell<Option<Vec<usize>>> = const { std::cell::RefCell::new(None) };
}

pub fn count() -> usize {
    #[cfg(test)]
    if TASKS_FOR_SIXTEEN.with_borrow(Option::is_some) {
        return 16;
    }
    if THREADS.load(SeqCst) == 0 {
        set_count(super::cores::usable());
    }
    THREADS.load(SeqCst)
}

pub fn set_count(threads: usize) {
    THREADS.store(threads.clamp(1, MAX_THREADS), SeqCst);
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    claimed: AtomicUsize,
    /// Tasks taken from the front and from the back. Threads keep to an end, and so to the data in their caches.
    taken: [AtomicUsize; 2],
    flush_denormals: bool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn work(&self, end: usize) {
        let _flush = FlushDenormals::set(self.flush_denormals);
        IN_TASK.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while self.claimed.fetch_add(1, SeqCst) < self.tasks {
                let nth = self.taken[end].fetch_add(1, SeqCst);
                (self.task)(if end == 0 { nth } else { self.tasks - 1 - nth });
            }
        }));
        IN_TASK.set(false);
        if let Err(payload) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

/// Where a caller posts its job. It takes the first board that is free.
#[repr(align(128))]
struct Board {
    /// Locked for the length of a job.
    owner: Mutex<()>,
    job: AtomicPtr<Job<'static>>,
    posted: AtomicU64,
    working: AtomicUsize,
}

impl Board {
    const fn new() -> Board {
        let job = AtomicPtr::new(std::ptr::null_mut());
        Board { owner: Mutex::new(()), job, posted: AtomicU64::new(0), working: AtomicUsize::new(0) }
    }
}

fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// How many threads have lately had jobs at the same time. A lone caller never reads the clock.
fn callers() -> usize {
    let is_busy = |until: &AtomicU64| match until.load(SeqCst) {
        0 => false,
        time => time > now() || until.compare_exchange(time, 0, SeqCst, SeqCst).is_err(),
    };
    BUSY_UNTIL.iter().rposition(is_busy).unwrap_or(0) + 1
}

/// The helpers that serve the board at `place`.
fn helpers_of(place: usize, callers: usize, threads: usize) -> impl Iterator<Item = usize> {
    (place..threads.saturating_sub(callers)).step_by(callers)
}

fn help(helper: usize) {
    let (mut seen, mut idle_since) = (None, Instant::now());
    loop {
        let callers = callers();
        if idle_since.elapsed() >= WATCH_FOR || helper + callers >= count() {
            return AWAKE[helper].store(false, SeqCst);
        }
        let board = &BOARDS[helper % callers];
        if !spin(|| Some(board.posted.load(SeqCst)) != seen) {
            continue;
        }
        seen = Some(board.posted.load(SeqCst));
        board.working.fetch_add(1, SeqCst);
        // SAFETY: an owner clears `job` and then waits for `working` to be 0, so a job read here outlives its use.
        if let Some(job) = unsafe { board.job.load(SeqCst).as_ref() } {
            job.work((helper / callers + 1) % 2);
        }
        board.working.fetch_sub(1, SeqCst);
        idle_since = Instant::now();
    }
}

fn wake(helper: usize, threads: usize) {
    if AWAKE[helper].load(SeqCst) {
        return;
    }
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() != threads - 1) {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads - 1);
        *pool = builder.thread_name(|i| format!("weft-{i}")).build().ok();
    }
    if let Some(pool) = pool.as_ref().filter(|_| !AWAKE[helper].swap(true, SeqCst)) {
        pool.spawn(move || help(helper));
    }
}

/// Polls briefly, then offers the core to other threads.
fn spin(ready: impl Fn() -> bool) -> bool {
    for _ in 0..200 {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}

/// Calls `task` once with each of `0..tasks`, on any threads, and returns when all are done.
pub fn for_each(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    #[cfg(test)]
    if TASKS_FOR_SIXTEEN.with_borrow_mut(|jobs| jobs.as_mut().map(|jobs| jobs.push(tasks))).is_some() {
        return (0..tasks).for_each(task);
    }
    let threads = count();
    let take_board = || (0..MAX_CALLERS).find_map(|place| Some((place, BOARDS[place].owner.try_lock().ok()?)));
    let Some((place, owner)) = (tasks > 1 && threads > 1 && !IN_TASK.get()).then(take_board).flatten() else {
        return (0..tasks).for_each(task);
    };
    if place > 0 {
        BUSY_UNTIL[place].store(u64::MAX, SeqCst);
    }
    let (board, (claimed, taken, panic)) = (&BOARDS[place], Default::default());
    let job = Job { task, tasks, claimed, taken, flush_denormals: FlushDenormals::is_active(), panic };
    board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    board.posted.fetch_add(1, SeqCst);
    helpers_of(place, callers(), threads).take(tasks - 1).for_each(|helper| wake(helper, threads));
    job.work(0);
    board.job.store(std::ptr::null_mut(), SeqCst);
    while !spin(|| board.working.load(SeqCst) == 0) {}
    if place > 0 {
        BUSY_UNTIL[place].store(now() + BUSY_FOR.as_nanos() as u64, SeqCst);
    }
    drop(owner);
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

/// Covers `0..length` with ranges of at least `grain` items, a few for each thread. Small work stays on the caller.
/// The cuts depend on the thread count, so a sum must not be split by them.
#[inline]
pub fn for_ranges(length: usize, grain: usize, task: impl Fn(Range<usize>) + Sync) {
    let grain = grain.max(1);
    if length / 2 < grain {
        return task(0..length);
    }
    // A whole number for each thread, so that none is left with a task more than the others.
    let (most, threads) = (length / grain, count());
    let step = length.div_ceil(if most < threads { most } else { (most / threads).min(4) * threads });
    for_each(length.div_ceil(step), &|i| task(i * step..length.min((i + 1) * step)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_after_one_panics() {
        assert!(catch_unwind(|| for_each(64, &|i| assert_ne!(i, 63))).is_err());
        for tasks in 0..200 {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            for_ranges(tasks, 3, |range| range.for_each(|i| _ = runs[i].fetch_add(1, SeqCst)));
            assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
        }
    }

    #[test]
    fn callers_and_their_helpers_fill_the_cores_and_no_more() {
        for (threads, callers) in [(2, 1), (2, 2), (2, 3), (16, 1), (16, 2), (16, 5)] {
            let shares: Vec<_> = (0..callers).map(|place| helpers_of(place, callers, threads).count()).collect();
            assert_eq!(callers + shares.iter().sum::<usize>(), threads.max(callers));
            assert!(shares[0] - shares[callers - 1] <= 1);
        }
    }

    #[test]
    fn several_callers_with_nested_calls_each_get_all_their_tasks_run() {
        let call = || {
            for tasks in 0..100 {
                let total = AtomicUsize::new(0);
                for_each(tasks, &|i| for_each(3, &|_| _ = total.fetch_add(i + 1, SeqCst)));
                assert_eq!(total.into_inner(), 3 * tasks * (tasks + 1) / 2);
            }
        };
        std::thread::scope(|scope| (0..MAX_CALLERS + 2).for_each(|_| _ = scope.spawn(call)));
    }
}
