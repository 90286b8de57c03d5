//! A Map that only copies: fills, casts, and changes of layout. Values go straight from source to target.

use super::convert::{Block, SHORT_ROW, convert};
use super::matmul::{matrix::Matrix, pack, prefetch::prefetch};
use super::memory::Pointer;
use super::threads;
use super::walk::{Placement, StridedLoop, place};
use crate::backend::Array;
use crate::tensor::Shape;
use std::mem::MaybeUninit;

const TASK_ELEMENTS: usize = 32 << 10;
/// A transposition moves squares of this side, which fit in the first-level cache.
const SQUARE: usize = 64;
/// Staged rows are this far apart. At a power of two, a column would fall into a few sets of the cache.
const STAGED_ROW: usize = SQUARE + 8;

/// `source` must broadcast to `target`, and be apart from it or the very same view.
pub fn run(source: Placement, target: &Array) {
    let walk = StridedLoop::new(target.shape(), &target.layout().memory_order(), &[source, place(target)]);
    if let Some(dim) = walk.crossing_dim(&walk.tracks[0]) {
        return transpose(walk, dim);
    }
    let tracks = [&walk.tracks[0], &walk.tracks[1]];
    threads::for_ranges(walk.size(), walk.grain(TASK_ELEMENTS), |range| {
        walk.for_blocks(tracks, range.start, range.len(), |offsets, _, [rows, run]| {
            let [from, to] = [0, 1].map(|i| tracks[i].block(offsets[i]));
            // Short rows are copied a column at a time, so they go in batches that stay in the cache.
            let batch = if run < SHORT_ROW { 256 } else { rows };
            for row in (0..rows).step_by(batch) {
                // SAFETY: the walk stays inside both, and each element of the target is in one range.
                unsafe { convert(from.starting_at(row, 0), to.starting_at(row, 0), [batch.min(rows - row), run]) }
            }
        });
    });
}

/// The source runs along `dim` and the target along the last dim, so no one order of visit suits both.
fn transpose(mut walk: StridedLoop, dim: usize) {
    let last = walk.shape().len() - 1;
    let order: Shape = (0..last).filter(|&other| other != dim).chain([dim, last]).collect();
    walk.permute(&order);
    let (rows, columns) = (walk.shape()[last - 1], walk.row_length());
    let side = |own: usize, other: usize| own.min(if other < SHORT_ROW { SQUARE * SQUARE / other } else { SQUARE });
    let (height, width) = (side(rows, columns), side(columns, rows));
    let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
    let tracks = [&walk.tracks[0], &walk.tracks[1]];
    threads::for_ranges(walk.size() / (rows * columns) * down * across, TASK_ELEMENTS / (height * width), |pieces| {
        for piece in pieces {
            let (matrix, row, column) = (piece / across / down, piece / across % down * height, piece % across * width);
            let first = (matrix * rows + row) * columns + column;
            let [from, to] = tracks.map(|track| track.block(walk.offset(track, first)));
            // SAFETY: the piece lies inside both, and no two pieces meet.
            unsafe { transpose_piece(from, to, [height.min(rows - row), width.min(columns - column)]) }
        }
    });
}

/// Reads a square's source rows whole, and then writes its target rows whole. A narrow piece is in the cache anyway.
unsafe fn transpose_piece(from: Block, to: Block, shape @ [rows, columns]: [usize; 2]) {
    let mut room = MaybeUninit::<[u64; SQUARE * STAGED_ROW]>::uninit();
    let staged = Block { address: room.as_mut_ptr() as usize, dtype: to.dtype, steps: [1, STAGED_ROW as isize] };
    // SAFETY: the caller vouches for `from` and `to`. The room holds a square of any dtype, written before it is read.
    unsafe {
        if rows.max(columns) > SQUARE || rows.min(columns) < SHORT_ROW {
            return convert(from, to, shape);
        }
        // The processor does not foresee these short rows, and a store waits for each line in turn.
        for row in (0..rows).map(|row| to.starting_at(row, 0).address) {
            (0..columns * to.dtype.bytes()).step_by(64).for_each(|byte| prefetch((row + byte) as *const u8));
        }
        if from.dtype == to.dtype && to.dtype.bytes() == 4 && from.steps[0] == 1 {
            // The products' packing has vector code for this, which only moves bits.
            let staged = Matrix::row_major(room.as_mut_ptr().cast(), rows, columns, STAGED_ROW);
            pack::copy(
                Matrix { start: Pointer(from.address as *mut f32), row_step: 1, column_step: from.steps[1], ..staged },
                staged,
            );
            return convert(Block { dtype: to.dtype, ..Block::row_major(staged.start.0, STAGED_ROW) }, to, shape);
        }
        convert(from.transposed(), staged.transposed(), [columns, rows]);
        convert(staged, to, shape);
    }
}
