//! Decides whether a call is like the recorded one, and finds the storages that it brings.

use super::trace::{Role, Switches, Trace, View};
use crate::autograd::Tensor;
use crate::tensor::{Array, Storage};
use smallvec::SmallVec;
use std::rc::Rc;

/// A storage, and the element of it that its slot's offsets count from.
pub type Place = (Rc<Storage>, usize);

/// A call that a trace fits.
pub struct Bound<'a> {
    pub(super) visitors: SmallVec<[&'a Tensor; 32]>,
    /// For each given slot, where it is in this call.
    pub(super) places: Vec<Option<Place>>,
}

impl Trace {
    /// `None` if replaying would not do what the function does: an argument has another shape or aliases something
    /// else, a parameter has been frozen, a gradient has come or gone, or a mode has changed.
    pub fn bind<'a>(&'a self, arguments: &[&'a Tensor]) -> Option<Bound<'a>> {
        let visitors: SmallVec<[_; 32]> = arguments.iter().copied().chain(self.outside_tensors()).collect();
        if visitors.len() != self.visitors.len() || Switches::current() != self.switches[0] {
            return None;
        }
        let mut places = vec![None; self.slots.len()];
        for (index, (tensor, visitor)) in visitors.iter().zip(&self.visitors).enumerate() {
            let is_alike = tensor.requires_grad() == visitor.before.requires_grad
                && tensor.is_leaf() == visitor.is_leaf
                && !tensor.storage().is_superseded()
                && tensor.is(visitors[visitor.first]);
            // Two tensors can be one only if they share a slot, and outside ones never change.
            let is_new_twin = |(other, seen): (&&Tensor, &super::trace::Visitor)| {
                seen.view.slot == visitor.view.slot && seen.first != visitor.first && other.is(tensor)
            };
            if !is_alike || (index < arguments.len() && visitors.iter().zip(&self.visitors).any(is_new_twin)) {
                return None;
            }
            if index < arguments.len() {
                self.place(tensor, &visitor.view, &mut places)?;
            }
            match (tensor.grad(), &visitor.before.grad) {
                (Some(grad), Some(view)) => self.place(&grad, view, &mut places)?,
                (None, None) => {}
                _ => return None,
            }
        }
        self.are_distinct(&places).then_some(Bound { visitors, places })
    }

    fn place(&self, array: &Array, view: &View, places: &mut [Option<Place>]) -> Option<()> {
        let (slot, layout) = (&self.slots[view.slot], array.layout());
        let is_alike = layout.shape == view.layout.shape
            && layout.strides == view.layout.strides
            && array.dtype() == slot.dtype
            && *array.device() == slot.device;
        let start = layout.offset.checked_sub(view.layout.offset).filter(|_| is_alike)?;
        let (storage, expected_start) = match &slot.role {
            Role::Fixed(storage) => (storage, 0),
            _ => {
                let (storage, start) = places[view.slot].get_or_insert_with(|| (array.shared_storage().clone(), start));
                (&*storage, *start)
            }
        };
        (Rc::ptr_eq(storage, array.shared_storage()) && start == expected_start).then_some(())
    }

    /// The passes take different slots to be different memory.
    fn are_distinct(&self, places: &[Option<Place>]) -> bool {
        let mut serials: SmallVec<[u64; 32]> = places.iter().flatten().map(|(storage, _)| storage.serial()).collect();
        serials.sort_unstable();
        serials.windows(2).all(|pair| pair[0] != pair[1])
            && serials.iter().all(|serial| self.fixed.binary_search(serial).is_err())
    }
}
