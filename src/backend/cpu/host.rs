//! The Host kernel: hands its operands to the routines of `crates/linalg`, and words their failures.

use super::memory::{Pointer, elements};
use super::threads;
use crate::backend::{Array, Input, Output, Routine};
use crate::error::Result;
use crate::tensor::{DType, Element, Layout};
use weft_linalg::{ArrayView3, ArrayViewMut3, Cause, Failure, Operands};

fn operands<'a, T: Element>(count: usize, inputs: &[Input<'a>], outputs: &[Output<'a>]) -> Operands<'a, T> {
    const FITS: &str = "the operands have one batch";
    let shape =
        |x: Option<&Array>| x.map_or([count, 0, 0], |x| [count, x.shape()[x.dims() - 2], x.shape()[x.dims() - 1]]);
    let inputs = std::array::from_fn(|index| {
        let x = inputs.get(index).and_then(Input::as_array);
        ArrayView3::from_shape(shape(x), x.map_or(&[], elements)).expect(FITS)
    });
    let outputs = std::array::from_fn(|index| {
        let y = outputs.get(index).copied().flatten();
        // SAFETY: an output is contiguous, and shares no memory with any other operand.
        let values = y.map_or(&mut [][..], |y| unsafe { Pointer::of(y).slice_mut(0, y.size()) });
        ArrayViewMut3::from_shape(shape(y), values).expect(FITS)
    });
    Operands { inputs, outputs }
}

pub fn run(routine: Routine, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let first = inputs[0].array();
    let batch = Layout::contiguous(&first.shape()[..first.dims() - 2]);
    let outcome = match first.dtype() {
        DType::F32 => weft_linalg::run_f32(routine, operands(batch.size(), inputs, outputs), threads::for_each),
        _ => weft_linalg::run_f64(routine, operands(batch.size(), inputs, outputs), threads::for_each),
    };
    let Err(Failure { matrix, cause }) = outcome else { return Ok(()) };
    let place: Vec<_> =
        batch.shape.iter().zip(&batch.strides).map(|(size, &step)| matrix / step as usize % size).collect();
    let which = if place.is_empty() { "the matrix".into() } else { format!("the matrix at {place:?} in the batch") };
    Err(match cause {
        Cause::Indefinite(size) => {
            invalid!("needs positive definite matrices, but {which} is not: its leading {size} by {size} block fails")
        }
        Cause::Singular => invalid!("needs invertible matrices, but {which} is singular"),
        Cause::NotFinite => invalid!("needs finite values, but {which} holds NaN or an infinity"),
        Cause::NoConvergence => invalid!("did not converge for {which}"),
        Cause::OutOfMemory => invalid!("out of memory on the host, for working room beside {:?}", first.shape()),
    })
}
