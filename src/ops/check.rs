//! Checks that many ops share.

use crate::backend::Array;
use crate::error::{Error, Result};
use crate::tensor::{DType, Scalar, Shape};

/// A dim from 0, where a negative one counts from the end. A 0-d tensor accepts 0 and -1, as in PyTorch.
pub fn axis(dim: i64, dims: usize) -> Result<usize> {
    let count = dims.max(1) as i64;
    ensure!(
        (-count..count).contains(&dim),
        "dim must be from {} to {}, got {dim}, which is out of range",
        -count,
        count - 1
    );
    Ok(dim.rem_euclid(count) as usize)
}

/// Like [`axis`], for an op that cannot take a 0-d tensor.
pub fn existing_axis(dim: i64, x: &Array) -> Result<usize> {
    at_least_dims(x, 1)?;
    axis(dim, x.dims())
}

pub fn distinct_axes(list: &[i64], dims: usize) -> Result<Shape> {
    let mut axes = Shape::new();
    for &dim in list {
        let dim = axis(dim, dims)?;
        ensure!(!axes.contains(&dim), "each dim may be named once, got {list:?}");
        axes.push(dim);
    }
    Ok(axes)
}

/// A position from 0 in a dim of `size`, where a negative one counts from the end.
pub fn position(index: i64, size: usize, dim: usize) -> Result<usize> {
    let count = size as i64;
    if (-count..count).contains(&index) {
        Ok(index.rem_euclid(count) as usize)
    } else {
        Err(out_of_range(index, size, dim))
    }
}

pub fn out_of_range(index: i64, size: usize, dim: usize) -> Error {
    invalid!("index {index} is out of range for dim {dim}, which has size {size}")
}

pub fn at_least_dims(x: &Array, dims: usize) -> Result<()> {
    ensure!(x.dims() >= dims, "needs a tensor of {dims} or more dims, got shape {:?}", x.shape());
    Ok(())
}

pub fn needs_float(x: &Array) -> Result<()> {
    ensure!(x.dtype().is_float(), "needs a float tensor, got {}. Convert it with to('float32')", x.dtype());
    Ok(())
}

pub fn needs_number(dtype: DType) -> Result<()> {
    ensure!(dtype != DType::Bool, "needs a numeric tensor, got bool. Convert it with to()");
    Ok(())
}

pub fn needs_bool(name: &str, x: &Array) -> Result<()> {
    ensure!(x.dtype() == DType::Bool, "{name} must be a bool tensor, got {}", x.dtype());
    Ok(())
}

pub fn same_dtype(a: &Array, b: &Array) -> Result<()> {
    ensure!(a.dtype() == b.dtype(), "dtypes must match, got {} and {}. Convert one with to()", a.dtype(), b.dtype());
    Ok(())
}

pub fn has_shape(name: &str, x: &Array, shape: &[usize]) -> Result<()> {
    ensure!(x.shape() == shape, "{name} must have shape {shape:?}, got {:?}", x.shape());
    Ok(())
}

pub fn fits(value: Scalar, dtype: DType) -> Result<()> {
    ensure!(value.fits(dtype), "needs a value that {dtype} can hold, got {value}");
    Ok(())
}

pub fn probability(name: &str, value: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&value), "{name} must be from 0 to 1, got {value}");
    Ok(())
}

/// `shape` with another size for one dim.
pub fn resized(shape: &[usize], dim: usize, size: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[dim] = size;
    shape
}

/// The gap between 1 and the next number, in the float that `dtype` computes in.
pub fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}
