//! The gradients of attention. With weights `p` and scores `s`:
//! `dv = pᵀ dy`, `ds = p (dy vᵀ - Σ dy y)`, `dq = ds k` and `dk = dsᵀ q`.

use super::forward::exponentiate;
use super::heads::{Head, Heads};
use super::scores::{Block, KEYS, LINES, Line, Scores, WIDEST, kept, lanes, strip, with_room};
use super::shift;
use crate::backend::Array;
use crate::backend::cpu::math::exp_flushed;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, share};
use crate::backend::cpu::matmul::pack::{self, LINE};
use crate::backend::cpu::matmul::product::Product;
use crate::backend::cpu::matmul::tile::Base;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::cpu::matmul::{Batch, for_tasks, words};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::rows::fold_lanes;
use crate::backend::cpu::simd::vectorized;
use crate::error::Result;
use crate::tensor::DType;
use std::ops::Range;

const TASKS_WANTED: usize = 32;
/// The fewest queries, and keys, in a share of a head.
const SMALLEST_SHARE: usize = 256;
/// A float32 log-sum-exp this large has lost digits that matter, as in a row masked with -1e9 throughout.
const COARSE_LOG_SUM: f32 = 256.0;

/// `saved` is dy, y and the log-sum-exps.
pub fn run<T: Stored>(heads: &Heads<T>, saved: [&Array; 3], gradients: [&Array; 3]) -> Result<()> {
    if T::DTYPE == DType::F32 {
        sum_gradients(heads, saved, gradients.map(Batch::of));
        return Ok(());
    }
    // Each gradient is a sum of many terms, which would lose too much if it were rounded after each.
    let sums = gradients.iter().map(|x| Array::empty(x.shape(), DType::F32, x.device())).collect::<Result<Vec<_>>>()?;
    sum_gradients(heads, saved, [0, 1, 2].map(|i| Batch::of(&sums[i])));
    for (sums, gradient) in sums.iter().zip(gradients) {
        let (from, to) = (Batch::of(sums), Batch::<T>::of(gradient));
        // SAFETY: each task has its own head of the gradient.
        for_tasks(to.count(), 8 * sums.size(), &|head| unsafe { words::store(from.matrix(head), to.matrix(head)) });
    }
    Ok(())
}

fn sum_gradients<T: Stored>(heads: &Heads<T>, [dy, y, log_sums]: [&Array; 3], [dq, dk, dv]: [Batch<f32>; 3]) {
    let (dy, y, log_sums, strip) = (Batch::of(dy), Batch::of(y), Pointer::of(log_sums), strip(heads));
    let (query_count, key_count) = (dq.first.rows, dk.first.rows);
    // Few, long heads are cut into shares of queries and of keys. Each round pairs them up in another way,
    // so no two tasks add to the same rows at once, and the order of the sums depends only on the shape.
    let shares = (TASKS_WANTED / dk.count()).min(query_count.min(key_count) / SMALLEST_SHARE).max(1);
    for round in 0..shares {
        for_tasks(dk.count() * shares, heads.work().saturating_mul(2), &|task| {
            let (key_head, own) = (task / shares, task % shares);
            let queries = share(query_count, strip, own, shares);
            let keys = share(key_count, LINE, (round + shares - own) % shares, shares);
            let (dk, dv) = (dk.matrix(key_head), dv.matrix(key_head));
            // SAFETY: in this round, only this task has these rows of the gradients.
            with_room([KEYS, KEYS, KEYS, dk.columns].map(|rows| rows * WIDEST), |rooms| unsafe {
                if round == 0 {
                    clear(dk.with_rows(&keys));
                    clear(dv.with_rows(&keys));
                }
                for index in key_head * heads.group..(key_head + 1) * heads.group {
                    let (head, dy, y, dq) = (heads.head(index), dy.matrix(index), y.matrix(index), dq.matrix(index));
                    let log_sums = log_sums.slice(index * query_count, query_count);
                    let gradients = Gradients { head, dy, y, log_sums, dq, dk, dv, rooms };
                    for queries in blocks(queries.clone(), strip) {
                        vectorized(
                            #[inline(always)]
                            || gradients.add(&queries, &keys, round == 0),
                        );
                    }
                }
            });
        });
    }
}

#[inline(always)]
unsafe fn clear(matrix: Matrix) {
    // SAFETY: the caller lends the matrix.
    (0..matrix.rows).for_each(|i| unsafe { matrix.row(i) }.fill(0.0));
}

/// One query head's operands.
struct Gradients<'a, T> {
    head: Head<T>,
    dy: Matrix<T>,
    y: Matrix<T>,
    log_sums: &'a [f32],
    dq: Matrix,
    dk: Matrix,
    dv: Matrix,
    rooms: [*mut f32; 4],
}

/// A value for each query of a strip.
type PerQuery = [Line; LINES];

impl<T: Stored> Gradients<'_, T> {
    /// Adds what flows between a strip of queries and some keys. The first to reach `dq` sets it instead.
    #[inline(always)]
    unsafe fn add(&self, queries: &Range<usize>, keys: &Range<usize>, is_first: bool) {
        let (head, [weight_room, slope_room, spare_room, dq_room]) = (&self.head, self.rooms);
        let (dy, q, dq) = (self.dy.with_rows(queries), head.q.with_rows(queries), self.dq.with_rows(queries));
        let (dq_by_columns, scale) = (Block::new(dq_room, dq.columns, dq.rows), head.options.scale as f32);
        // SAFETY: the blocks lie inside the operands, and the caller lends these rows of the gradients and the rooms.
        unsafe {
            let visible = head.visible(queries, keys);
            if visible.is_empty() {
                return if is_first {
                    clear(dq)
                };
            }
            if !is_first {
                pack::copy(dq.transposed(), dq_by_columns.matrix);
            }
            let mut shifts = PerQuery::default();
            shifts
                .as_flattened_mut()
                .iter_mut()
                .zip(&self.log_sums[queries.clone()])
                .for_each(|(to, &x)| *to = shift(x));
            let (corrections, mean_slopes) = (self.corrections(queries, &shifts), self.mean_slopes(queries));
            for keys in blocks(visible.clone(), KEYS) {
                let Scores { block: weights, factor, seen } =
                    Scores::of(head, queries, &keys, [weight_room, slope_room, spare_room]);
                let slopes = Block::of_products(head.v.with_rows(&keys), dy, slope_room);
                for line in 0..weights.lines() {
                    let (shifts, corrections, means) = (shifts[line], corrections[line], mean_slopes[line]);
                    let dropout = head.dropout();
                    weights.update(
                        line,
                        0..seen[line],
                        #[inline(always)]
                        |row, scores| {
                            let kept = match dropout {
                                Some(dropout) => kept(head, dropout, queries.start + line * LINE, keys.start + row),
                                None => [1.0; LINE],
                            };
                            let p = lanes(
                                #[inline(always)]
                                |lane| exp_flushed(scores[lane] * factor - shifts[lane]) * corrections[lane],
                            );
                            let dp = *slopes.line(row, line);
                            *slopes.line(row, line) =
                                lanes(|lane| p[lane] * (dp[lane] * kept[lane] - means[lane]) * scale);
                            lanes(|lane| p[lane] * kept[lane])
                        },
                    );
                    for block in [weights, slopes] {
                        block.update(line, seen[line]..keys.len(), |_, _| [0.0; LINE]);
                    }
                }
                Product { a: weights.matrix, b: dy, c: self.dv.with_rows(&keys), base: Base::Output }.compute();
                Product { a: slopes.matrix, b: q, c: self.dk.with_rows(&keys), base: Base::Output }.compute();
                let base = if is_first && keys.start == visible.start { Base::Zero } else { Base::Output };
                dq_by_columns.mix(head.k.with_rows(&keys), slopes, base);
            }
            pack::copy(dq_by_columns.matrix.transposed(), dq);
        }
    }

    /// `Σ dy y` for each query.
    #[inline(always)]
    unsafe fn mean_slopes(&self, queries: &Range<usize>) -> PerQuery {
        let mut means = PerQuery::default();
        let [dy, y] = [self.dy, self.y].map(|matrix| matrix.with_rows(queries));
        [dy, y].into_iter().for_each(Matrix::prefetch);
        for (i, mean) in means.as_flattened_mut()[..queries.len()].iter_mut().enumerate() {
            // SAFETY: the rows lie inside the operands, which no one writes.
            let [(dy, dy_rest), (y, y_rest)] =
                [dy, y].map(|x| unsafe { Pointer(x.at(i, 0)).slice(0, x.columns) }.as_chunks::<LINE>());
            let product = |dy: T, y: T| dy.cast::<f32>() * y.cast::<f32>();
            let mut sums = [0.0; LINE];
            for (dy, y) in dy.iter().zip(y) {
                sums = lanes(
                    #[inline(always)]
                    |lane| sums[lane] + product(dy[lane], y[lane]),
                );
            }
            *mean =
                dy_rest.iter().zip(y_rest).fold(fold_lanes(&sums, |a, b| a + b), |sum, (&dy, &y)| sum + product(dy, y));
        }
        means
    }

    /// The factor that makes each query's weights sum to 1: itself 1, unless a log-sum-exp is coarse.
    #[inline(always)]
    unsafe fn corrections(&self, queries: &Range<usize>, shifts: &PerQuery) -> PerQuery {
        if !shifts.as_flattened().iter().any(|shift| shift.abs() > COARSE_LOG_SUM) {
            return [[1.0; LINE]; LINES];
        }
        let (head, [a, b, c, _], mut sums) = (&self.head, self.rooms, PerQuery::default());
        // SAFETY: as in `add`.
        unsafe {
            for keys in blocks(head.visible(queries, &(0..head.k.rows)), KEYS) {
                let scores = Scores::of(head, queries, &keys, [a, b, c]);
                for line in 0..scores.block.lines() {
                    exponentiate(&scores, line, shifts[line], &mut sums[line]);
                }
            }
        }
        sums.map(|sums| sums.map(|sum| if sum == 0.0 { 1.0 } else { 1.0 / sum }))
    }
}
