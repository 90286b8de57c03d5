//! Results that cost less to compute again than to keep.
//!
//! A norm or an activation saves its inputs for its own gradient, and the product after it saves its output. If the
//! first op offers a recipe, the second saves that instead, and a transformer keeps a third less for backward.

use super::{Tensor, mode};
use crate::backend::{Array, Storage};
use crate::error::Result;
use crate::tensor::{DType, Layout};
use std::cell::RefCell;
use std::rc::{Rc, Weak};

type Function = Rc<dyn Fn(&[Tensor]) -> Result<Tensor>>;

/// An array as it was at some moment, without keeping it alive.
struct Sighting {
    storage: Weak<Storage>,
    layout: Layout,
    dtype: DType,
    version: u64,
}

impl Sighting {
    fn of(array: &Array) -> Sighting {
        let (storage, version) = (Rc::downgrade(array.shared_storage()), array.storage().version());
        Sighting { storage, layout: array.layout().clone(), dtype: array.dtype(), version }
    }

    /// The array, unless it has since been freed or written to.
    fn unchanged(&self) -> Option<Array> {
        let storage = self.storage.upgrade().filter(|storage| storage.version() == self.version)?;
        Some(Array::over(storage, self.layout.clone(), self.dtype))
    }
}

struct Offer {
    output: Sighting,
    inputs: Vec<Sighting>,
    function: Function,
}

thread_local! {
    /// Only the latest is kept: a result's users come right after it.
    static OFFER: RefCell<Option<Offer>> = const { RefCell::new(None) };
}

/// Gives `function(inputs)`, which must save those inputs, take no random numbers and make a new array.
pub fn recomputable(inputs: &[&Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor> + 'static) -> Result<Tensor> {
    let output = function(&inputs.iter().copied().cloned().collect::<Vec<_>>())?;
    if output.requires_grad() {
        let inputs = inputs.iter().map(|input| Sighting::of(input)).collect();
        OFFER.set(Some(Offer { output: Sighting::of(&output), inputs, function: Rc::new(function) }));
    }
    Ok(output)
}

/// Stands for a view of a [`recomputable`] result.
pub(super) struct Recipe {
    /// Each with its version.
    inputs: Vec<(Array, u64)>,
    function: Function,
    view: Layout,
}

impl Recipe {
    #[inline]
    pub fn for_view(view: &Array) -> Option<Box<Recipe>> {
        OFFER.with_borrow(|offer| {
            let offer = offer.as_ref().filter(|offer| std::ptr::eq(offer.output.storage.as_ptr(), view.storage()))?;
            offer.output.unchanged()?;
            let inputs = offer.inputs.iter().map(|input| Some((input.unchanged()?, input.version)));
            let inputs = inputs.collect::<Option<_>>()?;
            Some(Box::new(Recipe { inputs, function: offer.function.clone(), view: view.layout().clone() }))
        })
    }

    pub fn follow(&self) -> Result<Array> {
        let input = |(array, version): &(Array, u64)| {
            ensure!(
                array.storage().version() == *version,
                "the gradient of {} needs the {} tensor {:?} that its input was made from, \
                 but that has been modified in place since. Write to a clone(), or do the in-place write after backward",
                mode::get().op,
                array.dtype(),
                array.shape()
            );
            Ok(Tensor::from(array.clone()))
        };
        let inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        Ok((self.function)(&inputs)?.view(self.view.clone()))
    }
}
