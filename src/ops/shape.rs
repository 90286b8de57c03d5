//! The rarer changes of shape, made of the views in view.rs.

use super::indexing::with_a_dim;
use super::prelude::*;
use super::rearrange::tile;
use super::reduce::sum;
use super::sliding::Slide;
use super::view::{diagonal, diagonal_region, expanded, permuted, regrouped, reversed, splice};

fn movedim(x: &Tensor, source: &[i64], destination: &[i64]) -> Result<Tensor> {
    ensure!(
        source.len() == destination.len(),
        "needs a destination for each source, got {source:?} and {destination:?}"
    );
    let (from, to) = (distinct_axes(source, x.dims())?, distinct_axes(destination, x.dims())?);
    let mut others = (0..x.dims()).filter(|dim| !from.contains(dim));
    let origin = |place| to.iter().position(|&dim| dim == place).map(|nth| from[nth]).or_else(|| others.next());
    Ok(permuted(x, &(0..x.dims()).filter_map(origin).collect::<Shape>()))
}

fn repeat(x: &Tensor, repeats: &[usize]) -> Result<Tensor> {
    ensure!(repeats.len() >= x.dims(), "needs a count for each dim of {:?}, got {repeats:?}", x.shape());
    tile(x, repeats)
}

fn diag_embed(x: &Tensor, offset: i64, dim1: i64, dim2: i64) -> Result<Tensor> {
    at_least_dims(x, 1)?;
    let (last, axes) = (x.dims() - 1, distinct_axes(&[dim1, dim2], x.dims() + 1)?);
    let side = x.shape()[last].saturating_add(offset.unsigned_abs() as usize);
    let mut shape = Shape::from_slice(&x.shape()[..last]);
    [axes[0].min(axes[1]), axes[0].max(axes[1])].into_iter().for_each(|dim| shape.insert(dim, side));
    let region = diagonal_region(&shape, offset, axes[0], axes[1]);
    splice(Array::empty(&shape, x.dtype(), x.device())?, 0.into(), x.into(), region)
}

fn diag(x: &Tensor, offset: i64) -> Result<Tensor> {
    match x.dims() {
        1 => diag_embed(x, offset, 0, 1),
        2 => contiguous_copy(&diagonal(x, offset, 0, 1)?),
        _ => bail!("needs a vector or a matrix, got shape {:?}", x.shape()),
    }
}

fn trace(x: &Tensor) -> Result<Tensor> {
    ensure!(x.dims() == 2, "needs a matrix, got shape {:?}", x.shape());
    needs_number(x.dtype())?;
    sum(&diagonal(x, 0, 0, 1)?, None, false)
}

fn rot90(x: &Tensor, turns: i64, dims: &[i64]) -> Result<Tensor> {
    at_least_dims(x, 2)?;
    let [a, b] = distinct_axes(dims, x.dims())?[..] else { bail!("needs two dims, got {dims:?}") };
    clone(&match turns.rem_euclid(4) {
        0 => x.clone(),
        1 => transposed(&reversed(x, b), a, b),
        2 => reversed(&reversed(x, a), b),
        _ => transposed(&reversed(x, a), a, b),
    })
}

/// A view of the windows along `dim`, whose elements lie along a new last dim. They overlap if `step < size`.
pub fn sliding_windows(x: &Tensor, dim: i64, size: usize, step: usize) -> Result<Tensor> {
    let (dim, base) = (axis(dim, x.dims())?, with_a_dim(x)?);
    let length = base.shape()[dim];
    ensure!(size <= length, "size must be at most {length}, the size of dim {dim} of {:?}, got {size}", x.shape());
    ensure!(step > 0, "step must be 1 or more, got 0");
    let windows = Slide { size, stride: step, dilation: 1 }.windows(&base, dim)?;
    if x.dims() == 0 { reshaped(&windows, &[size]) } else { Ok(windows) }
}

super::argument::choice!(Indexing { Matrix = "ij", Cartesian = "xy" });

fn meshgrid(tensors: &[&Tensor], indexing: Indexing) -> Result<Vec<Tensor>> {
    ensure!(!tensors.is_empty(), "needs at least one tensor, got none");
    // 'xy' swaps the first two dims.
    let dim_of =
        |nth: usize| if indexing == Indexing::Cartesian && tensors.len() > 1 && nth < 2 { 1 - nth } else { nth };
    let shape: Shape = (0..tensors.len()).map(|dim| tensors[dim_of(dim)].size()).collect();
    let spread = |(nth, x): (usize, &&Tensor)| {
        ensure!(x.dims() <= 1, "needs tensors of at most 1 dim, got shape {:?}", x.shape());
        same_dtype(tensors[0], x)?;
        expanded(&reshaped(x, &resized(&vec![1; shape.len()], dim_of(nth), x.size()))?, &shape)
    };
    tensors.iter().enumerate().map(spread).collect()
}

/// Splits the last three dims into the five of `sizes`, puts those in `order`, and joins them as `result`.
fn shuffled(x: &Tensor, sizes: [usize; 5], order: [usize; 5], result: [usize; 3]) -> Result<Tensor> {
    let batch = x.dims() - 3;
    let images = |sizes: &[usize]| regrouped(x.shape(), batch..x.dims(), sizes);
    crate::tensor::layout::checked_size(&images(&sizes))?;
    let order: Shape = (0..batch).chain(order.map(|dim| batch + dim)).collect();
    reshaped(&contiguous_copy(&permuted(&reshaped(x, &images(&sizes))?, &order))?, &images(&result))
}

fn image_sizes(x: &Tensor, factor: usize) -> Result<[usize; 3]> {
    ensure!((1..1 << 26).contains(&factor), "the factor must be from 1 to 2^26, got {factor}");
    x.shape().last_chunk().copied().ok_or_else(|| invalid!("needs [..., channels, height, width], got {:?}", x.shape()))
}

fn pixel_shuffle(x: &Tensor, r: usize) -> Result<Tensor> {
    let [c, h, w] = image_sizes(x, r)?;
    ensure!(c.is_multiple_of(r * r), "the channels must be a multiple of {r} squared, got shape {:?}", x.shape());
    let result = [c / (r * r), h.saturating_mul(r), w.saturating_mul(r)];
    shuffled(x, [result[0], r, r, h, w], [0, 3, 1, 4, 2], result)
}

fn pixel_unshuffle(x: &Tensor, r: usize) -> Result<Tensor> {
    let [c, h, w] = image_sizes(x, r)?;
    let divides = h.is_multiple_of(r) && w.is_multiple_of(r);
    ensure!(divides, "the height and width must be multiples of {r}, got shape {:?}", x.shape());
    shuffled(x, [c, h / r, r, w / r, r], [0, 2, 4, 1, 3], [c.saturating_mul(r * r), h / r, w / r])
}

pub const OPS: &[Op] = ops![
    movedim(input, &source, &destination),
    repeat(input, &repeats),
    diag_embed(input, offset, dim1, dim2),
    diag(input, diagonal),
    trace(input),
    rot90(input, k, &dims),
    sliding_windows(input, dimension, size, step),
    meshgrid(&tensors, indexing),
    pixel_shuffle(input, upscale_factor),
    pixel_unshuffle(input, downscale_factor),
];
