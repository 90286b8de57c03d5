//! Convolution as a matrix product whose left side is never built: tiles read the windows where they lie.
//!
//! Forward, a tile is six pixels by some output channels, and it steps through taps and input channels.
//! The input's gradient is the same computation with another [`Geometry`] and the [`Filters`] reversed.
//! The common 3 by 3 case has a way with fewer multiplications, in [`winograd`].

mod filters;
mod geometry;
#[cfg(test)]
mod tests;
mod weight_gradient;
mod winograd;

pub use weight_gradient::backward_weight;

use super::matmul::for_tasks;
use super::matmul::tile::{Base, MicroKernels, Run, TILE_ROWS, Tile};
use super::memory::Pointer;
use super::simd::FlushDenormals;
use super::threads;
use crate::backend::{Array, Input, Output, Window};
use crate::error::Result;
use filters::{Filters, Panel};
use geometry::{Geometry, Images, Region};

pub fn forward(window: &Window, groups: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (x, y) = (Images::of(inputs[0].array()), Images::of(outputs[0].expect("conv has an output")));
    let (geometry, filters) = (Geometry::forward(window, x, y), filters_between(x, y, window, groups));
    let (weight, bias) = (inputs[1].array(), inputs.get(2).and_then(Input::as_array));
    let (convolution, padding) = (Convolution { source: x, target: y, geometry, filters }, signed(window.padding));
    let _flush = FlushDenormals::begin();
    let is_done = winograd::suits(window, groups, x, y) && winograd::run(&convolution, padding, false, weight, bias)?;
    if is_done { Ok(()) } else { convolution.run(weight, bias) }
}

pub fn backward_input(window: &Window, groups: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (dy, dx) = (Images::of(inputs[0].array()), Images::of(outputs[0].expect("conv has an input gradient")));
    let (geometry, filters) = (Geometry::backward(window, dy, dx), filters_between(dx, dy, window, groups).reversed());
    let (convolution, weight) = (Convolution { source: dy, target: dx, geometry, filters }, inputs[1].array());
    let padding = signed(window.padding).map(|padding| 2 - padding);
    let _flush = FlushDenormals::begin();
    let is_done = winograd::suits(window, groups, dy, dx) && winograd::run(&convolution, padding, true, weight, None)?;
    if is_done { Ok(()) } else { convolution.run(weight, None) }
}

fn signed(padding: [usize; 2]) -> [isize; 2] {
    padding.map(|padding| padding as isize)
}

fn filters_between(x: Images, y: Images, window: &Window, groups: usize) -> Filters {
    Filters::new(y.channels, x.channels / groups, window.size[0] * window.size[1], groups)
}

struct Convolution {
    source: Images,
    target: Images,
    geometry: Geometry,
    filters: Filters,
}

impl Convolution {
    fn work(&self) -> usize {
        self.target.pixels().saturating_mul(self.filters.packed_size())
    }

    fn run(&self, weight: &Array, bias: Option<&Array>) -> Result<()> {
        let panels = self.filters.panels();
        let packed = self.filters.pack(&panels, weight, bias)?;
        let weights = Pointer::of(&packed);
        // Enough pixels to repay fetching a panel, and few enough to stay in the cache.
        let regions = self.target.regions((self.target.pixels() / (8 * threads::count())).clamp(400, 2048));
        for_tasks(regions.len() * panels.len(), self.work(), &|task| {
            // SAFETY: each task has its own pixels and channels of the target.
            unsafe { self.gather(&regions[task / panels.len()], &panels[task % panels.len()], weights) };
        });
        Ok(())
    }

    /// Computes a panel's channels of a region of the target.
    unsafe fn gather(&self, region: &Region, panel: &Panel, weights: Pointer<f32>) {
        let Convolution { source, target, filters, .. } = *self;
        let mut runs = Vec::new();
        for inputs in filters.input_blocks(self.geometry.most_taps()) {
            let from = Pointer(source.start.at((filters.first_input(panel) + inputs.start) as isize));
            let to = Pointer(target.start.at(panel.channels.start as isize));
            let bias = Base::Bias(Pointer(weights.at(filters.bias_row(panel))));
            for patch in self.geometry.patches(region) {
                // Where a row of the window is adjacent in both operands, it is one run. With few channels that counts.
                let across = patch.across;
                let adjacent = across.reach == 1 && across.taps.step == 1 && inputs.len() == source.channels;
                let together = if adjacent { across.taps.count.max(1) } else { 1 };
                runs.clear();
                patch.for_taps(source, together, |a, tap| {
                    runs.push(Run { a, b: filters.row(panel, tap, inputs.start) })
                });
                let base = if inputs.start == 0 { bias } else { Base::Output };
                let mut tiles = Tiles::new(&filters, panel, &runs, together * inputs.len(), 1, weights.0, base);
                let steps = (source.offset(0, 0, across.sources.step), target.offset(0, 0, across.targets.step));
                // SAFETY: a patch's taps fall inside the source, and its pixels inside the caller's region.
                unsafe {
                    patch.for_rows(source, target, |source, target| {
                        for i in 0..across.targets.count as isize {
                            tiles.push(from.at(source + i * steps.0), to.at(target + i * steps.1));
                        }
                    });
                    tiles.flush();
                }
            }
        }
    }
}

/// Collects rows that differ only in their pointers, and multiplies them a tile at a time.
struct Tiles<'a> {
    kernels: &'static MicroKernels,
    tile: Tile<'a>,
}

impl<'a> Tiles<'a> {
    /// `b` has rows as long as the panel's.
    fn new(
        filters: &Filters,
        panel: &Panel,
        runs: &'a [Run],
        depth: usize,
        a_step: isize,
        b: *const f32,
        base: Base,
    ) -> Self {
        let (a, c) = ([std::ptr::null(); TILE_ROWS], [std::ptr::null_mut(); TILE_ROWS]);
        let (width, b_step, lanewise) = (panel.channels.len(), panel.width as isize, filters.depthwise);
        let tile = Tile { rows: 0, width, runs, depth, a, a_step, b, b_step, c, base, lanewise };
        Tiles { kernels: filters.kernels, tile }
    }

    #[inline(always)]
    unsafe fn push(&mut self, a: *const f32, c: *mut f32) {
        let tile = &mut self.tile;
        (tile.a[tile.rows], tile.c[tile.rows]) = (a, c);
        tile.rows += 1;
        if tile.rows == TILE_ROWS {
            // SAFETY: the caller only pushes valid rows.
            unsafe { self.flush() };
        }
    }

    #[inline(always)]
    unsafe fn flush(&mut self) {
        if self.tile.rows > 0 {
            // SAFETY: as above.
            unsafe { self.kernels.multiply(&self.tile) };
            self.tile.rows = 0;
        }
    }
}
