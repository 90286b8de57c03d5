//! The passes that work on any kernel: renaming, dead code, and common subexpressions.

use super::{Graph, Rewriter};
use crate::compile::trace::{Slot, Step, View};
use std::collections::HashMap;

/// Gives each whole overwrite of a temporary a slot of its own, so that the later passes see values written once.
/// Buffer planning can merge them again.
pub fn rename_overwrites(graph: &mut Graph) {
    let mut names: Vec<Slot> = (0..graph.slots.len()).collect();
    let mut is_written = vec![false; graph.slots.len()];
    let mut steps = std::mem::take(&mut graph.steps);
    for step in &mut steps {
        let replaces = !step.kernel.updates_outputs();
        for view in step.inputs.iter_mut().filter_map(|input| input.view_mut()) {
            view.slot = names[view.slot];
        }
        for view in step.outputs.iter_mut().flatten() {
            let was_written = std::mem::replace(&mut is_written[view.slot], true);
            if was_written && replaces && graph.is_temporary(view.slot) && graph.covers(view) {
                names[view.slot] = graph.add_slot(graph.slots[view.slot].clone());
            }
            view.slot = names[view.slot];
        }
    }
    graph.steps = steps;
}

/// Drops the steps whose results nothing reads.
pub fn eliminate_dead_code(graph: &mut Graph) {
    let mut is_live: Vec<bool> = (0..graph.slots.len()).map(|slot| !graph.is_temporary(slot)).collect();
    graph.steps.reverse();
    graph.steps.retain(|step| {
        let is_needed = step.kernel.can_fail() || step.writes().any(|view| is_live[view.slot]);
        step.reads().filter(|_| is_needed).for_each(|view| is_live[view.slot] = true);
        is_needed
    });
    graph.steps.reverse();
}

/// Drops a step that repeats an earlier one on the same values, and has its readers read that one's results.
pub fn eliminate_common_subexpressions(graph: &mut Graph) {
    /// Steps that read the same values and make the same layout. Only this many of the latest are compared.
    const CANDIDATES: usize = 32;
    let writes = Rewriter::new(graph).writes;
    let mut names: Vec<Slot> = (0..graph.slots.len()).collect();
    let mut versions = vec![0; graph.slots.len()];
    let mut seen: HashMap<Vec<(View, usize)>, Vec<usize>> = HashMap::new();
    let mut kept: Vec<Step> = Vec::new();
    for mut step in std::mem::take(&mut graph.steps) {
        step.views_mut().for_each(|view| view.slot = names[view.slot]);
        let is_own = |view: &View| graph.is_temporary(view.slot) && writes[view.slot] == 1;
        if step.writes().all(is_own) && !step.kernel.updates_outputs() {
            let values = step.input_views().map(|view| (view.clone(), versions[view.slot])).collect();
            let earlier = seen.entry(values).or_default();
            let form = |view: &View| {
                (view.layout.clone(), graph.slots[view.slot].dtype, graph.slots[view.slot].device.clone())
            };
            let forms = |step: &Step| step.outputs.iter().map(|view| view.as_ref().map(form)).collect::<Vec<_>>();
            let is_same = |other: &&Step| {
                other.kernel == step.kernel && other.inputs == step.inputs && forms(other) == forms(&step)
            };
            if let Some(twin) = earlier.iter().rev().take(CANDIDATES).map(|&index| &kept[index]).find(is_same) {
                step.writes().zip(twin.writes()).for_each(|(own, other)| names[own.slot] = other.slot);
                continue;
            }
            earlier.push(kept.len());
        }
        step.writes().for_each(|view| versions[view.slot] += 1);
        kept.push(step);
    }
    graph.steps = kept;
}
