//! The Sort kernel. Each value becomes an unsigned key with the same order, and keys are sorted by their digits.

mod radix;
pub mod rank;

use super::elementwise::lane::{Lane, with_lane};
use super::memory::{Pointer, elements};
use super::rows::Scratch;
use super::simd::vectorized;
use super::threads;
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use radix::{LONG, Radix, bounds, for_parts};
use std::collections::BinaryHeap;

const TASK_ELEMENTS: usize = 4 << 10;

/// Equal values get equal keys, -0 and 0 too, and every NaN the largest. `descending` reverses the order.
#[inline(always)]
fn key<T: Lane>(value: T, descending: bool) -> u64 {
    const SIGN: u64 = 1 << 63;
    let key = if T::DTYPE == DType::I64 {
        value.cast::<i64>() as u64 ^ SIGN
    } else {
        let bits = (value.cast::<f64>() + 0.0).to_bits();
        if value.is_nan() { u64::MAX } else { bits ^ ((bits as i64 >> 63) as u64 | SIGN) }
    };
    if descending { !key } else { key }
}

pub fn run(descending: bool, x: &Array, output: &Array) -> Result<()> {
    with_lane!(x.dtype(), T => sort_rows::<T>(descending, x, output))
}

fn sort_rows<T: Lane>(descending: bool, x: &Array, output: &Array) -> Result<()> {
    let (width, wanted) = (x.shape()[x.dims() - 1], output.shape()[x.dims() - 1]);
    let (values, out, rows) = (elements::<T>(x), Pointer::<i64>::of(output), x.size() / width);
    let selects = wanted <= (width / 32).max((width / 8).min(16));
    // With a few long rows, the threads share each row instead.
    let parts = if !selects && rows < threads::count() && width >= LONG { threads::count() } else { 1 };
    let tasks = if parts > 1 { 1 } else { (x.size() / TASK_ELEMENTS).clamp(1, rows.min(threads::count())) };
    let room_size = if selects { 0 } else { 2 * width };
    let mut scratch = Scratch::<i64>::new(tasks * room_size, x.device())?;
    let rooms = Pointer(scratch.as_mut_ptr().cast::<u64>());
    threads::for_each(tasks, &|task| {
        for row in rows * task / tasks..rows * (task + 1) / tasks {
            // SAFETY: each task has its own room, and its own rows of the contiguous output.
            let (room, out) =
                unsafe { (rooms.slice_mut(task * room_size, room_size), out.slice_mut(row * wanted, wanted)) };
            let values = &values[row * width..][..width];
            if selects { select(values, descending, out) } else { sort_row(values, descending, room, parts, out) }
        }
    });
    Ok(())
}

/// Sorts words that hold a key's leading bits above a position, which is half the data of the two in full.
fn sort_row<T: Lane>(values: &[T], descending: bool, room: &mut [u64], parts: usize, out: &mut [i64]) {
    let (items, spare) = room.split_at_mut(values.len());
    let position_bits = values.len().next_power_of_two().ilog2();
    let (low, high) = bounds(values, parts, |value| key(value, descending));
    let (unused_bits, mask) = ((high - low).leading_zeros().min(63), (1 << position_bits) - 1);
    for_parts(items, parts, |_, first, items| {
        for ((item, &value), at) in items.iter_mut().zip(&values[first..]).zip(first as u64..) {
            *item = (key(value, descending) - low) << unused_bits & !mask | at;
        }
    });
    Radix { position_bits, parts }.sort(items, spare, out.len());
    // A float32's key ends in 29 bits that say nothing.
    if unused_bits.max(if T::DTYPE == DType::F32 { 28 } else { 0 }) < position_bits {
        let ties = items.chunk_by_mut(|a, b| (a ^ b) <= mask).filter(|tied| tied.len() > 1);
        ties.for_each(|tied| tied.sort_by_key(|item| key(values[(item & mask) as usize], descending)));
    }
    for_parts(out, parts, |_, first, out| {
        out.iter_mut().zip(&items[first..]).for_each(|(out, item)| *out = (item & mask) as i64)
    });
}

/// Finds the first few positions. Once some values have been seen, nearly every run of them fails one vector test.
fn select<T: Lane>(values: &[T], descending: bool, out: &mut [i64]) {
    const RUN: usize = 64;
    let (first_few, rest) = values.split_at(out.len());
    let mut best: BinaryHeap<(u64, usize)> = first_few.iter().map(|&x| key(x, descending)).zip(0..).collect();
    for (run, first) in rest.chunks(RUN).zip((out.len()..).step_by(RUN)) {
        let worst = values[best.peek().expect("one at least is wanted").1];
        let is_no_better = |x: T| if descending { x <= worst } else { x >= worst };
        if vectorized(
            #[inline(always)]
            || run.iter().fold(true, |all, &x| all & is_no_better(x)),
        ) {
            continue;
        }
        for (&x, at) in run.iter().zip(first..).filter(|(x, _)| !is_no_better(**x)) {
            if let Some(mut worst) = best.peek_mut().filter(|worst| key(x, descending) < worst.0) {
                *worst = (key(x, descending), at);
            }
        }
    }
    out.iter_mut().zip(best.into_sorted_vec()).for_each(|(out, (_, at))| *out = at as i64);
}
