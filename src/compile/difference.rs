//! Compares two recordings of one function, and describes the first thing that differs.

use super::trace::{Operand, Slot, SlotKind, Step, Trace, View};
use std::rc::Rc;

pub struct Difference {
    pub what: String,
    /// The host's call that it arose in: in the later recording, or else in the earlier one.
    pub calls: [Option<u32>; 2],
}

impl Trace {
    pub fn difference_from(&self, earlier: &Trace) -> Option<Difference> {
        let at_step = |what: String, now: Option<&Step>, before: Option<&Step>| {
            Some(Difference { what, calls: [now, before].map(|step| step.map(|step| step.origin.call)) })
        };
        for index in 0..self.steps.len().max(earlier.steps.len()) {
            let (now, before) = (self.steps.get(index), earlier.steps.get(index));
            let what = match (now, before) {
                (Some(now), Some(before)) => self.step_difference(now, earlier, before),
                (Some(now), _) => Some(format!("{} ran, and had not the time before", now.origin.op())),
                (_, before) => {
                    before.map(|before| format!("{} did not run, and had the time before", before.origin.op()))
                }
            };
            if let Some(what) = what {
                return at_step(what, now, before);
            }
        }
        at_step(self.boundary_difference(earlier)?.into(), None, None)
    }

    fn step_difference(&self, now: &Step, earlier: &Trace, before: &Step) -> Option<String> {
        let op = now.origin.op();
        if now.kernel != before.kernel || now.inputs.len() != before.inputs.len() {
            return Some(match before.origin.op() {
                other if other != op => format!("{op} ran where {other} had the time before"),
                _ => format!("{op} ran with other settings than the time before"),
            });
        }
        let view_difference = |a: &View, b: &View| {
            if a.layout.shape != b.layout.shape {
                return Some(format!("{op} got shape {:?} where it had got {:?}", a.layout.shape, b.layout.shape));
            }
            let what = self.slot_difference(a.slot, earlier, b.slot);
            let what = what.or((a.layout != b.layout).then_some("another part of a tensor"))?;
            Some(format!("{op} got {what} than the time before"))
        };
        let of_inputs = now.inputs.iter().zip(&before.inputs).find_map(|pair| match pair {
            (Operand::View(a), Operand::View(b)) => view_difference(a, b),
            (a, b) if a == b => None,
            (Operand::Scalar(a), Operand::Scalar(b)) => Some(format!("{op} got {a} where it had got {b}")),
            _ => Some(format!("{op} got other arguments than the time before")),
        });
        let of_outputs = || {
            now.outputs.iter().zip(&before.outputs).find_map(|pair| match pair {
                (Some(a), Some(b)) => view_difference(a, b),
                (None, None) => None,
                _ => Some(format!("{op} made other gradients than the time before")),
            })
        };
        of_inputs.or_else(of_outputs)
    }

    fn slot_difference(&self, slot: Slot, earlier: &Trace, other: Slot) -> Option<&'static str> {
        let (now, before) = (&self.slots[slot], &earlier.slots[other]);
        let is_same = match (&now.kind, &before.kind) {
            (SlotKind::Constant(a), SlotKind::Constant(b)) if a != b => {
                return Some("a tensor made from other JS values");
            }
            (SlotKind::Persistent(a), SlotKind::Persistent(b)) => Rc::ptr_eq(a, b),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        let is_same = is_same && slot == other && now.dtype == before.dtype && now.device == before.device;
        (!is_same).then_some("another tensor")
    }

    fn boundary_difference(&self, earlier: &Trace) -> Option<&'static str> {
        let same_slots = self.slots.len() == earlier.slots.len()
            && (0..self.slots.len()).all(|slot| self.slot_difference(slot, earlier, slot).is_none());
        let same_inputs = self.inputs.len() == earlier.inputs.len()
            && self.inputs.iter().zip(&earlier.inputs).all(|(a, b)| a.view == b.view && a.before == b.before);
        if !same_slots || !same_inputs {
            Some("it used other tensors than the time before")
        } else if self.inputs.iter().zip(&earlier.inputs).any(|(a, b)| a.after != b.after) {
            Some("it left other gradients, or froze other tensors, than the time before")
        } else if self.results != earlier.results {
            Some("it returned other tensors than the time before")
        } else if self.streams != earlier.streams || self.modes != earlier.modes {
            Some("it left the random state or a mode otherwise than the time before")
        } else {
            None
        }
    }
}
