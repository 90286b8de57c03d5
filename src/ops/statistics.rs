//! Variances, norms and the like, composed from sums.

use super::elementwise::{abs, clamp, div, mul, sub};
use super::matmul::{matmul, matrix_transpose};
use super::prelude::*;
use super::reduce::{ReducedDims, require};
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

/// At least `eps`, out of the tape's sight, as PyTorch keeps some divisors from 0.
pub fn floored(x: &Tensor, eps: f64) -> Result<Tensor> {
    compute!(Typing::Float, [x, eps], |x, eps| x.max(eps), gradient: |_, g| [g.into()])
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
        let length = floored(&norm(&x, 2.0, Some(vec![dim]), true)?, eps)?;
        Ok([x, length])
    };
    let ([a, a_length], [b, b_length]) = (&with_length(a)?, &with_length(b)?);
    let over = ReducedDims::new(a, Some(vec![dim]), false)?;
    // The smaller side is scaled beforehand: it is often one vector.
    let (a, a_length, b) =
        if a.size() >= b.size() { (a, a_length, div(b, b_length)?) } else { (b, b_length, div(a, a_length)?) };
    cast(&total!(over, Typing::FloatOnly, [a, a_length, &b], |a, length, b| a / length * b)?, dtype)
}

fn sum_of_numbers(x: &Tensor, over: ReducedDims) -> Result<Tensor> {
    total!(over, Typing::Promoted, [x], |x| select(x.is_nan(), 0.0, x))
}

fn nansum(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    let over = ReducedDims::new(x, dims, keepdim)?;
    if x.dtype().is_float() { sum_of_numbers(x, over) } else { over.sum(x) }
}

fn nanmean(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    let over = ReducedDims::new(x, dims, keepdim)?;
    widened(x, |x| div(&sum_of_numbers(x, over)?, &total!(over, Typing::FloatOnly, [&x.detach()], |x| x.eq(x))?))
}

/// Each row is a variable. `repeats` says how often each column was seen, and `trust` how much it counts.
fn cov(x: &Tensor, correction: f64, repeats: Option<&Tensor>, trust: Option<&Tensor>) -> Result<Tensor> {
    ensure!(x.dims() <= 2, "needs at most 2 dims, got shape {:?}", x.shape());
    needs_number(x.dtype())?;
    let (dtype, count) = (x.dtype().or_float(), x.shape().last().copied().unwrap_or(1));
    let variables = if x.dims() == 2 { x.shape()[0] } else { 1 };
    let x = &cast(&reshaped(x, &[variables, count])?, dtype.compute())?;
    let mut weights = super::create::full(&[count], Scalar::Int(1), x.dtype(), x.device().clone())?;
    for (name, given, is_float) in [("fweights", repeats, false), ("aweights", trust, true)] {
        let Some(given) = given else { continue };
        has_shape(name, given, &[count])?;
        let kind = if is_float { "floats" } else { "integers" };
        ensure!(given.dtype().is_float() == is_float, "{name} must be {kind}, got {}", given.dtype());
        let message = format!("{name} must be 0 or more, got one that is not");
        require(&compute!(Typing::Predicate, [given], |weight| weight.ge(0.0))?, &message)?;
        weights = mul(&weights, &cast(given, x.dtype())?)?;
    }
    let (over, whole) = (ReducedDims::new(x, Some(vec![1]), true)?, &ReducedDims::ALL.sum(&weights)?);
    let centred = &sub(x, &div(&total!(over, Typing::FloatOnly, [x, &weights], |x, weight| x * weight)?, whole)?)?;
    let weighted = if repeats.or(trust).is_some() { mul(centred, &weights)? } else { centred.clone() };
    let lost = trust.map(|trust| div(&ReducedDims::ALL.sum(&mul(&weights, trust)?)?, whole)).transpose()?;
    let (products, lost) =
        (&matmul(centred, &matrix_transpose(&weighted))?, lost.as_ref().map_or(1.0.into(), Operand::Tensor));
    let result =
        compute!(Typing::Exactly(dtype), [products, whole, correction, lost], |product, whole, correction, lost| {
            product / (whole - correction * lost).max(0.0)
        })?;
    if variables == 1 { reshaped(&result, &[]) } else { Ok(result) }
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    nansum(input, dim, keepdim),
    nanmean(input, dim, keepdim),
    cov(input, correction, fweights, aweights),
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
