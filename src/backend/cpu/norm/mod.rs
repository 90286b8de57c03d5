//! Normalisation: `y = (x - mean) / std * weight + bias`. The kinds differ in which elements share a mean.
//!
//! With `g = dy * weight` and `x̂ = (x - mean) / std`, the gradient is `dx = (g - mean(g) - x̂ mean(g x̂)) / std`.

mod channels;
mod layer;
mod strips;

use super::memory::{Pointer, elements};
use super::rows::Scratch;
use super::simd::FlushDenormals;
use crate::backend::{Array, Input, Norm, Output};
use crate::error::Result;

pub fn forward(norm: Norm, eps: f64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let x = inputs[0].array();
    let (mut ones, mut zeros) = (None, None);
    let weight = parameter(&inputs[1], x, 1.0, &mut ones)?;
    let bias = parameter(&inputs[2], x, 0.0, &mut zeros)?;
    match channels::Groups::of(norm, x) {
        Some(groups) => return groups.forward(x, weight, bias, eps, outputs),
        None => layer::forward(norm == Norm::Layer, x, weight, bias, eps, outputs),
    }
    Ok(())
}

pub fn backward(norm: Norm, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let x = inputs[1].array();
    let mut ones = None;
    let weight = parameter(&inputs[2], x, 1.0, &mut ones)?;
    let [dy, means, inverse_stds] = [0, 3, 4].map(|i| elements(inputs[i].array()));
    let operands = Backward { dy, x: elements(x), weight, means, inverse_stds };
    match channels::Groups::of(norm, x) {
        Some(groups) => groups.backward(operands, x.device(), outputs),
        None => layer::backward(norm == Norm::Layer, operands, x.device(), outputs),
    }
}

#[derive(Clone, Copy)]
struct Backward<'a> {
    dy: &'a [f32],
    x: &'a [f32],
    weight: &'a [f32],
    means: &'a [f32],
    inverse_stds: &'a [f32],
}

/// A weight or bias. For an absent one, `neutral` values kept in `spare` save every loop a second version.
fn parameter<'a>(given: &Input<'a>, x: &Array, neutral: f32, spare: &'a mut Option<Scratch<f32>>) -> Result<&'a [f32]> {
    if let Some(array) = given.as_array() {
        return Ok(elements(array));
    }
    let values = spare.insert(Scratch::new(x.shape()[x.dims() - 1], x.device())?);
    values.fill(neutral);
    Ok(values)
}

/// Fills an output, if it is wanted, with `value(index)`.
fn store(output: Output, value: impl Fn(usize) -> f64) {
    let Some(array) = output else { return };
    // SAFETY: an output is contiguous and shares no memory with any other operand.
    let values = unsafe { Pointer::<f32>::of(array).slice_mut(0, array.size()) };
    values.iter_mut().enumerate().for_each(|(i, slot)| *slot = value(i) as f32);
}

struct Moments {
    mean: f64,
    variance: f64,
}

impl Moments {
    /// From `Σ d` and `Σ d²` of the distances `d` to `pivot`, in one pass over the data.
    /// With a pivot from among the data, the subtraction stays accurate however far the mean is from 0.
    #[inline(always)]
    fn around(pivot: f32, [sum, squares]: [f64; 2], share: f64) -> Moments {
        let offset = sum * share;
        let variance = squares * share - offset * offset;
        Moments { mean: pivot as f64 + offset, variance: if variance < 0.0 { 0.0 } else { variance } }
    }

    #[inline(always)]
    fn inverse_std(&self, eps: f64) -> f64 {
        1.0 / (self.variance + eps).sqrt()
    }

    /// The mean as a float32, and what that rounding lost.
    #[inline(always)]
    fn split_mean(&self) -> (f32, f32) {
        let rounded = self.mean as f32;
        (rounded, (self.mean - rounded as f64) as f32)
    }
}
