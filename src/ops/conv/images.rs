//! Convolution and transposed convolution of images. Each one's kernel is the other's gradient.

use crate::autograd::Backward;
use crate::backend::Window;
use crate::ops::create::zeros;
use crate::ops::elementwise::add;
use crate::ops::fused::{Fused, Inputs, empty_like, given, gradient_array, input};
use crate::ops::indexing::index_add;
use crate::ops::matmul::{matmul, matrix_transpose};
use crate::ops::prelude::*;
use crate::ops::view::{flatten, narrowed, permuted};

/// The inputs are images, weight and bias.
pub struct Conv {
    pub window: Window,
    pub groups: usize,
    /// The output's height and width.
    pub size: [usize; 2],
}

/// The inputs are images and weight.
pub struct ConvTranspose(pub Conv);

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
