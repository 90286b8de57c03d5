//! Losses over classes, which are on the last dim.

use super::elementwise::{div, eq, masked_fill, mul, ne, neg};
use super::fused::{self, Fused, Inputs, empty_like, given, input, statistic_array};
use super::indexing::{gather, label_error, select_along};
use super::loss::Reduction;
use super::prelude::*;
use super::reduce::{ReducedDims, sum};
use super::softmax::log_softmax;
use super::view::unsqueeze;
use crate::autograd::{Backward, mode};
use crate::backend::recording;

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
    let scores = cast(scores, if takes_half { own } else { wide })?;
    let result = recording::with_index_error(label_error, || loss(&scores, weights.as_ref()))?;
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

pub fn cross_entropy_loss(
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
        let against = |logs: &Tensor, p: Operand| {
            let (classes, weight) =
                (ReducedDims::new(logs, Some(vec![-1]), false)?, weight.map_or(1.0.into(), Operand::Tensor));
            total!(classes, Typing::FloatOnly, [logs, p, weight], |log, p, weight| log * -(p * weight))
        };
        if target.dtype().is_float() && target.shape() == logits.shape() {
            let p =
                compute!(Typing::Exactly(logits.dtype()), [target, kept, spread], |p, kept, spread| p * kept + spread)?;
            return reduction.apply(&against(&log_softmax(logits, -1)?, (&p).into())?);
        }
        let labels = Labels::new(logits, target, weight, ignore_index)?;
        if smoothing == 0.0 {
            let rows = labels.labels.size();
            let inputs = [&reshaped(logits, &[rows, classes])?, &reshaped(&labels.labels, &[rows])?];
            let losses = fused::run(CrossEntropy { ignore_index }, &inputs.map(Some))?;
            return labels.reduce(reshaped(&losses, labels.labels.shape())?, reduction, Ok);
        }
        let logs = &log_softmax(logits, -1)?;
        labels.reduce(labels.pick(logs)?, reduction, |losses| {
            compute!(
                Typing::FloatOnly,
                [&losses, kept, &labels.ignored()?, &against(logs, spread.into())?],
                |loss, kept, ignored, smooth| loss * kept + select(ignored, 0.0, smooth)
            )
        })
    })
}

pub const OPS: &[Op] = ops![
    // Under autocast it gives a float32 loss by itself, without a float32 copy of the logits.
    cross_entropy_loss(input, target, weight, ignore_index, reduction, label_smoothing),
    #[autocast(Float32)]
    nll_loss(input, target, weight, ignore_index, reduction),
];
