//! Rewrites a trace's steps so that they do the same with less work.

mod batch;
mod epilogue;
mod fuse;
mod gradients;
mod matmul;
mod pooling;
mod residual;
mod rewriter;
mod simplify;
mod uses;

use super::trace::{Operand, Origin, Slot, SlotInfo, SlotKind, Step, Trace, View};
use crate::backend::{Kernel, Map};
use crate::program;
use crate::tensor::Layout;
use rewriter::Rewriter;
use uses::Uses;

/// The steps that the passes rewrite. Passes may add slots, but those of the trace keep their numbers.
pub struct Graph {
    pub slots: Vec<SlotInfo>,
    pub steps: Vec<Step>,
    /// Whether the caller can see each slot afterwards.
    escapes: Vec<bool>,
    /// Whether each slot escapes or is used by a step. Filled in last.
    pub is_needed: Vec<bool>,
}

pub fn optimise(trace: &Trace) -> Graph {
    let mut escapes = vec![false; trace.slots.len()];
    trace.escapes().for_each(|view| escapes[view.slot] = true);
    let mut graph = Graph { slots: trace.slots.clone(), steps: trace.steps.clone(), escapes, is_needed: Vec::new() };
    graph.protect_constants(&trace.written());
    let passes = [
        simplify::rename_overwrites,
        simplify::eliminate_dead_code,
        simplify::eliminate_common_subexpressions,
        pooling::pool_before_relu,
        gradients::write_joined_gradients,
        residual::fold_into_norms,
        matmul::fold_additions,
        fuse::fuse_maps,
        // A cheap Map that all its consumers have inlined is dead, and removing it lets its inputs be fused too.
        simplify::eliminate_dead_code,
        fuse::fuse_maps,
        simplify::eliminate_dead_code,
        batch::batch_scalar_maps,
        epilogue::fuse_into_products,
    ];
    passes.iter().for_each(|pass| pass(&mut graph));
    graph.is_needed = graph.escapes.clone();
    graph.steps.iter().flat_map(Step::views).for_each(|view| graph.is_needed[view.slot] = true);
    graph
}

impl Graph {
    /// Whether nothing but the steps can see a slot.
    pub fn is_temporary(&self, slot: Slot) -> bool {
        matches!(self.slots[slot].kind, SlotKind::Local) && !self.escapes[slot]
    }

    /// Whether a view is all of its slot, each element once.
    fn covers(&self, View { slot, layout }: &View) -> bool {
        layout.offset == 0 && layout.size() == self.slots[*slot].length && layout.is_dense()
    }

    fn add_slot(&mut self, info: SlotInfo) -> Slot {
        self.slots.push(info);
        self.escapes.push(false);
        self.slots.len() - 1
    }

    /// A constant is uploaded once, so one that gets written, here or by the caller, starts as a copy.
    fn protect_constants(&mut self, written: &[bool]) {
        for (slot, &is_written) in written.iter().enumerate() {
            if !matches!(self.slots[slot].kind, SlotKind::Constant(_)) || !(is_written || self.escapes[slot]) {
                continue;
            }
            let original = self.add_slot(self.slots[slot].clone());
            self.slots[slot].kind = SlotKind::Local;
            let whole = |slot| View { slot, layout: Layout::contiguous(&[self.slots[slot].length]) };
            let copy = Step {
                kernel: Kernel::Map(Map::new(program!(|x| [x.into()]), self.slots[slot].dtype.compute())),
                inputs: vec![Operand::View(whole(original))],
                outputs: vec![Some(whole(slot))],
                origin: Origin { ops: vec!["tensor"], call: 0, streams_taken: 0, index_error: None },
            };
            self.steps.insert(0, copy);
        }
    }
}
