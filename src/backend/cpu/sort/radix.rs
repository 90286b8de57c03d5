//! A radix sort from the leading digits down: into buckets, and then each bucket likewise.

use crate::backend::cpu::matmul::matrix::share;
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::threads;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A row or a bucket this long is worth sharing between threads.
pub const LONG: usize = 64 << 10;
/// Buckets up to this size are left to an insertion sort.
const SMALL: usize = 24;

/// Cuts `values` into `parts`, and gives each, with its number and its first position, to `work` on some thread.
#[inline]
pub fn for_parts<T: Copy + Send + Sync>(values: &mut [T], parts: usize, work: impl Fn(usize, usize, &mut [T]) + Sync) {
    let (start, length) = (Pointer(values.as_mut_ptr()), values.len());
    threads::for_each(parts, &|part| {
        let range = share(length, 1, part, parts);
        // SAFETY: the parts lie inside `values`, and apart.
        work(part, range.start, unsafe { start.slice_mut(range.start, range.len()) });
    });
}

/// The least and the greatest key.
#[inline]
pub fn bounds<T: Copy + Sync>(values: &[T], parts: usize, key: impl Fn(T) -> u64 + Sync) -> (u64, u64) {
    let (low, high) = (AtomicU64::new(u64::MAX), AtomicU64::new(0));
    threads::for_each(parts, &|part| {
        let keys = values[share(values.len(), 1, part, parts)].iter().map(|&value| key(value));
        let own = vectorized(
            #[inline(always)]
            || keys.fold((u64::MAX, 0), |(low, high), key| (low.min(key), high.max(key))),
        );
        low.fetch_min(own.0, Relaxed);
        high.fetch_max(own.1, Relaxed);
    });
    (low.into_inner(), high.into_inner())
}

#[derive(Clone, Copy)]
pub struct Radix {
    /// An item's low bits are its position. Items come in that order, and those with equal keys stay in it.
    pub position_bits: u32,
    /// How many threads may share the work.
    pub parts: usize,
}

/// One large bucket or a run of small ones, and where it belongs once it is sorted.
struct Piece<'a> {
    bucket: &'a mut [u64],
    target: &'a mut [u64],
    wanted: usize,
    is_large: bool,
}

impl Radix {
    /// Puts at least the first `wanted` items in order. `spare` is room for as many items.
    pub fn sort(self, items: &mut [u64], spare: &mut [u64], wanted: usize) {
        if items.len() <= SMALL {
            return insertion_sort(items);
        }
        let Some(ends) = self.distribute(items, spare) else { return };

        // Neighbouring small buckets are taken as one, since an insertion sort only moves items within their bucket.
        let (mut targets, mut buckets, mut shared, mut taken) = (items, spare, Vec::new(), 0);
        let mut take = |end: usize, is_large: bool| {
            let (Some(target), Some(bucket)) =
                (targets.split_off_mut(..end - taken), buckets.split_off_mut(..end - taken))
            else {
                unreachable!("buckets lie inside the row")
            };
            let mut piece = Piece { bucket, target, wanted: wanted.saturating_sub(taken), is_large };
            if self.parts > 1 && end - taken < LONG {
                shared.push(Mutex::new(piece))
            } else {
                self.finish(&mut piece)
            }
            taken = end;
        };
        let mut start = 0;
        for end in ends {
            if end - start > SMALL {
                take(start, false);
                take(end, true);
            }
            start = end;
        }
        take(start, false);
        let alone = Radix { parts: 1, ..self };
        threads::for_each(shared.len(), &|piece| alone.finish(&mut shared[piece].lock().expect("one task has it")));
    }

    fn finish(self, piece: &mut Piece) {
        match (piece.wanted, piece.is_large) {
            (0, _) => {}
            (wanted, true) => self.sort(piece.bucket, piece.target, wanted),
            (_, false) => insertion_sort(piece.bucket),
        }
        piece.target.copy_from_slice(piece.bucket);
    }

    /// Copies the items to `target` in buckets, by the leading bits in which their keys differ, keeping their order
    /// within each. Gives where each bucket ends, or `None` if all the keys are equal.
    fn distribute(self, items: &[u64], target: &mut [u64]) -> Option<Vec<usize>> {
        let Radix { position_bits, parts } = self;
        let (low, high) = bounds(items, parts, |item| item >> position_bits);
        // Items that fit in the cache get about a bucket each. More of them would write to more places than it holds.
        let bits = if items.len() <= 2 << 10 { items.len().ilog2() + 1 } else { (items.len().ilog2() - 7).min(8) };
        let (shift, buckets) = (((high - low).checked_ilog2()? + 1).saturating_sub(bits), 1 << bits);
        let bucket = move |item: u64| (((item >> position_bits) - low) >> shift) as usize;

        // Each part counts its items in each bucket. The counts then become the places for its next ones.
        let mut places = vec![0; parts * buckets];
        let own_items = |part| items[share(items.len(), 1, part, parts)].iter().copied();
        for_parts(&mut places, parts, |part, _, counts| own_items(part).for_each(|item| counts[bucket(item)] += 1));
        let mut total = 0;
        let mut claim = |count: &mut usize| (*count, total) = (total, total + *count);
        match parts {
            1 => places.iter_mut().for_each(claim),
            _ => (0..buckets).for_each(|bucket| places[bucket..].iter_mut().step_by(buckets).for_each(&mut claim)),
        }
        let target = Pointer(target[..items.len()].as_mut_ptr());
        for_parts(&mut places, parts, |part, _, places| {
            for item in own_items(part) {
                let place = &mut places[bucket(item)];
                // SAFETY: the counting gave each item a place of its own.
                unsafe { target.at(*place as isize).write(item) };
                *place += 1;
            }
        });
        places.drain(..(parts - 1) * buckets);
        Some(places)
    }
}

fn insertion_sort(items: &mut [u64]) {
    for next in 1..items.len() {
        let (item, mut at) = (items[next], next);
        while at > 0 && items[at - 1] > item {
            items[at] = items[at - 1];
            at -= 1;
        }
        items[at] = item;
    }
}
