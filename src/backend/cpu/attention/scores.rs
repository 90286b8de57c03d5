//! What forward and backward share: one head's operands, and a block of its scaled and masked scores.
//!
//! The loops here work on whole cache lines, and become vector code when inlined into `simd::vectorized`.

use crate::backend::cpu::math::exp_flushed;
use crate::backend::cpu::matmul::Batch;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks};
use crate::backend::cpu::matmul::pack::{LINE, aligned};
use crate::backend::cpu::matmul::product::Product;
use crate::backend::cpu::matmul::tile::Base;
use crate::backend::cpu::rows::fold_lanes;
use crate::backend::{Attention, Input};
use crate::expr::random::uniform_f32;
use crate::tensor::{Bool, DType};
use std::cell::RefCell;
use std::ops::Range;

pub const MAX_QUERIES: usize = 96;
pub const KEYS: usize = 256;
const BLOCK: usize = MAX_QUERIES * (KEYS + LINE);

pub type Line = [f32; LINE];

/// Lends this thread's room for two blocks of scores.
pub fn with_score_room(work: impl FnOnce(*mut f32, *mut f32)) {
    thread_local!(static ROOM: RefCell<Vec<f32>> = RefCell::new(vec![0.0; 2 * BLOCK + LINE]));
    ROOM.with_borrow_mut(|room| {
        let first = aligned(room);
        work(first, first.wrapping_add(BLOCK));
    });
}

pub struct Heads<'a> {
    options: &'a Attention,
    q: Batch<'a, f32>,
    k: Batch<'a, f32>,
    v: Batch<'a, f32>,
    allowed: Option<Batch<'a, Bool>>,
    added: Option<Batch<'a, f32>>,
    /// Query heads for each key and value head.
    pub group: usize,
    /// The queries in a block.
    pub strip: usize,
}

impl<'a> Heads<'a> {
    /// From q, k, v and the mask, if any.
    pub fn new(options: &'a Attention, inputs: &[Input<'a>]) -> Self {
        let [q, k, v] = [0, 1, 2].map(|i| Batch::of(inputs[i].array()));
        let mask = inputs.get(3).and_then(Input::as_array);
        let allowed = mask.filter(|mask| mask.dtype() == DType::Bool).map(Batch::of);
        let added = mask.filter(|mask| mask.dtype() != DType::Bool).map(Batch::of);
        // Tall blocks use the keys best, but short ones waste less above the diagonal.
        let strip = if options.causal && q.first.rows <= 2 * KEYS { 32 } else { MAX_QUERIES };
        Heads { options, q, k, v, allowed, added, group: q.count() / k.count(), strip }
    }

    /// About how many multiply-adds forward takes. With few queries, the time goes into reading the keys.
    pub fn work(&self) -> usize {
        let per_query = self.k.first.rows * (self.k.first.columns + self.v.first.columns + LINE);
        (self.q.count() * self.q.first.rows.max(4)).saturating_mul(per_query)
    }

    /// Query head number `index`, counted across the batch.
    pub fn head(&self, index: usize) -> Head {
        let (q, k, v) = (self.q.matrix(index), self.k.matrix(index / self.group), self.v.matrix(index / self.group));
        let (allowed, added) = (self.allowed.map(|mask| mask.matrix(index)), self.added.map(|mask| mask.matrix(index)));
        Head { options: *self.options, index, q, k, v, allowed, added }
    }
}

pub struct Head {
    pub options: Attention,
    index: usize,
    pub q: Matrix,
    pub k: Matrix,
    pub v: Matrix,
    allowed: Option<Matrix<Bool>>,
    added: Option<Matrix>,
}

/// A value for each of some queries and keys, in rows that are padded to whole lines.
#[derive(Clone, Copy)]
pub struct Block {
    pub matrix: Matrix,
}

impl Block {
    /// `a` times the transpose of `b`.
    ///
    /// # Safety
    /// `a` must have at most [`MAX_QUERIES`] valid rows, `b` at most [`KEYS`], and `room` be from [`with_score_room`].
    #[inline(always)]
    pub unsafe fn of_products(a: Matrix, b: Matrix, room: *mut f32) -> Block {
        // An odd number of lines spreads a column over all the sets of the cache.
        let matrix = Matrix::row_major(room, a.rows, b.rows, (b.rows.div_ceil(LINE) | 1) * LINE);
        // SAFETY: the caller's promise.
        unsafe { Product { a, b: b.transposed(), c: matrix, base: Base::Zero }.compute() };
        Block { matrix }
    }

    /// # Safety
    /// The row must exist, and nothing else may touch it while the slice is in use.
    #[inline(always)]
    pub unsafe fn lines<'a>(self, row: usize) -> &'a mut [Line] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.matrix.at(row, 0).cast(), self.matrix.columns.div_ceil(LINE)) }
    }
}

/// # Safety
/// As for [`Block::lines`], and the matrix must have adjacent columns.
#[inline(always)]
pub unsafe fn row<'a>(matrix: Matrix, row: usize) -> &'a mut [f32] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(matrix.at(row, 0), matrix.columns) }
}

impl Head {
    /// Those of `keys` that any of `queries` may attend to, in blocks.
    #[inline(always)]
    pub fn key_blocks(&self, queries: &Range<usize>, keys: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        blocks(keys.start..if self.options.causal { keys.end.min(queries.end) } else { keys.end }, KEYS)
    }

    /// Scores of -∞ stand for what is masked, and fill the padding.
    ///
    /// # Safety
    /// The ranges must lie inside the head, and make a block that fits `room`.
    #[inline(always)]
    pub unsafe fn scores(&self, queries: &Range<usize>, keys: &Range<usize>, room: *mut f32) -> Block {
        let scale = self.options.scale as f32;
        // SAFETY: the caller's promise.
        unsafe {
            let block = Block::of_products(self.q.with_rows(queries), self.k.with_rows(keys), room);
            for (i, query) in queries.clone().enumerate() {
                let end = if self.options.causal { keys.end.min(query + 1) } else { keys.end };
                let visible = end.saturating_sub(keys.start);
                for (n, line) in block.lines(i).iter_mut().enumerate() {
                    let (mut scores, left) = (*line, visible as i32 - (n * LINE) as i32);
                    for (lane, score) in scores.iter_mut().enumerate() {
                        // All ones in a visible lane. An `if` would compile to sixteen branches.
                        let keep = ((lane as i32 - left) >> 31) as u32;
                        *score =
                            f32::from_bits((*score * scale).to_bits() & keep | f32::NEG_INFINITY.to_bits() & !keep);
                    }
                    *line = scores;
                    one_line_at_a_time();
                }
                let scores = &mut row(block.matrix, i)[..visible];
                if let Some(mask) = self.allowed {
                    let hide = |score, Bool(allowed)| if allowed != 0 { score } else { f32::NEG_INFINITY };
                    apply_mask(scores, mask.at(query, keys.start), mask.column_step, hide);
                }
                if let Some(mask) = self.added {
                    apply_mask(scores, mask.at(query, keys.start), mask.column_step, |score, term| score + term);
                }
            }
            block
        }
    }

    /// Applies one query's dropout to its `lines`, which begin at key `first`.
    #[inline(always)]
    pub fn drop_out(&self, query: usize, first: usize, lines: &mut [Line]) {
        let Some((rate, stream)) = self.options.dropout else { return };
        let position = ((self.index * self.q.rows + query) * self.k.rows + first) as u64;
        let kept = (1.0 / (1.0 - rate)) as f32;
        for (j, value) in lines.as_flattened_mut().iter_mut().enumerate() {
            *value *= if uniform_f32(stream, position + j as u64) >= rate as f32 { kept } else { 0.0 };
        }
    }
}

/// Keeps the compiler from vectorising a loop over lines across them, with gathers, instead of along each.
#[inline(always)]
pub fn one_line_at_a_time() {
    std::hint::black_box(());
}

#[inline(always)]
unsafe fn apply_mask<T: Copy>(scores: &mut [f32], mask: *const T, step: isize, apply: impl Fn(f32, T) -> f32) {
    // SAFETY: the mask has an element for each score.
    unsafe {
        if step == 1 {
            scores.iter_mut().enumerate().for_each(|(j, score)| *score = apply(*score, *mask.add(j)));
        } else {
            scores.iter_mut().zip(0..).for_each(|(score, j)| *score = apply(*score, *mask.offset(j * step)));
        }
    }
}

/// Replaces each score with `exp(score - shift)`, and adds it to its lane of `sums`.
#[inline(always)]
pub fn exponentiate(lines: &mut [Line], shift: f32, sums: &mut Line) {
    let mut totals = *sums;
    for line in lines {
        let mut values = *line;
        for (value, total) in values.iter_mut().zip(&mut totals) {
            *value = exp_flushed(*value - shift);
            *total += *value;
        }
        *line = values;
        one_line_at_a_time();
    }
    *sums = totals;
}

#[inline(always)]
pub fn total(sums: &Line) -> f32 {
    fold_lanes(sums, |a, b| a + b)
}
