//! Layer, RMS, group, instance and batch normalisation: one kernel, told which elements share their statistics.

use super::elementwise::{add, div, mul, square, sub};
use super::fused::{self, Fused, Inputs, empty_like, given, input, statistic_array};
use super::in_place::copy_;
use super::prelude::*;
use super::reduce::ReducedDims;
use super::view::{permuted, regrouped};
use crate::autograd::{Backward, mode, recomputable};
use crate::backend::Norm;

struct Normalization {
    norm: Norm,
    eps: f64,
}

impl Normalization {
    /// The mean and the biased variance of `x` as the kernel sees it, and `x` less that mean.
    fn moments(&self, x: &Tensor) -> Result<[Tensor; 3]> {
        let (x, dims) = match (self.norm, x.shape()) {
            (Norm::Group { groups }, &[n, positions, c]) => {
                (reshaped(x, &[n, positions, groups, c / groups])?, vec![1, 3])
            }
            (Norm::Batch, _) => (x.clone(), vec![0]),
            _ => (x.clone(), vec![1]),
        };
        let over = ReducedDims::new(&x, Some(dims), true)?;
        if self.norm == Norm::Rms {
            return Ok([super::create::zeros(&[], &x)?, over.mean(&square(&x)?)?, x]);
        }
        // The mean's own rounding matters where it dwarfs the spread, so a second pass takes out what that leaves.
        let rough = over.mean(&x.detach())?;
        let shifted = sub(&x, &rough)?;
        let rest = over.mean(&shifted)?;
        let centred = sub(&shifted, &rest)?;
        Ok([add(&rough, &rest)?, over.mean(&square(&centred)?)?, centred])
    }
}

impl Fused for Normalization {
    const WIDE_PARAMETERS: bool = true;

    fn kernel(&self) -> Kernel {
        Kernel::Norm { norm: self.norm, eps: self.eps }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let [_, variance, x] = &self.moments(given(inputs, 0))?;
        let y = compute!(Typing::FloatOnly, [x, variance, self.eps], |x, variance, eps| x / (variance + eps).sqrt())?;
        let y = reshaped(&y, given(inputs, 0).shape())?;
        let y = inputs[1].iter().try_fold(y, |y, weight| mul(&y, weight))?;
        inputs[2].iter().try_fold(y, |y, bias| add(&y, bias))
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let x = given(inputs, 0);
        let (shape, count): (&[usize], _) = match self.norm {
            Norm::Layer | Norm::Rms => (&x.shape()[..1], 2),
            Norm::Group { groups } => (&[x.shape()[0], groups], 2),
            Norm::Batch => (&x.shape()[1..], 3),
        };
        let y = empty_like(x, x.shape())?;
        let statistics = (0..count).map(|_| statistic_array(x, shape)).collect::<Result<Vec<_>>>()?;
        let outputs: Vec<_> = [&y].into_iter().chain(&statistics).map(Some).collect();
        dispatch(&self.kernel(), &[0, 1, 2].map(|index| input(inputs, index)), &outputs)?;
        Ok((y, statistics))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let like_input = |index| empty_like(given(inputs, index), given(inputs, index).shape());
        let gradient = |index: usize| pass.needed()[index].then(|| like_input(index)).transpose();
        let gradients = (0..3).map(gradient).collect::<Result<Vec<_>>>()?;
        let (mean, scale) = (pass.statistic(0)?, pass.statistic(1)?);
        dispatch(
            &Kernel::NormBackward { norm: self.norm },
            &[grad.into(), input(inputs, 0), input(inputs, 1), (&mean).into(), (&scale).into()],
            &[0, 1, 2].map(|index| gradients[index].as_ref()),
        )?;
        Ok(gradients)
    }
}

/// Checks a weight or bias against `shape`, and flattens it.
fn affine(name: &str, tensor: Option<&Tensor>, shape: &[usize]) -> Result<Option<Tensor>> {
    let flat = |tensor: &Tensor| {
        needs_float(tensor)?;
        has_shape(name, tensor, shape)?;
        reshaped(tensor, &[tensor.size()])
    };
    tensor.map(flat).transpose()
}

fn over_trailing_dims(op: Normalization, x: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
    needs_float(x)?;
    at_least_dims(x, 1)?;
    let count = weight.or(bias).map_or(1, |given| given.dims()).clamp(1, x.dims());
    let (outer, inner) = x.shape().split_at(x.dims() - count);
    let (weight, bias) = (affine("weight", weight, inner)?, affine("bias", bias, inner)?);
    let rows = reshaped(x, &[outer.iter().product(), inner.iter().product()])?;
    reshaped(&fused::run(op, &[Some(&rows), weight.as_ref(), bias.as_ref()])?, x.shape())
}

fn layer_norm(x: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Result<Tensor> {
    over_trailing_dims(Normalization { norm: Norm::Layer, eps }, x, weight, bias)
}

fn rms_norm(x: &Tensor, weight: Option<&Tensor>, eps: Option<f64>) -> Result<Tensor> {
    let eps = eps.unwrap_or(epsilon(x.dtype()));
    recomputable(&[x].into_iter().chain(weight).collect::<Vec<_>>(), move |inputs| {
        over_trailing_dims(Normalization { norm: Norm::Rms, eps }, &inputs[0], inputs.get(1), None)
    })
}

/// Runs `work` on `[n, c, ...]` seen as `[n, positions, c]`. After a convolution that is how it lies in memory.
fn channels_last(x: &Tensor, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (dims, shape) = (x.dims(), x.shape());
    let moved = permuted(x, &[0].into_iter().chain(2..dims).chain([1]).collect::<Shape>());
    let result = work(&reshaped(&moved, &[shape[0], shape[2..].iter().product(), shape[1]])?)?;
    Ok(permuted(&reshaped(&result, moved.shape())?, &[0, dims - 1].into_iter().chain(1..dims - 1).collect::<Shape>()))
}

fn group_norm(x: &Tensor, groups: usize, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Result<Tensor> {
    needs_float(x)?;
    at_least_dims(x, 2)?;
    let channels = x.shape()[1];
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        "numGroups must divide the {channels} channels of {:?}, got {groups}",
        x.shape()
    );
    let (weight, bias) = (affine("weight", weight, &[channels])?, affine("bias", bias, &[channels])?);
    channels_last(x, |x| {
        fused::run(Normalization { norm: Norm::Group { groups }, eps }, &[Some(x), weight.as_ref(), bias.as_ref()])
    })
}

#[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
fn batch_norm(
    x: &Tensor,
    running_mean: Option<&Tensor>,
    running_var: Option<&Tensor>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    training: bool,
    momentum: f64,
    eps: f64,
) -> Result<Tensor> {
    needs_float(x)?;
    if x.size() == 0 && x.dims() < 2 {
        return clone(x);
    }
    at_least_dims(x, 2)?;
    let channels = &x.shape()[1..2];
    let (weight, bias) = (affine("weight", weight, channels)?, affine("bias", bias, channels)?);
    let running = running_statistics(running_mean, running_var, channels, training)?;
    if let (Some(running), false) = (&running, training) {
        return with_fixed_statistics(x, running, weight, bias, eps);
    }
    let count = x.size() / channels[0].max(1);
    ensure!(count != 1, "training needs more than 1 value for each channel, got shape {:?}", x.shape());
    channels_last(x, |x| {
        let (op, rows) = (|| Normalization { norm: Norm::Batch, eps }, reshaped(x, &[count, channels[0]])?);
        let (y, statistics) = fused::run_with_statistics(op(), &[Some(&rows), weight.as_ref(), bias.as_ref()])?;
        let Some(running) = running.filter(|_| count > 0) else { return Ok(y) };
        mode::no_grad(|| {
            let moments = match &statistics[..] {
                [mean, _, variance] => [mean.clone().into(), variance.clone().into()],
                _ => op().moments(&cast(&rows, rows.dtype().compute())?).map(|[mean, variance, _]| [mean, variance])?,
            };
            follow(&running, &moments, count, momentum).map(|()| y)
        })
    })
}

#[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
fn instance_norm(
    x: &Tensor,
    running_mean: Option<&Tensor>,
    running_var: Option<&Tensor>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    use_input_stats: bool,
    momentum: f64,
    eps: f64,
) -> Result<Tensor> {
    at_least_dims(x, 2)?;
    if !use_input_stats {
        return batch_norm(x, running_mean, running_var, weight, bias, false, momentum, eps);
    }
    let (channels, count) = (x.shape()[1], x.shape()[2..].iter().product::<usize>());
    ensure!(count != 1, "needs more than 1 value in each channel of an example, got shape {:?}", x.shape());
    let running = running_statistics(running_mean, running_var, &[channels], true)?;
    let y = group_norm(x, channels.max(1), weight, bias, eps)?;
    let Some(running) = running.filter(|_| x.size() > 0) else { return Ok(y) };
    mode::no_grad(|| {
        let x = &cast(x, x.dtype().compute())?;
        let within = ReducedDims::new(x, Some((2..x.dims() as i64).collect()), true)?;
        let (means, over_batch) = (within.mean(x)?, ReducedDims::new(x, Some(vec![0]), false)?);
        let squares = total!(within, Typing::FloatOnly, [x, &means], |x, mean| (x - mean).square())?;
        let moments = [over_batch.mean(&means)?, div(&over_batch.mean(&squares)?, count as f64)?];
        follow(&running, &moments, count, momentum).map(|()| y)
    })
}

fn running_statistics(
    mean: Option<&Tensor>,
    variance: Option<&Tensor>,
    channels: &[usize],
    training: bool,
) -> Result<Option<[Tensor; 2]>> {
    match (affine("runningMean", mean, channels)?, affine("runningVar", variance, channels)?) {
        (Some(mean), Some(variance)) => Ok(Some([mean, variance])),
        (None, None) if training => Ok(None),
        _ => bail!("needs both runningMean and runningVar, or in training neither"),
    }
}

/// Moves the running statistics towards the mean and the biased variance of `count` values.
fn follow(running: &[Tensor; 2], moments: &[Tensor; 2], count: usize, momentum: f64) -> Result<()> {
    let unbiasing = [1.0, count as f64 / (count as f64 - 1.0)];
    for ((running, moment), factor) in running.iter().zip(moments).zip(unbiasing) {
        let blended = compute!(
            Typing::FloatOnly,
            [running, &reshaped(moment, running.shape())?, 1.0 - momentum, momentum * factor],
            |running, moment, old, new| running * old + moment * new
        )?;
        copy_(running, &blended)?;
    }
    Ok(())
}

fn with_fixed_statistics(
    x: &Tensor,
    running: &[Tensor; 2],
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: f64,
) -> Result<Tensor> {
    let shape = regrouped(&vec![1; x.dims() - 1], 0..1, &x.shape()[1..2]);
    let per_channel = |values: &Tensor| reshaped(&cast(values, values.dtype().compute())?, &shape);
    let (weight, bias) = (weight.as_ref().map(per_channel).transpose()?, bias.as_ref().map(per_channel).transpose()?);
    let [weight, bias] =
        [(&weight, 1.0), (&bias, 0.0)].map(|(given, default)| given.as_ref().map_or(default.into(), Operand::Tensor));
    let (mean, variance) = (per_channel(&running[0].detach())?, per_channel(&running[1].detach())?);
    let scale = compute!(Typing::FloatOnly, [&variance, weight, eps], |variance, weight, eps| weight
        / (variance + eps).sqrt())?;
    compute!(Typing::Exactly(x.dtype()), [x, &mean, &scale, bias], |x, mean, scale, bias| (x - mean) * scale + bias)
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    layer_norm(input, weight, bias, eps),
    #[autocast(Float32)]
    rms_norm(input, weight, eps),
    #[autocast(Float32)]
    group_norm(input, num_groups, weight, bias, eps),
    batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps),
    instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps),
];
