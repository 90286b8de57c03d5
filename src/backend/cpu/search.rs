//! The Search kernel: bisection without branches, for several values at once so that their loads overlap.

use super::elementwise::lane::{Lane, with_lane};
use super::memory::{Pointer, elements};
use super::threads;
use crate::backend::Array;
use crate::error::Result;
use std::hint::select_unpredictable;

const TASK_VALUES: usize = 2 << 10;
const TOGETHER: usize = 8;

pub fn run(right: bool, sorted: &Array, values: &Array, output: &Array) -> Result<()> {
    with_lane!(values.dtype(), T => match right {
        true => search_rows::<T>(sorted, values, output, |a, x| (a <= x) | x.is_nan()),
        false => search_rows::<T>(sorted, values, output, |a, x| (a < x) | x.is_nan()),
    });
    Ok(())
}

fn search_rows<T: Lane>(sorted: &Array, values: &Array, output: &Array, precedes: impl Fn(T, T) -> bool + Sync) {
    let (length, each) = (sorted.shape()[1], values.shape()[1]);
    let (sorted, values, out) = (elements::<T>(sorted), elements::<T>(values), Pointer::<i64>::of(output));
    threads::for_ranges(values.len(), TASK_VALUES, |range| {
        for row in range.start / each..range.end.div_ceil(each) {
            let own = range.start.max(row * each)..range.end.min((row + 1) * each);
            // SAFETY: the output is contiguous and shaped like the values, and each element is in one range.
            let out = unsafe { out.slice_mut(own.start, own.len()) };
            let sorted = &sorted[row * length..][..length];
            let ((groups, rest), (out_groups, out_rest)) = (values[own].as_chunks::<TOGETHER>(), out.as_chunks_mut());
            groups.iter().zip(out_groups).for_each(|(values, out)| *out = bisect(sorted, values, &precedes));
            rest.iter().zip(out_rest).for_each(|(&value, out)| [*out] = bisect(sorted, &[value], &precedes));
        }
    });
}

#[inline(always)]
fn bisect<T: Lane, const N: usize>(sorted: &[T], values: &[T; N], precedes: impl Fn(T, T) -> bool) -> [i64; N] {
    // Each answer lies from its `found` to `found + left`.
    let (mut found, mut left) = ([0; N], sorted.len());
    while left > 0 {
        let step = (left / 2).max(1);
        for (found, &value) in found.iter_mut().zip(values) {
            *found = select_unpredictable(precedes(sorted[*found + step - 1], value), *found + step, *found);
        }
        left -= step;
    }
    found.map(|found| found as i64)
}
