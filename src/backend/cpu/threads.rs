//! Spreads a kernel's tasks over the cores.
//!
//! Waking a sleeping thread takes longer than many kernels do. So the caller works too, never waits for a helper
//! to arrive, and helpers watch for the next job for a moment before they go back to sleep in rayon's pool.

use super::simd::FlushDenormals;
use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Longer than the JS between two kernels of a training step takes.
const WATCH_FOR: Duration = Duration::from_micros(500);

static THREADS: AtomicUsize = AtomicUsize::new(0);
/// Locked for the length of a job. A second Node worker, or a nested call, runs its tasks alone.
static POOL: Mutex<Option<rayon::ThreadPool>> = Mutex::new(None);
static JOB: AtomicPtr<Job<'static>> = AtomicPtr::new(std::ptr::null_mut());
static JOBS_POSTED: AtomicU64 = AtomicU64::new(0);
static WATCHING: AtomicUsize = AtomicUsize::new(0);
static WORKING: AtomicUsize = AtomicUsize::new(0);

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
        set_count(std::thread::available_parallelism().map_or(1, usize::from));
    }
    THREADS.load(SeqCst)
}

pub fn set_count(threads: usize) {
    THREADS.store(threads.max(1), SeqCst);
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
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while self.claimed.fetch_add(1, SeqCst) < self.tasks {
                let nth = self.taken[end].fetch_add(1, SeqCst);
                (self.task)(if end == 0 { nth } else { self.tasks - 1 - nth });
            }
        }));
        if let Err(payload) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

fn help() {
    let index = rayon::current_thread_index().unwrap_or(0);
    let (mut seen, mut idle_since) = (0, Instant::now());
    while idle_since.elapsed() < WATCH_FOR && index + 1 < count() {
        if !spin(|| JOBS_POSTED.load(SeqCst) != seen) {
            continue;
        }
        seen = JOBS_POSTED.load(SeqCst);
        WORKING.fetch_add(1, SeqCst);
        // SAFETY: a job's owner clears JOB and then waits for WORKING to be 0, so a job read here outlives its use.
        if let Some(job) = unsafe { JOB.load(SeqCst).as_ref() } {
            job.work((index + 1) % 2);
        }
        WORKING.fetch_sub(1, SeqCst);
        idle_since = Instant::now();
    }
    WATCHING.fetch_sub(1, SeqCst);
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
    let helpers = count() - 1;
    let Some(mut pool) = (tasks > 1 && helpers > 0).then(|| POOL.try_lock().ok()).flatten() else {
        return (0..tasks).for_each(task);
    };
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() != helpers) {
        *pool = rayon::ThreadPoolBuilder::new().num_threads(helpers).thread_name(|i| format!("weft-{i}")).build().ok();
    }
    let (claimed, taken, panic) = Default::default();
    let job = Job { task, tasks, claimed, taken, flush_denormals: FlushDenormals::is_active(), panic };
    JOB.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    JOBS_POSTED.fetch_add(1, SeqCst);
    if let Some(pool) = pool.as_ref() {
        for _ in WATCHING.load(SeqCst)..helpers.min(tasks - 1) {
            WATCHING.fetch_add(1, SeqCst);
            pool.spawn(help);
        }
    }
    job.work(0);
    JOB.store(std::ptr::null_mut(), SeqCst);
    while !spin(|| WORKING.load(SeqCst) == 0) {}
    drop(pool);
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
}
