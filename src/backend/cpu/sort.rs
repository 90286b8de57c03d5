//! The Sort kernel. Each value becomes an unsigned key with the same order, and keys are sorted by their digits.

use super::elementwise::lane::{Lane, with_lane};
use super::matmul::matrix::share;
use super::memory::{Pointer, elements};
use super::rows::Scratch;
use super::simd::vectorized;
use super::threads;
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    let parts = if is_long { threads::count() } else { 1 };
    let room_size = if selects { 0 } else { 2 * width };
    let mut scratch = Scratch::<i64>::new(tasks * room_size * 2, x.device())?;
    let rooms = Pointer(scratch.as_mut_ptr().cast::<Item>());
    threads::for_each(tasks, &|task| {
        // SAFETY: each task has its own room, and any bits are an item.
        let (items, spare) = unsafe { rooms.slice_mut(task * room_size, room_size) }.split_at_mut(room_size / 2);
        for row in rows * task / tasks..rows * (task + 1) / tasks {
            // SAFETY: the output is contiguous with as many rows, and each row has one task.
            let (values, out) = (&values[row * width..][..width], unsafe { out.slice_mut(row * wanted, wanted) });
            let write = |items: &[Item], out: &mut [i64]| {
                for_parts(out, parts, |_, first, out| {
                    out.iter_mut().zip(&items[first..]).for_each(|(out, item)| *out = item[1] as i64)
                });
            };
            if selects {
                write(&least(values, descending, wanted), out);
                continue;
            }
            for_parts(items, parts, |_, first, items| {
                items.iter_mut().zip(first..).for_each(|(item, at)| *item = [key(values[at], descending), at as u64]);
            });
            sort(items, spare, wanted, parts);
            write(items, out);
        }
    });
    Ok(())
}

/// Cuts `values` into `parts`, and gives each, with its number and its first position, to `work` on some thread.
#[inline]
fn for_parts<T: Copy + Send + Sync>(values: &mut [T], parts: usize, work: impl Fn(usize, usize, &mut [T]) + Sync) {
    let (start, length) = (Pointer(values.as_mut_ptr()), values.len());
    threads::for_each(parts, &|part| {
        let range = share(length, 1, part, parts);
        // SAFETY: the parts lie inside `values`, and apart.
        work(part, range.start, unsafe { start.slice_mut(range.start, range.len()) });
    });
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

/// Copies the items to `target` in buckets, by the leading bits in which their keys differ, keeping their order within
/// each. Gives where each bucket ends, or `None` if all the keys are equal.
fn distribute(items: &mut [Item], target: &mut [Item], parts: usize) -> Option<Vec<usize>> {
    let (low, high) = (AtomicU64::new(u64::MAX), AtomicU64::new(0));
    for_parts(items, parts, |_, _, items| {
        let own = items.iter().fold((u64::MAX, 0), |(low, high), item| (low.min(item[0]), high.max(item[0])));
        low.fetch_min(own.0, Relaxed);
        high.fetch_max(own.1, Relaxed);
    });
    let (low, high) = (low.into_inner(), high.into_inner());
    let bits = (items.len().ilog2() + 1).min(if items.len() >= LONG { 8 } else { MOST_BITS });
    let (shift, buckets) = (((high - low).checked_ilog2()? + 1).saturating_sub(bits), 1 << bits);
    let bucket = move |item: &Item| ((item[0] - low) >> shift) as usize;

    // Each part counts its items in each bucket. The counts then become the places for its next ones.
    let mut places = vec![0; parts * buckets];
    let shared: &[Item] = items;
    let own_items = |part| &shared[share(shared.len(), 1, part, parts)];
    for_parts(&mut places, parts, |part, _, counts| own_items(part).iter().for_each(|item| counts[bucket(item)] += 1));
    let mut total = 0;
    for bucket in 0..buckets {
        for count in places[bucket..].iter_mut().step_by(buckets) {
            (*count, total) = (total, total + *count);
        }
    }
    let target = Pointer(target[..total].as_mut_ptr());
    for_parts(&mut places, parts, |part, _, places| {
        for item in own_items(part) {
            let place = &mut places[bucket(item)];
            // SAFETY: the counting gave each item a place of its own, below the total.
            unsafe { target.at(*place as isize).write(*item) };
            *place += 1;
        }
    });
    places.drain(..(parts - 1) * buckets);
    Some(places)
}

/// A stable sort of at least the first `wanted` items: into buckets, and then each bucket likewise.
/// `spare` is room for as many items. With several `parts`, threads share the work.
fn sort(items: &mut [Item], spare: &mut [Item], wanted: usize, parts: usize) {
    if items.len() <= SMALL {
        return insertion_sort(items);
    }
    let Some(ends) = distribute(items, spare, parts) else { return };

    // Neighbouring small buckets are taken as one, since an insertion sort only moves items within their bucket.
    let (mut items, mut sorted, mut pieces) = (items, spare, Vec::new());
    let (mut taken, mut start) = (0, 0);
    let mut take = |end: usize, is_large: bool| {
        let length = end - taken;
        if length > 0 && taken < wanted {
            let both = (items.split_off_mut(..length), sorted.split_off_mut(..length));
            let (Some(target), Some(bucket)) = both else { unreachable!("buckets lie inside the row") };
            let piece = Piece { target, bucket, wanted: wanted - taken, is_large };
            if parts > 1 && length < LONG { pieces.push(Mutex::new(piece)) } else { { piece }.finish(parts) }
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
    threads::for_each(pieces.len(), &|piece| pieces[piece].lock().expect("one task has it").finish(1));
}

/// One large bucket or a run of small ones, and where it belongs once it is sorted.
struct Piece<'a> {
    target: &'a mut [Item],
    bucket: &'a mut [Item],
    wanted: usize,
    is_large: bool,
}

impl Piece<'_> {
    fn finish(&mut self, parts: usize) {
        if self.is_large {
            sort(self.bucket, self.target, self.wanted, parts)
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
