//! Hands large float32 products to Apple's Accelerate, which alone reaches the matrix unit of every Apple chip.

use super::Operands;
use super::matrix::{Matrix, blocks};
use crate::backend::cpu::simd::{self, Level};
use crate::backend::cpu::threads;
use crate::backend::trial::Trials;
use crate::error::Result;
use std::cell::RefCell;
use std::ffi::c_int;

/// Smaller or thinner products stay with our own kernels, which start sooner and stream a weight at full speed.
const LEAST_SIDE: usize = 32;
const LEAST_WORK: usize = 1 << 21;
/// The most sums that wait to be added to an output.
const STAGED: usize = 1 << 20;

const ROW_MAJOR: c_int = 101;
const AS_IT_LIES: c_int = 111;
const TRANSPOSED: c_int = 112;

/// `cblas_sgemm`.
#[rustfmt::skip]
pub type Sgemm = unsafe extern "C" fn(
    order: c_int, a_is: c_int, b_is: c_int, m: c_int, n: c_int, k: c_int,
    alpha: f32, a: *const f32, a_step: c_int, b: *const f32, b_step: c_int, beta: f32, c: *mut f32, c_step: c_int,
);

#[cfg(target_os = "macos")]
#[link(name = "Accelerate", kind = "framework")]
#[rustfmt::skip]
unsafe extern "C" {
    pub fn cblas_sgemm(
        order: c_int, a_is: c_int, b_is: c_int, m: c_int, n: c_int, k: c_int,
        alpha: f32, a: *const f32, a_step: c_int, b: *const f32, b_step: c_int, beta: f32, c: *mut f32, c_step: c_int,
    );
}

thread_local! {
    static TRIALS: Trials = Trials::default();
    static ROOM: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// Computes a float32 product, if it suits. Each order of the operands is first checked against our own kernel.
pub fn multiply(sgemm: Sgemm, operands: &Operands) -> Option<Result<()>> {
    let [a, b, _] = operands.batches::<f32>();
    let sizes = [a.first.rows, a.first.columns, b.first.columns];
    let is_large = sizes.iter().all(|size| (LEAST_SIDE..=c_int::MAX as usize).contains(size))
        && sizes.into_iter().fold(1, usize::saturating_mul) >= LEAST_WORK;
    if !is_large || simd::level() == Level::Portable {
        return None;
    }
    let orders = [order_of(a.first)?, order_of(b.first)?];
    let name = match orders.map(|(order, _)| order == TRANSPOSED) {
        [false, false] => "Accelerate's product a b",
        [false, true] => "Accelerate's product a bᵀ",
        [true, false] => "Accelerate's product aᵀ b",
        [true, true] => "Accelerate's product aᵀ bᵀ",
    };
    let theirs = || {
        // SAFETY: the kernel's contract, and the sizes and steps fit.
        unsafe { compute(sgemm, operands, orders) };
        Ok(())
    };
    let ours = || {
        operands.sum_in_float32::<f32>(None);
        Ok(())
    };
    Some(TRIALS.with(|trials| trials.run(name, &[Some(operands.c)], &theirs, &ours)))
}

/// How BLAS describes the layout, if it can: the order, and the step between lines.
fn order_of(matrix: Matrix) -> Option<(c_int, c_int)> {
    [(AS_IT_LIES, matrix), (TRANSPOSED, matrix.transposed())].into_iter().find_map(|(order, lines)| {
        let fits = lines.column_step == 1 && lines.row_step >= lines.columns as isize;
        Some((order, c_int::try_from(lines.row_step).ok().filter(|_| fits)?))
    })
}

/// `compile` folds additions into products, which must change no bit. So the calls are the same with or without a
/// bias and an accumulation, and those come afterwards.
unsafe fn compute(sgemm: Sgemm, operands: &Operands, [(a_is, a_step), (b_is, b_step)]: [(c_int, c_int); 2]) {
    let ([a, b, c], bias, accumulate) = (operands.batches::<f32>(), operands.bias::<f32, f32>(), operands.accumulate);
    let (rows, depth, columns) = (a.first.rows, a.first.columns, b.first.columns);
    let height = rows.min((STAGED / columns).max(16 * LEAST_SIDE));
    ROOM.with_borrow_mut(|room| {
        room.resize(room.len().max(if accumulate { height * columns } else { 0 }), 0.0);
        for (index, band) in (0..c.count()).flat_map(|index| blocks(0..rows, height).map(move |band| (index, band))) {
            let (a, b, c) = (a.matrix(index).with_rows(&band), b.matrix(index), c.matrix(index).with_rows(&band));
            let sums = if accumulate { Matrix::row_major(room.as_mut_ptr(), c.rows, columns, columns) } else { c };
            let [m, n, k] = [c.rows, columns, depth].map(|size| size as c_int);
            let (a, b, to) = (a.start.0, b.start.0, sums.start.0);
            // SAFETY: the caller's promise, and the room holds a band. With a beta of 0, BLAS does not read the sums.
            unsafe { sgemm(ROW_MAJOR, a_is, b_is, m, n, k, 1.0, a, a_step, b, b_step, 0.0, to, n) };
            if bias.is_none() && !accumulate {
                continue;
            }
            threads::for_ranges(c.rows, (32 << 10) / columns, |rows| {
                for row in rows {
                    // SAFETY: each row is one task's own, and the room lies apart from the output.
                    unsafe {
                        bias.iter().for_each(|bias| add(sums.row(row), bias));
                        if accumulate {
                            add(c.row(row), sums.row(row));
                        }
                    }
                }
            });
        }
    });
}

fn add(values: &mut [f32], terms: &[f32]) {
    values.iter_mut().zip(terms).for_each(|(value, term)| *value += term);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::testing::{Random, array_of, values, with_each_level};
    use crate::tensor::DType::F32;

    /// What BLAS specifies for row-major operands, off by `ERROR`.
    #[rustfmt::skip]
    unsafe extern "C" fn definition<const ERROR: u8>(
        _order: c_int, a_is: c_int, b_is: c_int, m: c_int, n: c_int, k: c_int,
        _alpha: f32, a: *const f32, a_step: c_int, b: *const f32, b_step: c_int, _beta: f32, c: *mut f32, c_step: c_int,
    ) {
        let at = |order, step, i, j| if order == TRANSPOSED { j * step + i } else { i * step + j } as usize;
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            // SAFETY: the caller describes valid operands.
            unsafe {
                let sum: f32 = (0..k).map(|p| *a.add(at(a_is, a_step, i, p)) * *b.add(at(b_is, b_step, p, j))).sum();
                *c.add(at(AS_IT_LIES, c_step, i, j)) = sum + f32::from(ERROR);
            }
        }
    }

    /// Whether `sgemm` passes its trials. Either way, the results must be our own kernel's.
    fn passes(sgemm: Sgemm) -> bool {
        let ([batch, m, k, n], random) = ([2, 1100, 33, 1000], RefCell::new(Random(0)));
        with_each_level(|level| {
            let random = &mut *random.borrow_mut();
            for case in 0..4 {
                let [a, b] = [([m, k], case & 1), ([k, n], case >> 1)].map(|(sizes, turn)| {
                    let padded = random.array(&[batch, sizes[turn], sizes[1 - turn] + 3], F32);
                    padded.view(padded.layout().slice(2, 1, sizes[1 - turn], 1).transpose(1, 1 + turn))
                });
                let (bias, before) = (random.array(&[n], F32), values(&random.array(&[batch, m, n], F32)));
                let [c, expected] = [(); 2].map(|()| array_of(&before, &[batch, m, n], F32));
                let operands =
                    Operands { a: &a, b: &b, bias: (case > 0).then_some(&bias), c: &c, accumulate: case > 1 };
                let Some(outcome) = multiply(sgemm, &operands) else { return assert_eq!(level, Level::Portable) };
                outcome.unwrap();
                Operands { c: &expected, ..operands }.sum_in_float32::<f32>(None);
                assert!(values(&c).iter().zip(values(&expected)).all(|(got, expected)| (got - expected).abs() < 1e-4));
            }
        });
        let verdict = |order| TRIALS.with(|trials| trials.verdict(&format!("Accelerate's product {order}")).unwrap());
        ["a b", "a bᵀ", "aᵀ b", "aᵀ bᵀ"].map(verdict) == [true; 4]
    }

    #[test]
    fn a_right_library_is_used() {
        assert!(passes(definition::<0>));
    }

    #[test]
    fn a_wrong_library_is_turned_off() {
        assert!(!passes(definition::<1>));
    }
}
