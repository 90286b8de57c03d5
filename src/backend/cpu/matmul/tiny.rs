//! Many products that are each too small to fill a vector, such as 3 × 3 rotations: each lane takes one of them.

use super::matrix::{Batch, Matrix, blocks};
use super::split::TASK_WORK;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::threads;
use crate::tensor::Element;
use std::ops::{Add, Mul};

const LANES: usize = 16;
/// Elements of the three matrices together. Each is moved by itself, so larger ones are quicker in tiles.
const MOST_ELEMENTS: usize = 192;

pub fn suits(count: usize, [m, k, n]: [usize; 3]) -> bool {
    count >= LANES && m * k + k * n + m * n <= MOST_ELEMENTS
}

/// As [`super::floats::Floats`] does, with sums of type `S`.
///
/// # Safety
/// The operands must be valid and [suit](suits), and nothing else may touch `c`.
pub unsafe fn run<T, S>([a, b, c]: [Batch<T>; 3], bias: Option<&[S]>, accumulate: bool)
where
    T: Element,
    S: Element + Add<Output = S> + Mul<Output = S>,
{
    let (m, k, n) = (a.first.rows, a.first.columns, b.first.columns);
    let [a_places, b_places] = [a.first, b.first].map(places);
    threads::for_ranges(c.count(), TASK_WORK / 16 / (m * k + k * n + m * n), |range| {
        let mut room = [[S::zeroed(); LANES]; MOST_ELEMENTS];
        let (left, rest) = room.split_at_mut(m * k);
        let (right, sums) = rest.split_at_mut(k * n);
        let sums = &mut sums[..m * n];
        for group in blocks(range, LANES) {
            for (lane, index) in (0..LANES).zip(group.clone()) {
                // SAFETY: these are the places of each matrix's own elements.
                unsafe {
                    load_lane(left, lane, a.matrix(index), &a_places);
                    load_lane(right, lane, b.matrix(index), &b_places);
                }
            }
            multiply(left, right, sums, [m, k, n], bias);
            for (lane, index) in (0..LANES).zip(group) {
                // SAFETY: the output is contiguous, and each of its matrices is in one range.
                for (value, sum) in unsafe { c.matrix(index).start.slice_mut(0, m * n) }.iter_mut().zip(&*sums) {
                    *value = if accumulate { value.cast::<S>() + sum[lane] } else { sum[lane] }.cast();
                }
            }
        }
    });
}

#[inline(always)]
unsafe fn load_lane<T: Element, S: Element>(values: &mut [[S; LANES]], lane: usize, from: Matrix<T>, places: &[isize]) {
    for (value, &at) in values.iter_mut().zip(places) {
        // SAFETY: the caller gives places inside the matrix.
        value[lane] = unsafe { *from.start.at(at) }.cast();
    }
}

/// The offset of each element, in row-major order.
fn places<T>(matrix: Matrix<T>) -> Vec<isize> {
    let row = |i| (0..matrix.columns as isize).map(move |j| i * matrix.row_step + j * matrix.column_step);
    (0..matrix.rows as isize).flat_map(row).collect()
}

fn multiply<S>(a: &[[S; LANES]], b: &[[S; LANES]], c: &mut [[S; LANES]], [m, k, n]: [usize; 3], bias: Option<&[S]>)
where
    S: Element + Add<Output = S> + Mul<Output = S>,
{
    vectorized(
        #[inline(always)]
        || {
            for i in 0..m {
                for j in 0..n {
                    let mut sum = [S::zeroed(); LANES];
                    for p in 0..k {
                        let (a, b) = (&a[i * k + p], &b[p * n + j]);
                        sum = std::array::from_fn(|lane| sum[lane] + a[lane] * b[lane]);
                    }
                    c[i * n + j] = bias.map_or(sum, |bias| sum.map(|sum| sum + bias[j]));
                }
            }
        },
    );
}
