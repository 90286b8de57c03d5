//! One float32 matrix product on one thread: the loops that feed the micro-kernels from the caches.

use super::matrix::{Matrix, blocks, even_size};
use super::pack::{self, PACKED_B};
use super::tile::{Base, DOT_COLUMNS, DOT_ROWS, Dots, MicroKernels, Run, TILE_ROWS, Tile};
use std::array::from_fn;
use std::ops::Range;

/// Steps that a tile takes before it is stored. Six rows of `a` this long stay in the L1 cache.
pub const DEPTH: usize = 512;
/// Rows of a transposed `a` that are packed at a time: whole tiles, and whole cache lines.
pub const PACKED_ROWS: usize = 48;
/// With so few rows, each element of `b` is used too seldom to repay packing it.
const FEW_ROWS: usize = 2 * TILE_ROWS;
/// Rows of a wide, unpacked `b` that are read together: about as many streams as a prefetcher follows.
const STREAMS: usize = 8;
/// Dot products are summed in pieces this long, which keeps `a` in the L1 cache and rounding errors small.
const DOT_DEPTH: usize = 4096;
/// A matrix that spans no more floats than this is as easy on the caches as a packed one.
const COMPACT: usize = 16 << 10;

/// `c = base + a b`, where `c` has adjacent columns and `a` has at least one.
#[derive(Clone, Copy)]
pub struct Product {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub base: Base,
}

enum Method {
    Dots,
    Tiles { depth: usize, b_in_place: bool },
}

impl Product {
    /// # Safety
    /// The operands must be valid, and nothing else may touch `c`.
    #[inline]
    pub unsafe fn compute(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.compute_part(0..self.c.rows, 0..self.c.columns) }
    }

    /// The whole shape chooses the order of each sum, so results do not depend on how `c` is cut into parts.
    ///
    /// # Safety
    /// The operands must be valid, and nothing else may touch this part of `c`.
    pub unsafe fn compute_part(&self, rows: Range<usize>, columns: Range<usize>) {
        let Product { a, b, c, base } = *self;
        let part = Product {
            a: a.with_rows(&rows),
            b: b.part(&(0..b.rows), &columns),
            c: c.part(&rows, &columns),
            base: base.skip_columns(columns.start),
        };
        // SAFETY: the caller's promise.
        unsafe {
            match self.method() {
                Method::Dots => part.by_dots(),
                Method::Tiles { depth, b_in_place } => part.by_tiles(depth, b_in_place),
            }
        }
    }

    /// Whether each sum is whole before it meets the output, as it would be in a separate addition.
    pub fn sums_at_once(&self) -> bool {
        self.a.columns <= if let Method::Tiles { depth, .. } = self.method() { depth } else { DOT_DEPTH }
    }

    #[inline(always)]
    fn method(&self) -> Method {
        let (Product { a, b, c, .. }, few_rows) = (*self, self.c.rows <= FEW_ROWS);
        if few_rows && a.column_step == 1 && b.row_step == 1 && a.columns >= 16 * c.rows {
            Method::Dots
        } else if few_rows && b.column_step == 1 && b.columns >= 256 {
            Method::Tiles { depth: STREAMS * c.rows.div_ceil(2).min(4), b_in_place: true }
        } else {
            let depth = even_size(a.columns, DEPTH);
            Method::Tiles { depth, b_in_place: b.column_step == 1 && (few_rows || is_compact(b, depth)) }
        }
    }

    /// For rows of `a` and columns of `b` that both lie along memory, as when decoding one token.
    unsafe fn by_dots(&self) {
        let (Product { a, b, c, .. }, kernels) = (*self, MicroKernels::current());
        // Columns that are taken together lie far apart, so that each is part of one long stream from memory.
        let apart = c.columns.div_ceil(DOT_COLUMNS);
        for steps in blocks(0..a.columns, DOT_DEPTH) {
            let base = self.base.for_steps(&steps, a.columns);
            for first in 0..apart {
                let columns = (0..DOT_COLUMNS).map(|j| first + j * apart).take_while(|&column| column < c.columns);
                let b = from_fn(|j| b.at(steps.start, (first + j * apart).min(c.columns - 1)).cast_const());
                for rows in blocks(0..c.rows, DOT_ROWS) {
                    let a = from_fn(|i| a.at(rows.start + i, steps.start).cast_const());
                    // SAFETY: the rows and columns in use lie inside the operands.
                    unsafe {
                        let sums = kernels.dot(&Dots { rows: rows.len(), depth: steps.len(), a, b });
                        for (i, sums) in rows.zip(sums) {
                            for (j, sum) in columns.clone().zip(sums) {
                                let addends = base.addends(c.at(i, 0)).into_iter().flatten();
                                *c.at(i, j) = addends.fold(sum, |sum, row| sum + *row.add(j));
                            }
                        }
                    }
                }
            }
        }
    }

    unsafe fn by_tiles(&self, depth: usize, b_in_place: bool) {
        let (Product { a, b, c, base }, kernels) = (*self, MicroKernels::current());
        let block_width = even_size(c.columns, PACKED_B / depth / kernels.width() * kernels.width());
        let a_in_place = a.column_step == 1 || c.rows <= TILE_ROWS || is_compact(a.transposed(), depth);
        let block_height = if a_in_place { c.rows } else { PACKED_ROWS };
        pack::with_packing_room(|a_room, b_room| {
            for columns in blocks(0..c.columns, block_width.next_multiple_of(kernels.width())) {
                for steps in blocks(0..a.columns, depth) {
                    let base = base.skip_columns(columns.start).for_steps(&steps, a.columns);
                    // SAFETY: the blocks lie inside the operands, and their sizes were chosen to fit the room.
                    unsafe {
                        let panels = Panels::new(kernels, b.part(&steps, &columns), b_in_place, b_room);
                        for rows in blocks(0..c.rows, block_height) {
                            let mut a = a.part(&rows, &steps);
                            if !a_in_place {
                                let packed = Matrix::row_major(a_room, a.columns, a.rows, PACKED_ROWS);
                                pack::copy(a.transposed(), packed);
                                a = packed.transposed();
                            }
                            panels.multiply(a, c.part(&rows, &columns), base);
                        }
                    }
                }
            }
        });
    }
}

fn is_compact(matrix: Matrix, rows: usize) -> bool {
    matrix.row_step.unsigned_abs() * rows <= COMPACT
}

/// A block of `b`, cut into panels as wide as a tile. Those from column `packed_from` on are copies in `room`.
struct Panels {
    kernels: &'static MicroKernels,
    b: Matrix,
    packed_from: usize,
    room: *mut f32,
}

impl Panels {
    /// Even `in_place`, a last panel that ends inside a vector is packed, since tiles read whole vectors.
    #[inline(always)]
    unsafe fn new(kernels: &'static MicroKernels, b: Matrix, in_place: bool, room: *mut f32) -> Panels {
        let packed_from = match in_place {
            false => 0,
            true if kernels.padded(b.columns) == b.columns => b.columns,
            true => b.columns - b.columns % kernels.width(),
        };
        // A wide matrix is read fastest a few whole rows at a time.
        for steps in blocks(0..b.rows, if b.column_step == 1 { STREAMS } else { b.rows }) {
            for columns in blocks(packed_from..b.columns, kernels.width()) {
                let width = kernels.padded(columns.len());
                let to = room.wrapping_add(columns.start * b.rows + steps.start * width);
                // SAFETY: the caller gives room for the whole block.
                unsafe { pack::pack_rows(b.part(&steps, &columns), to, width) };
            }
        }
        Panels { kernels, b, packed_from, room }
    }

    /// `c = base + a b`.
    #[inline(always)]
    unsafe fn multiply(&self, a: Matrix, c: Matrix, base: Base) {
        let (depth, runs) = (a.columns, &[Run::default()]);
        for rows in blocks(0..c.rows, TILE_ROWS) {
            let (a, a_step) = (from_fn(|i| a.at(rows.start + i, 0).cast_const()), a.column_step);
            for columns in blocks(0..c.columns, self.kernels.width()) {
                let (b, b_step) = if columns.start < self.packed_from {
                    (self.b.at(0, columns.start), self.b.row_step)
                } else {
                    (self.room.wrapping_add(columns.start * depth), self.kernels.padded(columns.len()) as isize)
                };
                let (c, base) = (from_fn(|i| c.at(rows.start + i, columns.start)), base.skip_columns(columns.start));
                let (rows, width) = (rows.len(), columns.len());
                let tile = Tile { rows, width, runs, depth, a, a_step, b, b_step, c, base, lanewise: false };
                // SAFETY: the tile lies inside the operands, and its panel has whole vectors.
                unsafe { self.kernels.multiply(&tile) };
            }
        }
    }
}
