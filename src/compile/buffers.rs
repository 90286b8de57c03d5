//! Gives temporaries their buffers. Two share one if their lifetimes do not overlap.

use super::passes::Graph;
use super::trace::{Operand, Slot, Step};
use crate::backend::{Device, Kernel};

pub struct Assignment {
    /// The device and the bytes of each buffer.
    pub buffers: Vec<(Device, usize)>,
    /// The buffer of each slot that is a temporary.
    pub of_slot: Vec<Option<usize>>,
}

pub fn assign(graph: &Graph) -> Assignment {
    let mut last_use = vec![0; graph.slots.len()];
    for (index, step) in graph.steps.iter().enumerate() {
        step.views().for_each(|view| last_use[view.slot] = index);
    }
    let mut plan = Assignment { buffers: Vec::new(), of_slot: vec![None; graph.slots.len()] };
    // The most recently used comes last.
    let mut idle: Vec<usize> = Vec::new();
    for (index, step) in graph.steps.iter().enumerate() {
        let mut dying: Vec<Slot> = step.views().map(|view| view.slot).collect();
        dying.retain(|&slot| graph.is_temporary(slot) && last_use[slot] == index);
        dying.sort_unstable();
        dying.dedup();
        for view in step.views().filter(|view| graph.is_temporary(view.slot)) {
            if plan.of_slot[view.slot].is_some() {
                continue;
            }
            let overwritten =
                |&slot: &Slot| plan.of_slot[slot].is_some() && can_overwrite(graph, step, slot, view.slot);
            plan.of_slot[view.slot] = match dying.iter().position(overwritten) {
                Some(position) => plan.of_slot[dying.remove(position)],
                None => Some(plan.take(&mut idle, &graph.slots[view.slot].device, graph.slots[view.slot].bytes())),
            };
        }
        idle.extend(dying.iter().filter_map(|&slot| plan.of_slot[slot]));
    }
    plan
}

/// A Map may write over an input that it reads as the very same view, which is then already in the cache.
fn can_overwrite(graph: &Graph, step: &Step, input: Slot, output: Slot) -> bool {
    let (from, to) = (&graph.slots[input], &graph.slots[output]);
    let mut layouts = step.views().filter(|view| view.slot == input || view.slot == output).map(|view| &view.layout);
    let first = layouts.next();
    let works_in_place = match step.kernel {
        Kernel::CrossEntropyBackward { .. } => to.device.backend().overwrites_logits(),
        Kernel::MatmulMap { product, .. } => {
            let (operands, product) = (&step.inputs[..product.inputs()], step.writes().next());
            operands.iter().filter_map(Operand::view).chain(product).all(|view| ![input, output].contains(&view.slot))
        }
        _ => matches!(step.kernel, Kernel::Map(_)),
    };
    works_in_place
        && (from.dtype, from.length) == (to.dtype, to.length)
        && step.writes().all(|view| view.slot != input)
        && layouts.all(|layout| Some(layout) == first)
}

impl Assignment {
    /// Prefers the most recently used idle buffer that is about the right size, then one that is a little too small, which grows.
    fn take(&mut self, idle: &mut Vec<usize>, device: &Device, bytes: usize) -> usize {
        let within = |low: usize, high: usize| {
            let fits = |(home, size): &(Device, usize)| home == device && (low..=high).contains(size);
            idle.iter().rposition(|&buffer| fits(&self.buffers[buffer]))
        };
        let found = within(bytes, bytes * 3 / 2 + 256)
            .or_else(|| within(bytes, 4 * bytes))
            .or_else(|| within(bytes / 2, bytes));
        let buffer = found.map_or(self.buffers.len(), |position| idle.remove(position));
        if found.is_none() {
            self.buffers.push((device.clone(), 0));
        }
        self.buffers[buffer].1 = self.buffers[buffer].1.max(bytes);
        buffer
    }
}
