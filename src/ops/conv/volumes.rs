//! Convolution of volumes `[n, d, h, w, c]` by the kernels for images: the taps along the depth become more channels.

use super::images::{Conv, ConvTranspose};
use crate::backend::Window;
use crate::ops::elementwise::add;
use crate::ops::fused;
use crate::ops::prelude::*;
use crate::ops::rearrange::padded;
use crate::ops::reduce::sum;
use crate::ops::view::{flatten, narrowed, permuted, regrouped};
use crate::ops::window::on_slices;

/// `depth` is the window along the depth, which gets `padding` slices in all.
pub fn convolve(
    conv: Conv,
    depth: Window,
    padding: usize,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let (taps, outputs, inputs, groups) = (depth.size[0], weight.shape()[0], weight.shape()[1], conv.groups);
    depth.places(x.shape(), [padding, 0], false)?;
    // Changing the layout here costs less than it would after each slice has been repeated.
    let mut x = contiguous(x)?;
    if padding > 0 {
        x = padded(&x, vec![(1, padding / 2, padding.div_ceil(2))], Scalar::Int(0))?;
    }
    let windows = depth.slide(0).windows(&x, 1)?;
    if groups > 1 && (inputs, outputs) == (1, groups) {
        // A group for each channel has a kernel of its own. Each tap's channels stay apart to use it, and are summed.
        let weight = flatten(&permuted(weight, &[2, 0, 1, 3, 4]), 0, 1)?;
        let conv = Conv { groups: taps * groups, ..conv };
        let terms = on_slices(&flatten(&transposed(&windows, 4, 5), 4, 5)?, |x| {
            fused::run(conv, &[Some(x), Some(&weight), None])
        })?;
        let y = sum(&reshaped(&terms, &regrouped(terms.shape(), 4..5, &[taps, groups]))?, Some(vec![4]), false)?;
        return bias.into_iter().try_fold(cast(&y, x.dtype())?, |y, bias| add(&y, bias));
    }
    let grouped = reshaped(&windows, &regrouped(windows.shape(), 4..5, &[groups, inputs]))?;
    let weight = flatten(&transposed(weight, 1, 2), 1, 2)?;
    on_slices(&flatten(&transposed(&grouped, 5, 6), 4, 6)?, |x| fused::run(conv, &[Some(x), Some(&weight), bias]))
}

/// Each slice gives one for every tap along the depth, and those are added into place among `length`.
pub fn convolve_transposed(conv: Conv, depth: Window, length: usize, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let (slide, outputs, groups, padding) = (depth.slide(0), weight.shape()[1], conv.groups, depth.padding[0]);
    let weight = flatten(&transposed(weight, 1, 2), 1, 2)?;
    let terms = on_slices(x, |x| fused::run(ConvTranspose(conv), &[Some(x), Some(&weight)]))?;
    let windows = reshaped(&terms, &regrouped(terms.shape(), 4..5, &[groups, slide.size, outputs]))?;
    let whole = slide.overlap_add(&transposed(&windows, 5, 6), 1, length + 2 * padding)?;
    flatten(&narrowed(&whole, 1, padding, length), 4, 5)
}
