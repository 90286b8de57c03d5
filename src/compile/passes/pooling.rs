//! Moves a ReLU from before a max pool to after it, where it has a quarter of the elements or fewer.
//!
//! The maximum of rectified values is the rectified maximum. Its index differs only in a window with nothing
//! above 0, whose gradient the ReLU stops either way.

use super::{Graph, Uses};
use crate::backend::Kernel;
use crate::compile::trace::{Operand, Step, View};
use crate::expr::{Program, select};
use crate::program;

/// The indices of the steps of one ReLU and pool.
struct Pair {
    relu: usize,
    pool: usize,
    /// The pool's backward, and the ReLU's.
    backward: Option<[usize; 2]>,
}

pub fn pool_before_relu(graph: &mut Graph) {
    let uses = Uses::of(graph);
    let pairs: Vec<Pair> = (0..graph.steps.len()).filter_map(|index| uses.pair_at(index)).collect();
    for Pair { relu, pool, backward } in pairs {
        let (x, pooled) = (input(&graph.steps[relu], 0).slot, output(&graph.steps[pool]).clone());
        let small =
            |graph: &mut Graph| View { slot: graph.add_slot(graph.slots[pooled.slot].clone()), ..pooled.clone() };
        let raw = small(graph);
        graph.steps[pool].inputs[0] = Operand::View(View { slot: x, ..input(&graph.steps[pool], 0).clone() });
        graph.steps[pool].outputs[0] = Some(raw.clone());
        (graph.steps[relu].inputs, graph.steps[relu].outputs) = (vec![Operand::View(raw)], vec![Some(pooled.clone())]);
        graph.steps.swap(relu, pool);

        let Some([spread, mask]) = backward else { continue };
        let (masked, dx) = (small(graph), output(&graph.steps[mask]).slot);
        let gradient = std::mem::replace(&mut graph.steps[spread].inputs[0], Operand::View(masked.clone()));
        graph.steps[spread].outputs[0] = Some(View { slot: dx, ..output(&graph.steps[spread]).clone() });
        (graph.steps[mask].inputs, graph.steps[mask].outputs) =
            (vec![Operand::View(pooled), gradient], vec![Some(masked)]);
        graph.steps.swap(spread, mask);
    }
}

fn input(step: &Step, index: usize) -> &View {
    step.inputs[index].view().expect("this input is an array")
}

fn output(step: &Step) -> &View {
    step.outputs[0].as_ref().expect("the first output is wanted")
}

impl Uses<'_> {
    /// Each two steps must be neighbours, so that they can trade places.
    fn pair_at(&self, pool: usize) -> Option<Pair> {
        let (steps, relu) = (&self.graph.steps, pool.checked_sub(1)?);
        let is_pair = matches!(steps[pool].kernel, Kernel::MaxPool { .. })
            && self.is_plain_map(relu, program!(|x| [x.max(0.0)]))
            && input(&steps[pool], 0).slot == output(&steps[relu]).slot
            && self.is_made_once(output(&steps[pool]).slot);
        let rectified = is_pair.then(|| output(&steps[relu])).filter(|view| self.graph.is_temporary(view.slot))?;
        let locations = steps[pool].outputs[1].as_ref().map_or(&[][..], |locations| &self.readers[locations.slot]);
        let backward = match (&self.readers[rectified.slot][..], locations) {
            ([_], []) => None,
            (&[_, mask], &[spread]) if mask == spread + 1 => {
                let gradient = output(&steps[spread]).slot;
                let is_mask = matches!(steps[spread].kernel, Kernel::MaxPoolBackward { .. })
                    && self.is_plain_map(mask, program!(|y, g| [select(y.le(0.0), 0.0, g)]))
                    && input(&steps[mask], 0) == rectified
                    && input(&steps[mask], 1).slot == gradient
                    && self.graph.is_temporary(gradient)
                    && self.readers[gradient] == [mask];
                Some(is_mask.then_some([spread, mask])?)
            }
            _ => return None,
        };
        Some(Pair { relu, pool, backward })
    }

    /// Whether a step runs `program` on whole slots of one layout and dtype, into a new one.
    fn is_plain_map(&self, index: usize, program: &Program) -> bool {
        let (step, slots) = (&self.graph.steps[index], &self.graph.slots);
        let is_like_output = |view: &View| {
            view.layout == output(step).layout && slots[view.slot].dtype == slots[output(step).slot].dtype
        };
        matches!(step.kernel, Kernel::Map(map) if map.program == program)
            && step.inputs.iter().all(|input| input.view().is_some_and(is_like_output))
            && self.graph.covers(output(step))
            && self.is_made_once(output(step).slot)
    }
}
