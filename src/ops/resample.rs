//! Changing an image's size, one spatial dim at a time.

use super::argument::choice;
use super::create::positions;
use super::elementwise::{add, div, floor, masked_fill, minimum, sub};
use super::indexing::select_along;
use super::prelude::*;
use super::reduce::{mean, sum};
use super::transfer::widened;
use super::view::regrouped;

/// `values`, of the dims that stand at `dim` of `x`, shaped to broadcast over those after it.
fn at_dim(values: &Tensor, dim: usize, x: &Array) -> Result<Tensor> {
    reshaped(values, &[values.shape(), &vec![1; x.dims() - dim - 1]].concat())
}

/// Output `i` is the mean of inputs `floor(i * length / size)` up to `ceil((i + 1) * length / size)`.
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
    let sizes = [(x.dims() - 2, sizes[0]), (x.dims() - 1, sizes[sizes.len() - 1])];
    widened(x, |x| {
        sizes.into_iter().try_fold(x.clone(), |x, (dim, size)| adaptive_mean(&x, dim, size.unwrap_or(x.shape()[dim])))
    })
}

choice!(Interpolation { Nearest = "nearest", Linear = "linear", Bilinear = "bilinear", Trilinear = "trilinear" });

/// `step` is the distance between two outputs, in inputs.
fn resample(
    x: &Tensor,
    dim: usize,
    size: usize,
    step: f64,
    mode: Interpolation,
    align_corners: bool,
) -> Result<Tensor> {
    let (i, last) = (&positions(&[size], x.device())?, x.shape()[dim] as i64 - 1);
    let pick = |places: &Tensor| select_along(x, dim, &minimum(&cast(places, DType::I64)?, last)?);
    if mode == Interpolation::Nearest {
        return pick(&compute!(Typing::Exactly(DType::F32), [i, step], |i, step| i * step)?);
    }
    let (step, centre) = match (size == x.shape()[dim], align_corners) {
        (true, _) => (1.0, 0.0),
        (_, true) => (if size > 1 { last as f64 / (size - 1) as f64 } else { 0.0 }, 0.0),
        (_, false) => (step, 0.5),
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
    widened(x, |x| {
        (0..rank).try_fold(x.clone(), |x, spatial| {
            let (dim, which) = (spatial + 2, spatial % count);
            let (length, factor) = (x.shape()[dim] as f64, factors.as_ref().map(|factors| factors[which]));
            let size = sizes.as_ref().map_or_else(|| (length * factor.unwrap_or(1.0)) as usize, |sizes| sizes[which]);
            ensure!(size > 0, "needs an output size of 1 or more, got 0 for dim {dim}");
            resample(
                &x,
                dim,
                size,
                factor.map_or(length / size as f64, f64::recip),
                mode,
                align_corners.unwrap_or(false),
            )
        })
    })
}

pub const OPS: &[Op] =
    ops![adaptive_avg_pool2d(input, &output_size), interpolate(input, size, scale_factor, mode, align_corners),];
