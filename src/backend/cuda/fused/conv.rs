//! Convolution: on cuDNN where it is supported and faster, else on conv.cu. Both read weights channels-last, as the images are.

use super::pool::Windows;
use super::{last_size, tile_grid};
use crate::backend::cuda::cudnn::conv::{self as cudnn, ConvPass};
use crate::backend::cuda::{Argument, Define, Gpu, Grid, KernelSource, source, steps};
use crate::backend::{Array, Input, Output, Settings, Window};
use crate::error::Result;
use crate::tensor::{DType, Layout};

pub static SOURCE: KernelSource = source!("fused/window.cuh", "fused/tile.cuh", "fused/conv.cu");

/// The weight's gradient is cut into bands of pixels until there are this many blocks, or the bands are this short.
const BLOCKS_WANTED: usize = 1024;
const SHORTEST_BAND: usize = 128;
/// cuDNN's true float32 engines want channels first. For fewer multiplications than this, transposing the images
/// twice costs more than those engines gain.
const LEAST_FOR_CUDNN: usize = 1 << 30;

struct Convolution<'a> {
    windows: Windows<'a>,
    groups: usize,
}

impl Convolution<'_> {
    /// Gives false where our own kernel is to run.
    fn try_cudnn(&self, gpu: &Gpu, pass: ConvPass, weight: &Array) -> Result<bool> {
        let Windows { window, x, y } = self.windows;
        let is_true_float32 = x.dtype() == DType::F32 && !Settings::current().allow_tf32;
        if is_true_float32 && self.groups == 1 && pixels(x).max(pixels(y)) * weight.size() < LEAST_FOR_CUDNN {
            return Ok(false);
        }
        cudnn::run(gpu, pass, window, [x, weight, y])
    }

    fn launch(
        &self,
        gpu: &Gpu,
        entry: &'static str,
        grid: Grid,
        arrays: &[Option<&Array>],
        rest: &[&dyn Argument],
    ) -> Result<()> {
        let Windows { window, x, y } = self.windows;
        let reach =
            [0, 1].map(|dim| window.padding[dim] + window.size[dim] * window.dilation[dim] + window.stride[dim]);
        let largest =
            arrays.iter().flatten().map(|array| array.size()).chain(reach).fold(x.size().max(y.size()), usize::max);
        let defines = defines(x.dtype(), window, [x, y].map(|images| last_size(images) / self.groups), largest);
        gpu.launch(gpu.function(&SOURCE, entry, &defines)?, grid, &[&arrays, &self.windows, &self.groups, &rest])
    }
}

pub fn defines(
    dtype: DType,
    window: &Window,
    [inputs, outputs]: [usize; 2],
    largest: usize,
) -> [(&'static str, Define); 8] {
    [
        ("T", dtype.into()),
        ("Index", Define::Word(if largest < 1 << 30 { "i32" } else { "i64" })),
        ("INPUTS", inputs.into()),
        ("OUTPUTS", outputs.into()),
        ("TAPS_DOWN", window.size[0].into()),
        ("TAPS_ACROSS", window.size[1].into()),
        ("STRIDE_DOWN", window.stride[0].into()),
        ("STRIDE_ACROSS", window.stride[1].into()),
    ]
}

pub fn forward(gpu: &Gpu, window: &Window, groups: usize, inputs: &[Input], y: &Array) -> Result<()> {
    let (x, weight, bias) = (inputs[0].array(), &channels_last(inputs[1].array())?, inputs[2].as_array());
    let problem = Convolution { windows: Windows { window, x, y }, groups };
    if problem.try_cudnn(gpu, ConvPass::Forward, weight)? {
        return bias.map_or(Ok(()), |bias| steps::add(y, bias));
    }
    let grid = tile_grid(groups, pixels(y), last_size(y) / groups);
    problem.launch(gpu, "conv", grid, &[Some(x), Some(weight), bias, Some(y)], &[])
}

pub fn backward_input(gpu: &Gpu, window: &Window, groups: usize, inputs: &[Input], dx: &Array) -> Result<()> {
    let (dy, weight) = (inputs[0].array(), &channels_last(inputs[1].array())?);
    let problem = Convolution { windows: Windows { window, x: dx, y: dy }, groups };
    if problem.try_cudnn(gpu, ConvPass::BackwardInput, weight)? {
        return Ok(());
    }
    let grid = tile_grid(groups, pixels(dx), last_size(dx) / groups);
    problem.launch(gpu, "conv_backward_input", grid, &[dy, weight, dx].map(Some), &[])
}

pub fn backward_weight(gpu: &Gpu, window: &Window, groups: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (dy, x) = (inputs[0].array(), inputs[1].array());
    if let Some(dbias) = outputs[1] {
        steps::sum_leading_dims(dy, dbias)?;
    }
    let Some(dweight) = outputs[0] else { return Ok(()) };
    let found = empty_channels_last(dweight)?;
    let problem = Convolution { windows: Windows { window, x, y: dy }, groups };
    if problem.try_cudnn(gpu, ConvPass::BackwardWeight, &found)? {
        return steps::store((&found).into(), dweight);
    }
    let filters = dweight.shape()[0];
    let grid = |bands| tile_grid(bands * groups, filters / groups, dweight.size() / filters);
    let band_pixels = pixels(dy).div_ceil(BLOCKS_WANTED.div_ceil(grid(1).blocks[0])).max(SHORTEST_BAND);
    let count = pixels(dy).div_ceil(band_pixels);
    let layout = Layout::dense(&[&[count], dweight.shape()].concat(), [0, 1, 3, 4, 2].into_iter());
    let bands = Array::with_layout(layout, DType::F32, x.device())?;
    problem.launch(gpu, "conv_backward_weight", grid(count), &[dy, x, &bands].map(Some), &[&band_pixels])?;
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
    let order = [0, 2, 3, 1];
    if weight.layout().permute(&order).is_contiguous() {
        let usual = Layout::dense(weight.shape(), order.into_iter());
        return Ok(weight.view(Layout { offset: weight.layout().offset, ..usual }));
    }
    let moved = empty_channels_last(weight)?;
    steps::store(weight.into(), &moved).map(|()| moved)
}
