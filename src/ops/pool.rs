//! Max and average pooling.

use super::create::positions;
use super::elementwise::{div, floor_divide, mul};
use super::fused::{self, Fused, Inputs, empty_like, given, gradient_array};
use super::indexing::{gather, select_along};
use super::prelude::*;
use super::reduce::{argmax, sum};
use super::view::permuted;
use super::window::{as_images, per_dim};
use crate::autograd::Backward;
use crate::backend::Window;

struct MaxPool {
    window: Window,
    size: [usize; 2],
}

struct AvgPool {
    window: Window,
    size: [usize; 2],
    count_padding: bool,
}

fn pooled_shape(x: &Array, size: [usize; 2]) -> [usize; 4] {
    [x.shape()[0], size[0], size[1], x.shape()[3]]
}

impl Fused for MaxPool {
    fn kernel(&self) -> Kernel {
        Kernel::MaxPool { window: self.window }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let (x, window) = (given(inputs, 0), self.window);
        // A tap on the padding moves to the window's nearest real element, which changes neither maximum nor winner.
        let taps = |dim: usize| {
            let settings =
                [window.padding[dim], window.dilation[dim], x.shape()[dim + 1] - 1].map(|value| value as i64);
            compute!(
                Typing::Promoted,
                [&window.taps(dim, self.size[dim], x.device())?, settings[0], settings[1], settings[2]],
                |tap, padding, step, last| {
                    let at = &(tap - padding);
                    at.max(at.remainder(step)).min(last - (last - at).remainder(step))
                }
            )
        };
        let windows = permuted(&select_along(&select_along(x, 1, &taps(0)?)?, 3, &taps(1)?)?, &[0, 1, 3, 5, 2, 4]);
        let windows = super::view::flatten(&windows, 4, 5)?;
        reshaped(&gather(&windows, 4, &argmax(&windows, Some(4), true)?)?, &pooled_shape(x, self.size))
    }

    fn suits(&self, inputs: &Inputs) -> bool {
        i32::try_from(given(inputs, 0).shape()[1..3].iter().product::<usize>()).is_ok()
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let x = given(inputs, 0);
        let y = empty_like(x, &pooled_shape(x, self.size))?;
        let winners =
            Record::new(&[Some(x)]).is_active().then(|| Array::empty(y.shape(), DType::I32, x.device())).transpose()?;
        dispatch(&self.kernel(), &[Input::Array(x)], &[Some(&y), winners.as_ref()])?;
        Ok((y, winners.into_iter().collect()))
    }

    fn backward(&self, pass: &Backward, _: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let (dx, winners) = (gradient_array(pass, 0)?, pass.statistic(0)?);
        dispatch(&Kernel::MaxPoolBackward { window: self.window }, &[grad.into(), (&winners).into()], &[dx.as_ref()])?;
        Ok(vec![dx])
    }
}

impl Fused for AvgPool {
    fn kernel(&self) -> Kernel {
        Kernel::AvgPool { window: self.window, count_padding: self.count_padding }
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let (x, window) = (given(inputs, 0), self.window);
        let counts = |dim: usize| {
            let (padding, size) = (window.padding[dim] as i64, x.shape()[dim + 1] as i64);
            let (low, high) = if self.count_padding { (0, size + 2 * padding) } else { (padding, size + padding) };
            let places = positions(&resized(&[1; 3], dim, self.size[dim]), x.device())?;
            compute!(
                Typing::Promoted,
                [&places, window.stride[dim] as i64, window.size[dim] as i64, low, high],
                |place, stride, size, low, high| (place * stride + size).min(high) - (place * stride).max(low)
            )
        };
        let (totals, counts) =
            (sum(&window.unfold(x, self.size)?, Some(vec![2, 4]), false)?, mul(&counts(0)?, &counts(1)?)?);
        if x.dtype().is_float() {
            return div(&totals, &counts);
        }
        // Integers round towards 0.
        mul(&floor_divide(&super::elementwise::abs(&totals)?, &counts)?, &super::elementwise::sign(&totals)?)
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let x = given(inputs, 0);
        let y = empty_like(x, &pooled_shape(x, self.size))?;
        dispatch(&self.kernel(), &[Input::Array(x)], &[Some(&y)])?;
        Ok((y, Vec::new()))
    }

    fn backward(&self, pass: &Backward, _: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let (dx, &AvgPool { window, count_padding, .. }) = (gradient_array(pass, 0)?, self);
        dispatch(&Kernel::AvgPoolBackward { window, count_padding }, &[grad.into()], &[dx.as_ref()])?;
        Ok(vec![dx])
    }
}

fn pooling_window(
    rank: usize,
    size: &[usize],
    stride: &[usize],
    padding: &[usize],
    dilation: &[usize],
) -> Result<Window> {
    let window = Window {
        size: per_dim("kernelSize", size, rank, 1)?,
        stride: per_dim("stride", stride, rank, 1)?,
        padding: per_dim("padding", padding, rank, 0)?,
        dilation: per_dim("dilation", dilation, rank, 1)?,
    };
    let fits = (0..2).all(|dim| window.padding[dim] <= window.size[dim] / 2);
    ensure!(fits, "padding must be at most half of kernelSize {size:?}, got {padding:?}");
    Ok(window)
}

fn max_pool(x: &Tensor, rank: usize, window: Window, ceil: bool) -> Result<Tensor> {
    needs_number(x.dtype())?;
    as_images(x, rank, |images| {
        let size = window.places(images.shape(), window.padding, ceil)?;
        for dim in (0..2).filter(|&dim| window.dilation[dim] > images.shape()[dim + 1]) {
            let first_tap = |place| {
                ((place * window.stride[dim]) as i64 - window.padding[dim] as i64)
                    .rem_euclid(window.dilation[dim] as i64)
            };
            let all_meet = (0..size[dim]).all(|place| first_tap(place) < images.shape()[dim + 1] as i64);
            ensure!(
                all_meet,
                "each window must hold some of the input {:?}, got a dilation of {} that steps over it",
                x.shape(),
                window.dilation[dim]
            );
        }
        fused::run(MaxPool { window, size }, &[Some(images)])
    })
}

fn avg_pool(x: &Tensor, rank: usize, window: Window, ceil: bool, count_padding: bool) -> Result<Tensor> {
    needs_number(x.dtype())?;
    as_images(x, rank, |images| {
        let size = window.places(images.shape(), window.padding, ceil)?;
        fused::run(AvgPool { window, size, count_padding }, &[Some(images)])
    })
}

fn max_pool1d(
    x: &Tensor,
    size: &[usize],
    stride: &[usize],
    padding: &[usize],
    dilation: &[usize],
    ceil: bool,
) -> Result<Tensor> {
    max_pool(x, 1, pooling_window(1, size, stride, padding, dilation)?, ceil)
}

fn max_pool2d(
    x: &Tensor,
    size: &[usize],
    stride: &[usize],
    padding: &[usize],
    dilation: &[usize],
    ceil: bool,
) -> Result<Tensor> {
    max_pool(x, 2, pooling_window(2, size, stride, padding, dilation)?, ceil)
}

fn avg_pool1d(
    x: &Tensor,
    size: &[usize],
    stride: &[usize],
    padding: &[usize],
    ceil: bool,
    count_padding: bool,
) -> Result<Tensor> {
    avg_pool(x, 1, pooling_window(1, size, stride, padding, &[1])?, ceil, count_padding)
}

fn avg_pool2d(
    x: &Tensor,
    size: &[usize],
    stride: &[usize],
    padding: &[usize],
    ceil: bool,
    count_padding: bool,
) -> Result<Tensor> {
    avg_pool(x, 2, pooling_window(2, size, stride, padding, &[1])?, ceil, count_padding)
}

pub const OPS: &[Op] = ops![
    max_pool1d(input, &kernel_size, &stride, &padding, &dilation, ceil_mode),
    max_pool2d(input, &kernel_size, &stride, &padding, &dilation, ceil_mode),
    avg_pool1d(input, &kernel_size, &stride, &padding, ceil_mode, count_include_pad),
    avg_pool2d(input, &kernel_size, &stride, &padding, ceil_mode, count_include_pad),
];
