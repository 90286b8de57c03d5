//! Def-use lists, for a pass that matches patterns in the whole graph before it changes any.

use super::Graph;
use crate::compile::trace::{Slot, SlotKind};

/// The steps that write and read each slot, in order.
pub struct Uses<'a> {
    pub graph: &'a Graph,
    pub writers: Vec<Vec<usize>>,
    pub readers: Vec<Vec<usize>>,
}

impl Uses<'_> {
    pub fn of(graph: &Graph) -> Uses<'_> {
        let none = vec![Vec::new(); graph.slots.len()];
        let mut uses = Uses { graph, writers: none.clone(), readers: none };
        for (index, step) in graph.steps.iter().enumerate() {
            step.writes().for_each(|view| uses.writers[view.slot].push(index));
            step.reads().for_each(|view| uses.readers[view.slot].push(index));
        }
        uses
    }

    pub fn is_made_once(&self, slot: Slot) -> bool {
        matches!(self.graph.slots[slot].kind, SlotKind::Local) && self.writers[slot].len() == 1
    }
}
