//! Loss functions. Those over classes take the classes on the last dim.

use super::argument::choice;
use super::elementwise::{div, eq, masked_fill, mul, ne, neg};
use super::fused::{self, Fused, Inputs, empty_like, given, input, statistic_array};
use super::indexing::{as_label_error, gather, select_along};
use super::prelude::*;
use super::reduce::{mean, require, sum};
use super::softmax::log_softmax;
use super::view::unsqueeze;
use crate::autograd::{Backward, mode};
use crate::tensor::layout::broadcasts_to;

choice!(Reduction { None = "none", Mean = "mean", Sum = "sum" });
choice!(KlReduction { None = "none", Mean = "mean", Sum = "sum", BatchMean = "batchmean" });

impl Reduction {
    fn apply(self, losses: &Tensor) -> Result<Tensor> {
        match self {
            Reduction::None => Ok(losses.clone()),
            Reduction::Mean => mean(losses, None, false),
            Reduction::Sum => sum(losses, None, false),
        }
    }
}

/// A class label for each row of scores, some of which may be ignored.
struct Labels<'a> {
    labels: Tensor,
    ignore_index: i64,
    class_weights: Option<&'a Tensor>,
}

impl<'a> Labels<'a> {
    fn new(scores: &Tensor, labels: &Tensor, class_weights: Option<&'a Tensor>, ignore_index: i64) -> Result<Self> {
        let (dtype, rows) = (labels.dtype(), &scores.shape()[..scores.dims() - 1]);
        ensure!(
            dtype.category() == 1,
            "labels must be integers, got {dtype} {:?}. Convert them with to('int64')",
            labels.shape()
        );
        ensure!(
            labels.shape() == rows || labels.shape().split_last() == Some((&1, rows)),
            "needs one label for each row of {:?}, with classes on the last dim, got labels of shape {:?}",
            scores.shape(),
            labels.shape()
        );
        Ok(Labels { labels: reshaped(&cast(labels, DType::I64)?, rows)?, ignore_index, class_weights })
    }

    fn ignored(&self) -> Result<Tensor> {
        eq(&self.labels, self.ignore_index.into())
    }

    /// The labels, with class 0 in the ignored rows.
    fn classes(&self) -> Result<Tensor> {
        masked_fill(&self.labels, &self.ignored()?, 0.into())
    }

    /// Minus each row's score at its label.
    fn pick(&self, scores: &Tensor) -> Result<Tensor> {
        let picked = reshaped(&gather(scores, -1, &unsqueeze(&self.classes()?, -1)?)?, self.labels.shape())?;
        masked_fill(&neg(&picked)?, &self.ignored()?, 0.into())
    }

    /// Weights each row's loss by its class, lets `adjust` see the result, and reduces.
    fn reduce(
        &self,
        losses: Tensor,
        reduction: Reduction,
        adjust: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let row_weights =
            |weights| masked_fill(&select_along(weights, 0, &self.classes()?)?, &self.ignored()?, 0.into());
        let weights = self.class_weights.map(row_weights).transpose()?;
        let losses = adjust(weights.iter().try_fold(losses, |losses, weights| mul(&losses, weights))?)?;
        if reduction != Reduction::Mean {
            return reduction.apply(&losses);
        }
        let counted = weights.map_or_else(|| ne(&self.labels, self.ignore_index.into()), Ok)?;
        div(&sum(&losses, None, false)?, &sum(&counted, None, false)?)
    }
}

/// Each row's loss from its logits and its label, without storing the probabilities.
struct CrossEntropy {
    ignore_index: i64,
}

impl Fused for CrossEntropy {
    fn result_dtype(dtype: DType) -> DType {
        dtype.compute()
    }

    fn kernel(&self) -> Kernel {
        Kernel::CrossEntropy { ignore_index: self.ignore_index }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let logits = given(inputs, 0);
        Labels::new(logits, given(inputs, 1), None, self.ignore_index)?.pick(&log_softmax(logits, -1)?)
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let logits = given(inputs, 0);
        let rows = &logits.shape()[..1];
        let (losses, log_sums) = (statistic_array(logits, rows)?, statistic_array(logits, rows)?);
        dispatch(&self.kernel(), &[input(inputs, 0), input(inputs, 1)], &[Some(&losses), Some(&log_sums)])?;
        Ok((losses, vec![log_sums]))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let (logits, log_sums) = (given(inputs, 0), pass.statistic(0)?);
        // Finding out whether the user still holds the logits takes a collection, which only a large tensor repays.
        let may_reuse = logits.device().backend().overwrites_logits() && logits.size() >= 1 << 24;
        let reused = if may_reuse { pass.take_memory_of(0, logits)? } else { None };
        let dlogits = reused.map_or_else(|| empty_like(logits, logits.shape()), Ok)?;
        let operands = [grad.into(), input(inputs, 0), input(inputs, 1), (&log_sums).into()];
        dispatch(&Kernel::CrossEntropyBackward { ignore_index: self.ignore_index }, &operands, &[Some(&dlogits)])?;
        Ok(vec![Some(dlogits)])
    }
}

/// Checks scores and class weights, and runs `loss` on them. Both arrive in at least float32, unless `takes_half`
/// says that it can read 16-bit scores: a language model's logits are too large to copy.
fn over_classes(
    scores: &Tensor,
    takes_half: bool,
    weights: Option<&Tensor>,
    loss: impl FnOnce(&Tensor, Option<&Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    needs_float(scores)?;
    at_least_dims(scores, 1)?;
    weights.map_or(Ok(()), |weights| has_shape("weight", weights, &scores.shape()[scores.dims() - 1..]))?;
    let (own, wide) = (scores.dtype(), scores.dtype().compute());
    let weights = weights.map(|weights| cast(weights, wide)).transpose()?;
    let result = loss(&cast(scores, if takes_half { own } else { wide })?, weights.as_ref()).map_err(as_label_error)?;
    cast(&result, if mode::get().autocast.is_some() { wide } else { own })
}

fn nll_loss(
    x: &Tensor,
    target: &Tensor,
    weight: Option<&Tensor>,
    ignore_index: i64,
    reduction: Reduction,
) -> Result<Tensor> {
    over_classes(x, false, weight, |x, weight| {
        let labels = Labels::new(x, target, weight, ignore_index)?;
        labels.reduce(labels.pick(x)?, reduction, Ok)
    })
}

fn cross_entropy_loss(
    logits: &Tensor,
    target: &Tensor,
    weight: Option<&Tensor>,
    ignore_index: i64,
    reduction: Reduction,
    smoothing: f64,
) -> Result<Tensor> {
    probability("labelSmoothing", smoothing)?;
    let needs_only_the_kernel = smoothing == 0.0 && !target.dtype().is_float();
    over_classes(logits, needs_only_the_kernel, weight, |logits, weight| {
        let classes = logits.shape()[logits.dims() - 1];
        let (kept, spread) = (1.0 - smoothing, smoothing / classes as f64);
        // The loss against a target that gives each class the probability `p`.
        let against = |p: Operand| {
            let weight = weight.map_or(1.0.into(), Operand::Tensor);
            let terms = compute!(Typing::FloatOnly, [&log_softmax(logits, -1)?, p, weight], |log, p, weight| -(log
                * p
                * weight))?;
            sum(&terms, Some(vec![-1]), false)
        };
        if target.dtype().is_float() && target.shape() == logits.shape() {
            let p =
                compute!(Typing::Exactly(logits.dtype()), [target, kept, spread], |p, kept, spread| p * kept + spread)?;
            return reduction.apply(&against((&p).into())?);
        }
        let labels = Labels::new(logits, target, weight, ignore_index)?;
        let rows = labels.labels.size();
        let inputs = [&reshaped(logits, &[rows, classes])?, &reshaped(&labels.labels, &[rows])?];
        let losses = reshaped(&fused::run(CrossEntropy { ignore_index }, &inputs.map(Some))?, labels.labels.shape())?;
        labels.reduce(losses, reduction, |losses| {
            if smoothing == 0.0 {
                return Ok(losses);
            }
            compute!(
                Typing::FloatOnly,
                [&losses, kept, &labels.ignored()?, &against(spread.into())?],
                |loss, kept, ignored, smooth| loss * kept + select(ignored, 0.0, smooth)
            )
        })
    })
}

fn mse_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    reduction.apply(&compute!(Typing::FloatOnly, [x, target], |x, target| (x - target).square(),
        gradient: |_, g| [2.0 * g * (x - target), 2.0 * g * (target - x)])?)
}

fn l1_loss(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    reduction.apply(&compute!(Typing::Numeric, [x, target], |x, target| (x - target).abs())?)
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
    reduction
        .apply(&compute!(Typing::FloatOnly, [x, target, beta], |x, target, beta| huber(&(x - target), beta) / beta)?)
}

fn huber_loss(x: &Tensor, target: &Tensor, reduction: Reduction, delta: f64) -> Result<Tensor> {
    ensure!(delta > 0.0, "delta must be above 0, got {delta}");
    reduction.apply(&compute!(Typing::FloatOnly, [x, target, delta], |x, target, delta| huber(&(x - target), delta))?)
}

fn kl_div_loss(x: &Tensor, target: &Tensor, reduction: KlReduction, log_target: bool) -> Result<Tensor> {
    let losses = &if log_target {
        compute!(Typing::FloatOnly, [x, target], |x, target| target.exp() * (target - x))?
    } else {
        compute!(Typing::FloatOnly, [x, target], |x, target| select(target.eq(0.0), 0.0, target * target.log())
            - target * x)?
    };
    match reduction {
        KlReduction::None => Reduction::None.apply(losses),
        KlReduction::Mean => Reduction::Mean.apply(losses),
        KlReduction::Sum => Reduction::Sum.apply(losses),
        KlReduction::BatchMean => {
            div(&Reduction::Sum.apply(losses)?, x.shape().first().map_or(1.0, |&size| size as f64))
        }
    }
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
    let losses = compute!(Typing::FloatOnly, [p, target], |p, t| (t - 1.0) * (-p).log1p().max(-100.0) - t * p.log().max(-100.0),
        gradient: |_, g| [g * (p - t) / ((1.0 - p) * p).max(1e-12), g * ((-p).log1p() - p.log())])?;
    reduction.apply(&mul(&losses, weight)?)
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
    fn surprise(x: &Expr) -> Expr {
        (-x).max(0.0) + (-x.abs()).exp().log1p()
    }
    let losses = compute!(Typing::FloatOnly, [x, target, pos_weight], |x, t, pos| pos * t * surprise(x) + (1.0 - t) * surprise(&-x),
    gradient: |_, g| [
        g * ((1.0 - t) * x.sigmoid() - pos * t * (-x).sigmoid()),
        g * ((pos - 1.0) * surprise(x) - x),
        g * t * surprise(x),
    ])?;
    reduction.apply(&mul(&losses, weight)?)
}

pub const OPS: &[Op] = ops![
    cross_entropy_loss(input, target, weight, ignore_index, reduction, label_smoothing),
    nll_loss(input, target, weight, ignore_index, reduction),
    mse_loss(input, target, reduction),
    l1_loss(input, target, reduction),
    smooth_l1_loss(input, target, reduction, beta),
    huber_loss(input, target, reduction, delta),
    kl_div_loss(input, target, reduction, log_target),
    bce_loss(input, target, weight, reduction),
    bce_with_logits_loss(input, target, weight, reduction, pos_weight),
];
