//! Times each kernel, and counts the arithmetic and the bytes that it needs at the least.

use super::print::{distinct_elements, kernel_name};
use crate::autograd::mode;
use crate::backend::watch::{self, Watcher};
use crate::backend::{Input, Kernel, Map, Output, dispatch};
use crate::error::Result;
use crate::expr::Node;
use crate::tensor::Array;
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
    super::recorder::refuse("profile", "Call profile() around the compiled function")?;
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
            kernel: kernel_name(kernel),
            op: mode::get().op,
            shapes: format!("{} -> {}", shapes(&arrays), shapes(&results)).trim_start().into(),
            start,
            duration,
            flops: flops(kernel, &arrays, &results),
            bytes: arrays.iter().chain(&results).map(|x| distinct_elements(x.layout()) * x.dtype().bytes()).sum(),
        });
        Ok(())
    }
}

/// A multiply-add counts as two, and a node of a program as one. Kernels that only move or compare count none.
fn flops(kernel: &Kernel, inputs: &[&Array], outputs: &[&Array]) -> usize {
    let operations =
        |map: &Map| map.program.nodes.iter().filter(|node| !matches!(node, Node::Input(_) | Node::Constant(_))).count();
    let last = |x: &Array| x.shape()[x.dims() - 1];
    let taps = |weight: &Array| weight.size() / weight.shape()[0];
    // The products of q with k, and of the weights with v. A causal mask spares half.
    let attention = |[q, k, v]: [&Array; 3], causal: bool| {
        (2 * q.size() / last(q) * k.shape()[2] * (last(q) + last(v))) >> usize::from(causal)
    };
    match kernel {
        Kernel::Map(map) => outputs[0].size() * operations(map),
        Kernel::Reduce { map, .. } => inputs.iter().map(|x| x.size()).max().unwrap_or(0) * (operations(map) + 1),
        Kernel::Matmul { .. } => 2 * outputs[0].size() * last(inputs[0]),
        Kernel::Conv { .. } => 2 * outputs[0].size() * taps(inputs[1]),
        Kernel::ConvBackwardInput { .. } => 2 * inputs[0].size() * taps(inputs[1]),
        Kernel::ConvBackwardWeight { .. } => 2 * inputs[0].size() * taps(outputs[0]),
        Kernel::Attention(options) => attention([inputs[0], inputs[1], inputs[2]], options.causal),
        Kernel::AttentionBackward(options) => attention([inputs[1], inputs[2], inputs[3]], options.causal) * 5 / 2,
        _ => 0,
    }
}
