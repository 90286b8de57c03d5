//! Losses that compare each element with its target. classification.rs has those over classes.

use super::argument::choice;
use super::elementwise::{div, mul};
use super::prelude::*;
use super::reduce::{mean, require, sum};
use crate::tensor::layout::broadcasts_to;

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

    /// Computes and reduces `losses` in at least float32, so that only the result is rounded to `dtype`.
    fn of(self, dtype: DType, losses: impl FnOnce(Typing) -> Result<Tensor>) -> Result<Tensor> {
        cast(&self.apply(&losses(Typing::Exactly(dtype.compute()))?)?, dtype)
    }
}

/// PyTorch broadcasts the two first, so a 0-d tensor counts like any other.
fn regression_dtype(x: &Tensor, target: &Tensor) -> Result<DType> {
    needs_float(x).or_else(|error| needs_float(target).map_err(|_| error)).map(|()| x.dtype().promote(target.dtype()))
}

fn mse_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    reduction.of(regression_dtype(x, target)?, |typing| {
        compute!(typing, [x, target], |x, target| (x - target).square(),
            gradient: |_, g| [2.0 * g * (x - target), 2.0 * g * (target - x)])
    })
}

fn l1_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let dtype = x.dtype().promote(target.dtype());
    needs_number(dtype)?;
    let losses = |typing| compute!(typing, [x, target], |x, target| (x - target).abs());
    if dtype.is_float() { reduction.of(dtype, losses) } else { reduction.apply(&losses(Typing::Exactly(dtype))?) }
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
    let losses = |typing| compute!(typing, [x, target, beta], |x, target, beta| huber(&(x - target), beta) / beta);
    reduction.of(regression_dtype(x, target)?, losses)
}

fn huber_loss(x: &Tensor, target: &Tensor, reduction: Reduction, delta: f64) -> Result<Tensor> {
    ensure!(delta > 0.0, "delta must be above 0, got {delta}");
    needs_float(x)?;
    reduction
        .of(x.dtype(), |typing| compute!(typing, [x, target, delta], |x, target, delta| huber(&(x - target), delta)))
}

fn kl_div_loss(x: &Tensor, target: &Tensor, reduction: KlReduction, log_target: bool) -> Result<Tensor> {
    let (_, dtype) = Typing::FloatOnly.resolve(&[x.into(), target.into()])?;
    let (reduction, batch) = match reduction {
        KlReduction::None => (Reduction::None, None),
        KlReduction::Mean => (Reduction::Mean, None),
        KlReduction::Sum => (Reduction::Sum, None),
        KlReduction::BatchMean => (Reduction::Sum, x.shape().first()),
    };
    let total = reduction.of(dtype.compute(), |typing| match log_target {
        true => compute!(typing, [x, target], |x, t| t.exp() * (t - x)),
        false => compute!(typing, [x, target], |x, t| select(t.eq(0.0), 0.0, t * t.log()) - t * x),
    })?;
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
    let (wide, dtype) = Typing::FloatOnly.resolve(&[p.into(), target.into(), weight])?;
    let losses = compute!(Typing::Exactly(wide), [p, target], |p, t| (t - 1.0) * (-p).log1p().max(-100.0) - t * p.log().max(-100.0),
        gradient: |_, g| [g * (p - t) / ((1.0 - p) * p).max(1e-12), g * ((-p).log1p() - p.log())])?;
    reduction.of(dtype, |_| mul(&losses, weight))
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
    // -log(sigmoid(x)), in a form that cannot overflow.
    fn negative_log_sigmoid(x: &Expr) -> Expr {
        (-x).max(0.0) + (-x.abs()).exp().log1p()
    }
    let (wide, dtype) = Typing::FloatOnly.resolve(&[x.into(), target.into(), weight, pos_weight])?;
    let losses = compute!(Typing::Exactly(wide), [x, target, pos_weight], |x, t, pos| pos * t * negative_log_sigmoid(x) + (1.0 - t) * negative_log_sigmoid(&-x),
    gradient: |_, g| [
        g * ((1.0 - t) * x.sigmoid() - pos * t * (-x).sigmoid()),
        g * ((pos - 1.0) * negative_log_sigmoid(x) - x),
        g * t * negative_log_sigmoid(x),
    ])?;
    reduction.of(dtype, |_| mul(&losses, weight))
}

pub const OPS: &[Op] = ops![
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
