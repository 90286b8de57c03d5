//! The Gather and Scatter kernels. Where one index serves a whole row, as in an embedding, the row moves at once.

use super::memory::address;
use super::simd::vectorized;
use super::threads;
use super::walk::{StridedLoop, place};
use crate::backend::Array;
use crate::error::{Error, Result};
use crate::tensor::{Element, Shape};
use crate::with_element;
use std::ops::Range;
use std::sync::OnceLock;

const TASK_ELEMENTS: usize = 16 << 10;

pub fn gather(dim: usize, source: &Array, index: &Array, output: &Array) -> Result<()> {
    let pairing = Pairing::new(dim, source, index, output);
    with_element!(output.dtype(), T => threads::for_ranges(index.size(), TASK_ELEMENTS, |range| {
        // SAFETY: both point at elements of their arrays, and each output element is in one range.
        pairing.visit(range, |source: *mut T, output: *mut T| unsafe { output.write(source.read()) });
    }));
    pairing.finish()
}

/// Runs on one thread, so repeated indices add up in a fixed order.
pub fn scatter(dim: usize, add: bool, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let pairing = Pairing::new(dim, output, index, source);
    with_element!(output.dtype(), T => if add {
        // SAFETY: both point at elements of their arrays, and no other thread is at work.
        pairing.visit(0..index.size(), |output: *mut T, source: *mut T| unsafe { output.write(sum(output.read(), source.read())) });
    } else {
        // SAFETY: as above.
        pairing.visit(0..index.size(), |output: *mut T, source: *mut T| unsafe { output.write(source.read()) });
    });
    pairing.finish()
}

#[inline(always)]
fn sum<T: Element>(a: T, b: T) -> T {
    match (T::DTYPE.is_float(), T::DTYPE.bytes()) {
        (true, 8) => T::from_f64(a.cast::<f64>() + b.cast::<f64>()),
        (true, _) => T::from_f32(a.cast::<f32>() + b.cast::<f32>()),
        (false, _) => T::from_i64(a.cast::<i64>().wrapping_add(b.cast())),
    }
}

/// Pairs each element of an array shaped like the index with the element of a table that the index names.
struct Pairing {
    /// Tracks the table with the indexed dim held at 0, the index, and the other array.
    walk: StridedLoop,
    size: usize,
    stride: isize,
    out_of_range: OnceLock<i64>,
}

impl Pairing {
    fn new(dim: usize, table: &Array, index: &Array, other: &Array) -> Pairing {
        let mut start = table.layout().clone();
        start.strides[dim] = 0;
        let places = [(address(table), table.dtype(), &start), place(index), place(other)];
        let walk = StridedLoop::new(index.shape(), &(0..index.dims()).collect::<Shape>(), &places);
        Pairing { walk, size: table.shape()[dim], stride: table.strides()[dim], out_of_range: OnceLock::new() }
    }

    fn visit<T, U>(&self, range: Range<usize>, pair: impl Fn(*mut T, *mut U)) {
        if range.is_empty() {
            return;
        }
        let tracks = std::array::from_fn(|i| &self.walk.tracks[i]);
        let ([table, index, other], strides) = (tracks, tracks.map(|track| track.inner_stride()));
        self.walk.for_runs(tracks, range.start, range.len(), |[table_at, index_at, other_at], _, run| {
            let ends = |i: isize| {
                // SAFETY: the walk stays inside the index array, which is int64.
                let position = unsafe { index.pointer::<i64>(index_at + i * strides[1]).read() };
                if position as u64 >= self.size as u64 {
                    self.out_of_range.get_or_init(|| position);
                    return None;
                }
                let in_table = table.pointer::<T>(table_at + i * strides[0] + position as isize * self.stride);
                Some((in_table, other.pointer::<U>(other_at + i * strides[2])))
            };
            if strides != [1, 0, 1] {
                (0..run as isize).filter_map(ends).for_each(|(in_table, in_other)| pair(in_table, in_other));
            } else if let Some((row, other)) = ends(0) {
                vectorized(
                    #[inline(always)]
                    || (0..run).for_each(|i| pair(row.wrapping_add(i), other.wrapping_add(i))),
                );
            }
        });
    }

    fn finish(&self) -> Result<()> {
        self.out_of_range.get().map_or(Ok(()), |&index| Err(Error::OutOfRange { index, size: self.size }))
    }
}
