//! The Scan and Sort kernels, which take each row of the last dim in order.

use super::lane::{Lane, with_lane};
use super::memory::{Pointer, elements};
use super::threads;
use crate::backend::{Array, ReduceOp};
use crate::error::Result;
use crate::tensor::{DType, Element};
use std::cmp::Ordering;

const TASK_ELEMENTS: usize = 8 << 10;

pub fn scan(op: ReduceOp, x: &Array, output: &Array) -> Result<()> {
    with_lane!(x.dtype(), T => match op {
        ReduceOp::Product => scan_rows::<T>(x, output, 1, Lane::times),
        _ => scan_rows::<T>(x, output, 0, Lane::plus),
    });
    Ok(())
}

fn scan_rows<T: Lane>(x: &Array, output: &Array, start: i64, combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Sync) {
    for_rows(x, output, |row: &[T], out: &mut [T]| {
        let mut running = T::Wide::from_i64(start);
        for (out, value) in out.iter_mut().zip(row) {
            running = combine(running, value.cast());
            *out = running.cast();
        }
    });
}

pub fn sort(descending: bool, x: &Array, output: &Array) -> Result<()> {
    if output.shape() == x.shape() {
        with_lane!(x.dtype(), T => sort_rows::<T>(descending, x, output, x.shape()[x.dims() - 1]));
        return Ok(());
    }
    let all = Array::empty(x.shape(), DType::I64, x.device())?;
    with_lane!(x.dtype(), T => sort_rows::<T>(descending, x, &all, output.shape()[x.dims() - 1]));
    for_rows(&all, output, |row: &[i64], out| out.copy_from_slice(&row[..out.len()]));
    Ok(())
}

/// Only the first `wanted` positions of each row end up in order.
fn sort_rows<T: Lane>(descending: bool, x: &Array, positions: &Array, wanted: usize) {
    for_rows(x, positions, |row: &[T], positions: &mut [i64]| {
        positions.iter_mut().zip(0..).for_each(|(position, i)| *position = i);
        // Breaking ties by position makes the sort stable without the memory that a stable sort takes.
        let compare = |&i: &i64, &j: &i64| -> Ordering {
            let (a, b) = (row[i as usize], row[j as usize]);
            let order = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
            (if descending { order.reverse() } else { order }).then(i.cmp(&j))
        };
        if wanted < positions.len() {
            positions.select_nth_unstable_by(wanted, compare);
        }
        positions[..wanted].sort_unstable_by(compare);
    });
}

fn for_rows<T: Element, O: Element>(x: &Array, output: &Array, work: impl Fn(&[T], &mut [O]) + Sync) {
    let (width, out_width) = (x.shape()[x.dims() - 1], output.shape()[x.dims() - 1]);
    let (values, out) = (elements::<T>(x), Pointer::<O>::of(output));
    threads::for_ranges(values.len() / width, TASK_ELEMENTS / width, |rows| {
        for row in rows {
            // SAFETY: the output is contiguous with as many rows, and each row is in one range.
            work(&values[row * width..][..width], unsafe { out.slice_mut(row * out_width, out_width) });
        }
    });
}
