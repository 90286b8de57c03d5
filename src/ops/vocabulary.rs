//! A language model's last layer and its loss as one op, which holds the logits of only a few rows at a time.
//!
//! The loss is a scalar, so its gradients are known in forward, up to the factor that backward brings. Working them out
//! while each chunk of logits is at hand spares computing the chunk again.

use super::classification::cross_entropy_loss;
use super::create::{positions, zeros};
use super::elementwise::{div, mul, ne};
use super::fused::{Inputs, differentiate, given};
use super::indexing::gather;
use super::join::cat;
use super::loss::Reduction;
use super::matmul::{linear, matmul, matrix_transpose};
use super::prelude::*;
use super::reduce::{max, min, sum};
use super::view::{narrowed, unsqueeze};
use crate::autograd::{Gradients, add_into, mode};
use crate::backend::{Map, store};
use crate::program;

const IGNORED: i64 = -100;
/// With fewer, padding would cost more launches than it saves time.
const FEWEST_PADDED_CLASSES: usize = 1024;

/// A quarter of the rows, as far as that makes from 2 to 16 million logits. Each chunk reads all of the weight,
/// which fewer than 64 rows would not repay.
fn rows_per_chunk(rows: usize, classes: usize) -> usize {
    let [fewest, most] = [1 << 21, 1 << 24].map(|logits: usize| (logits / classes.max(1)).max(64));
    rows.div_ceil(rows.div_ceil(rows.div_ceil(4).clamp(fewest, most)).max(1)).max(1)
}

/// The inputs are the features, the weight, the bias and the labels.
#[derive(Clone, Copy)]
struct OutputLoss {
    softcap: Option<f64>,
}

impl OutputLoss {
    fn logits(self, features: &Tensor, inputs: &Inputs) -> Result<Tensor> {
        let logits = linear(features, given(inputs, 1), inputs[2].as_ref())?;
        let Some(cap) = self.softcap else { return Ok(logits) };
        compute!(Typing::FloatOnly, [&logits, cap], |logit, cap| cap * (logit / cap).tanh())
    }

    /// Each row's loss. As under autocast, 16-bit logits give float32 losses.
    fn losses(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let wide = |mode: &mut mode::Mode| mode.autocast = Some(logits.dtype());
        mode::with(wide, || cross_entropy_loss(logits, labels, None, IGNORED, Reduction::None, 0.0))
    }

    /// Turns logits into the gradient of `scale` times their summed loss, before any capping, in place.
    fn overwrite_with_gradient(self, logits: &Tensor, labels: &Tensor, losses: &Tensor, scale: &Tensor) -> Result<()> {
        let (labels, losses, wide) = (unsqueeze(labels, 1)?, unsqueeze(losses, 1)?, losses.dtype());
        let at_label = gather(logits, 1, &compute!(Typing::Promoted, [&labels], |label| label.max(0.0))?)?;
        // A loss is the log-sum-exp less the label's logit. An infinite one gives an ignored row chances of zero.
        let log_sums = compute!(Typing::Exactly(wide), [&losses, &at_label, &labels], |loss, at_label, label| {
            select(label.lt(0.0), f64::INFINITY, loss + at_label)
        })?;
        let (classes, labels) = (cast(&positions(&logits.shape()[1..], logits.device())?, wide)?, cast(&labels, wide)?);
        fn error(logit: &Expr, log_sum: &Expr, class: &Expr, label: &Expr) -> Expr {
            (logit - log_sum).exp() - class.eq(label)
        }
        let mut inputs = [logits, &log_sums, &classes, &labels, scale].map(|x| Input::Array(x)).to_vec();
        inputs.extend(self.softcap.map(|cap| Input::Scalar(Scalar::Number(cap))));
        let program = match self.softcap {
            None => program!(|logit, log_sum, class, label, scale| [error(logit, log_sum, class, label) * scale]),
            Some(_) => program!(|logit, log_sum, class, label, scale, cap| {
                [error(logit, log_sum, class, label) * scale * (1.0 - (logit / cap).square())]
            }),
        };
        dispatch(&Kernel::Map(Map::new(program, wide)), &inputs, &[Some(logits)])
    }

    /// The summed loss, and `scale` times its gradient for each `wanted` input.
    fn in_chunks(self, inputs: &Inputs, wanted: &[bool], scale: &Tensor) -> Result<(Tensor, Gradients)> {
        let (real_classes, inputs) = (given(inputs, 1).shape()[0], &padded(inputs)?);
        let [features, weight, labels] = [0, 1, 3].map(|index| given(inputs, index));
        let (rows, classes) = (features.shape()[0], weight.shape()[0]);
        let fill_padding = |logits: &Tensor, value: f64| {
            let padding = (classes > real_classes).then(|| narrowed(logits, 1, real_classes, classes - real_classes));
            padding.map_or(Ok(()), |padding| store(Input::Scalar(Scalar::Number(value)), &padding))
        };
        let total_for = |index: usize| wanted[index].then(|| zeros(given(inputs, index).shape(), scale)).transpose();
        let (total, dweight, dbias) = (zeros(&[], scale)?, total_for(1)?, total_for(2)?);
        let mut dfeatures = vec![narrowed(features, 0, 0, 0)];
        let step = rows_per_chunk(rows, classes);
        for start in (0..rows).step_by(step) {
            let [features, labels] = [features, labels].map(|x| narrowed(x, 0, start, step.min(rows - start)));
            let logits = self.logits(&features, inputs)?;
            fill_padding(&logits, f64::NEG_INFINITY)?;
            let losses = Self::losses(&logits, &labels)?;
            add_into(&total, &sum(&losses, None, false)?)?;
            if !wanted.contains(&true) {
                continue;
            }
            self.overwrite_with_gradient(&logits, &labels, &losses, scale)?;
            fill_padding(&logits, 0.0)?;
            if wanted[0] {
                dfeatures.push(matmul(&logits, weight)?);
            }
            dweight.iter().try_for_each(|total| add_product(total, &matrix_transpose(&logits), &features))?;
            dbias.iter().try_for_each(|total| add_into(total, &sum(&logits, Some(vec![0]), false)?))?;
        }
        let dfeatures = wanted[0].then(|| cat(&dfeatures.iter().collect::<Vec<_>>(), 0)).transpose()?;
        let [dweight, dbias] = [dweight, dbias].map(|total| total.map(|total| narrowed(&total, 0, 0, real_classes)));
        Ok((total, [dfeatures, dweight, dbias].into_iter().collect()))
    }
}

/// The inputs, with as many more classes as make rows of logits that suit the device. GPT-2 has 50,257.
fn padded(inputs: &Inputs) -> Result<Vec<Option<Tensor>>> {
    let (mut inputs, weight, labels) = (inputs.to_vec(), given(inputs, 1), given(inputs, 3));
    let classes = weight.shape()[0];
    let added = classes.next_multiple_of(weight.device().backend().row_multiple()) - classes;
    let fits = inputs[2].as_ref().is_none_or(|bias| bias.shape() == [classes]);
    if added == 0 || classes < FEWEST_PADDED_CLASSES || labels.size() == 0 || !fits {
        return Ok(inputs);
    }
    // The loss would take a label of an added class, so the lowest and the highest first meet the true number.
    let counted =
        compute!(Typing::Promoted, [labels, IGNORED], |label, ignored| select(label.eq(ignored), 0.0, label))?;
    let extremes = cat(&[&min(&counted, None, true)?, &max(&counted, None, true)?], 0)?;
    OutputLoss::losses(&zeros(&[2, classes], weight)?, &extremes)?;
    for x in inputs[1..3].iter_mut().flatten() {
        *x = cat(&[x, &zeros(&resized(x.shape(), 0, added), x)?], 0)?;
    }
    Ok(inputs)
}

fn add_product(total: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
    if total.dtype() != a.dtype() {
        return add_into(total, &matmul(a, b)?);
    }
    dispatch(&Kernel::Matmul { accumulate: true }, &[Input::Array(a), Input::Array(b), Input::Absent], &[Some(total)])
}

/// The mean cross entropy of `linear(features, weight, bias)`, for features `[rows, width]`. A label of -100 is ignored.
/// With a `softcap`, the logits first pass through `softcap * tanh(logits / softcap)`.
fn linear_cross_entropy(
    features: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    labels: &Tensor,
    softcap: Option<f64>,
) -> Result<Tensor> {
    needs_float(features)?;
    let shapes = [features, weight].map(|x| x.shape());
    ensure!(shapes.iter().all(|shape| shape.len() == 2), "needs features and a weight of 2 dims, got {shapes:?}");
    has_shape("labels", labels, &features.shape()[..1])?;
    let (op, wide) = (OutputLoss { softcap }, Typing::Exactly(features.dtype().compute()));
    let count = sum(&ne(labels, IGNORED.into())?, None, false)?;
    // With no labels the loss is NaN and the gradients are zero, as in PyTorch.
    let share = compute!(wide, [&count], |count| 1.0 / count.max(1.0))?;

    let operands = [Some(features), Some(weight), bias, Some(labels)];
    let record = Record::new(&operands).save_inputs(0..4);
    // In float16, small gradients vanish without the factor that GradScaler brings, so they wait for backward.
    let is_early = record.is_active() && features.dtype() != DType::F16;
    let wanted = operands.map(|x| is_early && x.is_some_and(Tensor::requires_grad));
    let (total, gradients) = mode::no_grad(|| op.in_chunks(&operands.map(Option::<&Tensor>::cloned), &wanted, &share))?;
    let early: Vec<_> = gradients.iter().flatten().map(|gradient| gradient.array().clone()).collect();
    let mean = div(&total, &count)?.array().clone();

    Ok(record.save_statistics(&early).joint_rule(mean, move |pass| {
        if mode::get().grad_enabled {
            return differentiate(pass, |inputs| {
                let losses = OutputLoss::losses(&op.logits(given(inputs, 0), inputs)?, given(inputs, 3))?;
                mul(&sum(&losses, None, false)?, &share)
            });
        }
        if !is_early {
            return Ok(op.in_chunks(&pass.inputs()?, pass.needed(), &mul(pass.grad(), &share)?)?.1);
        }
        let place = |input: usize| wanted[..input].iter().filter(|&&is_saved| is_saved).count();
        let gradient = |input| mul(&Tensor::from(pass.statistic(place(input))?), pass.grad());
        (0..3).map(|input| pass.needed()[input].then(|| gradient(input)).transpose()).collect()
    }))
}

pub const OPS: &[Op] = ops![
    #[autocast(Lower)]
    linear_cross_entropy(input, weight, bias, target, softcap),
];
