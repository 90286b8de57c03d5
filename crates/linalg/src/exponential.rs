//! The exponential of a matrix: halve it until its series converges quickly, and square the sum as many times.

use crate::batch::{column, column_mut, filled};
use crate::{Cause, Real};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

fn multiply<T: Real>(size: usize, a: &[T], b: &[T], accumulation: Accum, out: &mut [T]) {
    let [a, b] = [a, b].map(|x| MatRef::from_column_major_slice(x, size, size));
    matmul(MatMut::from_column_major_slice_mut(out, size, size), accumulation, a, b, T::one(), Par::Seq);
}

pub fn exp<T: Real>(a: MatRef<T>, [mut out, ..]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (size, length) = (a.nrows(), a.nrows() * a.nrows());
    let sums = (0..size).map(|j| column(a, j).iter().map(|&value| Into::<f64>::into(value).abs()).sum::<f64>());
    let norm = sums.fold(0.0, |norm, sum| if sum > norm || sum.is_nan() { sum } else { norm });
    if !norm.is_finite() {
        out.fill(T::rounded(f64::NAN));
        return Ok(());
    }
    let halvings = (norm.log2() - T::SERIES_REACH.log2()).ceil().max(0.0);
    let shrink = (-halvings).exp2();

    let mut memory = filled(6 * length, T::zero())?;
    let mut matrices = memory.chunks_exact_mut(length);
    let [first, second, third, fourth, mut sum, mut next] = [(); 6].map(|()| matrices.next().expect("there are six"));
    for (j, to) in first.chunks_exact_mut(size).enumerate() {
        to.iter_mut().zip(column(a, j)).for_each(|(to, &value)| *to = T::rounded(Into::<f64>::into(value) * shrink));
    }
    multiply(size, first, first, Accum::Replace, second);
    multiply(size, second, first, Accum::Replace, third);
    multiply(size, second, second, Accum::Replace, fourth);

    // Horner's rule in the fourth power, four terms at a time, sums 17 terms with three more products.
    let coefficient = |power: usize| T::rounded((1..=power).fold(1.0, |term, factor| term / factor as f64));
    for power in [12, 8, 4, 0] {
        let c = [0, 1, 2, 3].map(|step| coefficient(power + step));
        let last = if power == 12 { coefficient(16) } else { T::zero() };
        for (to, (((&x1, &x2), &x3), &x4)) in next.iter_mut().zip(first.iter().zip(&*second).zip(&*third).zip(&*fourth))
        {
            *to = last * x4 + c[3] * x3 + c[2] * x2 + c[1] * x1;
        }
        next.iter_mut().step_by(size + 1).for_each(|diagonal| *diagonal += c[0]);
        if power < 12 {
            multiply(size, sum, fourth, Accum::Add, next);
        }
        std::mem::swap(&mut sum, &mut next);
    }
    for _ in 0..halvings as usize {
        multiply(size, sum, sum, Accum::Replace, next);
        std::mem::swap(&mut sum, &mut next);
    }
    sum.chunks_exact(size).enumerate().for_each(|(j, from)| column_mut(&mut out, j).copy_from_slice(from));
    Ok(())
}
