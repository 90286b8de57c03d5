//! Products of float64, through the `gemm` crate, and of integers, by the definition.

use super::matrix::{Batch, Matrix, share};
use super::split::TASK_WORK;
use crate::backend::cpu::threads;
use crate::tensor::Element;

/// `gemm` orders its sums by the shape that it is given, so the blocks do not follow the thread count.
const LONGEST_SIDE: usize = 256;
/// With fewer blocks than this, their sides are halved.
const TASKS_WANTED: usize = 16;

/// `c += a b`, where `add_product` does so for one block on one thread.
///
/// # Safety
/// The operands must be valid, and nothing else may touch `c`.
pub unsafe fn add_products<T: Element>(
    [a, b, c]: [Batch<T>; 3],
    add_product: unsafe fn(Matrix<T>, Matrix<T>, Matrix<T>),
) {
    let (m, k, n) = (a.first.rows, a.first.columns, b.first.columns);
    let is_enough = |side: &usize| c.count() * m.div_ceil(*side) * n.div_ceil(*side) >= TASKS_WANTED;
    let side = Some(LONGEST_SIDE).filter(is_enough).unwrap_or(LONGEST_SIDE / 2);
    let (down, across) = (m.div_ceil(side), n.div_ceil(side));
    threads::for_ranges(c.count() * down * across, TASK_WORK / (m.min(side) * n.min(side)) / k, |tasks| {
        for task in tasks {
            let index = task / (down * across);
            let (rows, columns) = (share(m, 8, task / across % down, down), share(n, 8, task % across, across));
            let (a, b) = (a.matrix(index).with_rows(&rows), b.matrix(index).with_columns(&columns));
            // SAFETY: the blocks lie inside their arrays, and each block of the output has one task.
            unsafe { add_product(a, b, c.matrix(index).part(&rows, &columns)) };
        }
    });
}

#[rustfmt::skip]
pub unsafe fn add_float64_product(a: Matrix<f64>, b: Matrix<f64>, c: Matrix<f64>) {
    // SAFETY: the caller gives valid matrices whose shapes match.
    unsafe {
        gemm::gemm(
            c.rows, c.columns, a.columns,
            c.start.0, c.column_step, c.row_step, true,
            a.start.0, a.column_step, a.row_step,
            b.start.0, b.column_step, b.row_step,
            1.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    }
}

pub unsafe fn add_integer_product<T: Element>(a: Matrix<T>, b: Matrix<T>, c: Matrix<T>) {
    for i in 0..c.rows {
        for p in 0..a.columns {
            // SAFETY: the caller gives valid matrices whose shapes match.
            unsafe {
                let factor: i64 = (*a.at(i, p)).cast();
                for j in 0..c.columns {
                    let term = factor.wrapping_mul((*b.at(p, j)).cast());
                    *c.at(i, j) = T::from_i64(term.wrapping_add((*c.at(i, j)).cast()));
                }
            }
        }
    }
}
