//! Random numbers. Each op takes the next stream of this thread's generator, and each element its own place in it.

use super::create::generate;
use super::elementwise::{add, div, ge, is_finite, le, logical_and, minimum, mul, r#where};
use super::indexing::gather;
use super::ordering::{cumsum, sorted_positions};
use super::prelude::*;
use super::reduce::{require, sum};
use super::view::narrowed;
use crate::backend::{Generator, Map, Stream, next_stream, recording};
use crate::expr::Program;
use crate::program;
use std::f64::consts::TAU;

fn refuse_in_compile() -> Result<()> {
    recording::refuse("read or set the random state", "Do that before the call")
}

fn manual_seed(seed: i64) -> Result<()> {
    refuse_in_compile()?;
    Generator { seed: seed as u64, streams_taken: 0 }.make_current();
    Ok(())
}

fn get_rng_state() -> Result<Tensor> {
    refuse_in_compile()?;
    let Generator { seed, streams_taken } = Generator::current();
    Ok(Array::from_slice(&[seed as i64, streams_taken as i64], &[2], &Device::cpu())?.into())
}

fn set_rng_state(state: &Tensor) -> Result<()> {
    refuse_in_compile()?;
    let (dtype, shape) = (state.dtype(), state.shape());
    ensure!(
        dtype == DType::I64 && shape == [2],
        "needs the int64 [2] tensor from getRngState(), got {dtype} {shape:?}"
    );
    let words = to_vec::<i64>(state)?;
    Generator { seed: words[0] as u64, streams_taken: words[1] as u64 }.make_current();
    Ok(())
}

fn draw(
    program: &'static Program,
    scalars: &[Scalar],
    shape: &[usize],
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    generate(Map { stream: Some(next_stream()), ..Map::new(program, dtype.compute()) }, scalars, shape, dtype, device)
}

pub fn uniform(shape: &[usize], low: f64, high: f64, dtype: DType, device: Device) -> Result<Tensor> {
    ensure!(dtype.is_float(), "needs a float dtype, got {dtype}. For integers use randint");
    ensure!(low <= high && (high - low).is_finite(), "needs finite bounds with low at most high, got {low} and {high}");
    let program = program!(|low, span| [low + Expr::random(0) * span]);
    let values = draw(program, &[low, high - low].map(Scalar::Number), shape, dtype, &device)?;
    // Rounding can reach the open end of the range.
    compute!(Typing::FloatOnly, [&values, low, high], |value, low, high| select(value.lt(high), value, low))
}

pub fn normal(shape: &[usize], mean: f64, std: f64, dtype: DType, device: Device) -> Result<Tensor> {
    ensure!(dtype.is_float(), "needs a float dtype, got {dtype}");
    ensure!(std >= 0.0, "std must be 0 or more, got {std}");
    // The Box-Muller transform.
    let program = program!(|mean, std| {
        [mean + std * (-2.0 * (1.0 - Expr::random(0)).log()).sqrt() * (TAU * Expr::random(1)).cos()]
    });
    draw(program, &[mean, std].map(Scalar::Number), shape, dtype, &device)
}

/// Random values in the memory order of the tensor that they are meant for, as PyTorch's `randn_like` gives them.
fn laid_out_like(values: &Tensor, like: &Tensor) -> Result<Tensor> {
    has_shape("values", values, like.shape())?;
    super::view::in_order(values, &like.layout().memory_order(), contiguous)
}

fn randint(low: i64, high: i64, shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
    let Some(span) = high.checked_sub(low).filter(|&span| span > 0) else {
        bail!("needs low below high, and less than 2^63 apart, got {low} and {high}");
    };
    [low, high - 1].into_iter().try_for_each(|bound| fits(Scalar::Int(bound), dtype))?;
    let program = program!(|low, span| [low + Expr::random(0).remainder(span)]);
    cast(&draw(program, &[low, span].map(Scalar::Int), shape, DType::I64, &device)?, dtype)
}

fn randperm(n: usize, dtype: DType, device: Device) -> Result<Tensor> {
    fits(Scalar::Int(n.saturating_sub(1) as i64), dtype)?;
    let keys = draw(Program::intern(&[Expr::random(0)]), &[], &[n], DType::I64, &device)?;
    cast(&sorted_positions(&keys, 0, false, n)?, dtype)
}

fn bernoulli(p: &Tensor) -> Result<Tensor> {
    needs_float(p)?;
    let in_range = logical_and(&ge(p, 0.0.into())?, &le(p, 1.0.into())?)?;
    require(&in_range, "probabilities must be from 0 to 1, got one that is not")?;
    formula!(|p| Expr::random(0).lt(p)).apply_with(Some(next_stream()), Typing::FloatOnly, &[p.into()])
}

pub fn dropout(x: &Tensor, rate: f64, training: bool) -> Result<Tensor> {
    probability("rate", rate)?;
    if !training || rate == 0.0 {
        return Ok(x.clone());
    }
    drop_with(x, rate, next_stream())
}

/// Saves no mask: the gradient draws it again.
pub fn drop_with(x: &Tensor, rate: f64, stream: Stream) -> Result<Tensor> {
    let formula = formula!(|x, rate, scale| x * select(Expr::random(0).ge(rate), scale, 0.0));
    formula.apply_with(Some(stream), Typing::FloatOnly, &[x.into(), rate.into(), (1.0 / (1.0 - rate)).into()])
}

fn multinomial(weights: &Tensor, count: usize, replacement: bool) -> Result<Tensor> {
    needs_float(weights)?;
    ensure!(matches!(weights.dims(), 1 | 2), "needs weights of 1 or 2 dims, got shape {:?}", weights.shape());
    let (weights, last) = (&cast(&weights.detach(), weights.device().backend().widest_float())?, weights.dims() - 1);
    let classes = weights.shape()[last];
    ensure!(count > 0, "needs to draw 1 or more samples, got 0");
    let is_valid = logical_and(&ge(weights, 0.0.into())?, &is_finite(weights)?)?;
    require(&is_valid, "weights must be finite and 0 or more, got one that is not")?;
    let possible = sum(&cast(weights, DType::Bool)?, Some(vec![-1]), false)?;
    let needed = if replacement { 1 } else { count };
    let how = if replacement { "with" } else { "without" };
    let message =
        format!("drawing {count} {how} replacement needs {needed} or more weights above 0 in each row, got fewer");
    require(&ge(&possible, (needed as i64).into())?, &message)?;
    let shape = resized(weights.shape(), last, count);
    if !replacement && count > 1 {
        // Give each class an exponential waiting time at its own rate: they arrive in the order of the draws.
        let waits = formula!(|rate| select(rate.gt(0.0), -(1.0 - Expr::random(0)).log() / rate, f64::INFINITY));
        let waits = waits.apply_with(Some(next_stream()), Typing::FloatOnly, &[weights.into()])?;
        return sorted_positions(&waits, last, false, count);
    }
    let totals = cumsum(weights, -1)?;
    let totals = div(&totals, &narrowed(&totals, last, classes - 1, 1))?;
    let targets = uniform(&shape, 0.0, 1.0, weights.dtype(), weights.device().clone())?;
    // A binary search for how many running totals are at or below each target.
    let mut passed = mul(&cast(&targets, DType::I64)?, 0)?;
    for step in (0..=classes.ilog2()).rev().map(|bit| 1i64 << bit) {
        let probe = gather(&totals, -1, &minimum(&add(&passed, step - 1)?, classes as i64 - 1)?)?;
        passed = r#where((&add(&passed, step)?).into(), &le(&probe, (&targets).into())?, (&passed).into())?;
    }
    Ok(passed)
}

pub const OPS: &[Op] = ops![
    manual_seed(seed),
    get_rng_state(),
    set_rng_state(state),
    uniform(&shape, low, high, dtype, device),
    normal(&shape, mean, std, dtype, device),
    laid_out_like(values, like),
    randint(low, high, &shape, dtype, device),
    randperm(n, dtype, device),
    bernoulli(input),
    dropout(input, rate, training),
    multinomial(input, count, replacement),
];
