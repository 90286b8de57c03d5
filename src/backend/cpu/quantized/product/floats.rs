//! Products with 16-bit weights, which are widened on their way to float32 multiply-adds.

use super::Operands;
use super::tile::{PANEL, store};
use crate::backend::cpu::matmul::matrix::{Matrix, blocks};
use crate::backend::cpu::matmul::pack::aligned;
use crate::backend::cpu::matmul::prefetch::prefetch;
use crate::backend::cpu::matmul::product::{FEW_ROWS, Product};
use crate::backend::cpu::matmul::tile::Base;
#[cfg(target_arch = "aarch64")]
use crate::backend::cpu::matmul::vector::arm;
#[cfg(target_arch = "x86_64")]
use crate::backend::cpu::matmul::vector::x86;
use crate::backend::cpu::matmul::vector::{Portable, Stored, Vector};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::{self, Level};
use std::cell::RefCell;
use std::ops::Range;

/// The weights that are widened at a time for many rows: so many inputs of so many columns.
const DEPTH: usize = 256;
const WIDTH: usize = 4 * PANEL;
/// How far ahead weights are asked for, in values.
const AHEAD: usize = 512;

/// # Safety
/// `values` must be whole for the operands' sizes, and nothing else may touch the output.
pub unsafe fn multiply<T: Stored>(values: &[T], operands: &Operands) {
    macro_rules! part_on {
        ($vector:ty, $features:meta, rows_by_vectors: $rows:literal x $vectors:literal) => {{
            #[$features]
            unsafe fn part<T: Stored>(values: &[T], operands: &Operands, rows: Range<usize>, columns: Range<usize>) {
                // SAFETY: the caller's promise, on a level that the processor has.
                unsafe {
                    match operands.rows {
                        1 => streamed::<$vector, T, 1, { 2 * $vectors }>(values, operands, rows, columns),
                        ..=FEW_ROWS => streamed::<$vector, T, $rows, $vectors>(values, operands, rows, columns),
                        _ => widened::<$vector, T>(values, operands, rows, columns),
                    }
                }
            }
            part as unsafe fn(&[T], &Operands, Range<usize>, Range<usize>)
        }};
    }
    let part = match simd::level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => part_on!(x86::Avx512, target_feature(enable = "avx512f"), rows_by_vectors: 4 x 2),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => part_on!(x86::Avx2, target_feature(enable = "avx2,fma,f16c"), rows_by_vectors: 4 x 2),
        #[cfg(target_arch = "aarch64")]
        Level::Neon => part_on!(arm::Neon, target_feature(enable = "neon"), rows_by_vectors: 4 x 4),
        _ => part_on!(Portable, inline(never), rows_by_vectors: 4 x 4),
    };
    // SAFETY: the caller's promise, and each part of the output is one task's own.
    operands.for_parts(operands.rows, [FEW_ROWS, WIDTH], 2 * DEPTH, &|rows, columns| unsafe {
        part(values, operands, rows, columns)
    });
}

/// The weights of one vector's columns for the first input. Past the last column, it gives the last vector's.
#[inline(always)]
fn strip<V: Vector, T>(values: &[T], operands: &Operands, column: usize) -> *const T {
    let column = column.min((operands.columns - 1) / V::LANES * V::LANES);
    values[column / PANEL * PANEL * operands.depth + column % PANEL..].as_ptr()
}

/// For a few rows, reading the weights takes all the time, so they go straight to registers.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the sums in registers.
unsafe fn streamed<V: Vector, T: Stored, const ROWS: usize, const N: usize>(
    values: &[T],
    operands: &Operands,
    rows: Range<usize>,
    columns: Range<usize>,
) {
    let Operands { x, depth, output, .. } = *operands;
    for column in columns.step_by(N * V::LANES) {
        let strips: [_; N] = std::array::from_fn(|n| strip::<V, T>(values, operands, column + n * V::LANES));
        for rows in blocks(rows.clone(), ROWS) {
            let inputs: [_; ROWS] = std::array::from_fn(|i| x[(rows.start + i).min(rows.end - 1) * depth..].as_ptr());
            // SAFETY: each strip and each row of inputs has `depth` steps, and the caller lends this part of the output.
            unsafe {
                let mut totals = [[V::splat(0.0); N]; ROWS];
                for step in 0..depth {
                    for n in 0..N {
                        let place = strips[n].add(step * PANEL);
                        if (n * V::LANES).is_multiple_of(PANEL) {
                            prefetch(place.wrapping_add(AHEAD));
                        }
                        let weights = T::load::<V>(place);
                        for i in 0..ROWS {
                            totals[i][n] = totals[i][n].add_product(weights, V::splat(*inputs[i].add(step)));
                        }
                    }
                }
                let (bias, first) = (operands.bias.map(<[f32]>::as_ptr), output.0.add(rows.start * operands.columns));
                store(&totals, rows.len(), [column, operands.columns], bias, first);
            }
        }
    }
}

/// For many rows, a block of weights is widened once, and goes to the float32 product.
#[inline(always)]
unsafe fn widened<V: Vector, T: Stored>(values: &[T], operands: &Operands, rows: Range<usize>, columns: Range<usize>) {
    thread_local!(static ROOM: RefCell<Vec<f32>> = RefCell::new(vec![0.0; (DEPTH + 1) * WIDTH]));
    let (room, depth) = (ROOM.with_borrow_mut(|room| aligned(room)), operands.depth);
    let a = Matrix::row_major(operands.x.as_ptr().cast_mut(), operands.rows, depth, depth);
    let c = Matrix::row_major(operands.output.0, operands.rows, operands.columns, operands.columns);
    let base = operands.bias.map_or(Base::Zero, |bias| Base::Bias(Pointer(bias.as_ptr().cast_mut())));
    for steps in blocks(0..depth, DEPTH) {
        for columns in blocks(columns.clone(), WIDTH) {
            let b = Matrix::row_major(room, steps.len(), columns.len(), WIDTH);
            // SAFETY: strips have `depth` steps, the block fits this thread's room, and the caller lends the output.
            unsafe {
                for step in steps.clone() {
                    for across in (0..WIDTH).step_by(V::LANES) {
                        let place = strip::<V, T>(values, operands, columns.start + across).add(step * PANEL);
                        prefetch(place.wrapping_add(AHEAD));
                        T::load::<V>(place).store(b.at(step - steps.start, across));
                    }
                }
                let base = base.skip_columns(columns.start).for_steps(&steps, depth);
                Product { a: a.part(&rows, &steps), b, c: c.part(&rows, &columns), base }.compute();
            }
        }
    }
}
