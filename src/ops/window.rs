//! What convolution and pooling share: their sliding window, and the channels-last form that their kernels take.
//!
//! A 1-d op is a 2-d one of height 1. A 3-d op is a 2-d one on every slice, and a step of its own along the depth.
//! Results stay channels-last in memory, so only a network's first layer copies.

use super::create::positions;
use super::indexing::select_along;
use super::prelude::*;
use super::rearrange::padded;
use super::sliding::Slide;
use super::view::{flatten, in_order, regrouped};
use crate::backend::Window;

/// Larger settings would overflow the arithmetic on positions.
const LARGEST_SETTING: usize = i32::MAX as usize;

/// One value for each of an op's `rank` spatial dims, or one for all, as `[height, width]`.
/// With a rank of 3 that leaves out the first value, which is the depth's.
pub fn per_dim(name: &str, values: &[usize], rank: usize, least: usize) -> Result<[usize; 2]> {
    ensure!(
        values.len() == 1 || values.len() == rank,
        "{name} must be one number or one for each of {rank} dims, got {values:?}"
    );
    let in_range = values.iter().all(|value| (least..=LARGEST_SETTING).contains(value));
    ensure!(in_range, "{name} must be from {least} to {LARGEST_SETTING}, got {values:?}");
    Ok([if rank == 1 { least } else { values[values.len().saturating_sub(2)] }, values[values.len() - 1]])
}

/// A 3-d op's setting for the depth, which [`per_dim`] has checked, as that of a window of width 1.
pub fn in_depth(values: &[usize], least: usize) -> [usize; 2] {
    [values[0], least]
}

/// Whether `x` has a batch dim before its channels and `rank` spatial dims.
pub fn is_batched(x: &Array, rank: usize) -> Result<bool> {
    let form = ["channels, length", "channels, height, width", "channels, depth, height, width"][rank - 1];
    let batched = x.dims() == rank + 2;
    ensure!(batched || x.dims() == rank + 1, "input must be [batch, {form}] or [{form}], got shape {:?}", x.shape());
    let is_empty = x.shape()[x.dims() - rank..].contains(&0);
    ensure!(!is_empty, "input must not be empty in a spatial dim, got shape {:?}", x.shape());
    Ok(batched)
}

/// An adaptive pool's size for each of `rank` spatial dims, from one for each or one for all. `None` keeps the input's.
pub fn output_sizes(x: &Array, rank: usize, sizes: &[Option<usize>]) -> Result<Shape> {
    is_batched(x, rank)?;
    ensure!(
        [1, rank].contains(&sizes.len()),
        "outputSize must be one size or one for each of {rank} dims, got {}",
        sizes.len()
    );
    Ok(x.shape()[x.dims() - rank..].iter().zip(sizes.iter().cycle()).map(|(&own, size)| size.unwrap_or(own)).collect())
}

/// Runs `work` on `[n?, c, d?, h?, w]` seen as `[n, d?, h, w, c]`, and gives its result the input's form.
pub fn as_images(x: &Tensor, rank: usize, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let batched = is_batched(x, rank)?;
    let shape = regrouped(x.shape(), 0..0, if batched { &[] } else { &[1] });
    let images = reshaped(x, &regrouped(&shape, 2..2, if rank == 1 { &[1] } else { &[] }))?;
    let result = in_order(&images, if rank == 3 { &[0, 2, 3, 4, 1] } else { &[0, 2, 3, 1] }, work)?;
    reshaped(&result, &regrouped(result.shape(), 2..2 + usize::from(rank == 1), &[])[usize::from(!batched)..])
}

/// Runs `work` on the slices of volumes `[n, d, h, w, c]`, as `n * d` images.
pub fn on_slices(volumes: &Tensor, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let result = work(&flatten(volumes, 0, 1)?)?;
    reshaped(&result, &regrouped(result.shape(), 0..1, &volumes.shape()[..2]))
}

impl Window {
    pub(super) fn slide(&self, dim: usize) -> Slide {
        Slide { size: self.size[dim], stride: self.stride[dim], dilation: self.dilation[dim] }
    }

    /// The distance from a window's first element to past its last.
    pub(super) fn span(&self, dim: usize) -> usize {
        (self.size[dim] - 1) * self.dilation[dim] + 1
    }

    /// How many places the window takes on images `[n, h, w, c]` that have `after` more elements of padding.
    /// With `ceil`, the last may overhang, as long as it starts before the padding does.
    pub(super) fn places(&self, images: &[usize], after: [usize; 2], ceil: bool) -> Result<[usize; 2]> {
        let mut places = [0; 2];
        for dim in 0..2 {
            let (size, stride, span) = (self.padding[dim] + images[dim + 1], self.stride[dim], self.span(dim));
            let reach = size + after[dim] + if ceil { stride - 1 } else { 0 };
            ensure!(
                reach >= span,
                "the padded input must be at least as large as the window, got {} for a window of {span}",
                size + after[dim]
            );
            places[dim] = (reach - span) / stride + 1;
            places[dim] -= usize::from(ceil && (places[dim] - 1) * stride >= size);
        }
        Ok(places)
    }

    /// `[places, size]`: the position in the padded input of each window's elements along one dim.
    pub(super) fn taps(&self, dim: usize, places: usize, device: &Device) -> Result<Tensor> {
        let (place, tap) = (positions(&[places, 1], device)?, positions(&[self.size[dim]], device)?);
        compute!(
            Typing::Promoted,
            [&place, &tap, self.stride[dim] as i64, self.dilation[dim] as i64],
            |place, tap, stride, dilation| place * stride + tap * dilation
        )
    }

    /// Every window of the zero-padded images, as `[n, oh, kh, ow, kw, c]`.
    pub(super) fn unfold(&self, images: &Tensor, places: [usize; 2]) -> Result<Tensor> {
        let margin = |dim: usize| {
            let reach = (places[dim] - 1) * self.stride[dim] + self.span(dim);
            (dim + 1, self.padding[dim], reach.saturating_sub(self.padding[dim] + images.shape()[dim + 1]))
        };
        let images = padded(images, vec![margin(0), margin(1)], Scalar::Int(0))?;
        let rows = select_along(&images, 1, &self.taps(0, places[0], images.device())?)?;
        select_along(&rows, 3, &self.taps(1, places[1], images.device())?)
    }
}
