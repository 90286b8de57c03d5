//! The Scan and RunningExtreme kernels: running sums, products or extremes along each row of the last dim.

use super::elementwise::lane::{Lane, with_lane};
use super::memory::{Pointer, elements};
use super::threads;
use crate::backend::{Array, ReduceOp};
use crate::error::Result;
use crate::tensor::Element;

const TASK_ELEMENTS: usize = 16 << 10;
/// Each step waits for the one before it, so this many rows advance together.
const TOGETHER: usize = 4;

pub fn run(op: ReduceOp, x: &Array, output: &Array) -> Result<()> {
    with_lane!(x.dtype(), T => match op {
        ReduceOp::Product => scan::<T>(x, output, 1, Lane::times),
        _ => scan::<T>(x, output, 0, Lane::plus),
    });
    Ok(())
}

fn scan<T: Lane>(x: &Array, output: &Array, start: i64, combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Sync) {
    let (width, values, out) = (x.shape()[x.dims() - 1], elements::<T>(x), Pointer::<T>::of(output));
    let start = T::Wide::from_i64(start);
    threads::for_ranges(values.len() / width, TASK_ELEMENTS / width, |rows| {
        let values = &values[rows.start * width..rows.end * width];
        // SAFETY: the output is contiguous with as many rows, and each row is in one range.
        let out = unsafe { out.slice_mut(rows.start * width, values.len()) };
        for (values, out) in values.chunks(TOGETHER * width).zip(out.chunks_mut(TOGETHER * width)) {
            if values.len() == TOGETHER * width {
                scan_rows::<T, TOGETHER>(values, out, start, &combine);
                continue;
            }
            let rows = values.chunks(width).zip(out.chunks_mut(width));
            rows.for_each(|(values, out)| scan_rows::<T, 1>(values, out, start, &combine));
        }
    });
}

fn scan_rows<T: Lane, const ROWS: usize>(
    values: &[T],
    out: &mut [T],
    start: T::Wide,
    combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
) {
    let (width, mut running) = (values.len() / ROWS, [start; ROWS]);
    for column in 0..width {
        // All are read before any is written: rows that lie 4 KiB apart would otherwise wait on each other.
        running = std::array::from_fn(|row| combine(running[row], values[row * width + column].cast()));
        (0..ROWS).for_each(|row| out[row * width + column] = running[row].cast());
    }
}

pub fn extremes(largest: bool, x: &Array, output: &Array, places: Option<&Array>) -> Result<()> {
    with_lane!(x.dtype(), T => match largest {
        true => follow::<T>(x, output, places, |value, best| value >= best),
        false => follow::<T>(x, output, places, |value, best| value <= best),
    });
    Ok(())
}

fn follow<T: Lane>(x: &Array, output: &Array, places: Option<&Array>, overtakes: impl Fn(T, T) -> bool + Sync) {
    let (width, values) = (x.shape()[x.dims() - 1], elements::<T>(x));
    let (out, places) = (Pointer::<T>::of(output), places.map(Pointer::<i64>::of));
    threads::for_ranges(values.len() / width, TASK_ELEMENTS / width, |rows| {
        for start in rows.map(|row| row * width) {
            // SAFETY: both outputs are contiguous and shaped like x, and each row is in one range.
            let (out, mut places) =
                unsafe { (out.slice_mut(start, width), places.map(|places| places.slice_mut(start, width))) };
            let mut best = (values[start], 0);
            for (column, (out, &value)) in out.iter_mut().zip(&values[start..]).enumerate() {
                if overtakes(value, best.0) || value.is_nan() {
                    // A branch that is rarely taken frees each step from waiting on the one before.
                    best = std::hint::black_box((value, column));
                }
                *out = best.0;
                if let Some(places) = &mut places {
                    places[column] = best.1 as i64;
                }
            }
        }
    });
}
