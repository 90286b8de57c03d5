//! Runs independent Maps of one element, such as an optimizer's step counts, in one launch.

use super::fuse::{ProgramInputs, most_arrays, outputs_of};
use super::{Graph, Rewriter};
use crate::backend::{Kernel, Map};
use crate::compile::trace::Step;
use crate::expr::Program;

pub fn batch_scalar_maps(graph: &mut Graph) {
    let mut rewriter = Rewriter::new(graph);
    // The latest batch, and the kernel that it is made of.
    let mut open: Option<(usize, Map)> = None;
    for step in std::mem::take(&mut graph.steps) {
        match (scalar_map(&step), open) {
            (Some(map), Some((batch, kind))) if map == kind && can_join(graph, &rewriter, batch, &step) => {
                rewriter.note(batch, &step);
                rewriter.steps[batch].iter_mut().for_each(|batch| join(batch, map, &step));
                continue;
            }
            (Some(map), _) => open = Some((rewriter.steps.len(), map)),
            // A write must not move before a step that can fail.
            _ if step.kernel.can_fail() => open = None,
            _ => {}
        }
        rewriter.push(step);
    }
    graph.steps = rewriter.finish();
}

fn scalar_map(step: &Step) -> Option<Map> {
    let Kernel::Map(map) = step.kernel else { return None };
    let is_scalar = step.views().all(|view| view.layout.shape.is_empty());
    (is_scalar && !map.program.reads_position && !step.kernel.can_fail()).then_some(map)
}

fn can_join(graph: &Graph, rewriter: &Rewriter, batch: usize, step: &Step) -> bool {
    let Some(members) = &rewriter.steps[batch] else { return false };
    let device = |step: &Step| step.writes().next().map(|view| &graph.slots[view.slot].device);
    // A plain copy could read a buffer that planning has given to another member's output.
    let computes =
        |step: &Step| matches!(step.kernel, Kernel::Map(map) if map.program.inputs().count() < map.program.nodes.len());
    members.views().count() + step.views().count() <= most_arrays(graph, step)
        && device(members) == device(step)
        && computes(step)
        && step.reads().all(|view| rewriter.last_write[view.slot] < Some(batch))
        && step.writes().all(|view| rewriter.last_use[view.slot] < Some(batch))
}

fn join(batch: &mut Step, map: Map, step: &Step) {
    let Kernel::Map(joint) = &mut batch.kernel else { return };
    let inputs = ProgramInputs::default();
    let mut values = outputs_of(joint.program, |index| inputs.add(&batch.inputs[index]));
    values.extend(outputs_of(map.program, |index| inputs.add(&step.inputs[index])));
    joint.program = Program::intern(&values);
    batch.inputs = inputs.0.take();
    batch.outputs.extend(step.outputs.iter().cloned());
}
