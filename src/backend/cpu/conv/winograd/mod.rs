//! 3 by 3 convolution by Winograd's F(2 × 2, 3 × 3) (Lavin and Gray, 2016): 16 multiplications for a square of four
//! outputs, in place of 36. Patches and filters are transformed, and each of their 16 points is then one matrix product
//! over the channels.
//!
//! Larger squares would save more, but they lose digits, and let an input reach outputs whose windows do not hold it.
//! This one keeps zeros and small whole numbers exact. It turns an infinity into NaN, so those cases are done again
//! directly.

mod transforms;
mod weight_gradient;

pub use weight_gradient::sum_shares;

use super::Convolution;
use super::filters::{COPY_WORK, Panel};
use super::geometry::Images;
use crate::backend::cpu::matmul::for_tasks;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, share};
use crate::backend::cpu::matmul::pack::{LINE, aligned};
use crate::backend::cpu::matmul::tile::{Base, MicroKernels, Run, TILE_ROWS, Tile};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::rows::Scratch;
use crate::backend::cpu::threads;
use crate::backend::{Array, Window};
use crate::error::Result;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use transforms::{POINTS, Squares};

/// Floats of transformed patches that a task works on, to stay in the L2 cache.
const BLOCK_FLOATS: usize = 48 << 10;

/// Whether it applies, with enough channels to repay transforming the pixels, and enough pixels for the filters.
pub fn suits(window: &Window, groups: usize, x: Images, y: Images) -> bool {
    let is_plain = (window.size, window.stride, window.dilation, groups) == ([3, 3], [1, 1], [1, 1], 1);
    let fills_vectors =
        [x.channels, y.channels, MicroKernels::current().width()].iter().all(|n| n.is_multiple_of(LINE));
    let (squares, channels) = (Squares::over(y).count(), x.channels.max(y.channels));
    // Squares that overhang the edge, and the padding that the direct way skips, take from the gain.
    let direct_products = y.count * (3 * y.size[0] - 2) * (3 * y.size[1] - 2);
    is_plain && fills_vectors && channels <= 2048 && squares >= channels.max(128) / 2 && 23 * squares <= direct_products
}

/// Lends this thread's room, aligned to cache lines.
fn with_room<R>(floats: usize, work: impl FnOnce(*mut f32) -> R) -> R {
    thread_local!(static ROOM: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
    ROOM.with_borrow_mut(|room| {
        room.resize(room.len().max(floats + LINE), 0.0);
        work(aligned(room))
    })
}

/// The length of one square's points, each of `channels`. The spare line spreads squares over the cache's sets.
fn square_length(channels: usize) -> usize {
    POINTS * channels + LINE
}

/// `c = base + a b`, where the rows of `b` are whole vectors.
///
/// # Safety
/// All three must be valid, and no other thread may touch `c`.
unsafe fn multiply(kernels: &MicroKernels, a: Matrix, b: Matrix, base: Base, c: Matrix) {
    for columns in blocks(0..c.columns, kernels.width()) {
        for rows in blocks(0..c.rows, TILE_ROWS) {
            let tile = Tile {
                rows: rows.len(),
                width: columns.len(),
                runs: &[Run::default()],
                depth: a.columns,
                a: std::array::from_fn(|i| a.at(rows.start + i, 0).cast_const()),
                a_step: a.column_step,
                b: b.at(0, columns.start).cast_const(),
                b_step: b.row_step,
                c: std::array::from_fn(|i| c.at(rows.start + i, columns.start)),
                base: base.skip_columns(columns.start),
                lanewise: false,
            };
            // SAFETY: the caller's promise.
            unsafe { kernels.multiply(&tile) };
        }
    }
}

/// Output `o` reads the source from `o - padding` on. With `flipped`, it meets the taps in reverse, as the input's
/// gradient does. False if some result was not finite.
pub fn run(
    conv: &Convolution,
    padding: [isize; 2],
    flipped: bool,
    weight: &Array,
    bias: Option<&Array>,
) -> Result<bool> {
    let Convolution { source, target, filters, .. } = *conv;
    let (panels, squares, depth) = (filters.panels(), Squares::over(target), source.channels);
    let mut scratch = Scratch::<f32>::new(POINTS * depth * target.channels, weight.device())?;
    let (transformed, weight, bias) =
        (Pointer(scratch.as_mut_ptr()), Pointer::of(weight), bias.map(Pointer::<f32>::of));
    let filters_at = |panel: &Panel, point: usize| {
        let start = transformed.at(((panel.channels.start * POINTS + point * panel.width) * depth) as isize);
        Matrix::row_major(start, depth, panel.width, panel.width)
    };
    for_tasks(panels.len(), COPY_WORK * scratch.len(), &|index| {
        let panel = &panels[index];
        // SAFETY: the room holds the panel's taps, and each task writes only its own panel's points.
        with_room(filters.rows() * panel.width, |taps| unsafe {
            filters.pack_panel(&Panel { offset: 0, ..panel.clone() }, weight, None, Pointer(taps));
            transforms::filters(taps, depth * panel.width, flipped, filters_at(panel, 0).start.0);
        });
    });

    let (patch_length, sums_length) = (square_length(depth), square_length(filters.kernels.width()));
    let most_squares = (BLOCK_FLOATS / patch_length).clamp(4 * TILE_ROWS, 8 * TILE_ROWS) / TILE_ROWS * TILE_ROWS;
    let block_count = squares.count().div_ceil(most_squares);
    // With few blocks, several tasks transform the same one, each for some of the panels.
    let groups = (4 * threads::count()).div_ceil(block_count).min(target.channels / 64).max(1);
    let is_finite = AtomicBool::new(true);
    for_tasks(block_count * groups, conv.work(), &|task| {
        let block = share(squares.count(), TILE_ROWS, task / groups, block_count);
        // SAFETY: the room holds the block's patches and sums, and each task has its own squares and channels.
        with_room(block.len() * (patch_length + sums_length), |patches| unsafe {
            let sums = patches.add(block.len() * patch_length);
            transforms::patches(squares, &block, source, padding, &(0..depth), patches, patch_length);
            for panel in &panels[share(panels.len(), 1, task % groups, groups)] {
                for point in 0..POINTS {
                    let a = Matrix::row_major(patches.add(point * depth), block.len(), depth, patch_length);
                    let c = Matrix::row_major(sums.add(point * panel.width), block.len(), panel.width, sums_length);
                    multiply(filters.kernels, a, filters_at(panel, point), Base::Zero, c);
                }
                if !transforms::outputs(squares, &block, sums, sums_length, &panel.channels, bias) {
                    is_finite.store(false, Relaxed);
                }
            }
        });
    });
    Ok(is_finite.into_inner())
}
