//! Fourier transforms. A spectrum has a last dim of 2, real then imaginary, which a `dim` argument does not count.
//!
//! A transform is linear, so its gradient is its transpose: the same sums with the angles turned the other way.

use super::argument::choice;
use super::prelude::*;
use super::rearrange::padded;
use super::transfer::widened;
use super::view::{narrowed, regrouped};
use crate::backend::{Routine, Transform};

/// A plan's tables lie outside the pool, where running out of memory would end the process.
const LONGEST: usize = 1 << 27;

choice!(Scaling { Backward = "backward", Forward = "forward", Ortho = "ortho" });

pub const REAL: Transform = Transform::Real { paired: 1.0 };
pub const REAL_INVERSE: Transform = Transform::RealInverse { paired: 1.0 };
pub const COMPLEX: Transform = Transform::Complex { inverse: false };
const COMPLEX_INVERSE: Transform = Transform::Complex { inverse: true };

/// Transforms `dim` of `x`, which holds a signal of `length`, or its spectrum.
pub fn transformed(x: &Tensor, transform: Transform, dim: usize, length: usize, scale: f64) -> Result<Tensor> {
    ensure!(length <= LONGEST, "can transform at most {LONGEST} points, got {length}");
    let (shape, transpose) = match transform {
        Transform::Real { paired } => (
            regrouped(&resized(x.shape(), dim, length / 2 + 1), x.dims()..x.dims(), &[2]),
            Transform::RealInverse { paired: paired / 2.0 },
        ),
        Transform::RealInverse { paired } => {
            (resized(&x.shape()[..x.dims() - 1], dim, length), Transform::Real { paired: paired * 2.0 })
        }
        Transform::Complex { inverse } => (x.shape().into(), Transform::Complex { inverse: !inverse }),
    };
    let (source, output) = (contiguous(&x.detach())?, Array::empty(&shape, x.dtype(), x.device())?);
    let lanes = |x: &Array| {
        let shape = [x.shape()[..dim].iter().product(), x.shape()[dim], x.shape()[dim + 1..].iter().product()];
        x.view(Layout { offset: x.layout().offset, ..Layout::contiguous(&shape) })
    };
    let kernel = Kernel::Host(Routine::Fourier { transform, scale });
    dispatch(&kernel, &[(&lanes(&source)).into()], &[Some(&lanes(&output))])?;
    Ok(Record::new(&[Some(x)]).rule(output, move |pass, _| transformed(pass.grad(), transpose, dim, length, scale)))
}

/// `x` cut, or padded with zeros, to `length` in `dim`.
pub fn fitted(x: &Tensor, dim: usize, length: usize) -> Result<Tensor> {
    match length.checked_sub(x.shape()[dim]) {
        Some(0) => Ok(x.clone()),
        Some(missing) => padded(x, vec![(dim, 0, missing)], Scalar::Int(0)),
        None => Ok(narrowed(x, dim, 0, length)),
    }
}

pub fn needs_spectrum(x: &Array) -> Result<()> {
    ensure!(
        x.dims() >= 2 && x.shape()[x.dims() - 1] == 2,
        "needs complex values, as a last dim of 2 that holds real and imaginary parts, got shape {:?}. \
         For a real x, pass stack([x, zerosLike(x)], -1)",
        x.shape()
    );
    Ok(())
}

/// Takes the last of `dims` by `transform`, and the others by the complex transform of its direction.
fn over_dims(
    x: &Tensor,
    transform: Transform,
    lengths: Option<Vec<i64>>,
    dims: &[i64],
    scaling: Scaling,
) -> Result<Tensor> {
    if transform == REAL {
        at_least_dims(x, 1)?
    } else {
        needs_spectrum(x)?
    }
    let dims = distinct_axes(dims, x.dims() - usize::from(transform != REAL))?;
    let lengths = lengths.unwrap_or_else(|| vec![-1; dims.len()]);
    ensure!(
        !dims.is_empty() && lengths.len() == dims.len(),
        "needs a size for each of one or more dims, got {lengths:?}"
    );
    let is_inverse = [REAL_INVERSE, COMPLEX_INVERSE].contains(&transform);
    let along = |x: Tensor, nth: usize| {
        let (dim, complex) = (dims[nth], Transform::Complex { inverse: is_inverse });
        let (transform, size) = (if nth == dims.len() - 1 { transform } else { complex }, x.shape()[dim] as i64);
        let length = match lengths[nth] {
            -1 if transform == REAL_INVERSE => 2 * (size - 1),
            -1 => size,
            given => given,
        };
        ensure!(length > 0, "needs a signal of 1 or more points, got {length} for dim {dim}");
        let length = length as usize;
        let scale = match (scaling, is_inverse) {
            (Scaling::Ortho, _) => (length as f64).sqrt().recip(),
            (Scaling::Backward, true) | (Scaling::Forward, false) => (length as f64).recip(),
            _ => 1.0,
        };
        let x = fitted(&x, dim, if transform == REAL_INVERSE { length / 2 + 1 } else { length })?;
        transformed(&x, transform, dim, length, scale)
    };
    // The real transform is the one beside the real signal.
    widened(&cast(x, x.dtype().or_float())?, |x| match is_inverse {
        true => (0..dims.len()).try_fold(x.clone(), along),
        false => (0..dims.len()).rev().try_fold(x.clone(), along),
    })
}

/// Defines each transform's op over one dim, and its op over several.
macro_rules! transforms {
    ($($one:ident, $several:ident: $transform:expr;)+) => {
        $(fn $one(x: &Tensor, length: Option<usize>, dim: i64, scaling: Scaling) -> Result<Tensor> {
            over_dims(x, $transform, length.map(|length| vec![length as i64]), &[dim], scaling)
        }

        fn $several(x: &Tensor, lengths: Option<Vec<i64>>, dims: &[i64], scaling: Scaling) -> Result<Tensor> {
            over_dims(x, $transform, lengths, dims, scaling)
        })+

        pub const OPS: &[Op] = ops![$(
            #[autocast(Float32)] $one(input, n, dim, norm),
            #[autocast(Float32)] $several(input, s, &dim, norm),
        )+];
    };
}

transforms! {
    rfft, rfft2: REAL;
    irfft, irfft2: REAL_INVERSE;
    fft, fft2: COMPLEX;
    ifft, ifft2: COMPLEX_INVERSE;
}
