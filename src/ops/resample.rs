//! Changing an image's size. The kernel takes two spatial dims at a time, and the decomposition one.

use super::argument::choice;
use super::create::positions;
use super::elementwise::{add, div, floor, masked_fill, minimum, sub};
use super::indexing::select_along;
use super::prelude::*;
use super::reduce::{mean, sum};
use super::transfer::widened;
use super::view::{in_order, regrouped};
use crate::backend::Resampling;

/// Gives the last dims of `x` new sizes, each by its rule.
fn resampled(x: &Tensor, targets: &[(usize, Resampling)]) -> Result<Tensor> {
    let first = x.dims() - targets.len();
    let kernel = Kernel::Resample { along: [Resampling::Mean; 2], transposed: false };
    let is_empty = x.size() == 0 || targets.iter().any(|&(size, _)| size == 0);
    if is_empty || !x.device().backend().supports(&kernel, x.dtype()) {
        return (first..).zip(targets).try_fold(x.clone(), |x, (dim, &(size, rule))| decomposed(&x, dim, size, rule));
    }
    (first..).step_by(2).zip(targets.chunks(2)).try_fold(x.clone(), |x, (dim, pair)| fused(&x, dim, pair.into(), false))
}

/// Resamples `dim`, and the next if there are two targets. The op is linear, so its gradient is its transpose.
fn fused(x: &Tensor, dim: usize, targets: Vec<(usize, Resampling)>, transposed: bool) -> Result<Tensor> {
    // The dims before these in memory count as the batch, and those after as channels, so most layouts need no copy.
    let dims: Shape = (dim..dim + targets.len()).collect();
    let mut order = x.layout().memory_order();
    if !order.windows(dims.len()).any(|run| run == &dims[..]) {
        order = (0..x.dims()).collect();
    }
    let at = order.iter().position(|&other| other == dim).expect("every dim is in the order");
    in_order(x, &order, |x| {
        let x = &contiguous(x)?;
        let sizes: Shape = targets.iter().map(|target| target.0).collect();
        let y = Array::empty(&regrouped(x.shape(), at..at + sizes.len(), &sizes), x.dtype(), x.device())?;
        let as_images = |x: &Array| {
            let (batch, (sizes, channels)) = (&x.shape()[..at], x.shape()[at..].split_at(sizes.len()));
            let shape =
                [batch.iter().product(), sizes[0], sizes.get(1).copied().unwrap_or(1), channels.iter().product()];
            x.view(Layout { offset: x.layout().offset, ..Layout::contiguous(&shape) })
        };
        let along = [targets[0].1, targets.get(1).map_or(Resampling::Mean, |target| target.1)];
        dispatch(&Kernel::Resample { along, transposed }, &[(&as_images(x)).into()], &[Some(&as_images(&y))])?;
        Ok(Record::new(&[Some(x)]).rule(y, move |pass, _| {
            let back = pass.input_shape(0)[at..].iter().zip(&targets).map(|(&size, target)| (size, target.1));
            fused(pass.grad(), at, back.collect(), !transposed)
        }))
    })
}

/// `values`, of the dims that stand at `dim` of `x`, shaped to broadcast over those after it.
fn at_dim(values: &Tensor, dim: usize, x: &Array) -> Result<Tensor> {
    reshaped(values, &[values.shape(), &vec![1; x.dims() - dim - 1]].concat())
}

fn adaptive_mean(x: &Tensor, dim: usize, size: usize) -> Result<Tensor> {
    let (length, within) = (x.shape()[dim], Some(vec![dim as i64 + 1]));
    if size > 0 && length.is_multiple_of(size) {
        return mean(&reshaped(x, &regrouped(x.shape(), dim..dim + 1, &[size, length / size]))?, within, false);
    }
    let (i, length, count) = (&positions(&[size, 1], x.device())?, length as i64, size as i64);
    let start = compute!(Typing::Promoted, [i, length, count], |i, length, count| (i * length).floor_div(count))?;
    let end =
        compute!(Typing::Promoted, [i, length, count], |i, length, count| -(-(i + 1.0) * length).floor_div(count))?;
    let taps = add(&start, &positions(&[length as usize / size.max(1) + 2], x.device())?)?;
    let is_beyond = at_dim(&super::elementwise::ge(&taps, (&end).into())?, dim, x)?;
    let windows = masked_fill(&select_along(x, dim, &minimum(&taps, length - 1)?)?, &is_beyond, 0.into())?;
    div(&sum(&windows, within, false)?, &at_dim(&reshaped(&sub(&end, &start)?, &[size])?, dim, x)?)
}

fn adaptive_avg_pool2d(x: &Tensor, sizes: &[Option<usize>]) -> Result<Tensor> {
    needs_float(x)?;
    let is_image = matches!(x.dims(), 3 | 4) && !x.shape()[x.dims() - 2..].contains(&0);
    ensure!(is_image, "input must be [batch?, channels, height, width] with some pixels, got shape {:?}", x.shape());
    ensure!(matches!(sizes.len(), 1 | 2), "outputSize must be one size or two, got {}", sizes.len());
    let size = |dim: usize, given: Option<usize>| (given.unwrap_or(x.shape()[x.dims() - 2 + dim]), Resampling::Mean);
    match [size(0, sizes[0]), size(1, sizes[sizes.len() - 1])] {
        [(1, _), (1, _)] => mean(x, Some(vec![-2, -1]), true),
        targets => widened(x, |x| resampled(x, &targets)),
    }
}

choice!(Interpolation { Nearest = "nearest", Linear = "linear", Bilinear = "bilinear", Trilinear = "trilinear" });

/// The rule that takes `length` elements to `size`, which lie `step` apart among them.
fn interpolation_rule(mode: Interpolation, [length, size]: [usize; 2], step: f64, align_corners: bool) -> Resampling {
    match (size == length, align_corners) {
        _ if mode == Interpolation::Nearest => Resampling::Nearest { step },
        (true, _) => Resampling::Linear { step: 1.0, centre: 0.0 },
        (_, true) if size == 1 => Resampling::Linear { step: 0.0, centre: 0.0 },
        (_, true) => Resampling::Linear { step: (length - 1) as f64 / (size - 1) as f64, centre: 0.0 },
        (_, false) => Resampling::Linear { step, centre: 0.5 },
    }
}

fn decomposed(x: &Tensor, dim: usize, size: usize, rule: Resampling) -> Result<Tensor> {
    let (i, last) = (&positions(&[size], x.device())?, x.shape()[dim] as i64 - 1);
    let pick = |places: &Tensor| select_along(x, dim, &minimum(&cast(places, DType::I64)?, last)?);
    let (step, centre) = match rule {
        Resampling::Linear { step, centre } => (step, centre),
        Resampling::Nearest { step } => {
            return pick(&compute!(Typing::Exactly(DType::F32), [i, step], |i, step| i * step)?);
        }
        Resampling::Mean => return adaptive_mean(x, dim, size),
    };
    let source = compute!(Typing::Exactly(x.dtype()), [i, step, centre], |i, step, centre| ((i + centre) * step
        - centre)
        .max(0.0))?;
    let below = floor(&source)?;
    let weight = at_dim(&sub(&source, &below)?, dim, x)?;
    compute!(Typing::FloatOnly, [&pick(&below)?, &pick(&add(&below, 1)?)?, &weight], |a, b, weight| a * (1.0 - weight)
        + b * weight)
}

fn interpolate(
    x: &Tensor,
    sizes: Option<Vec<usize>>,
    factors: Option<Vec<f64>>,
    mode: Interpolation,
    align_corners: Option<bool>,
) -> Result<Tensor> {
    let rank = x.dims().saturating_sub(2);
    let is_suited = if mode == Interpolation::Nearest { (1..=3).contains(&rank) } else { rank == mode as usize };
    ensure!(
        is_suited && !x.shape()[2..].contains(&0),
        "input must be [batch, channels] and 1, 2 or 3 spatial dims, as 'linear', 'bilinear' or 'trilinear' says, got shape {:?}",
        x.shape()
    );
    if mode == Interpolation::Nearest {
        ensure!(align_corners.is_none(), "alignCorners is only for the linear modes, got it with 'nearest'");
    } else {
        needs_float(x)?;
    }
    let count = match (&sizes, &factors) {
        (Some(sizes), None) => sizes.len(),
        (None, Some(factors)) => factors.len(),
        _ => bail!("needs either size or scaleFactor, got {}", if sizes.is_some() { "both" } else { "neither" }),
    };
    ensure!(count == 1 || count == rank, "needs one size or scaleFactor, or one for each of {rank} dims, got {count}");
    let target = |spatial: usize| {
        let (dim, which) = (spatial + 2, spatial % count);
        let (length, factor) = (x.shape()[dim], factors.as_ref().map(|factors| factors[which]));
        let size =
            sizes.as_ref().map_or_else(|| (length as f64 * factor.unwrap_or(1.0)) as usize, |sizes| sizes[which]);
        ensure!(size > 0, "needs an output size of 1 or more, got 0 for dim {dim}");
        let step = factor.map_or(length as f64 / size as f64, f64::recip);
        Ok((size, interpolation_rule(mode, [length, size], step, align_corners.unwrap_or(false))))
    };
    let targets = (0..rank).map(target).collect::<Result<Vec<_>>>()?;
    widened(x, |x| resampled(x, &targets))
}

pub const OPS: &[Op] =
    ops![adaptive_avg_pool2d(input, &output_size), interpolate(input, size, scale_factor, mode, align_corners),];
