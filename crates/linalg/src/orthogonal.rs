//! Factorisations with an orthogonal factor. They work in float64: faer's QR takes a column for dependent within
//! `16 * rows` roundings, which in float32 would throw away most of a tall matrix's digits.

use crate::batch::{column, column_mut, workspace};
use crate::{Cause, Real};
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch;
use faer::linalg::householder::apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect;
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{Conj, Mat, MatMut, MatRef, Par};

fn zeros((rows, columns): (usize, usize)) -> Result<Mat<f64>, Cause> {
    let mut zeros = Mat::new();
    zeros.try_reserve(rows, columns).map_err(|_| Cause::OutOfMemory)?;
    zeros.resize_with(rows, columns, |_, _| 0.0);
    Ok(zeros)
}

/// `a`, or its lower triangle, in float64, and a power of two that it was divided by so that no square overflows.
/// faer's iterations are given finite numbers only.
fn normalised<T: Real>(a: MatRef<T>, only_lower: bool) -> Result<(Mat<f64>, f64), Cause> {
    let read = |j: usize| column(a, j)[if only_lower { j } else { 0 }..].iter().map(|&value| Into::<f64>::into(value));
    // Without its sign, a float's bits rise with it, and NaN's are highest.
    let largest = f64::from_bits((0..a.ncols()).flat_map(read).fold(0, |bits, value| bits.max(value.abs().to_bits())));
    if !largest.is_finite() {
        return Err(Cause::NotFinite);
    }
    let scale = if largest == 0.0 { 1.0 } else { largest.log2().floor().clamp(-1000.0, 1000.0).exp2() };
    let (mut wide, shrink) = (zeros(a.shape())?, scale.recip());
    for j in 0..a.ncols() {
        let kept = &mut wide.col_as_slice_mut(j)[if only_lower { j } else { 0 }..];
        kept.iter_mut().zip(read(j)).for_each(|(to, value)| *to = value * shrink);
    }
    Ok((wide, scale))
}

fn store<T: Real>(from: &Mat<f64>, scale: f64, mut to: MatMut<T>) {
    for j in 0..to.ncols() {
        column_mut(&mut to, j)
            .iter_mut()
            .zip(from.col_as_slice(j))
            .for_each(|(to, value)| *to = T::rounded(value * scale));
    }
}

pub fn qr<T: Real>(a: MatRef<T>, [mut r, mut q, _]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (mut factors, scale) = match normalised(a, false) {
        Err(Cause::NotFinite) => {
            r.fill(T::rounded(f64::NAN));
            q.fill(T::rounded(f64::NAN));
            return Ok(());
        }
        other => other?,
    };
    let ((rows, columns), size) = (a.shape(), a.nrows().min(a.ncols()));
    let block = recommended_block_size::<f64>(rows, columns);
    let (mut coefficients, mut basis) = (zeros((block, size))?, zeros(q.shape())?);
    let needs = qr_in_place_scratch::<f64>(rows, columns, block, Par::Seq, Default::default());
    let mut memory = workspace(needs.or(reflect_scratch::<f64>(rows, block, q.ncols())))?;
    let stack = MemStack::new(&mut memory);
    qr_in_place(factors.as_mut(), coefficients.as_mut(), Par::Seq, stack, Default::default());
    if q.ncols() > 0 {
        basis.diagonal_mut().fill(1.0);
        reflect(factors.subcols(0, size), coefficients.as_ref(), Conj::No, basis.as_mut(), Par::Seq, stack);
        store(&basis, 1.0, q);
    }
    // The reflections lie below the diagonal.
    (0..size).for_each(|j| factors.col_as_slice_mut(j)[j + 1..].fill(0.0));
    store(&factors, scale, r);
    Ok(())
}

pub fn eigh<T: Real>(a: MatRef<T>, [values, vectors, _]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (a, scale) = normalised(a, true)?;
    let (mut s, mut u, has_vectors) = (zeros(values.shape())?, zeros(vectors.shape())?, vectors.ncols() > 0);
    let wanted = if has_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let mut memory = workspace(self_adjoint_evd_scratch::<f64>(a.nrows(), wanted, Par::Seq, Default::default()))?;
    let (diagonal, stack) = (s.col_mut(0).as_diagonal_mut(), MemStack::new(&mut memory));
    self_adjoint_evd(a.as_ref(), diagonal, has_vectors.then(|| u.as_mut()), Par::Seq, stack, Default::default())
        .map_err(|_| Cause::NoConvergence)?;
    store(&s, scale, values);
    store(&u, 1.0, vectors);
    Ok(())
}

pub fn svd<T: Real>(a: MatRef<T>, [values, left, right]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (a, scale) = normalised(a, false)?;
    let (mut s, mut u, mut v) = (zeros(values.shape())?, zeros(left.shape())?, zeros(right.shape())?);
    let wanted = |vectors: &Mat<f64>| match vectors.ncols() {
        0 => ComputeSvdVectors::No,
        count if count == values.nrows() => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    let needs = svd::svd_scratch::<f64>(a.nrows(), a.ncols(), wanted(&u), wanted(&v), Par::Seq, Default::default());
    let mut memory = workspace(needs)?;
    let [for_u, for_v] = [&mut u, &mut v].map(|vectors| (vectors.ncols() > 0).then(|| vectors.as_mut()));
    let (diagonal, stack) = (s.col_mut(0).as_diagonal_mut(), MemStack::new(&mut memory));
    svd::svd(a.as_ref(), diagonal, for_u, for_v, Par::Seq, stack, Default::default())
        .map_err(|_| Cause::NoConvergence)?;
    store(&s, scale, values);
    store(&u, 1.0, left);
    store(&v, 1.0, right);
    Ok(())
}
