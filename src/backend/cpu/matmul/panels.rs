//! A block of the right operand, laid out for tiles, and the loops that sweep tiles over it.

use super::kernels::MicroKernels;
use super::matrix::{Matrix, blocks};
use super::prefetch::Lookahead;
use super::tile::{Base, Run, Sweep, TILE_ROWS, Tile};
use super::vector::Stored;
use super::words;
use std::array::from_fn;

/// Rows of a wide matrix that are read together: about as many streams as a prefetcher follows.
pub const STREAMS: usize = 8;

/// A block of `b`, cut into panels as wide as a tile. Those from column `packed_from` on are copies in `room`.
pub struct Panels<B = f32> {
    kernels: &'static MicroKernels,
    b: Matrix<B>,
    packed_from: usize,
    room: *mut f32,
}

impl<B: Stored> Panels<B> {
    /// Even `in_place`, a last panel that ends inside a vector is packed, since tiles read whole vectors.
    ///
    /// # Safety
    /// `b` must be valid, with adjacent columns if it is to stay in place. `room` must hold all of it, padded.
    #[inline(always)]
    pub unsafe fn new(kernels: &'static MicroKernels, b: Matrix<B>, in_place: bool, room: *mut f32) -> Self {
        let packed_from = match in_place {
            false => 0,
            true if kernels.padded(b.columns) == b.columns => b.columns,
            true => b.columns - b.columns % kernels.width(),
        };
        let panels = Panels { kernels, b, packed_from, room };
        if packed_from < b.columns {
            // SAFETY: the caller's promise.
            unsafe { panels.pack() };
        }
        panels
    }

    unsafe fn pack(&self) {
        let Panels { kernels, b, .. } = *self;
        let (per_word, depth) = (kernels.per_word, kernels.words(b.rows));
        // A wide matrix is read fastest a few whole rows at a time.
        let is_wide = b.column_step == 1 && b.columns - self.packed_from > kernels.width();
        for steps in blocks(0..b.rows, if is_wide { STREAMS * per_word } else { b.rows }) {
            let words = kernels.words(steps.start)..kernels.words(steps.end);
            for columns in blocks(self.packed_from..b.columns, kernels.width()) {
                let width = kernels.padded(columns.len());
                let start = self.room.wrapping_add(columns.start * depth + words.start * width);
                let to = Matrix::row_major(start, words.len(), columns.len(), width);
                // SAFETY: the caller gives room for the whole block.
                unsafe {
                    if columns.len() < width {
                        start.write_bytes(0, words.len() * width);
                    }
                    words::convert(b.part(&steps, &columns).transposed(), to.transposed(), per_word);
                }
            }
        }
    }

    /// `c = base + a b`, where `a` is in words. Narrower `a` and `c` use only the first rows and columns of `b`.
    ///
    /// # Safety
    /// The operands must be valid, `c` must have adjacent columns, and nothing else may touch it.
    #[inline(always)]
    pub unsafe fn multiply(&self, a: Matrix, c: Matrix, base: Base, lookahead: &mut Lookahead) {
        let (kernels, width) = (self.kernels, self.kernels.width());
        let depth = kernels.words(self.b.rows);
        let in_place = 0..self.packed_from.min(c.columns);
        let whole = in_place.end..c.columns.min(self.b.columns - self.b.columns % width).max(in_place.end);
        // SAFETY: the caller's promise, and `new` has put each panel where it is looked for here.
        unsafe {
            if !in_place.is_empty() {
                let strip = Strip { start: self.b.start.0, step: self.b.row_step, apart: width as isize };
                strip.multiply(MicroKernels::for_type(), a, c.with_columns(&in_place), base, lookahead);
            }
            for (columns, step) in
                [(whole.clone(), width), (whole.end..c.columns, kernels.padded(self.b.columns % width))]
            {
                if !columns.is_empty() {
                    let start = self.room.wrapping_add(columns.start * depth);
                    let strip = Strip { start, step: step as isize, apart: (width * depth) as isize };
                    strip.multiply(kernels, a, c.with_columns(&columns), base.skip_columns(columns.start), lookahead);
                }
            }
        }
    }
}

/// Panels that lie evenly `apart`, each with rows that lie `step` apart.
struct Strip<B> {
    start: *const B,
    step: isize,
    apart: isize,
}

impl<B: Stored> Strip<B> {
    #[inline]
    unsafe fn multiply(&self, kernels: &MicroKernels<B>, a: Matrix, c: Matrix, base: Base, lookahead: &mut Lookahead) {
        let (width, runs) = (kernels.width(), &[Run::default()]);
        let (panels, down) = (c.columns / width, c.rows / TILE_ROWS);
        let tile = |row: usize, rows: usize, panel: usize| Tile {
            rows,
            width: width.min(c.columns - panel * width),
            runs,
            depth: a.columns,
            a: from_fn(|i| a.at(row + i, 0).cast_const()),
            a_step: a.column_step,
            b: self.start.wrapping_offset(panel as isize * self.apart),
            b_step: self.step,
            c: from_fn(|i| c.at(row + i, panel * width)),
            base: base.skip_columns(panel * width),
            lanewise: false,
        };
        // SAFETY: the tiles cover `c` and no more, and each panel has whole vectors.
        unsafe {
            let across = if panels > 1 { panels } else { 0 };
            let sweep = Sweep { count: across, a: 0, b: self.apart, c: width as isize, bias: width as isize };
            for rows in blocks(0..c.rows, TILE_ROWS).filter(|_| across > 0) {
                kernels.sweep(&tile(rows.start, rows.len(), 0), &sweep, lookahead);
            }
            let rows = TILE_ROWS as isize;
            let sweep = Sweep { count: down, a: rows * a.row_step, b: 0, c: rows * c.row_step, bias: 0 };
            for panel in across..c.columns.div_ceil(width) {
                if down > 0 {
                    kernels.sweep(&tile(0, TILE_ROWS, panel), &sweep, lookahead);
                }
                if !c.rows.is_multiple_of(TILE_ROWS) {
                    kernels.multiply(&tile(down * TILE_ROWS, c.rows % TILE_ROWS, panel));
                }
            }
        }
    }
}
