//! One matrix product on one thread: the loops that feed the micro-kernels from the caches.

use super::dots::by_dots;
use super::kernels::MicroKernels;
use super::matrix::{Matrix, blocks, even_size};
use super::pack::{self, PACKED_A, PACKED_B};
use super::panels::{Panels, STREAMS};
use super::prefetch::{Fetch, Lookahead};
use super::tile::{Base, TILE_ROWS};
use super::vector::Stored;
use super::words;
use crate::tensor::DType;
use std::ops::Range;

/// Rows of `a` that are packed, or fetched, at a time: whole tiles, and whole cache lines.
const BLOCK_ROWS: usize = 48;
/// Columns of `b` that are packed at a time, unless the sums are short.
pub const BLOCK_COLUMNS: usize = 256;
/// Tiles with no more steps than this are over too soon to fetch anything ahead.
const SHORT_SUM: usize = 32;
/// With so few rows, each element of `b` is used too seldom to repay packing it.
pub const FEW_ROWS: usize = 2 * TILE_ROWS;
/// With so few columns, the time goes into reading `a`, which is quickest in long runs.
pub const FEW_COLUMNS: usize = 64;
/// Dot products are summed in pieces this long, which keeps `a` in the cache and rounding errors small.
const DOT_DEPTH: usize = 4096;
/// A matrix that spans no more values than this is as easy on the caches as a packed one.
const COMPACT: usize = 16 << 10;
/// Operands with no more values than this between them are likely to be in the cache.
const CACHED: usize = 320 << 10;

/// `c = base + a b`, where `c` has adjacent columns and `a` has at least one.
#[derive(Clone, Copy)]
pub struct Product<A = f32, B = f32> {
    pub a: Matrix<A>,
    pub b: Matrix<B>,
    pub c: Matrix,
    pub base: Base,
}

pub type Done<'a> = &'a dyn Fn(Range<usize>, Range<usize>);

/// How a product is computed. That fixes the order of its sums, so every part of it must use the whole's method.
#[derive(Clone, Copy)]
pub struct Method {
    kernels: &'static MicroKernels,
    /// Steps that are summed in registers before they meet the output.
    pub depth: usize,
    pub reading: Reading,
    /// Whether tiles fetch the next blocks as they go. For operands that are in the cache already, that only costs.
    fetches_ahead: bool,
}

/// How `b` is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// Each column from end to end.
    Dots,
    /// A few whole rows at a time.
    Streams,
    /// By tiles, where it lies.
    InPlace,
    Packed,
    /// Packed for AMX, in squares of [`super::tile::SQUARE`].
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Squares,
}

/// Words of `b` that stay in the L2 cache at a time. Processors with AVX-512 have the larger caches.
#[inline(always)]
fn block_size(kernels: &MicroKernels) -> usize {
    if kernels.lanes == 16 { PACKED_B } else { PACKED_B / 2 }
}

impl Method {
    #[inline(always)]
    pub fn of<A: Stored, B: Stored>(a: Matrix<A>, b: Matrix<B>) -> Method {
        let (few_rows, singles) = (a.rows <= FEW_ROWS, MicroKernels::current());
        let has_pairs = A::DTYPE == DType::BF16 && B::DTYPE == DType::BF16;
        #[cfg(target_arch = "x86_64")]
        if has_pairs && !few_rows && a.columns.min(b.columns) > FEW_ROWS && crate::backend::cpu::amx::is_usable() {
            return Method {
                kernels: singles,
                depth: super::squares::DEPTH,
                reading: Reading::Squares,
                fetches_ahead: true,
            };
        }
        let paired = if has_pairs { MicroKernels::paired() } else { None };
        if few_rows && b.row_step == 1 && a.columns >= 16 * a.rows {
            let kernels = paired.filter(|_| b.transposed().as_pairs().is_some()).unwrap_or(singles);
            return Method { kernels, depth: DOT_DEPTH, reading: Reading::Dots, fetches_ahead: false };
        }
        if few_rows && b.column_step == 1 && b.columns >= BLOCK_COLUMNS {
            let depth = STREAMS * a.rows.div_ceil(2).min(4);
            return Method { kernels: singles, depth, reading: Reading::Streams, fetches_ahead: false };
        }
        let kernels = paired.filter(|_| !(few_rows && b.column_step == 1)).unwrap_or(singles);
        let is_narrow = b.columns <= FEW_COLUMNS && a.column_step == 1;
        let words = block_size(kernels) / if is_narrow { FEW_COLUMNS } else { BLOCK_COLUMNS };
        let depth = even_size(kernels.words(a.columns), words) * kernels.per_word;
        let in_place = b.column_step == 1 && (few_rows || B::DTYPE == DType::F32 && is_compact(b, depth));
        let fetches_ahead = kernels.words(depth) > SHORT_SUM && (a.rows + b.columns) * a.columns > CACHED;
        Method { kernels, depth, reading: if in_place { Reading::InPlace } else { Reading::Packed }, fetches_ahead }
    }

    /// How many of `columns` are taken at a time.
    #[inline(always)]
    pub fn block_width(&self, columns: usize) -> usize {
        let (kernels, width, words) = (self.kernels, self.kernels.width(), self.kernels.words(self.depth));
        if self.reading == Reading::Dots || words * kernels.padded(columns) <= block_size(kernels) {
            return columns;
        }
        even_size(columns, block_size(kernels) / words / width * width).next_multiple_of(width)
    }
}

fn is_compact<T>(matrix: Matrix<T>, rows: usize) -> bool {
    matrix.row_step.unsigned_abs() * rows <= COMPACT
}

impl<A: Stored, B: Stored> Product<A, B> {
    /// # Safety
    /// The operands must be valid, and nothing else may touch `c`.
    #[inline]
    pub unsafe fn compute(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.compute_by(Method::of(self.a, self.b), &|_, _| {}) }
    }

    /// Calls `done` with the rows and columns of each block of `c` once it is whole, while it is still in the cache.
    ///
    /// # Safety
    /// As for [`Product::compute`]. The method must be that of this product, or of one that it is a part of.
    pub unsafe fn compute_by(&self, method: Method, done: Done) {
        // SAFETY: the caller's promise.
        pack::with_packing_room(|a_room, b_room| unsafe {
            match method.reading {
                Reading::Dots => {
                    self.by_dots(method, b_room);
                    done(0..self.c.rows, 0..self.c.columns);
                }
                #[cfg(target_arch = "x86_64")]
                Reading::Squares => {
                    let Product { a, b, c, base } = *self;
                    super::squares::multiply((a, b, c), base, [a_room, b_room], done);
                }
                _ => self.by_tiles(method, [a_room, b_room], done),
            }
        });
    }

    unsafe fn by_dots(&self, Method { kernels, depth, .. }: Method, room: *mut f32) {
        let Product { a, b, c, base } = *self;
        for steps in blocks(0..a.columns, depth) {
            let (base, b) = (base.for_steps(&steps, a.columns), b.with_rows(&steps).transposed());
            let pairs = b.as_pairs().filter(|_| kernels.per_word == 2);
            // SAFETY: the blocks lie inside the operands, and a few rows of `a` fit the room.
            unsafe {
                let a = a.with_columns(&steps);
                let words = as_words(a, if pairs.is_some() { 2 } else { 1 }, a.column_step == 1, true, room);
                match pairs {
                    Some(pairs) => by_dots(kernels, words, pairs, c, base),
                    None => by_dots(MicroKernels::for_type(), words, b, c, base),
                }
            }
        }
    }

    /// A block of `b` stays in the L2 cache while all the rows of `a` pass over it.
    unsafe fn by_tiles(&self, method: Method, [a_room, b_room]: [*mut f32; 2], done: Done) {
        let (Product { a, b, c, base }, Method { kernels, depth, reading, fetches_ahead }) = (*self, method);
        let (per_word, width, words) = (kernels.per_word, kernels.width(), kernels.words(depth));
        let by_rows = a.column_step == 1;
        // A copy of a small `a` that meets only one panel would cost as much as reading it where it lies.
        let is_read_once = c.columns <= width && a.rows * depth <= 2 * COMPACT;
        let a_may_stay = by_rows || c.rows <= FEW_ROWS || is_read_once || is_compact(a.transposed(), depth);
        let block_height = match words {
            ..=SHORT_SUM if by_rows => 8 * BLOCK_ROWS,
            _ if words * BLOCK_ROWS <= PACKED_A => BLOCK_ROWS,
            _ => FEW_ROWS,
        };
        let by_steps = |columns: Range<usize>| blocks(0..a.columns, depth).map(move |steps| (steps, columns.clone()));
        let mut b_blocks = blocks(0..c.columns, method.block_width(c.columns)).flat_map(by_steps).peekable();
        while let Some((steps, columns)) = b_blocks.next() {
            let base = base.skip_columns(columns.start).for_steps(&steps, a.columns);
            // SAFETY: the blocks lie inside the operands, and their sizes were chosen to fit the room.
            let panels = unsafe { Panels::new(kernels, b.part(&steps, &columns), reading != Reading::Packed, b_room) };
            let tile_steps = |rows: usize| rows / TILE_ROWS * columns.len().div_ceil(width) * words;
            let (mut lookahead, mut next_b) = (Lookahead::default(), b_blocks.peek().cloned());
            for rows in blocks(0..c.rows, block_height) {
                if fetches_ahead {
                    let next_a = if rows.end < c.rows {
                        Some((rows.end, &steps))
                    } else {
                        b_blocks.peek().map(|(steps, _)| (0, steps))
                    };
                    if let Some((first, steps)) = next_a {
                        let block = a.part(&(first..c.rows.min(first + block_height)), steps);
                        lookahead.a = Fetch::new(block, tile_steps(rows.len()));
                    }
                    // Any sooner, the next block of `b` would crowd this one out of the cache.
                    if let Some((steps, columns)) = next_b.take_if(|_| c.rows - rows.start <= 4 * BLOCK_ROWS) {
                        lookahead.b = Fetch::new(b.part(&steps, &columns), tile_steps(c.rows - rows.start));
                    }
                }
                // SAFETY: as above.
                unsafe {
                    let block = as_words(a.part(&rows, &steps), per_word, a_may_stay, by_rows, a_room);
                    panels.multiply(block, c.part(&rows, &columns), base, &mut lookahead);
                }
                if steps.end == a.columns {
                    done(rows, columns.clone());
                }
            }
        }
    }
}

/// A block of `a` as words: where it lies if it can and `may_stay`, or else in `room`, `by_rows` or by columns.
#[inline(always)]
unsafe fn as_words<A: Stored>(a: Matrix<A>, per_word: usize, may_stay: bool, by_rows: bool, room: *mut f32) -> Matrix {
    words::in_place(a, per_word).filter(|_| may_stay).unwrap_or_else(|| {
        let length = a.columns.div_ceil(per_word);
        let packed = match by_rows {
            true => Matrix::row_major(room, a.rows, length, length),
            false => Matrix::row_major(room, length, a.rows, a.rows).transposed(),
        };
        // SAFETY: the caller gives room for the block.
        unsafe { words::convert(a, packed, per_word) };
        packed
    })
}
