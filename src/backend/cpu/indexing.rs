//! The Gather and Scatter kernels. Where one index serves a whole row, as in an embedding, the row moves at once.

use super::elementwise::lane::{Lane, with_lane};
use super::memory::address;
use super::simd::vectorized;
use super::threads;
use super::walk::{StridedLoop, place};
use crate::backend::{Array, ReduceOp};
use crate::error::{Error, Result};
use crate::tensor::Element;
use crate::with_element;
use std::ops::Range;
use std::sync::OnceLock;

const TASK_ELEMENTS: usize = 16 << 10;

pub fn gather(dim: usize, source: &Array, index: &Array, output: &Array) -> Result<()> {
    let pairing = Pairing::new(dim, source, index, output);
    with_element!(output.dtype(), T => threads::for_ranges(index.size(), TASK_ELEMENTS, |range| {
        // SAFETY: both point at elements of their arrays, and each output element is in one range.
        pairing.visit(range, Share::ALL, |source: *mut T, output: *mut T| unsafe { output.write(source.read()) });
    }));
    pairing.finish()
}

pub fn scatter(dim: usize, add: bool, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let pairing = Pairing::new(dim, output, index, source);
    with_element!(output.dtype(), T => match add {
        true => update(&pairing, index.size(), sum::<T>),
        false => update(&pairing, index.size(), |_, value: T| value),
    })
}

pub fn scatter_reduce(dim: usize, op: ReduceOp, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let pairing = Pairing::new(dim, output, index, source);
    with_lane!(output.dtype(), T => match op {
        ReduceOp::Max => update(&pairing, index.size(), T::larger),
        ReduceOp::Min => update(&pairing, index.size(), T::smaller),
        _ => update(&pairing, index.size(), T::times),
    })
}

/// All that falls on one element comes from one task, in the index's order, so the thread count changes no result.
fn update<T>(pairing: &Pairing, size: usize, combine: impl Fn(T, T) -> T + Copy + Sync) -> Result<()> {
    let run = |range: Range<usize>, share: Share| {
        // SAFETY: both point at elements of their arrays, and no other task reaches this output element.
        pairing.visit(range, share, move |output: *mut T, source: *mut T| unsafe {
            output.write(combine(output.read(), source.read()));
        });
    };
    let group = pairing.group.max(1);
    let shares_rows = size / group < threads::count() && pairing.moves_rows() && pairing.walk.row_length() >= 16;
    if shares_rows && size >= 2 * TASK_ELEMENTS {
        // Every task reads all the indices, which are few beside the rows that they move.
        let count = 1 << threads::count().min(size / TASK_ELEMENTS).ilog2();
        let shift = (pairing.size / count / 8).max(1).ilog2();
        threads::for_each(count, &|own| run(0..size, Share { shift, mask: count - 1, own }));
    } else {
        threads::for_ranges(size / group, TASK_ELEMENTS / group, |groups| {
            run(groups.start * group..groups.end * group, Share::ALL);
        });
    }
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

/// The rows of a table that a task takes: stripes in turn with the others, since neighbouring rows are
/// prefetched together and the common ones are often neighbours.
#[derive(Clone, Copy)]
struct Share {
    shift: u32,
    mask: usize,
    own: usize,
}

impl Share {
    const ALL: Share = Share { shift: 0, mask: 0, own: 0 };
}

/// Pairs each element of an array shaped like the index with the element of a table that the index names.
struct Pairing {
    /// Tracks the table with the indexed dim held at 0, the index, and the other array, in the order of that array.
    walk: StridedLoop,
    /// The steps from the indexed dim inwards. Two such groups never name the same element of the table.
    group: usize,
    size: usize,
    stride: isize,
    out_of_range: OnceLock<i64>,
}

impl Pairing {
    fn new(dim: usize, table: &Array, index: &Array, other: &Array) -> Pairing {
        let mut start = table.layout().clone();
        start.strides[dim] = 0;
        let places = [(address(table), table.dtype(), &start), place(index), place(other)];
        let order = other.layout().memory_order();
        Pairing {
            walk: StridedLoop::new(index.shape(), &order, &places),
            group: order.iter().skip_while(|&&outer| outer != dim).map(|&dim| index.shape()[dim]).product(),
            size: table.shape()[dim],
            stride: table.strides()[dim],
            out_of_range: OnceLock::new(),
        }
    }

    /// Whether each index serves a run of adjacent elements in both arrays.
    fn moves_rows(&self) -> bool {
        self.walk.tracks.iter().map(|track| track.inner_stride()).eq([1, 0, 1])
    }

    fn visit<T>(&self, range: Range<usize>, share: Share, pair: impl Fn(*mut T, *mut T) + Copy) {
        if range.is_empty() {
            return;
        }
        let tracks = std::array::from_fn(|i| &self.walk.tracks[i]);
        let ([table, index, other], size, stride) = (tracks, self.size, self.stride);
        let moves_rows = self.moves_rows();
        self.walk.for_blocks(tracks, range.start, range.len(), |[table_at, index_at, other_at], _, [rows, run]| {
            let (table, index, other) =
                (table.pointer::<T>(table_at), index.pointer::<i64>(index_at), other.pointer::<T>(other_at));
            let (down, across) = (tracks.map(|track| track.row_stride()), tracks.map(|track| track.inner_stride()));
            // The position and both elements at `offsets` into the three tracks.
            let ends = move |offsets: [isize; 3]| {
                // SAFETY: the walk stays inside the index array, which is int64.
                let position = unsafe { index.offset(offsets[1]).read() };
                if position as u64 >= size as u64 {
                    self.refuse(position);
                    return None;
                }
                let in_table = table.wrapping_offset(offsets[0] + position as isize * stride);
                Some((position as usize, in_table, other.wrapping_offset(offsets[2])))
            };
            let starts = (0..rows as isize).map(move |row| down.map(|stride| row * stride));
            if !moves_rows {
                for start in starts {
                    let offsets = (0..run as isize).map(move |i| std::array::from_fn(|k| start[k] + i * across[k]));
                    offsets.filter_map(ends).for_each(|(_, in_table, in_other)| pair(in_table, in_other));
                }
                return;
            }
            vectorized(
                #[inline(always)]
                move || {
                    for (position, in_table, in_other) in starts.filter_map(ends) {
                        if position >> share.shift & share.mask == share.own {
                            pair_rows(in_table, in_other, run, pair);
                        }
                    }
                },
            );
        });
    }

    #[cold]
    fn refuse(&self, position: i64) {
        self.out_of_range.get_or_init(|| position);
    }

    fn finish(&self) -> Result<()> {
        self.out_of_range.get().map_or(Ok(()), |&index| Err(Error::OutOfRange { index, size: self.size }))
    }
}

#[inline(always)]
fn pair_rows<T>(a: *mut T, b: *mut T, length: usize, pair: impl Fn(*mut T, *mut T)) {
    for i in 0..length {
        pair(a.wrapping_add(i), b.wrapping_add(i));
    }
}
