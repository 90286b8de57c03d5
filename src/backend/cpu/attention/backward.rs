//! The gradients of attention. With weights `p` and scores `s`:
//! `dv = pᵀ dy`, `ds = p (dy vᵀ - Σ dy y)`, `dq = ds k` and `dk = dsᵀ q`.

use super::scores::{
    Block, Head, Heads, KEYS, MAX_QUERIES, exponentiate, one_line_at_a_time, row, total, with_score_room,
};
use super::shift;
use crate::backend::cpu::math::exp_flushed;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, share};
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::matmul::product::Product;
use crate::backend::cpu::matmul::tile::Base;
use crate::backend::cpu::matmul::{Batch, for_tasks};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::rows::sums;
use crate::backend::cpu::simd::{self, FlushDenormals};
use crate::backend::{Attention, Input, Output};
use crate::error::Result;
use std::ops::Range;

const TASKS_WANTED: usize = 16;
/// A float32 log-sum-exp this large has lost digits that matter, as in a row masked with -1e9 throughout.
const COARSE_LOG_SUM: f32 = 256.0;

pub fn backward(options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let heads = Heads::new(options, &inputs[1..5]);
    let (dy, y, log_sums) =
        (Batch::of(inputs[0].array()), Batch::of(inputs[5].array()), Pointer::of(inputs[6].array()));
    let [dq, dk, dv] = [0, 1, 2].map(|i| Batch::of(outputs[i].expect("attention has three gradients")));
    let (query_count, key_count) = (dq.first.rows, dk.first.rows);
    // Few, long heads are cut into shares of queries and of keys. Each round pairs them up in another way,
    // so no two tasks add to the same rows at once, and the order of the sums depends only on the shape.
    let shares = (TASKS_WANTED / dk.count()).min(query_count.min(key_count) / KEYS).max(1);
    for round in 0..shares {
        for_tasks(dk.count() * shares, heads.work().saturating_mul(2), &|task| {
            let (key_head, own) = (task / shares, task % shares);
            let queries = share(query_count, heads.strip, own, shares);
            let keys = share(key_count, KEYS, (round + shares - own) % shares, shares);
            let (dk, dv) = (dk.matrix(key_head), dv.matrix(key_head));
            // SAFETY: in this round, only this task has these rows of the gradients.
            with_score_room(|weights, slopes| unsafe {
                if round == 0 {
                    clear(dk.with_rows(&keys));
                    clear(dv.with_rows(&keys));
                }
                for index in key_head * heads.group..(key_head + 1) * heads.group {
                    let (head, dy, y, dq) = (heads.head(index), dy.matrix(index), y.matrix(index), dq.matrix(index));
                    let log_sums = log_sums.slice(index * query_count, query_count);
                    let gradients = Gradients { head, dy, y, log_sums, dq, dk, dv, room: [weights, slopes] };
                    for queries in blocks(queries.clone(), heads.strip) {
                        if round == 0 {
                            clear(dq.with_rows(&queries));
                        }
                        simd::vectorized(
                            #[inline(always)]
                            || gradients.add(&queries, &keys),
                        );
                    }
                }
            });
        });
    }
    Ok(())
}

unsafe fn clear(matrix: Matrix) {
    // SAFETY: the caller lends the matrix.
    (0..matrix.rows).for_each(|i| unsafe { row(matrix, i) }.fill(0.0));
}

/// One query head's operands.
struct Gradients<'a> {
    head: Head,
    dy: Matrix,
    y: Matrix,
    log_sums: &'a [f32],
    dq: Matrix,
    dk: Matrix,
    dv: Matrix,
    room: [*mut f32; 2],
}

impl Gradients<'_> {
    /// Adds what flows between a strip of queries and some keys.
    #[inline(always)]
    unsafe fn add(&self, queries: &Range<usize>, keys: &Range<usize>) {
        let head = &self.head;
        let mut key_blocks = head.key_blocks(queries, keys.clone()).peekable();
        if key_blocks.peek().is_none() {
            return;
        }
        let [dy, y, q, dq] = [self.dy, self.y, head.q, self.dq].map(|matrix| matrix.with_rows(queries));
        [dy, y, q].into_iter().for_each(Matrix::prefetch);
        let (log_sums, scale) = (&self.log_sums[queries.clone()], head.options.scale as f32);
        // SAFETY: the blocks lie inside the operands, and the caller lends these rows of the gradients and the room.
        unsafe {
            let corrections = self.corrections(queries);
            let mut mean_slopes = [0.0; MAX_QUERIES];
            for (i, mean) in mean_slopes[..queries.len()].iter_mut().enumerate() {
                let rows = [dy, y].map(|matrix| Pointer(matrix.at(i, 0)).slice(0, matrix.columns));
                *mean = sums(rows, |[dy, y]| [f64::from(dy * y)])[0] as f32;
            }
            let mut kept = [[1.0; LINE]; KEYS / LINE];
            for keys in key_blocks {
                let weights = head.scores(queries, &keys, self.room[0]);
                let slopes = Block::of_products(dy, head.v.with_rows(&keys), self.room[1]);
                for (i, query) in queries.clone().enumerate() {
                    let (weights, slopes) = (weights.lines(i), slopes.lines(i));
                    let (shift, correction, mean) = (shift(log_sums[i]), corrections[i], mean_slopes[i]);
                    let kept = &mut kept[..weights.len()];
                    if head.options.dropout.is_some() {
                        kept.fill([1.0; LINE]);
                        head.drop_out(query, keys.start, kept);
                    }
                    for ((weights, slopes), kept) in weights.iter_mut().zip(slopes).zip(kept) {
                        let (mut p, mut ds, kept) = (*weights, *slopes, *kept);
                        for lane in 0..LINE {
                            let weight = exp_flushed(p[lane] - shift) * correction;
                            ds[lane] = weight * (ds[lane] * kept[lane] - mean) * scale;
                            p[lane] = weight * kept[lane];
                        }
                        (*weights, *slopes) = (p, ds);
                        one_line_at_a_time();
                    }
                }
                let add_product = |a, b, c| Product { a, b, c, base: Base::Output }.compute();
                add_product(weights.matrix.transposed(), dy, self.dv.with_rows(&keys));
                add_product(slopes.matrix.transposed(), q, self.dk.with_rows(&keys));
                add_product(slopes.matrix, head.k.with_rows(&keys), dq);
            }
        }
    }

    /// The factor that makes each query's weights sum to 1: itself 1, unless a log-sum-exp is coarse.
    #[inline(always)]
    unsafe fn corrections(&self, queries: &Range<usize>) -> [f32; MAX_QUERIES] {
        let log_sums = &self.log_sums[queries.clone()];
        if !log_sums.iter().any(|&log_sum| shift(log_sum).abs() > COARSE_LOG_SUM) {
            return [1.0; MAX_QUERIES];
        }
        let mut sums = [[0.0; LINE]; MAX_QUERIES];
        for keys in self.head.key_blocks(queries, 0..self.head.k.rows) {
            // SAFETY: as in `add`.
            unsafe {
                let scores = self.head.scores(queries, &keys, self.room[0]);
                for (i, &log_sum) in log_sums.iter().enumerate() {
                    exponentiate(scores.lines(i), shift(log_sum), &mut sums[i]);
                }
            }
        }
        sums.map(|sums| total(&sums)).map(|sum| if sum == 0.0 { 1.0 } else { 1.0 / sum })
    }
}
