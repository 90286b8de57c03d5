//! Has attention's backward write straight into the joined gradient of a packed q, k and v, which spares three copies.

use super::fuse::compose_layouts;
use super::{Graph, Rewriter};
use crate::backend::Kernel;
use crate::compile::trace::{Operand, Step, View};
use crate::program;

pub fn write_joined_gradients(graph: &mut Graph) {
    let mut rewriter = Rewriter::new(graph);
    let mut elements_written = vec![0; graph.slots.len()];
    for view in graph.steps.iter().flat_map(Step::writes) {
        elements_written[view.slot] += view.layout.size();
    }
    // Each element of such a slot is written once, so the order of the writes is free.
    let is_joined =
        |view: &View| graph.is_temporary(view.slot) && elements_written[view.slot] == graph.slots[view.slot].length;
    let mut rewritten = Vec::new();
    for step in &graph.steps {
        let redirect = || {
            let (Kernel::Map(map), [Operand::View(from)], [Some(to)]) =
                (&step.kernel, &step.inputs[..], &step.outputs[..])
            else {
                return None;
            };
            let (producer_at, producer) = rewriter.sole_producer(graph, from)?;
            let suits = map.program == program!(|x| [x.into()])
                && matches!(producer.kernel, Kernel::AttentionBackward(_))
                && graph.slots[from.slot].dtype == graph.slots[to.slot].dtype
                && from.layout.shape == to.layout.shape
                && graph.is_temporary(from.slot)
                && graph.covers(from)
                && rewriter.reads[from.slot] == 1
                && is_joined(to);
            let position = producer
                .outputs
                .iter()
                .position(|made| suits && made.as_ref().is_some_and(|made| made.slot == from.slot))?;
            let layout = compose_layouts(&to.layout, &from.layout, &producer.outputs[position].as_ref()?.layout)?;
            (layout.strides.last() == Some(&1)).then_some((producer_at, position, View { slot: to.slot, layout }))
        };
        rewritten.extend(redirect().map(|found| (rewriter.steps.len(), found)));
        rewriter.push(step.clone());
    }
    for (copy, (producer_at, position, view)) in rewritten {
        rewriter.steps[copy] = None;
        rewriter.steps[producer_at].iter_mut().for_each(|producer| producer.outputs[position] = Some(view.clone()));
    }
    graph.steps = rewriter.finish();
}
