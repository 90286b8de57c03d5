//! Variances, norms and the like, composed from sums.

use super::elementwise::{abs, clamp, div, mul};
use super::prelude::*;
use super::reduce::ReducedDims;
use super::transfer::widened;
use super::view::expanded;
use crate::backend::ReduceOp;
use crate::tensor::layout::broadcast_shapes;

/// Subtracts the mean first: the mean of squares less the squared mean would cancel.
fn variance(x: &Tensor, over: ReducedDims, correction: f64) -> Result<Tensor> {
    let squares = compute!(Typing::FloatOnly, [x, &over.keeping().mean(x)?], |x, mean| (x - mean).square())?;
    div(&over.sum(&squares)?, (over.count(x.shape()) as f64 - correction).max(0.0))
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

fn logsumexp(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    let over = ReducedDims::new(x, dims, keepdim)?;
    widened(&cast(x, x.dtype().or_float())?, |x| {
        let shift = exp_shift(x, over)?;
        let total = over.sum(&compute!(Typing::FloatOnly, [x, &shift], |x, shift| (x - shift).exp())?)?;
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
        0.0 => over.sum(&compute!(float, [x], |x| x.ne(0.0))?),
        1.0 => over.sum(&abs(x)?),
        2.0 => root(&over.sum(&super::elementwise::square(x)?)?),
        f64::INFINITY => over.extreme(ReduceOp::Max, &abs(x)?),
        f64::NEG_INFINITY => over.extreme(ReduceOp::Min, &abs(x)?),
        _ => {
            let powers = compute!(float, [x, ord], |x, p| x.abs().pow(p),
                gradient: |_, g| [select(x.eq(0.0), 0.0, g * p * x.sign() * x.abs().pow(p - 1.0))])?;
            compute!(float, [&over.sum(&powers)?, ord], |total, p| total.pow(1.0 / p),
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
    let unit = |x: &Tensor| {
        let x = expanded(&cast(x, dtype.compute())?, &shape)?;
        // PyTorch clamps the length out of the tape's sight.
        let length = compute!(Typing::FloatOnly, [&norm(&x, 2.0, Some(vec![dim]), true)?, eps], |length, eps| length.max(eps),
            gradient: |_, g| [g.into()])?;
        div(&x, &length)
    };
    cast(&super::reduce::sum(&mul(&unit(a)?, &unit(b)?)?, Some(vec![dim]), false)?, dtype)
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
