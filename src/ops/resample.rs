//! Changing an image's size. The kernel takes two spatial dims at a time, and the decomposition one.

use super::argument::choice;
use super::create::positions;
use super::elementwise::{add, div, floor, masked_fill, minimum, mul, sub};
use super::indexing::select_along;
use super::prelude::*;
use super::reduce::{mean, sum};
use super::transfer::widened;
use super::view::{in_order, regrouped};
use super::window::{as_images, output_sizes};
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

fn adaptive_average(x: &Tensor, rank: usize, sizes: &[Option<usize>]) -> Result<Tensor> {
    needs_float(x)?;
    let sizes = output_sizes(x, rank, sizes)?;
    if sizes.iter().all(|&size| size == 1) {
        return mean(x, Some((-(rank as i64)..0).collect()), true);
    }
    // Along one dim the kernel's vectors can only hold channels, so many of those are worth a copy that puts them last.
    let x = &if rank == 1 && x.shape()[x.dims() - 2] >= 16 { as_images(x, 1, contiguous)? } else { x.clone() };
    widened(x, |x| resampled(x, &sizes.iter().map(|&size| (size, Resampling::Mean)).collect::<Vec<_>>()))
}

fn adaptive_avg_pool1d(x: &Tensor, sizes: &[Option<usize>]) -> Result<Tensor> {
    adaptive_average(x, 1, sizes)
}

fn adaptive_avg_pool2d(x: &Tensor, sizes: &[Option<usize>]) -> Result<Tensor> {
    adaptive_average(x, 2, sizes)
}

fn adaptive_avg_pool3d(x: &Tensor, sizes: &[Option<usize>]) -> Result<Tensor> {
    adaptive_average(x, 3, sizes)
}

choice!(Interpolation {
    Nearest = "nearest",
    Area = "area",
    Linear = "linear",
    Bilinear = "bilinear",
    Bicubic = "bicubic",
    Trilinear = "trilinear",
});

impl Interpolation {
    /// The number of spatial dims that its name says, if it blends neighbours.
    fn rank(self) -> Option<usize> {
        match self {
            Interpolation::Nearest | Interpolation::Area => None,
            Interpolation::Linear => Some(1),
            Interpolation::Bilinear | Interpolation::Bicubic => Some(2),
            Interpolation::Trilinear => Some(3),
        }
    }
}

/// The rule that takes `length` elements to `size`, which lie `step` apart among them.
fn interpolation_rule(mode: Interpolation, [length, size]: [usize; 2], step: f64, align_corners: bool) -> Resampling {
    let (step, centre) = match align_corners {
        true if size == 1 => (0.0, 0.0),
        true => ((length - 1) as f64 / (size - 1) as f64, 0.0),
        false => (step, 0.5),
    };
    match mode {
        Interpolation::Nearest => Resampling::Nearest { step },
        Interpolation::Area => Resampling::Mean,
        Interpolation::Bicubic => Resampling::Cubic { step, centre },
        _ if size == length => Resampling::Linear { step: 1.0, centre: 0.0 },
        _ => Resampling::Linear { step, centre },
    }
}

/// Keys' weight for the `nth` of four elements, at a position that is `fraction` past the second.
pub fn cubic_weight(fraction: &Expr, nth: &Expr) -> Expr {
    const A: f64 = Resampling::CUBIC_SLOPE;
    let d = &select(nth.le(1.0), fraction + (1.0 - nth), (nth - 1.0) - fraction);
    let is_near = nth.ge(1.0) * nth.le(2.0);
    select(is_near, ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0, A * (((d - 5.0) * d + 8.0) * d - 4.0))
}

fn cubic(x: &Tensor, dim: usize, size: usize, step: f64, centre: f64) -> Result<Tensor> {
    let (i, nth, float) = (&positions(&[size, 1], x.device())?, &positions(&[4], x.device())?, Typing::FloatOnly);
    let source =
        &compute!(Typing::Exactly(x.dtype()), [i, step, centre], |i, step, centre| (i + centre) * step - centre)?;
    let last = (x.shape()[dim] - 1) as f64;
    let taps =
        compute!(float, [source, nth, last], |source, nth, last| (source.floor() + nth - 1.0).max(0.0).min(last))?;
    let weights = compute!(float, [source, nth], |source, nth| cubic_weight(&(source - source.floor()), nth))?;
    let terms = mul(&select_along(x, dim, &cast(&taps, DType::I64)?)?, &at_dim(&weights, dim, x)?)?;
    sum(&terms, Some(vec![dim as i64 + 1]), false)
}

fn decomposed(x: &Tensor, dim: usize, size: usize, rule: Resampling) -> Result<Tensor> {
    let (i, last) = (&positions(&[size], x.device())?, x.shape()[dim] as i64 - 1);
    let pick = |places: &Tensor| select_along(x, dim, &minimum(&cast(places, DType::I64)?, last)?);
    let (step, centre) = match rule {
        Resampling::Linear { step, centre } => (step, centre),
        Resampling::Nearest { step } => {
            return pick(&compute!(Typing::Exactly(DType::F32), [i, step], |i, step| i * step)?);
        }
        Resampling::Cubic { step, centre } => return cubic(x, dim, size, step, centre),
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
    let is_suited = mode.rank().map_or((1..=3).contains(&rank), |needed| rank == needed);
    ensure!(
        is_suited && !x.shape()[2..].contains(&0),
        "input must be [batch, channels] and 1, 2 or 3 spatial dims, as a mode's 'bi' or 'tri' says, got shape {:?}",
        x.shape()
    );
    ensure!(
        align_corners.is_none() || mode.rank().is_some(),
        "alignCorners is only for the linear and cubic modes, got it with 'nearest' or 'area'"
    );
    if mode != Interpolation::Nearest {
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

pub const OPS: &[Op] = ops![
    adaptive_avg_pool1d(input, &output_size),
    adaptive_avg_pool2d(input, &output_size),
    adaptive_avg_pool3d(input, &output_size),
    interpolate(input, size, scale_factor, mode, align_corners),
];
