//! Losses that compare each element with its target. classification.rs has those over classes.

use super::argument::choice;
use super::elementwise::div;
use super::formula::{Formula, broadcast_shape, promote};
use super::prelude::*;
use super::reduce::{ReducedDims, mean, require, sum};
use super::statistics::floored;
use super::view::unsqueeze;
use crate::tensor::layout::broadcasts_to;
use std::f64::consts::TAU;

choice!(Reduction { None = "none", Mean = "mean", Sum = "sum" });
choice!(KlReduction { None = "none", Mean = "mean", Sum = "sum", BatchMean = "batchmean" });

impl Reduction {
    pub fn apply(self, losses: &Tensor) -> Result<Tensor> {
        match self {
            Reduction::None => Ok(losses.clone()),
            Reduction::Mean => mean(losses, None, false),
            Reduction::Sum => sum(losses, None, false),
        }
    }

    /// Computes and reduces a formula in one pass and at least float32, so that only the result is rounded to `dtype`.
    pub fn of(self, dtype: DType, operands: &[Operand], losses: &'static Formula) -> Result<Tensor> {
        let typing = Typing::Exactly(dtype.compute());
        if self == Reduction::None {
            return cast(&losses.apply(typing, operands)?, dtype);
        }
        let total = ReducedDims::ALL.sum_of(losses, typing, operands)?;
        let count = broadcast_shape(operands)?.iter().product::<usize>();
        cast(&if self == Reduction::Mean { div(&total, count as f64)? } else { total }, dtype)
    }
}

/// PyTorch broadcasts the two first, so a 0-d tensor counts like any other.
fn regression_dtype(x: &Tensor, target: &Tensor) -> Result<DType> {
    needs_float(x).or_else(|error| needs_float(target).map_err(|_| error)).map(|()| x.dtype().promote(target.dtype()))
}

fn mse_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let losses = formula!(|x, target| (x - target).square(),
        gradient: |_, g| [2.0 * g * (x - target), 2.0 * g * (target - x)]);
    reduction.of(regression_dtype(x, target)?, &[x.into(), target.into()], losses)
}

fn l1_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let dtype = x.dtype().promote(target.dtype());
    needs_number(dtype)?;
    let (losses, operands) = (formula!(|x, target| (x - target).abs()), &[x.into(), target.into()]);
    match dtype.is_float() {
        true => reduction.of(dtype, operands, losses),
        false => reduction.apply(&losses.apply(Typing::Exactly(dtype), operands)?),
    }
}

/// Quadratic within `delta` of 0, and linear beyond.
fn huber(error: &Expr, delta: &Expr) -> Expr {
    select(error.abs().lt(delta), 0.5 * error.square(), delta * (error.abs() - 0.5 * delta))
}

fn smooth_l1_loss(x: &Tensor, target: &Tensor, reduction: Reduction, beta: f64) -> Result<Tensor> {
    ensure!(beta >= 0.0, "beta must be 0 or more, got {beta}");
    if beta == 0.0 {
        return l1_loss(x, target, reduction);
    }
    let losses = formula!(|x, target, beta| huber(&(x - target), beta) / beta);
    reduction.of(regression_dtype(x, target)?, &[x.into(), target.into(), beta.into()], losses)
}

fn huber_loss(x: &Tensor, target: &Tensor, reduction: Reduction, delta: f64) -> Result<Tensor> {
    ensure!(delta > 0.0, "delta must be above 0, got {delta}");
    needs_float(x)?;
    let losses = formula!(|x, target, delta| huber(&(x - target), delta));
    reduction.of(x.dtype(), &[x.into(), target.into(), delta.into()], losses)
}

fn kl_div_loss(x: &Tensor, target: &Tensor, reduction: KlReduction, log_target: bool) -> Result<Tensor> {
    let (_, dtype) = Typing::FloatOnly.resolve(&[x.into(), target.into()])?;
    let (reduction, batch) = match reduction {
        KlReduction::None => (Reduction::None, None),
        KlReduction::Mean => (Reduction::Mean, None),
        KlReduction::Sum => (Reduction::Sum, None),
        KlReduction::BatchMean => (Reduction::Sum, x.shape().first()),
    };
    let losses = match log_target {
        true => formula!(|x, t| t.exp() * (t - x)),
        false => formula!(|x, t| select(t.eq(0.0), 0.0, t * t.log()) - t * x),
    };
    let total = reduction.of(dtype.compute(), &[x.into(), target.into()], losses)?;
    cast(&batch.into_iter().try_fold(total, |total, &size| div(&total, size as f64))?, dtype)
}

/// Checks the target of a binary loss, and gives an optional weight as an operand.
fn binary_weight<'a>(x: &Tensor, target: &Tensor, name: &str, weight: Option<&'a Tensor>) -> Result<Operand<'a>> {
    has_shape("target", target, x.shape())?;
    let Some(weight) = weight else { return Ok(1.0.into()) };
    ensure!(
        broadcasts_to(weight.shape(), x.shape()),
        "{name} must broadcast to {:?}, got {:?}",
        x.shape(),
        weight.shape()
    );
    Ok(weight.into())
}

fn bce_loss(p: &Tensor, target: &Tensor, weight: Option<&Tensor>, reduction: Reduction) -> Result<Tensor> {
    let weight = binary_weight(p, target, "weight", weight)?;
    let in_range = compute!(Typing::Predicate, [p, target], |p, target| p.min(target).ge(0.0) * p.max(target).le(1.0))?;
    require(
        &in_range,
        "inputs and targets must be from 0 to 1, got one that is not. For logits use bceWithLogitsLoss",
    )?;
    // PyTorch bounds the logarithms and the gradient's divisor, so that a certain prediction stays finite.
    let losses = formula!(|p, t, w| w * ((t - 1.0) * (-p).log1p().max(-100.0) - t * p.log().max(-100.0)),
    gradient: |_, g| [
        g * w * (p - t) / ((1.0 - p) * p).max(1e-12),
        g * w * ((-p).log1p() - p.log()),
        g * ((t - 1.0) * (-p).log1p().max(-100.0) - t * p.log().max(-100.0)),
    ]);
    let operands = &[p.into(), target.into(), weight];
    reduction.of(Typing::FloatOnly.resolve(operands)?.1, operands, losses)
}

fn bce_with_logits_loss(
    x: &Tensor,
    target: &Tensor,
    weight: Option<&Tensor>,
    reduction: Reduction,
    pos_weight: Option<&Tensor>,
) -> Result<Tensor> {
    let (weight, pos_weight) =
        (binary_weight(x, target, "weight", weight)?, binary_weight(x, target, "posWeight", pos_weight)?);
    // -log(sigmoid(x)) and -log(sigmoid(-x)), in a form that cannot overflow.
    fn surprises(x: &Expr) -> [Expr; 2] {
        let tail = (-x.abs()).exp().log1p();
        [(-x).max(0.0) + &tail, x.max(0.0) + &tail]
    }
    fn loss(x: &Expr, t: &Expr, pos: &Expr) -> Expr {
        let [if_true, if_false] = surprises(x);
        pos * t * if_true + (1.0 - t) * if_false
    }
    let losses = formula!(|x, t, w, pos| w * loss(x, t, pos), gradient: |_, g| [
        g * w * ((1.0 - t) * x.sigmoid() - pos * t * (-x).sigmoid()),
        g * w * ((pos - 1.0) * &surprises(x)[0] - x),
        g * loss(x, t, pos),
        g * w * t * &surprises(x)[0],
    ]);
    let operands = &[x.into(), target.into(), weight, pos_weight];
    reduction.of(Typing::FloatOnly.resolve(operands)?.1, operands, losses)
}

/// A variance for each element, or one that a dim shares. A last dim that it shares may be left out.
fn checked_variance(x: &Tensor, variance: &Tensor) -> Result<Tensor> {
    require(
        &compute!(Typing::Predicate, [variance], |var| 1.0 - var.lt(0.0))?,
        "variance must be 0 or more, got one that is not",
    )?;
    if x.shape().split_last().is_some_and(|(_, rest)| rest == variance.shape()) {
        return unsqueeze(variance, -1);
    }
    let differing: Shape =
        variance.shape().iter().zip(x.shape()).filter(|(a, b)| a != b).map(|(&size, _)| size).collect();
    ensure!(
        variance.dims() == x.dims() && matches!(differing[..], [] | [1]),
        "variance must have shape {:?}, or that with one size 1 or without the last, got {:?}",
        x.shape(),
        variance.shape()
    );
    Ok(variance.clone())
}

fn gaussian_nll_loss(
    x: &Tensor,
    target: &Tensor,
    var: Operand,
    full: bool,
    eps: f64,
    reduction: Reduction,
) -> Result<Tensor> {
    let tensor = var.tensor().map(|var| floored(&checked_variance(x, var)?, eps)).transpose()?;
    let number = var.scalar().map_or(0.0, Scalar::to::<f64>);
    ensure!(number >= 0.0, "variance must be 0 or more, got {number}");
    let var = tensor.as_ref().map_or(number.max(eps).into(), Operand::Tensor);
    let operands = &[x.into(), target.into(), var, if full { 0.5 * TAU.ln() } else { 0.0 }.into()];
    let losses = formula!(|x, target, var, constant| 0.5 * (var.log() + (x - target).square() / var) + constant);
    reduction.of(promote(operands).or_float(), operands, losses)
}

fn poisson_nll_loss(
    x: &Tensor,
    target: &Tensor,
    is_log: bool,
    full: bool,
    eps: f64,
    reduction: Reduction,
) -> Result<Tensor> {
    /// Stirling's approximation of ln(t!).
    fn stirling(t: &Expr) -> Expr {
        select(t.le(1.0), 0.0, t * t.log() - t + 0.5 * (TAU * t).log())
    }
    let losses = match (is_log, full) {
        (true, false) => formula!(|x, t, _eps| x.exp() - t * x),
        (true, true) => formula!(|x, t, _eps| x.exp() - t * x + stirling(t)),
        (false, false) => formula!(|x, t, eps| x - t * (x + eps).log()),
        (false, true) => formula!(|x, t, eps| x - t * (x + eps).log() + stirling(t)),
    };
    let operands = &[x.into(), target.into(), eps.into()];
    reduction.of(promote(operands).or_float(), operands, losses)
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    gaussian_nll_loss(input, target, variance, full, eps, reduction),
    #[autocast(Float32)]
    poisson_nll_loss(input, target, log_input, full, eps, reduction),
    #[autocast(Float32)]
    mse_loss(input, target, reduction),
    #[autocast(Float32)]
    l1_loss(input, target, reduction),
    #[autocast(Float32)]
    smooth_l1_loss(input, target, reduction, beta),
    #[autocast(Float32)]
    huber_loss(input, target, reduction, delta),
    #[autocast(Float32)]
    kl_div_loss(input, target, reduction, log_target),
    #[autocast(Float32)]
    bce_loss(input, target, weight, reduction),
    #[autocast(Float32)]
    bce_with_logits_loss(input, target, weight, reduction, pos_weight),
];
