//! What the kernels that work row by row share: threads over tiles of rows, and sums along and across rows.
//!
//! Sums are float64 and are added in a fixed order, so no length, thread count or instruction set changes them.

use super::memory::{Pointer, address};
use super::simd::vectorized;
use super::threads;
use crate::backend::{Array, Device, Output};
use crate::error::Result;
use crate::tensor::Element;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

/// A tile stays in the first-level cache between passes, unless a single row is larger.
pub const TILE_SIZE: usize = 2048;
pub const TILE_ROWS: usize = 64;
/// Fewer elements than this are not worth a task.
const GRAIN: usize = 16 << 10;
/// Running values kept side by side: the float32s of the widest vector.
const LANES: usize = 16;

/// A contiguous output of four-byte elements, cut into equal rows that tasks share out.
#[derive(Clone, Copy)]
struct Rows {
    start: Pointer<f32>,
    width: usize,
}

impl Rows {
    fn of(output: Output, rows: usize) -> Rows {
        let Some(array) = output else { return Rows { start: Pointer(std::ptr::dangling_mut()), width: 0 } };
        assert!(array.layout().is_contiguous() && array.dtype().bytes() == size_of::<f32>());
        Rows { start: Pointer(address(array) as *mut f32), width: array.size() / rows }
    }

    /// # Safety
    /// The rows must exist, and nothing else may touch them while the slice is in use.
    #[inline(always)]
    unsafe fn take<'a>(self, rows: &Range<usize>) -> &'a mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { self.start.slice_mut(rows.start * self.width, rows.len() * self.width) }
    }
}

/// The part of a row-major matrix that holds `rows`.
#[inline(always)]
pub fn part<'a, T>(matrix: &'a [T], rows: &Range<usize>, width: usize) -> &'a [T] {
    &matrix[rows.start * width..rows.end * width]
}

#[inline(always)]
pub fn row<T>(matrix: &[T], index: usize, width: usize) -> &[T] {
    &matrix[index * width..][..width]
}

/// Cuts each output into `rows` rows, and calls `task`, vectorised and on any thread, with each tile's rows and
/// its part of each output (empty for one that is not wanted). `width` is how many elements a row's work reads.
#[inline(always)]
pub fn for_tiles<const N: usize>(
    [rows, width]: [usize; 2],
    outputs: [Output; N],
    task: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
) {
    let outputs = outputs.map(|output| Rows::of(output, rows));
    let tile_rows = (TILE_SIZE / width).clamp(1, TILE_ROWS);
    threads::for_ranges(rows, GRAIN / width, |range| {
        for first in range.clone().step_by(tile_rows) {
            let tile = first..range.end.min(first + tile_rows);
            // SAFETY: each row is in one tile, and outputs share no memory with each other or with inputs.
            let parts = outputs.map(|output| unsafe { output.take(&tile) });
            vectorized(
                #[inline(always)]
                || task(tile, parts),
            );
        }
    });
}

/// Two sums for each column of each of `samples` matrices of `rows` rows, as `[samples, 2, width]`.
/// `add` gets a sample, a run of rows (counted over all samples), their part of `output`, and sums to add them to.
#[inline(always)]
pub fn column_sums(
    [samples, rows, width]: [usize; 3],
    output: Output,
    device: &Device,
    add: impl Fn(usize, Range<usize>, &mut [f32], [&mut [f64]; 2]) + Sync,
) -> Result<Scratch<f64>> {
    // Runs depend on the shape alone. They are long enough that their sums take little memory and time to merge.
    let run_rows = (GRAIN / width).max(32).max(rows.div_ceil(64));
    let runs = rows.div_ceil(run_rows);
    let length = samples * 2 * width;
    let mut sums = Scratch::<f64>::new(runs * length, device)?;
    let (start, output) = (Pointer(sums.as_mut_ptr()), Rows::of(output, samples * rows));
    threads::for_ranges(samples * runs, GRAIN / (run_rows.min(rows) * width), |tasks| {
        for (sample, run) in tasks.map(|task| (task / runs, task % runs)) {
            let range = sample * rows + run * run_rows..sample * rows + rows.min((run + 1) * run_rows);
            // SAFETY: each run of each sample has its own sums, and its own rows of the output.
            let (sums, part) =
                unsafe { (start.slice_mut(run * length + sample * 2 * width, 2 * width), output.take(&range)) };
            sums.fill(0.0);
            vectorized(
                #[inline(always)]
                || add(sample, range, part, sums.split_at_mut(width).into()),
            );
        }
    });
    let (totals, later_runs) = sums.split_at_mut(length);
    for run in later_runs.chunks_exact(length) {
        totals.iter_mut().zip(run).for_each(|(total, sum)| *total += sum);
    }
    Ok(sums)
}

/// `K` sums over `N` rows of one length: `terms` maps the elements at one position to what they add.
#[inline(always)]
pub fn sums<const N: usize, const K: usize>(rows: [&[f32]; N], terms: impl Fn([f32; N]) -> [f64; K]) -> [f64; K] {
    let length = rows[0].len();
    let whole = length / LANES;
    let mut totals = [0.0; K];
    if whole > 0 {
        let vectors: [_; N] = std::array::from_fn(|n| &rows[n].as_chunks::<LANES>().0[..whole]);
        let mut lanes = [[0.0; LANES]; K];
        for i in 0..whole {
            let vectors: [_; N] = std::array::from_fn(|n| vectors[n][i]);
            for lane in 0..LANES {
                let terms = terms(std::array::from_fn(|n| vectors[n][lane]));
                lanes.iter_mut().zip(terms).for_each(|(sums, term)| sums[lane] += term);
            }
        }
        totals = std::array::from_fn(|k| fold_lanes(&lanes[k], |a, b| a + b));
    }
    for i in whole * LANES..length {
        let terms = terms(rows.map(|row| row[i]));
        totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
    }
    totals
}

#[inline(always)]
pub fn sum(row: &[f32]) -> f64 {
    sums([row], |[x]| [x as f64])[0]
}

/// The largest value that is not NaN.
#[inline(always)]
pub fn maximum(row: &[f32]) -> f32 {
    let larger = |best: f32, x: f32| if x > best { x } else { best };
    let (vectors, rest) = row.as_chunks::<LANES>();
    let mut best = f32::NEG_INFINITY;
    if !vectors.is_empty() {
        let mut lanes = [best; LANES];
        for vector in vectors {
            lanes = std::array::from_fn(|lane| larger(lanes[lane], vector[lane]));
        }
        best = fold_lanes(&lanes, larger);
    }
    rest.iter().copied().fold(best, larger)
}

#[inline(always)]
pub fn fold_lanes<T: Copy>(lanes: &[T; LANES], combine: impl Fn(T, T) -> T) -> T {
    // Seeing this tree, the compiler would cut the loop that filled the lanes into narrow vectors to match it.
    let lanes = std::hint::black_box(*lanes);
    let eight: [T; 8] = std::array::from_fn(|i| combine(lanes[i], lanes[i + 8]));
    let four: [T; 4] = std::array::from_fn(|i| combine(eight[i], eight[i + 4]));
    combine(combine(four[0], four[2]), combine(four[1], four[3]))
}

/// Working memory from the device's pool, so that running out is an error. Its contents start arbitrary.
pub struct Scratch<T>(Array, PhantomData<T>);

impl<T: Element> Scratch<T> {
    pub fn new(length: usize, device: &Device) -> Result<Self> {
        Ok(Scratch(Array::empty(&[length], T::DTYPE, device)?, PhantomData))
    }
}

impl<T: Element> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        super::memory::elements(&self.0)
    }
}

impl<T: Element> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the array is contiguous, and nothing else holds it.
        unsafe { Pointer::of(&self.0).slice_mut(0, self.0.size()) }
    }
}
