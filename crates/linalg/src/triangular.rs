//! Factorisations into triangles, and solving with a triangle.

use crate::batch::{column, column_mut, filled, for_each, matrix, matrix_mut, workspace};
use crate::{Cause, Failure, Real, Threads};
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place};
use faer::linalg::triangular_solve::{solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place};
use faer::{MatMut, MatRef, Par};
use ndarray::{ArrayView3, ArrayViewMut3, Axis};

fn copy<T: Real>(from: MatRef<T>, to: &mut MatMut<T>) {
    (0..from.ncols()).for_each(|j| column_mut(to, j).copy_from_slice(column(from, j)));
}

fn has_zero_pivot<T: Real>(a: MatRef<T>) -> bool {
    (0..a.nrows()).any(|i| a[(i, i)] == T::zero())
}

pub fn cholesky<T: Real>(a: MatRef<T>, [mut lower, ..]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let size = a.nrows();
    (0..size).for_each(|j| column_mut(&mut lower, j)[j..].copy_from_slice(&column(a, j)[j..]));
    let mut memory = workspace(cholesky_in_place_scratch::<T>(size, Par::Seq, Default::default()))?;
    cholesky_in_place(lower.as_mut(), Default::default(), Par::Seq, MemStack::new(&mut memory), Default::default())
        .map_err(|LltError::NonPositivePivot { index }| Cause::Indefinite(index + 1))?;
    (0..size).for_each(|j| column_mut(&mut lower, j)[..j].fill(T::zero()));
    Ok(())
}

/// Up to this size, calling faer takes longer than the arithmetic does.
const TINY: usize = 6;

pub fn lu<T: Real>(a: MatRef<T>, [mut factors, mut rows, mut sign]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let size = a.nrows();
    let mut orders = filled(2 * size, 0usize)?;
    let (order, inverse) = orders.split_at_mut(size);
    let mut swaps = 0;
    if size > TINY {
        copy(a, &mut factors);
        let mut memory = workspace(lu_in_place_scratch::<usize, T>(size, size, Par::Seq, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        swaps =
            lu_in_place(factors.as_mut(), order, inverse, Par::Seq, stack, Default::default()).0.transposition_count;
    }
    // faer divides by a pivot of 0, but a determinant's gradient needs the factors after it.
    if size <= TINY || has_zero_pivot(factors.as_ref()) {
        copy(a, &mut factors);
        swaps = eliminate(&mut factors, order);
    }
    column_mut(&mut rows, 0).iter_mut().zip(order).for_each(|(row, from)| *row = T::rounded(*from as f64));
    sign[(0, 0)] = T::rounded(if swaps % 2 == 0 { 1.0 } else { -1.0 });
    Ok(())
}

/// Plain Gaussian elimination, which passes over a column with no pivot. Counts the swaps of rows.
fn eliminate<T: Real>(a: &mut MatMut<T>, order: &mut [usize]) -> usize {
    let (size, mut swaps) = (order.len(), 0);
    order.iter_mut().enumerate().for_each(|(row, from)| *from = row);
    for k in 0..size {
        let magnitude = |row: usize| Into::<f64>::into(a[(row, k)]).abs();
        let best = (k..size).fold(k, |best, row| if magnitude(row) > magnitude(best) { row } else { best });
        if best != k {
            (0..size).for_each(|j| column_mut(a, j).swap(k, best));
            order.swap(k, best);
            swaps += 1;
        }
        let pivot = a[(k, k)];
        if pivot == T::zero() {
            continue;
        }
        column_mut(a, k)[k + 1..].iter_mut().for_each(|value| *value /= pivot);
        let (done, mut rest) = a.as_mut().split_at_col_mut(k + 1);
        let multipliers = &column(done.as_ref(), k)[k + 1..];
        for j in 0..rest.ncols() {
            let (above, below) = column_mut(&mut rest, j).split_at_mut(k + 1);
            below.iter_mut().zip(multipliers).for_each(|(value, &multiplier)| *value -= multiplier * above[k]);
        }
    }
    swaps
}

#[derive(Clone, Copy)]
pub struct Form {
    pub upper: bool,
    pub unit: bool,
    pub transposed: bool,
}

/// A system's right-hand sides are independent, so threads take up to this many at a time.
const COLUMNS: usize = 128;

pub fn solve<T: Real>(
    Form { upper, unit, transposed }: Form,
    [a, b]: [ArrayView3<T>; 2],
    mut x: ArrayViewMut3<T>,
    threads: Threads,
) -> Result<(), Failure> {
    let (count, columns, size) = x.dim();
    let width = columns.div_ceil(columns.div_ceil(COLUMNS).next_power_of_two()).next_multiple_of(4);
    let bands = b.axis_chunks_iter(Axis(1), width).zip(x.axis_chunks_iter_mut(Axis(1), width));
    let pieces =
        bands.flat_map(|(b, x)| a.outer_iter().zip(b.into_outer_iter()).zip(x.into_outer_iter_mut()).enumerate());
    for_each(threads, [count * columns.div_ceil(width), size * size * width], pieces, |((a, b), x)| {
        let (a, mut x) = (if transposed { matrix(a).transpose() } else { matrix(a) }, matrix_mut(x));
        if !unit && has_zero_pivot(a) {
            return Err(Cause::Singular);
        }
        copy(matrix(b), &mut x);
        match (upper != transposed, unit) {
            (false, false) => solve_lower_triangular_in_place(a, x, Par::Seq),
            (false, true) => solve_unit_lower_triangular_in_place(a, x, Par::Seq),
            (true, false) => solve_upper_triangular_in_place(a, x, Par::Seq),
            (true, true) => solve_unit_upper_triangular_in_place(a, x, Par::Seq),
        }
        Ok(())
    })
}
