//! Variances, norms and the like, composed from sums.

use super::elementwise::{abs, clamp, div};
use super::prelude::*;
use super::reduce::ReducedDims;
use super::transfer::widened;
use super::view::{expanded, regrouped};
use crate::backend::ReduceOp;
use crate::tensor::layout::broadcast_shapes;

/// Subtracts the mean first: the mean of squares less the squared mean would cancel.
fn variance(x: &Tensor, over: ReducedDims, correction: f64) -> Result<Tensor> {
    let squares = total!(over, Typing::FloatOnly, [x, &over.keeping().mean(x)?], |x, mean| (x - mean).square())?;
    div(&squares, (over.count(x.shape()) as f64 - correction).max(0.0))
}

fn var(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool, correction: f64) -> Result<Tensor> {
    widened(x, |x| variance(x, ReducedDims::new(x, dims, keepdim)?, correction))
}

/// A square root whose gradient at 0 is 0, as PyTorch's is for a deviation or a norm.
fn root(x: &Tensor) -> Result<Tensor> {
    compute!(Typing::FloatOnly, [x], |x| x.sqrt(), gradient: |y, g| [select(y.eq(0.0), 0.0, g / (2.0 * y))])
}

fn std(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool, correction: f64) -> Result<Tensor> {
    widened(x, |x| root(&var(x, dims, keepdim, correction)?))
}

/// The largest of each group, or 0 where that is infinite or missing: subtracting it keeps `exp` from overflowing.
pub fn exp_shift(x: &Tensor, over: ReducedDims) -> Result<Tensor> {
    let largest = over.keeping().run(ReduceOp::Max, crate::program!(|x| [x.into()]), x, x.dtype())?.into();
    compute!(Typing::FloatOnly, [&largest], |largest| select(largest.abs().eq(f64::INFINITY), 0.0, largest))
}

/// The sum of `exp(x - shift)`, for a shift that is a constant to the tape.
pub fn sum_of_exps(x: &Tensor, shift: &Tensor, over: ReducedDims) -> Result<Tensor> {
    total!(over, Typing::FloatOnly, [x, shift], |x, shift| (x - shift).exp(), gradient: |_, g| [g * (x - shift).exp()])
}

fn logsumexp(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    let over = ReducedDims::new(x, dims, keepdim)?;
    widened(&cast(x, x.dtype().or_float())?, |x| {
        let shift = exp_shift(x, over)?;
        let total = sum_of_exps(x, &shift, over)?;
        compute!(Typing::FloatOnly, [&total, &reshaped(&shift, total.shape())?], |total, shift| total.log() + shift)
    })
}

pub fn norm(x: &Tensor, ord: f64, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    needs_float(x)?;
    ensure!(!ord.is_nan(), "ord must be a number or an infinity, got NaN");
    let (over, float) = (ReducedDims::new(x, dims, keepdim)?, Typing::FloatOnly);
    ensure!(
        ord >= 0.0 || over.count(x.shape()) > 0,
        "a negative ord needs at least one element, got shape {:?}",
        x.shape()
    );
    widened(x, |x| match ord {
        0.0 => total!(over, float, [x], |x| x.ne(0.0)),
        1.0 => total!(over, float, [x], |x| x.abs()),
        2.0 => root(&total!(over, float, [x], |x| x.square(), gradient: |_, g| [g * (2.0 * x)])?),
        f64::INFINITY => over.extreme(ReduceOp::Max, &abs(x)?),
        f64::NEG_INFINITY => over.extreme(ReduceOp::Min, &abs(x)?),
        _ => {
            let powers = total!(over, float, [x, ord], |x, p| x.abs().pow(p),
                gradient: |_, g| [select(x.eq(0.0), 0.0, g * p * x.sign() * x.abs().pow(p - 1.0))])?;
            compute!(float, [&powers, ord], |total, p| total.pow(1.0 / p),
                gradient: |y, g| [select(y.eq(0.0), 0.0, g * y / (p * total))])
        }
    })
}

fn normalize(x: &Tensor, p: f64, dims: Option<Vec<i64>>, eps: f64) -> Result<Tensor> {
    widened(x, |x| div(x, &clamp(&norm(x, p, dims, true)?, Some(eps.into()), None)?))
}

fn cosine_similarity(a: &Tensor, b: &Tensor, dim: i64, eps: f64) -> Result<Tensor> {
    let (shape, dtype) = (broadcast_shapes(a.shape(), b.shape())?, a.dtype().promote(b.dtype()));
    ensure!(dtype.is_float(), "needs a float tensor, got {} and {}", a.dtype(), b.dtype());
    let along = axis(dim, shape.len())?;
    let with_length = |x: &Tensor| -> Result<[Tensor; 2]> {
        // Only the compared dim is broadcast beforehand, so that one vector's length is found once.
        let mut own = regrouped(x.shape(), 0..0, &vec![1; shape.len() - x.dims()]);
        own.iter_mut().zip(&shape).skip(along).take(1).for_each(|(own, &size)| *own = size);
        let x = expanded(&cast(x, dtype.compute())?, &own)?;
        // PyTorch clamps the length out of the tape's sight.
        let length = compute!(Typing::FloatOnly, [&norm(&x, 2.0, Some(vec![dim]), true)?, eps], |length, eps| length.max(eps),
            gradient: |_, g| [g.into()])?;
        Ok([x, length])
    };
    let ([a, a_length], [b, b_length]) = (&with_length(a)?, &with_length(b)?);
    let over = ReducedDims::new(a, Some(vec![dim]), false)?;
    // The smaller side is scaled beforehand: it is often one vector.
    let (a, a_length, b) =
        if a.size() >= b.size() { (a, a_length, div(b, b_length)?) } else { (b, b_length, div(a, a_length)?) };
    cast(&total!(over, Typing::FloatOnly, [a, a_length, &b], |a, length, b| a / length * b)?, dtype)
}

pub const OPS: &[Op] = ops![
    var(input, dim, keepdim, correction),
    std(input, dim, keepdim, correction),
    #[autocast(Float32)]
    logsumexp(input, dim, keepdim),
    #[autocast(Float32)]
    norm(input, ord, dim, keepdim),
    #[autocast(Float32)]
    normalize(input, p, dim, eps),
    #[autocast(Float32)]
    cosine_similarity(x1, x2, dim, eps),
];
