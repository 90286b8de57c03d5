//! Activation checkpointing: trading memory for a second forward pass.
//!
//! The function runs on the tape as usual, but its nodes keep only a [`Deferred`] for each value that they save.
//! The first one that backward reads reruns the function, which saves the same values in the same order.

use super::Tensor;
use super::mode::{self, Mode};
use crate::backend::{Array, Generator};
use crate::error::Result;
use crate::tensor::{DType, Shape};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

struct Segment {
    function: Box<dyn Fn(Vec<Tensor>) -> Result<()>>,
    /// Each input, its version, and whether it required a gradient.
    inputs: Vec<(Array, u64, bool)>,
    mode: Mode,
    generator: Generator,
    phase: Cell<Phase>,
    expected: RefCell<Vec<(Shape, DType)>>,
    recomputed: RefCell<Vec<Option<Array>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    FirstRun,
    Waiting,
    Rerun,
}

/// Stands for a saved value until it is recomputed.
pub(super) struct Deferred {
    segment: Rc<Segment>,
    index: usize,
}

thread_local! {
    static RUNNING: RefCell<Option<Rc<Segment>>> = const { RefCell::new(None) };
}

/// Calls `function` now, and again if backward needs what its ops saved.
pub fn run(function: impl Fn(Vec<Tensor>) -> Result<()> + 'static, inputs: &[&Tensor]) -> Result<()> {
    let describe = |input: &&Tensor| (input.array().clone(), input.storage().version(), input.requires_grad());
    let segment = Rc::new(Segment {
        function: Box::new(function),
        inputs: inputs.iter().map(describe).collect(),
        mode: mode::get(),
        generator: Generator::current(),
        phase: Cell::new(Phase::Waiting),
        expected: RefCell::default(),
        recomputed: RefCell::default(),
    });
    segment.call(Phase::FirstRun, inputs.iter().map(|input| input.alias()).collect())
}

/// A [`Deferred`] in place of `array`, if a checkpointed function is on its first run.
#[inline]
pub(super) fn defer(array: &Array) -> Option<Deferred> {
    let segment = RUNNING.with_borrow(Option::clone)?;
    if segment.phase.get() == Phase::Rerun {
        segment.recomputed.borrow_mut().push(Some(array.clone()));
        return None;
    }
    let index = segment.expected.borrow().len();
    segment.expected.borrow_mut().push((array.shape().into(), array.dtype()));
    Some(Deferred { segment, index })
}

impl Segment {
    fn call(self: &Rc<Self>, phase: Phase, inputs: Vec<Tensor>) -> Result<()> {
        self.phase.set(phase);
        let outer = RUNNING.replace(Some(self.clone()));
        let outcome = mode::with(|mode| *mode = self.mode, || (self.function)(inputs));
        RUNNING.set(outer);
        self.phase.set(Phase::Waiting);
        outcome
    }

    fn rerun(self: &Rc<Self>) -> Result<()> {
        ensure!(self.phase.get() == Phase::Waiting, "a function under checkpoint cannot take gradients of its own ops");
        let restore = |(array, version, requires_grad): &(Array, u64, bool)| {
            ensure!(array.storage().version() == *version, "an input of checkpoint has been modified in place");
            let input = Tensor::from(array.clone());
            input.set_requires_grad(*requires_grad).map(|()| input)
        };
        let inputs = self.inputs.iter().map(restore).collect::<Result<_>>()?;
        self.recomputed.take();
        let generator = self.generator.make_current();
        let outcome = self.call(Phase::Rerun, inputs);
        generator.make_current();
        let recomputed = self.recomputed.take();
        outcome?;
        let found = recomputed.iter().flatten().map(|array| (Shape::from(array.shape()), array.dtype()));
        ensure!(
            found.eq(self.expected.borrow().iter().cloned()),
            "checkpoint needs a function that runs the same ops each time, got different ones on its second run"
        );
        self.recomputed.replace(recomputed);
        Ok(())
    }
}

impl Deferred {
    pub fn recompute(&self) -> Result<Array> {
        let cached = || self.segment.recomputed.borrow().get(self.index).cloned().flatten();
        if cached().is_none() {
            self.segment.rerun()?;
        }
        Ok(cached().expect("the rerun saved every value again"))
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        if self.segment.phase.get() == Phase::Waiting {
            self.segment.recomputed.borrow_mut().get_mut(self.index).map(Option::take);
        }
    }
}
