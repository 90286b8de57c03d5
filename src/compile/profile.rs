//! Times each kernel, and counts the arithmetic and the bytes that it needs at the least.

use super::print::distinct_elements;
use crate::autograd::mode;
use crate::backend::watch::{self, Watcher};
use crate::backend::{Array, Input, Kernel, Output, dispatch};
use crate::error::Result;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Beyond this, the host's copy of the events could fill the JS heap.
const MOST_EVENTS: usize = 1_000_000;

pub struct Event {
    pub kernel: String,
    pub op: &'static str,
    pub shapes: String,
    pub start: Duration,
    pub duration: Duration,
    pub flops: usize,
    pub bytes: usize,
}

struct Profiler {
    began: Instant,
    events: RefCell<Vec<Event>>,
}

thread_local! {
    static PROFILER: RefCell<Option<Rc<Profiler>>> = const { RefCell::new(None) };
}

pub fn begin() -> Result<()> {
    ensure!(PROFILER.with_borrow(Option::is_none), "cannot run inside another profile()");
    crate::backend::recording::refuse("profile", "Call profile() around the compiled function")?;
    let profiler = Rc::new(Profiler { began: Instant::now(), events: RefCell::default() });
    watch::push(profiler.clone());
    PROFILER.set(Some(profiler));
    Ok(())
}

pub fn finish() -> Vec<Event> {
    let Some(profiler) = PROFILER.take() else { return Vec::new() };
    watch::remove(&*profiler);
    profiler.events.take()
}

impl Watcher for Profiler {
    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        ensure!(
            self.events.borrow().len() < MOST_EVENTS,
            "profile() holds at most {MOST_EVENTS} kernels. Give it fewer steps"
        );
        let arrays: Vec<&Array> = inputs.iter().filter_map(Input::as_array).collect();
        let results: Vec<&Array> = outputs.iter().copied().flatten().collect();
        // A GPU runs behind the host, so its queue must be empty at both ends.
        let backend = results[0].device().backend();
        backend.synchronize()?;
        let start = self.began.elapsed();
        dispatch(kernel, inputs, outputs)?;
        backend.synchronize()?;
        let duration = self.began.elapsed() - start;

        let shapes =
            |arrays: &[&Array]| arrays.iter().map(|x| format!("{:?}", x.shape())).collect::<Vec<_>>().join(" ");
        self.events.borrow_mut().push(Event {
            kernel: kernel.name(),
            op: mode::get().op,
            shapes: format!("{} -> {}", shapes(&arrays), shapes(&results)).trim_start().into(),
            start,
            duration,
            flops: kernel.flops(&arrays, &results),
            bytes: arrays.iter().chain(&results).map(|x| distinct_elements(x.layout()) * x.dtype().bytes()).sum(),
        });
        Ok(())
    }
}
