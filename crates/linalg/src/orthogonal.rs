//! Factorisations with an orthogonal factor.
//!
//! They work in float64, except on large matrices that need no QR. faer's QR takes a column for dependent within
//! `16 * rows` roundings, which in float32 would throw away most of a tall matrix's digits.

use crate::batch::{column, column_mut, workspace};
use crate::{Cause, Real};
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch;
use faer::linalg::householder::apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect;
use faer::linalg::matmul::matmul;
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Accum, Conj, Mat, MatMut, MatRef, Par, Spec};

/// From this size on, float32 saves time, and so does dividing a problem in halves.
const LARGE: usize = 32;

fn zeros<W: Real>((rows, columns): (usize, usize)) -> Result<Mat<W>, Cause> {
    let mut zeros = Mat::new();
    zeros.try_reserve(rows, columns).map_err(|_| Cause::OutOfMemory)?;
    zeros.resize_with(rows, columns, |_, _| W::zero());
    Ok(zeros)
}

/// `a`, or its lower triangle, in the type to work in, and a power of two that it was divided by so that no square
/// overflows. faer's iterations are given finite numbers only.
fn normalised<T: Real, W: Real>(a: MatRef<T>, only_lower: bool) -> Result<(Mat<W>, f64), Cause> {
    let read = |j: usize| column(a, j)[if only_lower { j } else { 0 }..].iter().map(|&value| Into::<f64>::into(value));
    // Without its sign, a float's bits rise with it, and NaN's are highest.
    let largest = f64::from_bits((0..a.ncols()).flat_map(read).fold(0, |bits, value| bits.max(value.abs().to_bits())));
    if !largest.is_finite() {
        return Err(Cause::NotFinite);
    }
    let scale = if largest == 0.0 { 1.0 } else { largest.log2().floor().clamp(-1000.0, 1000.0).exp2() };
    let (mut scaled, shrink) = (zeros(a.shape())?, scale.recip());
    for j in 0..a.ncols() {
        let kept = &mut scaled.col_as_slice_mut(j)[if only_lower { j } else { 0 }..];
        kept.iter_mut().zip(read(j)).for_each(|(to, value)| *to = W::rounded(value * shrink));
    }
    Ok((scaled, scale))
}

fn store<T: Real, W: Real>(from: &Mat<W>, scale: f64, mut to: MatMut<T>) {
    for j in 0..to.ncols() {
        let pairs = column_mut(&mut to, j).iter_mut().zip(from.col_as_slice(j));
        pairs.for_each(|(to, &value)| *to = T::rounded(Into::<f64>::into(value) * scale));
    }
}

pub fn qr<T: Real>(a: MatRef<T>, [mut r, mut q, _]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (mut factors, scale) = match normalised::<T, f64>(a, false) {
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

pub fn eigh<T: Real>(a: MatRef<T>, outputs: [MatMut<T>; 3]) -> Result<(), Cause> {
    if a.nrows() > LARGE { eigh_in::<T, T>(a, outputs) } else { eigh_in::<T, f64>(a, outputs) }
}

fn eigh_in<T: Real, W: Real>(a: MatRef<T>, [values, vectors, _]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (a, scale) = normalised::<T, W>(a, true)?;
    let (mut s, mut u, has_vectors) = (zeros(values.shape())?, zeros(vectors.shape())?, vectors.ncols() > 0);
    let wanted = if has_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let mut memory = workspace(self_adjoint_evd_scratch::<W>(a.nrows(), wanted, Par::Seq, Default::default()))?;
    let (diagonal, stack) = (s.col_mut(0).as_diagonal_mut(), MemStack::new(&mut memory));
    self_adjoint_evd(a.as_ref(), diagonal, has_vectors.then(|| u.as_mut()), Par::Seq, stack, Default::default())
        .map_err(|_| Cause::NoConvergence)?;
    store(&s, scale, values);
    store(&u, 1.0, vectors);
    Ok(())
}

pub fn svd<T: Real>(a: MatRef<T>, outputs: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (short, long) = (a.nrows().min(a.ncols()), a.nrows().max(a.ncols()));
    let starts_with_qr = long as f64 / short as f64 > Spec::<SvdParams, T>::default().config.qr_ratio_threshold;
    if short > LARGE && !starts_with_qr { svd_in::<T, T>(a, outputs) } else { svd_in::<T, f64>(a, outputs) }
}

/// Dividing the problem is several times quicker than iterating, but faer's way loses most of the digits for about
/// one sparse matrix in a hundred. So its result is checked, which takes the vectors.
fn svd_in<T: Real, W: Real>(a: MatRef<T>, [values, left, right]: [MatMut<T>; 3]) -> Result<(), Cause> {
    let (a, scale) = normalised::<T, W>(a, false)?;
    let mut factors = [zeros(values.shape())?, zeros(left.shape())?, zeros(right.shape())?];
    let divides = values.nrows() > LARGE && left.ncols() > 0;
    if !(divides && factor(&a, &mut factors, LARGE).is_ok() && is_accurate(&a, &factors)) {
        factor(&a, &mut factors, usize::MAX)?;
    }
    store(&factors[0], scale, values);
    store(&factors[1], 1.0, left);
    store(&factors[2], 1.0, right);
    Ok(())
}

fn factor<W: Real>(a: &Mat<W>, [s, u, v]: &mut [Mat<W>; 3], divide_from: usize) -> Result<(), Cause> {
    let mut settings = Spec::<SvdParams, W>::default();
    settings.config.recursion_threshold = divide_from;
    let wanted = |vectors: &Mat<W>| match vectors.ncols() {
        0 => ComputeSvdVectors::No,
        count if count == s.nrows() => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    let mut memory = workspace(svd::svd_scratch::<W>(a.nrows(), a.ncols(), wanted(u), wanted(v), Par::Seq, settings))?;
    let [u, v] = [u, v].map(|vectors| (vectors.ncols() > 0).then(|| vectors.as_mut()));
    svd::svd(a.as_ref(), s.col_mut(0).as_diagonal_mut(), u, v, Par::Seq, MemStack::new(&mut memory), settings)
        .map_err(|_| Cause::NoConvergence)
}

/// Whether `A V = U S`, `Uᵀ U = I` and `Vᵀ V = I` hold within rounding, when applied to one irregular vector.
fn is_accurate<W: Real>(a: &Mat<W>, [s, u, v]: &[Mat<W>; 3]) -> bool {
    let count = s.nrows();
    let times = |a: MatRef<W>, x: &Mat<W>| {
        let mut product = Mat::zeros(a.nrows(), 1);
        matmul(product.as_mut(), Accum::Replace, a, x.as_ref(), W::one(), Par::Seq);
        product
    };
    let agree = |x: &Mat<W>, y: &Mat<W>, size: f64| {
        let allowed = 32.0 * W::GAP * (count as f64).sqrt() * size;
        (0..x.nrows()).all(|i| Into::<f64>::into(x[(i, 0)] - y[(i, 0)]).abs() <= allowed)
    };
    let x = Mat::from_fn(count, 1, |i, _| W::rounded((1.0 + 0.5 * (i as f64).sin()).copysign(((i * i) as f64).sin())));
    let scaled = Mat::from_fn(count, 1, |i, _| s[(i, 0)] * x[(i, 0)]);
    let [u, v] = [u, v].map(|vectors| vectors.subcols(0, count));
    agree(&times(a.as_ref(), &times(v, &x)), &times(u, &scaled), s[(0, 0)].into())
        && [u, v].into_iter().all(|vectors| agree(&times(vectors.transpose(), &times(vectors, &x)), &x, 1.0))
}
