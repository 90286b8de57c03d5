//! Decides whether a trace fits a call, and binds its argument slots to that call's storages.

use super::trace::{Modes, SlotKind, Trace, View};
use crate::autograd::Tensor;
use crate::backend::{Array, Storage};
use smallvec::SmallVec;
use std::rc::Rc;

/// A storage, and the element of it that its slot's offsets count from.
pub type Location = (Rc<Storage>, usize);

/// A call that a trace fits.
pub struct BoundCall<'a> {
    pub(super) tensors: SmallVec<[&'a Tensor; 32]>,
    /// For each argument slot, where it is in this call.
    pub(super) locations: Vec<Option<Location>>,
}

impl Trace {
    /// `None` if replaying would not do what the function does: an argument has another shape or aliases something
    /// else, a parameter has been frozen, a gradient or a hook has come or gone, or a mode has changed.
    pub fn bind<'a>(&'a self, arguments: &[&'a Tensor]) -> Option<BoundCall<'a>> {
        let tensors: SmallVec<[_; 32]> = arguments.iter().copied().chain(self.outside_tensors()).collect();
        if tensors.len() != self.inputs.len() || Modes::current() != self.modes[0] {
            return None;
        }
        let mut locations = vec![None; self.slots.len()];
        for (index, (tensor, input)) in tensors.iter().zip(&self.inputs).enumerate() {
            let is_alike = tensor.requires_grad() == input.before.requires_grad
                && tensor.hooks_fingerprint() == input.before.hooks
                && tensor.is_leaf() == input.is_leaf
                && !tensor.storage().is_superseded()
                && tensor.is(tensors[input.first]);
            // Two inputs can be the same tensor only if they share a slot, and outside ones never change.
            let is_new_alias = |(other, seen): (&&Tensor, &super::trace::TraceInput)| {
                seen.view.slot == input.view.slot && seen.first != input.first && other.is(tensor)
            };
            if !is_alike || (index < arguments.len() && tensors.iter().zip(&self.inputs).any(is_new_alias)) {
                return None;
            }
            if index < arguments.len() {
                self.locate(tensor, &input.view, &mut locations)?;
            }
            match (tensor.grad(), &input.before.grad) {
                (Some(grad), Some(view)) => self.locate(&grad, view, &mut locations)?,
                (None, None) => {}
                _ => return None,
            }
        }
        self.are_distinct(&locations).then_some(BoundCall { tensors, locations })
    }

    fn locate(&self, array: &Array, view: &View, locations: &mut [Option<Location>]) -> Option<()> {
        let (slot, layout) = (&self.slots[view.slot], array.layout());
        let is_alike = layout.shape == view.layout.shape
            && layout.strides == view.layout.strides
            && array.dtype() == slot.dtype
            && *array.device() == slot.device;
        let start = layout.offset.checked_sub(view.layout.offset).filter(|_| is_alike)?;
        let (storage, expected_start) = match &slot.kind {
            SlotKind::Persistent(storage) => (storage, 0),
            _ => {
                let (storage, start) =
                    locations[view.slot].get_or_insert_with(|| (array.shared_storage().clone(), start));
                (&*storage, *start)
            }
        };
        (Rc::ptr_eq(storage, array.shared_storage()) && start == expected_start).then_some(())
    }

    /// The passes assume that different slots do not alias.
    fn are_distinct(&self, locations: &[Option<Location>]) -> bool {
        let mut serials: SmallVec<[u64; 32]> =
            locations.iter().flatten().map(|(storage, _)| storage.serial()).collect();
        serials.sort_unstable();
        serials.windows(2).all(|pair| pair[0] != pair[1])
            && serials.iter().all(|serial| self.persistent.binary_search(serial).is_err())
    }
}
