//! Convolution and transposed convolution. Each one's kernel is the other's gradient.

use super::argument::{Argument, Value};
use super::create::zeros;
use super::elementwise::add;
use super::fused::{self, Fused, Inputs, empty_like, given, gradient_array, input};
use super::indexing::index_add;
use super::matmul::{matmul, matrix_transpose};
use super::prelude::*;
use super::view::{flatten, narrowed, permuted, regrouped};
use super::window::{as_images, per_dim};
use crate::autograd::Backward;
use crate::backend::Window;

/// The inputs are images, weight and bias.
struct Conv {
    window: Window,
    groups: usize,
    /// The output's height and width.
    size: [usize; 2],
}

/// The inputs are images and weight.
struct ConvTranspose(Conv);

/// The weight as `[groups, first dim / groups, the rest]`.
fn by_group(weight: &Tensor, groups: usize) -> Result<Tensor> {
    reshaped(weight, &[groups, weight.shape()[0] / groups, weight.shape()[1..].iter().product()])
}

impl Fused for Conv {
    fn kernel(&self) -> Kernel {
        Kernel::Conv { window: self.window, groups: self.groups }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let (x, weight, groups) = (given(inputs, 0), given(inputs, 1), self.groups);
        let (n, [oh, ow], [kh, kw], depth) = (x.shape()[0], self.size, self.window.size, weight.shape()[1]);
        let windows = reshaped(&self.window.unfold(x, self.size)?, &[n, oh, kh, ow, kw, groups, depth])?;
        let rows = reshaped(&permuted(&windows, &[5, 0, 1, 3, 6, 2, 4]), &[groups, n * oh * ow, depth * kh * kw])?;
        let y = reshaped(
            &transposed(&matmul(&rows, &matrix_transpose(&by_group(weight, groups)?))?, 0, 1),
            &[n, oh, ow, weight.shape()[0]],
        )?;
        inputs[2].iter().try_fold(y, |y, bias| add(&y, bias))
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let x = given(inputs, 0);
        let y = empty_like(x, &[x.shape()[0], self.size[0], self.size[1], given(inputs, 1).shape()[0]])?;
        dispatch(&self.kernel(), &[0, 1, 2].map(|index| input(inputs, index)), &[Some(&y)])?;
        Ok((y, Vec::new()))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let Conv { window, groups, .. } = *self;
        let [dx, dweight, dbias] = [gradient_array(pass, 0)?, gradient_array(pass, 1)?, gradient_array(pass, 2)?];
        dispatch(&Kernel::ConvBackwardInput { window, groups }, &[grad.into(), input(inputs, 1)], &[dx.as_ref()])?;
        dispatch(
            &Kernel::ConvBackwardWeight { window, groups },
            &[grad.into(), input(inputs, 0)],
            &[dweight.as_ref(), dbias.as_ref()],
        )?;
        Ok(vec![dx, dweight, dbias])
    }
}

impl Fused for ConvTranspose {
    fn kernel(&self) -> Kernel {
        Kernel::ConvBackwardInput { window: self.0.window, groups: self.0.groups }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let (x, weight, Conv { window, groups, size }) = (given(inputs, 0), given(inputs, 1), &self.0);
        let (&[n, h, w, c], [kh, kw], depth) = (x.shape(), window.size, weight.shape()[1]) else { unreachable!() };
        let rows = transposed(&reshaped(x, &[n * h * w, *groups, c / groups])?, 0, 1);
        let windows = reshaped(&matmul(&rows, &by_group(weight, *groups)?)?, &[*groups, n, h, w, depth, kh, kw])?;
        let mut y = reshaped(&permuted(&windows, &[1, 2, 5, 3, 6, 0, 4]), &[n, h * kh, w * kw, groups * depth])?;
        // Adds the windows into place, one spatial dim at a time, and crops the padding.
        for (dim, places) in [h, w].into_iter().enumerate() {
            let canvas = zeros(&resized(y.shape(), dim + 1, size[dim] + 2 * window.padding[dim]), &y)?;
            let taps = flatten(&window.taps(dim, places, y.device())?, 0, -1)?;
            y = narrowed(&index_add(&canvas, dim as i64 + 1, &taps, &y)?, dim + 1, window.padding[dim], size[dim]);
        }
        Ok(y)
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let (x, Conv { groups, size, .. }) = (given(inputs, 0), &self.0);
        let y = empty_like(x, &[x.shape()[0], size[0], size[1], given(inputs, 1).shape()[1] * groups])?;
        dispatch(&self.kernel(), &[input(inputs, 0), input(inputs, 1)], &[Some(&y)])?;
        Ok((y, Vec::new()))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let Conv { window, groups, .. } = self.0;
        let [dx, dweight] = [gradient_array(pass, 0)?, gradient_array(pass, 1)?];
        dispatch(&self.0.kernel(), &[grad.into(), input(inputs, 1), Input::Absent], &[dx.as_ref()])?;
        dispatch(
            &Kernel::ConvBackwardWeight { window, groups },
            &[input(inputs, 0), grad.into()],
            &[dweight.as_ref(), None],
        )?;
        Ok(vec![dx, dweight])
    }
}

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
    /// The weight with four dims, and the window without its padding.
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
        Ok((reshaped(weight, &regrouped(shape, 2..shape.len(), &window.size))?, window))
    }

    fn convolve(&self, x: &Tensor, padding: Padding) -> Result<Tensor> {
        let (weight, mut window) = self.check(x, false)?;
        let total = match padding {
            Padding::Sizes(sizes) => per_dim("padding", &sizes, self.rank, 0)?.map(|size| 2 * size),
            Padding::Same => {
                ensure!(window.stride == [1, 1], "padding 'same' needs a stride of 1, got {:?}", self.stride);
                [0, 1].map(|dim| window.span(dim) - 1)
            }
        };
        window.padding = total.map(|size| size / 2);
        as_images(x, self.rank, |images| {
            let size = window.places(images.shape(), total.map(|size| size.div_ceil(2)), false)?;
            fused::run(Conv { window, groups: self.groups, size }, &[Some(images), Some(&weight), self.bias])
        })
    }
}

fn conv1d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    stride: &[usize],
    padding: Padding,
    dilation: &[usize],
    groups: usize,
) -> Result<Tensor> {
    ConvArguments { rank: 1, weight, bias, stride, dilation, groups }.convolve(x, padding)
}

fn conv2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    stride: &[usize],
    padding: Padding,
    dilation: &[usize],
    groups: usize,
) -> Result<Tensor> {
    ConvArguments { rank: 2, weight, bias, stride, dilation, groups }.convolve(x, padding)
}

#[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
fn conv_transpose2d(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    stride: &[usize],
    padding: &[usize],
    output_padding: &[usize],
    groups: usize,
    dilation: &[usize],
) -> Result<Tensor> {
    let (weight, window) = ConvArguments { rank: 2, weight, bias, stride, dilation, groups }.check(x, true)?;
    let (window, extra) = (
        Window { padding: per_dim("padding", padding, 2, 0)?, ..window },
        per_dim("outputPadding", output_padding, 2, 0)?,
    );
    as_images(x, 2, |images| {
        let mut size = [0; 2];
        for dim in 0..2 {
            ensure!(
                extra[dim] < window.stride[dim].max(window.dilation[dim]),
                "outputPadding must be below stride or dilation, got {output_padding:?}"
            );
            let reach = (images.shape()[dim + 1] - 1)
                .saturating_mul(window.stride[dim])
                .saturating_add(window.span(dim) + extra[dim]);
            ensure!(
                reach > 2 * window.padding[dim],
                "padding must leave some of the output's size {reach}, got {padding:?}"
            );
            size[dim] = reach - 2 * window.padding[dim];
        }
        let y = fused::run(ConvTranspose(Conv { window, groups, size }), &[Some(images), Some(&weight)])?;
        bias.into_iter().try_fold(y, |y, bias| add(&y, bias))
    })
}

pub const OPS: &[Op] = ops![
    #[autocast(Lower)]
    conv1d(input, weight, bias, &stride, padding, &dilation, groups),
    #[autocast(Lower)]
    conv2d(input, weight, bias, &stride, padding, &dilation, groups),
    #[autocast(Lower)]
    conv_transpose2d(input, weight, bias, &stride, &padding, &output_padding, groups, &dilation),
];
