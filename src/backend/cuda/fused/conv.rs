//! Convolution: on cuDNN where it agrees, else on conv.cu. Both read weights channels-last, as the images are.

use super::pool::Windows;
use super::{Module, last_size, tile_grid};
use crate::backend::cuda::cudnn::conv::{self as cudnn, Unknown};
use crate::backend::cuda::{Argument, Arguments, Gpu, Source, source, steps};
use crate::backend::{Input, Output, Window};
use crate::error::Result;
use crate::tensor::{Array, DType, Layout};

pub static SOURCE: Source = source!("fused/window.cuh", "fused/tile.cuh", "fused/conv.cu");

/// The weight's gradient is cut into bands of pixels until there are this many blocks, or the bands are this short.
const BLOCKS_WANTED: usize = 1024;
const SHORTEST_BAND: usize = 256;

/// The kernels' `Convolution`.
struct Convolution<'a> {
    windows: Windows<'a>,
    groups: usize,
}

impl Argument for Convolution<'_> {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.push(&self.windows);
        arguments.push([self.groups, last_size(self.windows.x) / self.groups, last_size(self.windows.y) / self.groups]);
    }
}

pub fn forward(gpu: &Gpu, window: &Window, groups: usize, inputs: &[Input], y: &Array) -> Result<()> {
    let (x, weight, bias) = (inputs[0].array(), &channels_last(inputs[1].array())?, inputs[2].as_array());
    if cudnn::solve(gpu, Unknown::Output, window, [x, weight, y])? {
        return bias.map_or(Ok(()), |bias| steps::add(y, bias));
    }
    let problem = Convolution { windows: Windows { window, x, y }, groups };
    let grid = tile_grid(groups, pixels(y), last_size(y) / groups);
    Module::plain(gpu, &SOURCE, x.dtype()).launch("conv", grid, &[x, weight, &bias, y, &problem])
}

pub fn backward_input(gpu: &Gpu, window: &Window, groups: usize, inputs: &[Input], dx: &Array) -> Result<()> {
    let (dy, weight) = (inputs[0].array(), &channels_last(inputs[1].array())?);
    if cudnn::solve(gpu, Unknown::Input, window, [dx, weight, dy])? {
        return Ok(());
    }
    let problem = Convolution { windows: Windows { window, x: dx, y: dy }, groups };
    let grid = tile_grid(groups, pixels(dx), last_size(dx) / groups);
    Module::plain(gpu, &SOURCE, dx.dtype()).launch("conv_backward_input", grid, &[dy, weight, dx, &problem])
}

pub fn backward_weight(gpu: &Gpu, window: &Window, groups: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (dy, x) = (inputs[0].array(), inputs[1].array());
    if let Some(dbias) = outputs[1] {
        steps::sum_leading_dims(dy, dbias)?;
    }
    let Some(dweight) = outputs[0] else { return Ok(()) };
    let found = empty_channels_last(dweight)?;
    if cudnn::solve(gpu, Unknown::Weight, window, [x, &found, dy])? {
        return steps::store((&found).into(), dweight);
    }
    let filters = dweight.shape()[0];
    let grid = |bands| tile_grid(bands * groups, filters / groups, dweight.size() / filters);
    let band_pixels = pixels(dy).div_ceil(BLOCKS_WANTED.div_ceil(grid(1).blocks[0])).max(SHORTEST_BAND);
    let count = pixels(dy).div_ceil(band_pixels);
    let layout = Layout::dense(&[&[count], dweight.shape()].concat(), [0, 1, 3, 4, 2].into_iter());
    let bands = Array::with_layout(layout, DType::F32, x.device())?;
    let problem = Convolution { windows: Windows { window, x, y: dy }, groups };
    let module = Module::plain(gpu, &SOURCE, x.dtype());
    module.launch("conv_backward_weight", grid(count), &[dy, x, &bands, &problem, &band_pixels])?;
    steps::sum_leading_dims(&bands, dweight)
}

fn pixels(images: &Array) -> usize {
    images.size() / last_size(images)
}

/// An array of a weight's shape, `[out, in, kh, kw]`, that lies in memory as `[out, kh, kw, in]`.
fn empty_channels_last(weight: &Array) -> Result<Array> {
    Array::with_layout(Layout::dense(weight.shape(), [0, 2, 3, 1].into_iter()), weight.dtype(), weight.device())
}

fn channels_last(weight: &Array) -> Result<Array> {
    let moved = empty_channels_last(weight)?;
    steps::store(weight.into(), &moved).map(|()| moved)
}
