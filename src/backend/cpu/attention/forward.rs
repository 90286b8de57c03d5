//! Attention's output, for a strip of queries at a time.

use super::heads::{Head, Heads};
use super::scores::{Block, KEYS, LINES, Line, Scores, WIDEST, kept, lanes, one_line_at_a_time, strip, with_room};
use super::shift;
use crate::backend::Array;
use crate::backend::cpu::math::{exp_flushed, log};
use crate::backend::cpu::matmul::matrix::{Matrix, blocks};
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::matmul::tile::Base;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::cpu::matmul::{Batch, for_tasks, words};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::vectorized;
use std::ops::Range;

pub fn run<T: Stored, K: Stored>(heads: &Heads<T, K>, y: &Array, log_sums: &Array) {
    let (y, log_sums, strip) = (Batch::<T>::of(y), Pointer::<f32>::of(log_sums), strip(heads));
    let (length, strips) = (y.first.rows, y.first.rows.div_ceil(strip));
    for_tasks(y.count() * strips, heads.work(), &|task| {
        let (index, first) = (task / strips, task % strips * strip);
        let queries = first..length.min(first + strip);
        let (head, y) = (heads.head(index), y.matrix(index).with_rows(&queries));
        // SAFETY: each task has its own queries' rows of both outputs.
        with_room([KEYS, KEYS, KEYS, y.columns].map(|rows| rows * WIDEST), |rooms| unsafe {
            let log_sums = log_sums.slice_mut(index * length + first, queries.len());
            vectorized(
                #[inline(always)]
                || attend(&head, &queries, y, log_sums, rooms),
            )
        });
    });
}

#[inline(always)]
unsafe fn attend<T: Stored, K: Stored>(
    head: &Head<T, K>,
    queries: &Range<usize>,
    y: Matrix<T>,
    log_sums: &mut [f32],
    rooms: [*mut f32; 4],
) {
    let (mut maxima, mut sums) = ([[f32::NEG_INFINITY; LINE]; LINES], [[0.0; LINE]; LINES]);
    // Like the scores, the output has a column for each query until the end.
    let (mixed, features) = (Block::new(rooms[3], y.columns, queries.len()), 0..y.columns);
    // SAFETY: the blocks lie inside the head's operands, and the caller lends `y` and the rooms.
    unsafe {
        let visible = head.visible(queries, &(0..head.k.rows));
        for keys in blocks(visible.clone(), KEYS) {
            let scores = Scores::of(head, queries, &keys, [rooms[0], rooms[1], rooms[2]]);
            let is_first = keys.start == visible.start;
            for line in 0..mixed.lines() {
                let (before, after) = (maxima[line], maximum(&scores, line, maxima[line]));
                if !is_first {
                    let factors = lanes(
                        #[inline(always)]
                        |lane| exp_flushed(before[lane] - shift(after[lane])),
                    );
                    sums[line] = lanes(|lane| sums[line][lane] * factors[lane]);
                    mixed.update(
                        line,
                        features.clone(),
                        #[inline(always)]
                        |_, x| lanes(|lane| x[lane] * factors[lane]),
                    );
                }
                maxima[line] = after;
                exponentiate(&scores, line, lanes(|lane| shift(after[lane])), &mut sums[line]);
                if let Some(dropout) = head.dropout() {
                    scores.block.update(
                        line,
                        0..scores.seen[line],
                        #[inline(always)]
                        |row, x| {
                            let kept = kept(head, dropout, queries.start + line * LINE, keys.start + row);
                            lanes(|lane| x[lane] * kept[lane])
                        },
                    );
                }
            }
            mixed.mix(head.v.with_rows(&keys), scores.block, if is_first { Base::Zero } else { Base::Output });
        }
        for (line, log_sums) in log_sums.chunks_mut(LINE).enumerate() {
            let (factors, sums) = (lanes(|lane| 1.0 / sums[line][lane]), sums[line]);
            mixed.update(
                line,
                features.clone(),
                #[inline(always)]
                |_, x| lanes(|lane| if sums[lane] == 0.0 { 0.0 } else { x[lane] * factors[lane] }),
            );
            let all = lanes(
                #[inline(always)]
                |lane| maxima[line][lane] + log(sums[lane]),
            );
            log_sums.copy_from_slice(&all[..log_sums.len()]);
        }
        words::store(mixed.matrix.transposed(), y);
    }
}

/// The larger of `before` and a line's scores. A NaN is skipped here, but reaches the sum.
#[inline(always)]
unsafe fn maximum(scores: &Scores, line: usize, before: Line) -> Line {
    let larger = |best: f32, x: f32| if x > best { x } else { best };
    let mut best = [f32::NEG_INFINITY; LINE];
    for row in 0..scores.seen[line] {
        // SAFETY: the caller names a line of the block.
        let x = unsafe { *scores.block.line(row, line) };
        best = lanes(|lane| larger(best[lane], x[lane]));
        one_line_at_a_time();
    }
    lanes(|lane| larger(before[lane], best[lane] * scores.factor))
}

/// Replaces a line's scores with `exp(score - shift)`, and adds those to `sums`.
///
/// # Safety
/// The line must exist, and nothing else may touch the block.
#[inline(always)]
pub unsafe fn exponentiate(scores: &Scores, line: usize, shifts: Line, sums: &mut Line) {
    let (Scores { block, factor, seen }, mut totals) = (*scores, [0.0; LINE]);
    // SAFETY: the caller's promise.
    unsafe {
        block.update(
            line,
            0..seen[line],
            #[inline(always)]
            |_, x| {
                let weights = lanes(
                    #[inline(always)]
                    |lane| exp_flushed(x[lane] * factor - shifts[lane]),
                );
                totals = lanes(|lane| totals[lane] + weights[lane]);
                weights
            },
        );
        block.update(line, seen[line]..block.matrix.rows, |_, _| [0.0; LINE]);
    }
    *sums = lanes(|lane| sums[lane] + totals[lane]);
}
