//! Convolution in one, two and three dims: its arguments, and its reduction to a convolution of images.

mod images;
mod volumes;

use super::argument::{Argument, Value};
use super::elementwise::add;
use super::fused;
use super::prelude::*;
use super::view::regrouped;
use super::window::{as_images, in_depth, per_dim};
use crate::backend::Window;
use images::{Conv, ConvTranspose};

enum Padding {
    Sizes(Vec<usize>),
    /// As much as keeps the input's size.
    Same,
}

impl<'a> Argument<'a> for Padding {
    fn expected() -> String {
        format!("'valid', 'same', or {}", Vec::<usize>::expected())
    }

    fn typescript() -> String {
        format!("'valid' | 'same' | {}", Vec::<usize>::typescript())
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        match <&str>::from_value(value) {
            Some("same") => Some(Padding::Same),
            Some("valid") => Some(Padding::Sizes(vec![0])),
            _ => Vec::from_value(value).map(Padding::Sizes),
        }
    }
}

/// What the user passes to any of these ops, beside the input and the padding.
struct ConvArguments<'a> {
    rank: usize,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
    stride: &'a [usize],
    dilation: &'a [usize],
    groups: usize,
}

impl ConvArguments<'_> {
    /// The weight with a height, and the window without its padding.
    fn check(&self, x: &Tensor, transposed: bool) -> Result<(Tensor, Window)> {
        let ConvArguments { rank, weight, groups, .. } = *self;
        let shape = weight.shape();
        needs_number(x.dtype())?;
        self.bias.into_iter().chain([weight]).try_for_each(|other| same_dtype(x, other))?;
        ensure!(weight.dims() == rank + 2, "weight must have {} dims, got shape {shape:?}", rank + 2);
        ensure!(
            groups > 0 && shape[0].is_multiple_of(groups),
            "groups must divide the first size of weight {shape:?}, got {groups}"
        );
        let (first, second) = (shape[0], shape[1].saturating_mul(groups));
        let (inputs, outputs) = if transposed { (first, second) } else { (second, first) };
        if let Some(&channels) = x.dims().checked_sub(rank + 1).filter(|&dim| dim < 2).map(|dim| &x.shape()[dim]) {
            ensure!(
                channels == inputs,
                "weight {shape:?} in {groups} group(s) needs {inputs} input channels, got {channels} in {:?}",
                x.shape()
            );
        }
        self.bias.map_or(Ok(()), |bias| has_shape("bias", bias, &[outputs]))?;
        let window = Window {
            size: per_dim("the kernel's size", &shape[2..], rank, 1)?,
            stride: per_dim("stride", self.stride, rank, 1)?,
            dilation: per_dim("dilation", self.dilation, rank, 1)?,
            padding: [0; 2],
        };
        Ok((reshaped(weight, &regrouped(shape, 2..2, if rank == 1 { &[1] } else { &[] }))?, window))
    }

    /// A 3-d op's window along the depth, without its padding.
    fn depth_window(&self) -> Window {
        let (stride, dilation) = (in_depth(self.stride, 1), in_depth(self.dilation, 1));
        Window { size: in_depth(&self.weight.shape()[2..], 1), stride, dilation, padding: [0; 2] }
    }

    fn convolve(&self, x: &Tensor, padding: Padding) -> Result<Tensor> {
        let (weight, mut window) = self.check(x, false)?;
        let (depth, groups) = (self.depth_window(), self.groups);
        let (total, total_depth) = match padding {
            Padding::Sizes(sizes) => (per_dim("padding", &sizes, self.rank, 0)?.map(|size| 2 * size), 2 * sizes[0]),
            Padding::Same => {
                let is_dense = self.stride.iter().all(|&stride| stride == 1);
                ensure!(is_dense, "padding 'same' needs a stride of 1, got {:?}", self.stride);
                ([0, 1].map(|dim| window.span(dim) - 1), depth.span(0) - 1)
            }
        };
        window.padding = total.map(|size| size / 2);
        as_images(x, self.rank, |x| {
            let size = window.places(&x.shape()[x.dims() - 4..], total.map(|size| size.div_ceil(2)), false)?;
            let conv = Conv { window, groups, size };
            match self.rank {
                3 => volumes::convolve(conv, depth, total_depth, x, &weight, self.bias),
                _ => fused::run(conv, &[Some(x), Some(&weight), self.bias]),
            }
        })
    }

    fn convolve_transposed(&self, x: &Tensor, padding: &[usize], output_padding: &[usize]) -> Result<Tensor> {
        let (weight, window) = self.check(x, true)?;
        let window = Window { padding: per_dim("padding", padding, self.rank, 0)?, ..window };
        let extra = per_dim("outputPadding", output_padding, self.rank, 0)?;
        let grown = |window: &Window, dim: usize, size: usize, extra: usize| {
            ensure!(
                extra < window.stride[dim].max(window.dilation[dim]),
                "outputPadding must be below stride or dilation, got {output_padding:?}"
            );
            let reach = (size - 1).saturating_mul(window.stride[dim]).saturating_add(window.span(dim) + extra);
            ensure!(
                reach > 2 * window.padding[dim],
                "padding must leave some of the output's size {reach}, got {padding:?}"
            );
            Ok(reach - 2 * window.padding[dim])
        };
        as_images(x, self.rank, |x| {
            let [height, width] = [0, 1].map(|dim| grown(&window, dim, x.shape()[x.dims() - 3 + dim], extra[dim]));
            let conv = Conv { window, groups: self.groups, size: [height?, width?] };
            let y = if self.rank == 3 {
                let depth = Window { padding: in_depth(padding, 0), ..self.depth_window() };
                volumes::convolve_transposed(
                    conv,
                    depth,
                    grown(&depth, 0, x.shape()[1], output_padding[0])?,
                    x,
                    &weight,
                )?
            } else {
                fused::run(ConvTranspose(conv), &[Some(x), Some(&weight)])?
            };
            self.bias.into_iter().try_fold(y, |y, bias| add(&y, bias))
        })
    }
}

/// Defines each rank's convolution and transposed convolution.
macro_rules! convolutions {
    ($($rank:literal: $plain:ident, $transposed:ident;)+) => {
        $(fn $plain(
            x: &Tensor,
            weight: &Tensor,
            bias: Option<&Tensor>,
            stride: &[usize],
            padding: Padding,
            dilation: &[usize],
            groups: usize,
        ) -> Result<Tensor> {
            ConvArguments { rank: $rank, weight, bias, stride, dilation, groups }.convolve(x, padding)
        }

        #[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
        fn $transposed(
            x: &Tensor,
            weight: &Tensor,
            bias: Option<&Tensor>,
            stride: &[usize],
            padding: &[usize],
            output_padding: &[usize],
            groups: usize,
            dilation: &[usize],
        ) -> Result<Tensor> {
            let arguments = ConvArguments { rank: $rank, weight, bias, stride, dilation, groups };
            arguments.convolve_transposed(x, padding, output_padding)
        })+

        pub const OPS: &[Op] = ops![$(
            #[autocast(Lower)] $plain(input, weight, bias, &stride, padding, &dilation, groups),
            #[autocast(Lower)] $transposed(input, weight, bias, &stride, &padding, &output_padding, groups, &dilation),
        )+];
    };
}

convolutions! {
    1: conv1d, conv_transpose1d;
    2: conv2d, conv_transpose2d;
    3: conv3d, conv_transpose3d;
}
