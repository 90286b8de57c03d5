//! The gradient of the weights. A tile is six rows of a packed panel, and it steps through pixels.
//!
//! Where there are few panels, the pixels are shared out too, each share with sums of its own.
//! The shape alone decides the shares, so the thread count cannot change the result.

use super::filters::{COPY_WORK, Filters, Panel};
use super::geometry::{Geometry, Images, Region};
use super::{Convolution, Tiles, filters_between, signed, winograd};
use crate::backend::cpu::matmul::matrix::{Matrix, share};
use crate::backend::cpu::matmul::tile::{Base, Run};
use crate::backend::cpu::matmul::{for_tasks, pack};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::{self, FlushDenormals};
use crate::backend::cpu::threads;
use crate::backend::{Array, Device, Input, Output, Window};
use crate::error::Result;
use crate::tensor::DType;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A panel's channels of this many pixels of dy stay in the L2 cache.
const REGION_PIXELS: usize = 512;
const TASKS_WANTED: usize = 32;
/// A share has at least this many pixels, to repay clearing and adding up its sums.
const SHARE_PIXELS: usize = 1024;

pub fn backward_weight(window: &Window, groups: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let (dy, x) = (Images::of(inputs[0].array()), Images::of(inputs[1].array()));
    let [dweight, dbias] = [0, 1].map(|i| outputs.get(i).copied().flatten().map(Pointer::<f32>::of));
    let (geometry, filters) = (Geometry::forward(window, x, dy), filters_between(x, dy, window, groups));
    let convolution = Convolution { source: x, target: dy, geometry, filters };

    let device = inputs[0].array().device();
    let is_done = dweight.is_some()
        && winograd::suits(window, groups, x, dy)
        && winograd::sum_shares(&convolution, signed(window.padding), device)?.unpack(dweight, dbias);
    if !is_done {
        sum_shares(&convolution, dweight.is_some(), device)?.unpack(dweight, dbias);
    }
    Ok(())
}

/// How many shares to cut the pixels into, beside so many `parts` of the weights.
pub fn share_count(parts: usize, pixels: usize) -> usize {
    1 << (TASKS_WANTED / parts).min(pixels / SHARE_PIXELS).max(1).ilog2()
}

fn sum_shares(convolution: &Convolution, with_weights: bool, device: &Device) -> Result<Shares> {
    let Convolution { target: dy, filters, .. } = *convolution;
    let (panels, regions) = (filters.panels(), dy.regions(REGION_PIXELS));
    let blocks: Vec<_> = filters.input_blocks(filters.taps).take(if with_weights { usize::MAX } else { 1 }).collect();
    let parts = panels.len() * blocks.len();
    let shares = Shares::new(share_count(parts, dy.pixels()), filters, device)?;
    let (count, all_sums) = (shares.count, shares.start());
    for_tasks(count * parts, convolution.work(), &|task| {
        let (panel, inputs) = (&panels[task % parts / blocks.len()], &blocks[task % blocks.len()]);
        let sums = Pointer(all_sums.at((task / parts * filters.packed_size()) as isize));
        let part = Part { convolution, panel, inputs, sums };
        // SAFETY: each task has its own rows of its share's sums.
        unsafe { part.sum(&regions[share(regions.len(), 1, task / parts, count)], with_weights) };
    });
    Ok(shares)
}

/// Each share's sums, laid out as packed filters.
pub struct Shares {
    pub count: usize,
    filters: Filters,
    sums: Array,
}

impl Shares {
    pub fn new(count: usize, filters: Filters, device: &Device) -> Result<Shares> {
        Ok(Shares { count, filters, sums: Array::empty(&[count, filters.packed_size()], DType::F32, device)? })
    }

    pub fn start(&self) -> Pointer<f32> {
        Pointer::of(&self.sums)
    }

    /// Adds the shares up into the gradients that are wanted. False if a sum is not finite.
    fn unpack(self, dweight: Option<Pointer<f32>>, dbias: Option<Pointer<f32>>) -> bool {
        let (filters, count, all_sums) = (self.filters, self.count, self.start());
        let (panels, size, is_finite) = (filters.panels(), filters.packed_size(), AtomicBool::new(true));
        threads::for_ranges(size, (64 << 10) / count, |range| {
            // SAFETY: each task has its own range of every share.
            let (totals, terms) = unsafe {
                (all_sums.slice_mut(range.start, range.len()), |share| {
                    all_sums.slice(share * size + range.start, range.len())
                })
            };
            (1..count).for_each(|share| add(totals, terms(share)));
            let are_finite = || totals.iter().fold(true, |all, total| all & total.is_finite());
            is_finite.fetch_and(simd::vectorized(are_finite), Relaxed);
        });
        for_tasks(panels.len(), COPY_WORK * size, &|index| {
            let panel = &panels[index];
            // SAFETY: each task has its own panel's part of the gradients.
            unsafe {
                if let Some(dweight) = dweight {
                    filters.for_parts(panel, dweight, all_sums, |plain, sums| {
                        pack::copy(sums.transposed(), plain.transposed())
                    });
                }
                if let Some(dbias) = dbias {
                    dbias
                        .0
                        .add(panel.channels.start)
                        .copy_from(all_sums.at(filters.bias_row(panel)), panel.channels.len());
                }
            }
        });
        is_finite.into_inner()
    }
}

fn add(totals: &mut [f32], terms: &[f32]) {
    simd::vectorized(
        #[inline(always)]
        || totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term),
    );
}

/// The rows of a panel of `sums` that belong to some input channels. The first part also has the bias.
struct Part<'a> {
    convolution: &'a Convolution,
    panel: &'a Panel,
    inputs: &'a Range<usize>,
    sums: Pointer<f32>,
}

impl Part<'_> {
    unsafe fn sum(&self, regions: &[Region], with_weights: bool) {
        let Part { panel, inputs, sums, convolution } = *self;
        let Convolution { target: dy, filters, .. } = *convolution;
        let with_bias = inputs.start == 0;
        // SAFETY: the rows are this part's, the regions lie inside dy, and one of them fits the packing room.
        pack::with_packing_room(|_, room| unsafe {
            for tap in 0..filters.taps {
                sums.at(filters.row(panel, tap, inputs.start)).write_bytes(0, inputs.len() * panel.width);
            }
            if with_bias {
                sums.at(filters.bias_row(panel)).write_bytes(0, panel.width);
            }
            for region in regions {
                let first = dy.offset(region.images.start, region.rows.start as isize, region.columns.start as isize);
                let mut gradients = dy.start.at(first + panel.channels.start as isize);
                if dy.channels != panel.width || panel.channels.len() != panel.width {
                    let channels = Matrix::row_major(gradients, region.pixels(), panel.channels.len(), dy.channels);
                    pack::pack_rows(channels, room, panel.width);
                    gradients = room;
                }
                if with_bias {
                    self.add_to_bias(region, gradients);
                }
                if with_weights {
                    self.add_to_weights(region, gradients);
                }
            }
        });
    }

    /// A bias is a weight whose input is always 1. `gradients` has a row of the panel's width for each pixel.
    unsafe fn add_to_bias(&self, region: &Region, gradients: *const f32) {
        let (filters, runs) = (&self.convolution.filters, [Run::default()]);
        let mut tiles = Tiles::new(filters, self.panel, &runs, region.pixels(), 0, gradients, Base::Output);
        tiles.tile.lanewise = false;
        // SAFETY: with a step of 0 the tile reads only the one value, and the row of sums is this part's.
        unsafe {
            tiles.push(&1.0, self.sums.at(filters.bias_row(self.panel)));
            tiles.flush();
        }
    }

    unsafe fn add_to_weights(&self, region: &Region, gradients: *const f32) {
        let Part { panel, inputs, sums, convolution } = *self;
        let Convolution { source: x, target: dy, filters, .. } = *convolution;
        let packed = Images { channels: panel.width, ..dy };
        let first = packed.offset(region.images.start, region.rows.start as isize, region.columns.start as isize);
        let mut runs = Vec::new();
        for patch in convolution.geometry.patches(region) {
            runs.clear();
            patch.for_rows(x, packed, |a, b| runs.push(Run { a, b: b - first }));
            let (depth, step) = (patch.across.targets.count, x.offset(0, 0, patch.across.sources.step));
            let mut tiles = Tiles::new(&filters, panel, &runs, depth, step, gradients, Base::Output);
            // SAFETY: a patch's taps fall inside x, its pixels inside the region, and the rows are this part's.
            unsafe {
                patch.for_taps(x, 1, |offset, tap| {
                    for input in inputs.clone() {
                        let channel = (filters.first_input(panel) + input) as isize;
                        tiles.push(x.start.at(offset + channel), sums.at(filters.row(panel, tap, input)));
                    }
                });
                tiles.flush();
            }
        }
    }
}
