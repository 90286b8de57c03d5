//! The Sort kernel. Each value becomes an unsigned key with the same order, and keys are sorted by their digits.

use super::elementwise::lane::{Lane, with_lane};
use super::memory::{Pointer, elements};
use super::rows::Scratch;
use super::simd::vectorized;
use super::threads;
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use std::collections::BinaryHeap;
use std::sync::Mutex;

const TASK_ELEMENTS: usize = 4 << 10;
/// A row or a bucket this long is worth sharing between threads.
const LONG: usize = 64 << 10;
/// Buckets up to this size are left to an insertion sort.
const SMALL: usize = 24;
/// More buckets than this would write to more places than the first-level cache holds.
const MOST_BITS: u32 = 10;

/// A key, and the position that it came from.
type Item = [u64; 2];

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
    let selects = wanted <= width / 32;
    // With a few long rows, the threads share each row's buckets instead.
    let is_long = !selects && rows < threads::count() && width >= LONG;
    let tasks = if is_long { 1 } else { (x.size() / TASK_ELEMENTS).clamp(1, rows.min(threads::count())) };
    let room_size = if selects { 0 } else { 2 * width };
    let mut scratch = Scratch::<i64>::new(tasks * room_size * 2, x.device())?;
    let rooms = Pointer(scratch.as_mut_ptr().cast::<Item>());
    threads::for_each(tasks, &|task| {
        // SAFETY: each task has its own room, and any bits are an item.
        let (items, spare) = unsafe { rooms.slice_mut(task * room_size, room_size) }.split_at_mut(room_size / 2);
        for row in rows * task / tasks..rows * (task + 1) / tasks {
            // SAFETY: the output is contiguous with as many rows, and each row has one task.
            let (values, out) = (&values[row * width..][..width], unsafe { out.slice_mut(row * wanted, wanted) });
            let mut write = |items: &[Item]| out.iter_mut().zip(items).for_each(|(out, item)| *out = item[1] as i64);
            if selects {
                write(&least(values, descending, wanted));
                continue;
            }
            items.iter_mut().zip(values).zip(0..).for_each(|((item, &x), at)| *item = [key(x, descending), at]);
            sort(items, spare, wanted, is_long);
            write(items);
        }
    });
    Ok(())
}

/// The first `wanted` items in order. Once a few have been seen, nearly every run of values fails one vector test.
fn least<T: Lane>(values: &[T], descending: bool, wanted: usize) -> Vec<Item> {
    const RUN: usize = 64;
    let mut best: BinaryHeap<Item> =
        values[..wanted].iter().zip(0..).map(|(&x, at)| [key(x, descending), at]).collect();
    for (run, first) in values[wanted..].chunks(RUN).zip((wanted as u64..).step_by(RUN)) {
        let worst = values[best.peek().expect("one at least is wanted")[1] as usize];
        let is_no_better = |x: T| if descending { x <= worst } else { x >= worst };
        if vectorized(
            #[inline(always)]
            || run.iter().fold(true, |all, &x| all & is_no_better(x)),
        ) {
            continue;
        }
        for (&x, at) in run.iter().zip(first..).filter(|(x, _)| !is_no_better(**x)) {
            if let Some(mut worst) = best.peek_mut().filter(|worst| key(x, descending) < worst[0]) {
                *worst = [key(x, descending), at];
            }
        }
    }
    best.into_sorted_vec()
}

/// A stable sort of at least the first `wanted` items: into buckets by the leading bits in which the keys differ,
/// and then each bucket likewise. `spare` is room for as many items.
fn sort(items: &mut [Item], spare: &mut [Item], wanted: usize, in_parallel: bool) {
    if items.len() <= SMALL {
        return insertion_sort(items);
    }
    let (low, high) = items.iter().fold((u64::MAX, 0), |(low, high), item| (low.min(item[0]), high.max(item[0])));
    let Some(top_bit) = (high - low).checked_ilog2() else { return };
    let bits = (items.len().ilog2() + 1).min(if in_parallel { 8 } else { MOST_BITS });
    let shift = (top_bit + 1).saturating_sub(bits);
    let bucket = |item: &Item| ((item[0] - low) >> shift) as usize;

    let mut ends = vec![0; 1 << bits];
    items.iter().for_each(|item| ends[bucket(item)] += 1);
    let mut total = 0;
    ends.iter_mut().for_each(|count| (*count, total) = (total, total + *count));
    for item in &*items {
        let end = &mut ends[bucket(item)];
        (spare[*end], *end) = (*item, *end + 1);
    }

    // Neighbouring small buckets are taken as one, since an insertion sort only moves items within their bucket.
    let (mut items, mut sorted, mut pieces) = (items, spare, Vec::new());
    let (mut taken, mut start) = (0, 0);
    let mut take = |end: usize, is_large: bool| {
        let length = end - taken;
        if length > 0 && taken < wanted {
            let parts = (items.split_off_mut(..length), sorted.split_off_mut(..length));
            let (Some(target), Some(bucket)) = parts else { unreachable!("buckets lie inside the row") };
            let piece = Piece { target, bucket, wanted: wanted - taken, is_large };
            if in_parallel && length < LONG { pieces.push(Mutex::new(piece)) } else { { piece }.finish(in_parallel) }
        }
        taken = end;
    };
    for end in ends {
        if end - start > SMALL {
            take(start, false);
            take(end, true);
        }
        start = end;
    }
    take(start, false);
    threads::for_each(pieces.len(), &|piece| pieces[piece].lock().expect("one task has it").finish(false));
}

/// One large bucket or a run of small ones, and where it belongs once it is sorted.
struct Piece<'a> {
    target: &'a mut [Item],
    bucket: &'a mut [Item],
    wanted: usize,
    is_large: bool,
}

impl Piece<'_> {
    fn finish(&mut self, in_parallel: bool) {
        if self.is_large {
            sort(self.bucket, self.target, self.wanted, in_parallel)
        } else {
            insertion_sort(self.bucket)
        }
        self.target.copy_from_slice(self.bucket);
    }
}

fn insertion_sort(items: &mut [Item]) {
    for next in 1..items.len() {
        let (item, mut at) = (items[next], next);
        while at > 0 && items[at - 1][0] > item[0] {
            items[at] = items[at - 1];
            at -= 1;
        }
        items[at] = item;
    }
}
