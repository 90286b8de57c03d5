//! Attention for a few queries, as when decoding a token. Its time goes into reading the keys and values.
//!
//! So the queries of all the heads that share them are taken together, as rows, and they are read once.
//! The keys are cut into pieces for the threads. Each piece has a softmax of its own, and those are merged at the end.

use super::heads::{Head, Heads, apply_mask, hide_unless};
use super::scores::{Line, lanes, one_line_at_a_time, with_room};
use super::shift;
use super::stream::Stream;
use crate::backend::Array;
use crate::backend::cpu::math::{exp_flushed, log};
use crate::backend::cpu::matmul::matrix::{Matrix, share};
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::cpu::matmul::{Batch, for_tasks, words};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::rows::{fold_lanes, maximum};
use crate::backend::cpu::simd::vectorized;
use std::ops::Range;

const MOST_QUERIES: usize = 6;
const TASKS_WANTED: usize = 32;
/// The keys in a piece: enough to repay merging it, and few enough that its scores stay in the cache.
const PIECE: Range<usize> = 128..2048;
/// Keys come from main memory, so a few dozen already repay a second thread.
const UNCACHED_COST: usize = 8;

pub fn suits<T: Stored, K: Stored>(heads: &Heads<T, K>) -> bool {
    heads.q.first.rows <= MOST_QUERIES
}

pub fn run<T: Stored, K: Stored>(heads: &Heads<T, K>, y: &Array, log_sums: &Array) {
    let (y, log_sums) = (Batch::<T>::of(y), Pointer::<f32>::of(log_sums));
    let (key_heads, key_count, length, features) = (heads.k.count(), heads.k.first.rows, y.first.rows, y.first.columns);
    let pieces = TASKS_WANTED.div_ceil(key_heads).min(key_count / PIECE.start).max(key_count.div_ceil(PIECE.end));
    // For each piece and query: its weighted sum of values, its highest score, and the sum of its weights.
    let (rows, width) = (heads.group * length, features + 2);
    let mut all_results = vec![0.0; key_heads * pieces * rows * width];
    let start = Pointer(all_results.as_mut_ptr());
    let results = |task: usize| Matrix::row_major(start.at((task * rows * width) as isize), rows, width, width);
    for_tasks(key_heads * pieces, heads.work().saturating_mul(UNCACHED_COST), &|task| {
        let keys = share(key_count, LINE, task % pieces, pieces);
        // SAFETY: each task has its own results.
        with_room([rows * heads.q.first.columns, rows * keys.len().next_multiple_of(LINE)], |rooms| unsafe {
            vectorized(
                #[inline(always)]
                || attend(heads, task / pieces, &keys, results(task), rooms),
            )
        });
    });
    for_tasks(key_heads, 8 * key_heads * pieces * rows * width, &|key_head| {
        for row in 0..rows {
            let (head, query) = (key_head * heads.group + row / length, row % length);
            let first = results(key_head * pieces).at(row, 0);
            let (parts, y) = (Matrix::row_major(first, pieces, width, rows * width), y.matrix(head));
            // SAFETY: each task has its own heads' results and outputs.
            unsafe {
                *log_sums.at((head * length + query) as isize) = vectorized(
                    #[inline(always)]
                    || merge(parts),
                );
                words::store(parts.part(&(0..1), &(0..features)), y.with_rows(&(query..query + 1)));
            }
        }
    });
}

/// Fills `results` for some of one key head's keys.
#[inline(always)]
unsafe fn attend<T: Stored, K: Stored>(
    heads: &Heads<T, K>,
    key_head: usize,
    keys: &Range<usize>,
    results: Matrix,
    rooms: [*mut f32; 2],
) {
    let Matrix { rows: length, columns: depth, .. } = heads.q.first;
    let (features, first) = (results.columns - 2, heads.head(key_head * heads.group));
    let group =
        (0..heads.group).map(|nth| (nth * length..(nth + 1) * length, heads.head(key_head * heads.group + nth)));
    let queries = Matrix::row_major(rooms[0], results.rows, depth, depth);
    // SAFETY: the keys lie inside the head, and the caller lends the results and rooms of these sizes.
    unsafe {
        let visible = group.clone().map(|(_, head)| head.visible(&(0..length), keys)).filter(|keys| !keys.is_empty());
        let Some(keys) = visible.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
            return (0..results.rows).for_each(|row| *results.at(row, features) = f32::NEG_INFINITY);
        };
        group.clone().for_each(|(rows, head)| words::widen(head.q, queries.with_rows(&rows)));
        let scores = Matrix::row_major(rooms[1], results.rows, keys.len(), keys.len().next_multiple_of(LINE));
        let stream = Stream { keys: first.k.with_rows(&keys), values: first.v.with_rows(&keys) };
        stream.score(queries, scores);
        for (rows, head) in group {
            for (query, row) in rows.enumerate() {
                let lines = std::slice::from_raw_parts_mut(scores.at(row, 0).cast(), keys.len().div_ceil(LINE));
                *results.at(row, features).cast::<[f32; 2]>() = weigh(&head, query, &keys, lines);
            }
        }
        stream.mix(scores, results.with_columns(&(0..features)));
    }
}

/// Turns one query's products with `keys` into weights, and gives its highest score and the sum of the weights.
#[inline(always)]
unsafe fn weigh<T: Stored, K: Stored>(
    head: &Head<T, K>,
    query: usize,
    keys: &Range<usize>,
    lines: &mut [Line],
) -> [f32; 2] {
    let Range { start, end } = head.in_reach(&(query..query + 1), keys);
    let (scores, hidden) = lines.as_flattened_mut().split_at_mut(end - keys.start);
    let scale = head.options.scale as f32;
    scores.iter_mut().for_each(|score| *score *= scale);
    hidden.fill(f32::NEG_INFINITY);
    scores[..start - keys.start].fill(f32::NEG_INFINITY);
    // SAFETY: the mask has an element for each score.
    unsafe {
        if let Some(mask) = head.allowed {
            apply_mask(scores, mask.at(query, keys.start), mask.column_step, hide_unless);
        }
        if let Some(mask) = head.added {
            apply_mask(scores, mask.at(query, keys.start), mask.column_step, |score, term| score + term.cast::<f32>());
        }
    }
    // A NaN is skipped here, but reaches the sum.
    let (highest, mut sums) = (maximum(lines.as_flattened()), [0.0; LINE]);
    for line in lines.iter_mut() {
        let scores = *line;
        let weights = lanes(
            #[inline(always)]
            |lane| exp_flushed(scores[lane] - shift(highest)),
        );
        (*line, sums) = (weights, lanes(|lane| sums[lane] + weights[lane]));
        one_line_at_a_time();
    }
    if let Some(dropout) = head.dropout() {
        for (j, weight) in lines.as_flattened_mut().iter_mut().enumerate() {
            *weight *= dropout(head.position(query, keys.start) + j as u64);
        }
    }
    [highest, fold_lanes(&sums, |a, b| a + b)]
}

/// Leaves one query's output at the start of the first of its pieces' results, and gives its log-sum-exp.
#[inline(always)]
unsafe fn merge(parts: Matrix) -> f32 {
    let features = parts.columns - 2;
    // SAFETY: the caller lends the rows, which lie apart.
    unsafe {
        let statistics = (0..parts.rows).map(|piece| *parts.at(piece, features).cast::<[f32; 2]>());
        let highest = statistics.clone().fold(f32::NEG_INFINITY, |highest, [own, _]| highest.max(own));
        let (output, mut total) = (parts.with_columns(&(0..features)).row(0), 0.0);
        for (piece, [own, sum]) in statistics.enumerate() {
            let factor = exp_flushed(own - shift(highest));
            total += factor * sum;
            match piece {
                0 => output.iter_mut().for_each(|value| *value *= factor),
                _ => output.iter_mut().zip(parts.row(piece)).for_each(|(value, term)| *value += factor * *term),
            }
        }
        output.iter_mut().for_each(|value| *value = if total == 0.0 { 0.0 } else { *value / total });
        highest + log(total)
    }
}
