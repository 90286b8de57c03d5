//! The patches of images as columns (im2col), and their sum back into images (col2im).

use super::prelude::*;
use super::rearrange::padded;
use super::transfer::widened;
use super::view::{narrowed, permuted};
use super::window::per_dim;
use crate::backend::Window;

fn patch_window(size: &[usize], dilation: &[usize], padding: &[usize], stride: &[usize]) -> Result<Window> {
    Ok(Window {
        size: per_dim("kernelSize", size, 2, 1)?,
        stride: per_dim("stride", stride, 2, 1)?,
        padding: per_dim("padding", padding, 2, 0)?,
        dilation: per_dim("dilation", dilation, 2, 1)?,
    })
}

/// The batch dim, which may be absent, and the `N` sizes after it, none of which may be 0.
fn batch_and<'a, const N: usize>(x: &'a Array, form: &str) -> Result<(&'a [usize], [usize; N])> {
    match x.shape().split_last_chunk() {
        Some((batch, sizes)) if batch.len() <= 1 && !sizes.contains(&0) => Ok((batch, *sizes)),
        _ => bail!("input must be [batch?, {form}], and empty in its batch at most, got shape {:?}", x.shape()),
    }
}

fn unfold_patches(
    x: &Tensor,
    size: &[usize],
    dilation: &[usize],
    padding: &[usize],
    stride: &[usize],
) -> Result<Tensor> {
    let window = patch_window(size, dilation, padding, stride)?;
    let (batch, [channels, height, width]) = batch_and(x, "channels, height, width")?;
    let [down, across] = window.places(&[0, height, width], window.padding, false)?;
    let mut images = reshaped(x, &[batch.iter().product(), channels, height, width])?;
    let [rows, columns] = window.padding;
    if rows + columns > 0 {
        images = padded(&images, vec![(2, rows, rows), (3, columns, columns)], Scalar::Int(0))?;
    }
    let patches = window.slide(1).windows(&window.slide(0).windows(&images, 2)?, 3)?;
    let columns = contiguous_copy(&permuted(&patches, &[0, 1, 4, 5, 2, 3]))?;
    let sizes = [channels.saturating_mul(window.size[0] * window.size[1]), down.saturating_mul(across)];
    reshaped(&columns, &[batch, &sizes].concat())
}

fn fold(
    x: &Tensor,
    output_size: &[usize],
    size: &[usize],
    dilation: &[usize],
    padding: &[usize],
    stride: &[usize],
) -> Result<Tensor> {
    let window = patch_window(size, dilation, padding, stride)?;
    let ([height, width], [kh, kw]) = (per_dim("outputSize", output_size, 2, 0)?, window.size);
    let (batch, [values, count]) = batch_and(x, "channels * kernel, patches")?;
    let [down, across] = window.places(&[0, height, width], window.padding, false)?;
    ensure!(
        values.is_multiple_of(kh * kw) && Some(count) == down.checked_mul(across),
        "needs {down} by {across} patches of a multiple of {} values, got shape {:?}",
        kh * kw,
        x.shape()
    );
    let channels = values / (kh * kw);
    let patches = reshaped(x, &[batch.iter().product(), channels, kh, kw, down, across])?;
    let [rows, columns] = window.padding;
    let whole = widened(&permuted(&patches, &[0, 1, 4, 5, 2, 3]), |patches| {
        let strips = window.slide(1).overlap_add(patches, 3, width + 2 * columns)?;
        window.slide(0).overlap_add(&strips, 2, height + 2 * rows)
    })?;
    let images = narrowed(&narrowed(&whole, 2, rows, height), 3, columns, width);
    reshaped(&images, &[batch, &[channels, height, width]].concat())
}

pub const OPS: &[Op] = ops![
    unfold_patches(input, &kernel_size, &dilation, &padding, &stride),
    fold(input, &output_size, &kernel_size, &dilation, &padding, &stride),
];
