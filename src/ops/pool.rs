//! Max and average pooling.

use super::create::positions;
use super::elementwise::{div, floor_divide, mul};
use super::fused::{self, Fused, Inputs, empty_like, given, gradient_array};
use super::indexing::{gather, select_along};
use super::prelude::*;
use super::reduce::{argmax, sum};
use super::transfer::widened;
use super::view::{flatten, narrowed, permuted};
use super::window::{as_images, in_depth, is_batched, on_slices, output_sizes, per_dim};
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
        let windows = flatten(&windows, 4, 5)?;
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

/// What the user passes to any of these ops, beside the input.
struct PoolArguments<'a> {
    rank: usize,
    size: &'a [usize],
    stride: &'a [usize],
    padding: &'a [usize],
    dilation: &'a [usize],
    ceil: bool,
}

impl PoolArguments<'_> {
    /// Calls `pool` with images, a window and its places. Volumes are pooled slice by slice, and then along the depth.
    fn apply(&self, x: &Tensor, pool: impl Fn(&Tensor, Window, [usize; 2]) -> Result<Tensor>) -> Result<Tensor> {
        let PoolArguments { rank, size, stride, padding, dilation, ceil } = *self;
        needs_number(x.dtype())?;
        let window = Window {
            size: per_dim("kernelSize", size, rank, 1)?,
            stride: per_dim("stride", stride, rank, 1)?,
            padding: per_dim("padding", padding, rank, 0)?,
            dilation: per_dim("dilation", dilation, rank, 1)?,
        };
        let [size_in_depth, stride, dilation] = [size, stride, dilation].map(|values| in_depth(values, 1));
        let depth = Window { size: size_in_depth, stride, padding: in_depth(padding, 0), dilation };
        let fits = [window, depth].iter().all(|window| (0..2).all(|dim| window.padding[dim] <= window.size[dim] / 2));
        ensure!(fits, "padding must be at most half of kernelSize {size:?}, got {padding:?}");
        let over = |images: &Tensor, window: Window| {
            pool(images, window, window.places(images.shape(), window.padding, ceil)?)
        };
        as_images(x, rank, |images| {
            if rank < 3 {
                return over(images, window);
            }
            ensure!(images.shape()[4] > 0, "input must have some channels, got shape {:?}", x.shape());
            let slices = on_slices(images, |images| over(images, window))?;
            let pooled = over(&flatten(&slices, 2, 3)?, depth)?;
            reshaped(&pooled, &resized(slices.shape(), 1, pooled.shape()[1]))
        })
    }

    fn max(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, |images, window, size| {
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

    fn average(&self, x: &Tensor, count_padding: bool) -> Result<Tensor> {
        let pool = |x: &Tensor| {
            self.apply(x, |images, window, size| fused::run(AvgPool { window, size, count_padding }, &[Some(images)]))
        };
        if self.rank < 3 {
            return pool(x);
        }
        // A mean of means must not be rounded in between.
        needs_float(x)?;
        is_batched(x, 3)?;
        let is_smaller =
            x.shape()[x.dims() - 3..].iter().zip(self.size.iter().cycle()).any(|(input, kernel)| input < kernel);
        ensure!(
            !is_smaller,
            "input must be at least as large as kernelSize {:?}, got shape {:?}",
            self.size,
            x.shape()
        );
        widened(x, pool)
    }
}

/// Evens out the windows along `dim` by gathering them side by side, each ending in repeats of its last element.
fn evened(x: &Tensor, dim: usize, count: usize) -> Result<Tensor> {
    let length = x.shape()[dim];
    if length.is_multiple_of(count) {
        return Ok(x.clone());
    }
    let (window, tap) =
        (positions(&[count, 1], x.device())?, positions(&[(length + count - 1).div_ceil(count)], x.device())?);
    let taps =
        compute!(Typing::Promoted, [&window, &tap, length as i64, count as i64], |window, tap, length, count| {
            ((window * length).floor_div(count) + tap).min(((window + 1.0) * length - 1.0).floor_div(count))
        })?;
    select_along(&contiguous(x)?, dim, &flatten(&taps, 0, 1)?)
}

fn adaptive_max(x: &Tensor, rank: usize, sizes: &[Option<usize>]) -> Result<Tensor> {
    needs_float(x)?;
    let (sizes, first) = (output_sizes(x, rank, sizes)?, x.dims() - rank);
    ensure!(x.shape()[first - 1] > 0, "input must have some channels, got shape {:?}", x.shape());
    if sizes.contains(&0) {
        return reshaped(&narrowed(x, first, 0, 0), &[&x.shape()[..first], &sizes].concat());
    }
    let even = as_images(x, rank, |images| {
        let first = images.dims() - 1 - rank;
        (first..).zip(&sizes).try_fold(images.clone(), |images, (dim, &count)| evened(&images, dim, count))
    })?;
    let size: &Shape = &even.shape()[first..].iter().zip(&sizes).map(|(length, count)| length / count).collect();
    PoolArguments { rank, size, stride: size, padding: &[0], dilation: &[1], ceil: false }.max(&even)
}

/// Defines each rank's max, average and adaptive max pooling.
macro_rules! pools {
    ($($rank:literal: $max:ident, $average:ident, $adaptive:ident;)+) => {
        $(fn $max(
            x: &Tensor,
            size: &[usize],
            stride: &[usize],
            padding: &[usize],
            dilation: &[usize],
            ceil: bool,
        ) -> Result<Tensor> {
            PoolArguments { rank: $rank, size, stride, padding, dilation, ceil }.max(x)
        }

        fn $average(
            x: &Tensor,
            size: &[usize],
            stride: &[usize],
            padding: &[usize],
            ceil: bool,
            count_padding: bool,
        ) -> Result<Tensor> {
            PoolArguments { rank: $rank, size, stride, padding, dilation: &[1], ceil }.average(x, count_padding)
        }

        fn $adaptive(x: &Tensor, sizes: &[Option<usize>]) -> Result<Tensor> {
            adaptive_max(x, $rank, sizes)
        })+

        pub const OPS: &[Op] = ops![$(
            $max(input, &kernel_size, &stride, &padding, &dilation, ceil_mode),
            $average(input, &kernel_size, &stride, &padding, ceil_mode, count_include_pad),
            $adaptive(input, &output_size),
        )+];
    };
}

pools! {
    1: max_pool1d, avg_pool1d, adaptive_max_pool1d;
    2: max_pool2d, avg_pool2d, adaptive_max_pool2d;
    3: max_pool3d, avg_pool3d, adaptive_max_pool3d;
}
