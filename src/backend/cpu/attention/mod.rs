//! Attention a block of scores at a time, so that memory grows only with the sequence (Dao et al., 2022).
//!
//! Forward keeps each query's running maximum and sum, and rescales what it has so far when the maximum rises.
//! Backward computes each block of weights again from the saved log-sum-exp.

mod backward;
mod scores;
#[cfg(test)]
mod tests;

pub use backward::backward;

use super::math::{exp_flushed, log};
use super::matmul::matrix::Matrix;
use super::matmul::pack::LINE;
use super::matmul::product::Product;
use super::matmul::tile::Base;
use super::matmul::{Batch, for_tasks};
use super::memory::Pointer;
use super::rows::maximum;
use super::simd::{self, FlushDenormals};
use crate::backend::{Attention, Input, Output};
use crate::error::Result;
use scores::{Head, Heads, MAX_QUERIES, exponentiate, row, total, with_score_room};
use std::ops::Range;

pub fn forward(options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let heads = Heads::new(options, inputs);
    let y = Batch::of(outputs[0].expect("attention has an output"));
    let log_sums = outputs.get(1).copied().flatten().map(Pointer::<f32>::of);
    let (length, strips) = (y.first.rows, y.first.rows.div_ceil(heads.strip));
    for_tasks(y.count() * strips, heads.work(), &|task| {
        let (index, first) = (task / strips, task % strips * heads.strip);
        let queries = first..length.min(first + heads.strip);
        // SAFETY: each task has its own queries' rows of both outputs.
        unsafe {
            let log_sums = log_sums.map(|all| all.slice_mut(index * length + first, queries.len()));
            let (head, y) = (heads.head(index), y.matrix(index).with_rows(&queries));
            with_score_room(|room, _| {
                simd::vectorized(
                    #[inline(always)]
                    || attend(&head, &queries, y, log_sums, room),
                )
            });
        }
    });
    Ok(())
}

#[inline(always)]
unsafe fn attend(head: &Head, queries: &Range<usize>, y: Matrix, log_sums: Option<&mut [f32]>, room: *mut f32) {
    let (mut maxima, mut sums) = ([f32::NEG_INFINITY; MAX_QUERIES], [[0.0; LINE]; MAX_QUERIES]);
    head.q.with_rows(queries).prefetch();
    // SAFETY: the blocks lie inside the head's operands, and the caller lends `y` and the room.
    unsafe {
        for keys in head.key_blocks(queries, 0..head.k.rows) {
            let weights = head.scores(queries, &keys, room);
            // A loop of its own lets the processor overlap the rows. A NaN is skipped here, but reaches the sum.
            for (i, highest) in maxima[..queries.len()].iter_mut().enumerate() {
                let before = *highest;
                *highest = before.max(maximum(weights.lines(i).as_flattened()));
                if keys.start > 0 && *highest > before {
                    let factor = exp_flushed(before - *highest);
                    sums[i].iter_mut().chain(row(y, i)).for_each(|value| *value *= factor);
                }
            }
            for (i, query) in queries.clone().enumerate() {
                exponentiate(weights.lines(i), shift(maxima[i]), &mut sums[i]);
                head.drop_out(query, keys.start, weights.lines(i));
            }
            let base = if keys.start == 0 { Base::Zero } else { Base::Output };
            Product { a: weights.matrix, b: head.v.with_rows(&keys), c: y, base }.compute();
        }
        let mut totals = [0.0; MAX_QUERIES];
        for (i, sum) in totals[..queries.len()].iter_mut().enumerate() {
            *sum = total(&sums[i]);
            let factor = 1.0 / *sum;
            if *sum == 0.0 { row(y, i).fill(0.0) } else { row(y, i).iter_mut().for_each(|value| *value *= factor) }
        }
        for ((log_sum, highest), &sum) in log_sums.unwrap_or_default().iter_mut().zip(&maxima).zip(&totals) {
            *log_sum = highest + log(sum);
        }
    }
}

/// What to subtract from scores before `exp`. A row with nothing to attend to must give zeros, not `∞ - ∞`.
#[inline(always)]
fn shift(highest: f32) -> f32 {
    if highest == f32::NEG_INFINITY { 0.0 } else { highest }
}
