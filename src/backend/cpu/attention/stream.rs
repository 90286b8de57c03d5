//! The two products of a few queries with a piece of keys and values.
//!
//! By the time a token needs a layer's cache again, all the weights have passed through the processor's caches.
//! A piece is too short for its prefetcher to get going, so these loops fetch the rows themselves, a little ahead.

use crate::backend::cpu::matmul::dots::{COLUMNS, DotSums, Dots};
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, even_size};
use crate::backend::cpu::matmul::panels::Panels;
use crate::backend::cpu::matmul::prefetch::{LINE_BYTES, Lookahead, prefetch_far};
use crate::backend::cpu::matmul::product::{FEW_ROWS, Product};
use crate::backend::cpu::matmul::tile::{Base, MicroKernels};
use crate::backend::cpu::matmul::vector::Stored;
use std::ops::Range;

/// About what memory delivers to one core in the time of a few misses.
const AHEAD_BYTES: usize = 4096;
/// Values that are mixed between two fetches.
const VALUES_AT_ONCE: usize = 16;

/// Both have adjacent columns, and equally many rows.
pub struct Stream<K> {
    pub keys: Matrix<K>,
    pub values: Matrix<K>,
}

impl<K: Stored> Stream<K> {
    #[inline(always)]
    fn ahead(&self) -> usize {
        (AHEAD_BYTES / (self.keys.columns * size_of::<K>())).max(VALUES_AT_ONCE)
    }

    /// Rows are counted through the keys, and on through the values.
    #[inline(always)]
    fn fetch(&self, rows: Range<usize>) {
        let count = self.keys.rows;
        for row in rows.start..rows.end.min(2 * count) {
            let (all, row) = if row < count { (&self.keys, row) } else { (&self.values, row - count) };
            let start = all.at(row, 0).addr();
            (0..(all.columns * size_of::<K>()).div_ceil(LINE_BYTES)).for_each(|n| prefetch_far(start + n * LINE_BYTES));
        }
    }

    /// `scores = queries keysᵀ`.
    ///
    /// # Safety
    /// All must be valid and match. Nothing else may touch `scores`, whose rows must have room for whole lines.
    #[inline(always)]
    pub unsafe fn score(&self, queries: Matrix, scores: Matrix) {
        let (keys, kernels, ahead) = (self.keys, MicroKernels::<K>::for_type(), self.ahead());
        if queries.rows > FEW_ROWS {
            // SAFETY: the caller's promise.
            return unsafe { Product { a: queries, b: keys.transposed(), c: scores, base: Base::Zero }.compute() };
        }
        let (height, mut sums) = (even_size(queries.rows, kernels.dot_rows()), DotSums::default());
        self.fetch(0..ahead);
        for some in blocks(0..keys.rows, COLUMNS) {
            self.fetch(some.start + ahead..some.end + ahead);
            let b = std::array::from_fn(|j| keys.at((some.start + j).min(keys.rows - 1), 0).cast_const());
            for rows in blocks(0..queries.rows, height) {
                // SAFETY: the rows lie inside the operands, and a line holds a whole number of `COLUMNS`.
                unsafe {
                    kernels.dot(&Dots { a: queries.with_rows(&rows), b }, &mut sums);
                    rows.zip(&sums)
                        .for_each(|(row, sums)| *scores.at(row, some.start).cast::<[f32; COLUMNS]>() = *sums);
                }
            }
        }
    }

    /// `mixed = weights values`.
    ///
    /// # Safety
    /// All must be valid and match. Nothing else may touch `mixed`, which must have adjacent columns.
    #[inline(always)]
    pub unsafe fn mix(&self, weights: Matrix, mixed: Matrix) {
        let (values, kernels, ahead) = (self.values, MicroKernels::current(), self.keys.rows + self.ahead());
        if weights.rows > FEW_ROWS || kernels.padded(values.columns) != values.columns {
            // SAFETY: the caller's promise.
            return unsafe { Product { a: weights, b: values, c: mixed, base: Base::Zero }.compute() };
        }
        for some in blocks(0..values.rows, VALUES_AT_ONCE) {
            self.fetch(some.start + ahead..some.end + ahead);
            let base = Base::Zero.for_steps(&some, values.rows);
            // SAFETY: the rows lie inside the operands, and being whole vectors, they need no room to be packed in.
            unsafe {
                let panels = Panels::new(kernels, values.with_rows(&some), true, std::ptr::null_mut());
                panels.multiply(weights.with_columns(&some), mixed, base, &mut Lookahead::default());
            }
        }
    }
}
