//! A plan as text: its kernels, what was fused into each, and the bytes that they move and keep.

use super::Plan;
use super::trace::{Origin, SlotKind, Trace, View};
use crate::tensor::Layout;
use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Write;

/// The ops that a step does, such as `add+relu`.
pub(super) fn label(origin: &Origin) -> &'static str {
    thread_local!(static LABELS: RefCell<HashSet<&'static str>> = RefCell::default());
    let mut ops = origin.ops.clone();
    ops.dedup();
    let label = ops.join("+");
    LABELS.with_borrow_mut(|labels| {
        let known = labels.get(&*label).copied().unwrap_or_else(|| label.leak());
        labels.insert(known);
        known
    })
}

/// How many elements a layout names, counting those that it broadcasts once.
pub(super) fn distinct_elements(layout: &Layout) -> usize {
    layout
        .shape
        .iter()
        .zip(&layout.strides)
        .map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size })
        .product()
}

fn size(bytes: usize) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

impl Plan {
    pub fn describe(&self, trace: &Trace) -> String {
        let slots = &self.graph.slots;
        let bytes = |view: &View| distinct_elements(&view.layout) * slots[view.slot].dtype.bytes();
        let (mut lines, mut moved) = (String::new(), 0);
        for (index, step) in self.graph.steps.iter().enumerate() {
            let own: usize = step.reads().chain(step.writes()).map(bytes).sum();
            let output = step.writes().next().map(|view| format!("{} {:?}", slots[view.slot].dtype, view.layout.shape));
            let (kernel, output, ops) = (step.kernel.name(), output.unwrap_or_default(), label(&step.origin));
            _ = write!(lines, "\n{:>4}  {kernel:<21} {output:<26} {:>10}  {ops}", index + 1, size(own));
            moved += own;
        }
        let kept: usize = self.assignment.buffers.iter().map(|(_, bytes)| bytes).sum();
        let is_temporary =
            |slot: &usize| self.graph.is_temporary(*slot) && matches!(trace.slots[*slot].kind, SlotKind::Local);
        let unplanned: usize = (0..trace.slots.len()).filter(is_temporary).map(|slot| trace.slots[slot].bytes()).sum();
        format!(
            "{} kernels from {} recorded, moving {}. Temporaries: {} in {} buffers, from {}.{lines}",
            self.graph.steps.len(),
            trace.steps.len(),
            size(moved),
            size(kept),
            self.assignment.buffers.len(),
            size(unplanned),
        )
    }
}
