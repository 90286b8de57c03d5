//! The state of a pass that rewrites the steps in order: its output so far, and the reads and writes of each slot.

use super::Graph;
use crate::compile::trace::{SlotKind, Step, View};

pub struct Rewriter {
    /// The steps so far. One that has moved into a later one leaves a gap.
    pub steps: Vec<Option<Step>>,
    /// For each slot: how often the whole graph reads and writes it, and the latest steps so far that did.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    pub last_write: Vec<Option<usize>>,
    pub last_use: Vec<Option<usize>>,
}

impl Rewriter {
    pub fn new(graph: &Graph) -> Rewriter {
        let (zeros, never) = (vec![0; graph.slots.len()], vec![None; graph.slots.len()]);
        let (mut reads, mut writes) = (zeros.clone(), zeros);
        for step in &graph.steps {
            step.reads().for_each(|view| reads[view.slot] += 1);
            step.writes().for_each(|view| writes[view.slot] += 1);
        }
        Rewriter { steps: Vec::new(), reads, writes, last_write: never.clone(), last_use: never }
    }

    pub fn push(&mut self, step: Step) {
        self.note(self.steps.len(), &step);
        self.steps.push(Some(step));
    }

    /// Records that the reads and writes of `step` happen at `index`.
    pub fn note(&mut self, index: usize, step: &Step) {
        step.views().for_each(|view| self.last_use[view.slot] = self.last_use[view.slot].max(Some(index)));
        step.writes().for_each(|view| self.last_write[view.slot] = Some(index));
    }

    /// The one step that makes all of `view`'s slot, provided that it would still give the same if it ran now.
    pub fn sole_producer(&self, graph: &Graph, view: &View) -> Option<(usize, &Step)> {
        let index = self.last_write[view.slot]?;
        let step = self.steps.get(index)?.as_ref()?;
        let is_sole = matches!(graph.slots[view.slot].kind, SlotKind::Local)
            && self.writes[view.slot] == 1
            && step.writes().any(|made| made.slot == view.slot && graph.covers(made))
            && step.reads().all(|input| self.last_write[input.slot] < Some(index));
        is_sole.then_some((index, step))
    }

    pub fn finish(self) -> Vec<Step> {
        self.steps.into_iter().flatten().collect()
    }
}
