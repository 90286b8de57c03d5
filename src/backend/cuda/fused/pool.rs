//! Max and average pooling: a thread for each pack of the result.

use super::{Module, last_size};
use crate::backend::cuda::{Argument, Arguments, Gpu, Grid, KernelSource, source};
use crate::backend::{Array, Window};
use crate::error::Result;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/window.cuh", "fused/pool.cu");

/// The `Windows` of window.cuh, which slide over images like `x` to make images like `y`.
pub struct Windows<'a> {
    pub window: &'a Window,
    pub x: &'a Array,
    pub y: &'a Array,
}

impl Argument for Windows<'_> {
    fn append_to(&self, arguments: &mut Arguments) {
        let Window { size: taps, stride, padding, dilation } = self.window;
        arguments.push(self.x.shape()[0]);
        for dim in 0..2 {
            let (size, out_size) = (self.x.shape()[dim + 1], self.y.shape()[dim + 1]);
            arguments.push([size, out_size, taps[dim], stride[dim], padding[dim], dilation[dim]]);
        }
    }
}

pub fn max(gpu: &Gpu, window: &Window, x: &Array, y: &Array, winners: Option<&Array>) -> Result<()> {
    launch(gpu, "max_pool", y, &[Some(x), Some(y), winners], Windows { window, x, y }, &[])
}

pub fn max_backward(gpu: &Gpu, window: &Window, dy: &Array, winners: &Array, dx: &Array) -> Result<()> {
    launch(gpu, "max_pool_backward", dx, &[dy, winners, dx].map(Some), Windows { window, x: dx, y: dy }, &[])
}

pub fn average(gpu: &Gpu, window: &Window, count_padding: bool, x: &Array, y: &Array) -> Result<()> {
    launch(gpu, "avg_pool", y, &[x, y].map(Some), Windows { window, x, y }, &[count_padding])
}

pub fn average_backward(gpu: &Gpu, window: &Window, count_padding: bool, dy: &Array, dx: &Array) -> Result<()> {
    launch(gpu, "avg_pool_backward", dx, &[dy, dx].map(Some), Windows { window, x: dx, y: dy }, &[count_padding])
}

fn launch(
    gpu: &Gpu,
    entry: &'static str,
    result: &Array,
    arrays: &[Option<&Array>],
    windows: Windows,
    flags: &[bool],
) -> Result<()> {
    let module = Module::packed(gpu, &SOURCE, result, arrays);
    let grid = Grid::new((result.size() / module.pack).div_ceil(Grid::THREADS), Grid::THREADS);
    module.launch(entry, grid, &[&arrays, &windows, &last_size(result), &flags])
}
