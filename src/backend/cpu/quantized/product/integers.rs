//! Products with 8-bit and smaller weights: rounds the inputs, and shares the output among the threads.

use super::Operands;
use super::inputs::{BLOCK, Block};
use super::kernels::MicroKernels;
use super::tile::{PANEL, Tile, WORD, Weights};
use crate::backend::WeightFormat;
use crate::backend::cpu::matmul::matrix::{blocks, even_size};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::threads;
use half::f16;
use std::cell::RefCell;
use std::ops::Range;

/// The most blocks of inputs that are rounded at a time, and that one task reads: what its L2 cache can keep.
const ROUNDED: usize = 64 << 10;
const CACHED: usize = 8 << 10;

/// # Safety
/// The weights must be whole for the operands' sizes, and nothing else may touch the output.
pub unsafe fn multiply(format: WeightFormat, values: &[u8], scales: &[f16], factors: &[u8], operands: &Operands) {
    thread_local!(static ROOM: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) });
    let Operands { x, depth, columns, bias, output, .. } = *operands;
    let (kernels, count) = (MicroKernels::of(format), depth.div_ceil(BLOCK));
    let kernel = kernels.for_rows(operands.rows);
    let (height, panel_bytes) = (kernel.rows, count * format.bits() * WORD);
    let rows_in = |budget: usize| (budget / count).max(8 * height);

    ROOM.with_borrow_mut(|room| {
        let slab_height = even_size(operands.rows, rows_in(ROUNDED)).next_multiple_of(height);
        room.resize(room.len().max(slab_height * count), Block::default());
        let rounded = Pointer(room.as_mut_ptr());
        for slab in blocks(0..operands.rows, slab_height) {
            // The rows of a tile lie interleaved. Those that pad the last tile keep whatever they held.
            let grain = if operands.threads > 1 { 64 / (height * count) } else { usize::MAX };
            threads::for_ranges(slab.len().div_ceil(height), grain, |tiles| {
                for row in tiles.start * height..slab.len().min(tiles.end * height) {
                    // SAFETY: the room holds whole tiles, and each is one task's own.
                    let tile = unsafe { rounded.slice_mut(row / height * height * count, height * count) };
                    let values = &x[(slab.start + row) * depth..][..depth];
                    kernels.rounding.round(values, &mut tile[row % height..], height);
                }
                if let Some(arrange) = kernel.arrange {
                    // SAFETY: as above.
                    arrange(unsafe { rounded.slice_mut(tiles.start * height * count, tiles.len() * height * count) });
                }
            });
            let part = |rows: Range<usize>, across: Range<usize>| {
                let weights = Weights { values: values.as_ptr(), scales: scales.as_ptr(), factors: factors.as_ptr() };
                // While several tiles share some weights, they fetch the next, each a part.
                let (tiles, all_lines) = (rows.len().div_ceil(height), kernel.columns.div_ceil(PANEL) * format.bits());
                let lines = if tiles > 1 { all_lines.div_ceil(tiles) } else { 0 };
                let (tall, width) = if kernel.sweeps { (rows.len(), across.len()) } else { (height, kernel.columns) };
                for column in blocks(across, width).map(|block| block.start) {
                    let next = values.as_ptr().wrapping_add((column + kernel.columns) / PANEL * panel_bytes);
                    for (nth, tile_rows) in blocks(rows.clone(), tall).enumerate() {
                        let later = next.wrapping_add((nth * lines).min(all_lines - lines) * count * WORD);
                        let lowest = Some(kernels.for_rows(tile_rows.len())).filter(|low| low.can_stand_in_for(kernel));
                        let tile = Tile {
                            weights,
                            blocks: count,
                            column,
                            columns,
                            inputs: rounded.at((tile_rows.start * count) as isize),
                            input_step: height,
                            rows: tile_rows.len(),
                            width,
                            bias: bias.map(<[f32]>::as_ptr),
                            output: output.at(((slab.start + tile_rows.start) * columns) as isize),
                            later: (later, lines),
                        };
                        // SAFETY: the caller's promise, and this part of the output is this task's own.
                        unsafe { (lowest.unwrap_or(kernel).multiply)(&tile) };
                    }
                }
            };
            operands.for_parts(slab.len(), [height, kernel.columns], rows_in(CACHED), &part);
        }
    });
}
