//! The little arithmetic that backward itself does on gradients. Under `createGraph` it is recorded like any op.

use super::copy::{clone, dense_like, passing_gradient, to_vec};
use super::{Record, Tensor};
use crate::backend::{Array, Input, Kernel, Map, ReduceOp, dispatch};
use crate::error::Result;
use crate::program;
use crate::tensor::{DType, Layout, Shape};

/// The sum of two tensors of one shape and dtype.
pub(super) fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let output = Array::with_layout(dense_like(a), a.dtype(), a.device())?;
    add_arrays(a, b, &output)?;
    Ok(Record::new(&[Some(a), Some(b)]).rule(output, |pass, _| Ok(pass.grad().clone())))
}

pub fn add_into(total: &Array, term: &Tensor) -> Result<()> {
    let term = apart_from(total, term)?;
    total.storage().bump_version();
    add_arrays(total, &term, total)
}

fn add_arrays(a: &Array, b: &Array, output: &Array) -> Result<()> {
    let map = Map::new(program!(|a, b| [a + b]), output.dtype().compute());
    dispatch(&Kernel::Map(map), &[a.into(), b.into()], &[Some(output)])
}

/// `source`, or a copy of it if writing `target` could change an element before it is read.
pub fn apart_from(target: &Array, source: &Tensor) -> Result<Tensor> {
    let may_overlap = source.shares_storage(target) && source.layout() != target.layout();
    if may_overlap { clone(&source.detach()) } else { Ok(source.clone()) }
}

/// Undoes a broadcast from `shape`.
pub(super) fn sum_to_shape(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let added = x.dims().saturating_sub(shape.len());
    let was_broadcast = |dim: &usize| x.shape()[*dim] != 1 && (*dim < added || shape[dim - added] == 1);
    let kept: Shape = (0..x.dims()).map(|dim| if was_broadcast(&dim) { 1 } else { x.shape()[dim] }).collect();
    let dims = (0..x.dims()).filter(was_broadcast).map(|dim| 1 << dim).sum();
    let mut sums = x.array().clone();
    if dims != 0 {
        sums = Array::empty(&kept, x.dtype(), x.device())?;
        let map = Map::new(program!(|x| [x.into()]), x.dtype().compute());
        dispatch(&Kernel::Reduce { map, op: ReduceOp::Sum, dims }, &[Input::Array(x)], &[Some(&sums)])?;
    }
    Ok(Record::new(&[Some(x)]).rule(sums.view(regrouped(&sums, shape)), move |pass, _| {
        let grad = pass.grad();
        Ok(passing_gradient(grad, grad.view(regrouped(grad, &kept).expand(pass.input_shape(0)))))
    }))
}

fn regrouped(x: &Array, shape: &[usize]) -> Layout {
    x.layout().reshape(shape).expect("the shapes differ only in dims of size 1")
}

pub fn has_nan(x: &Tensor) -> Result<bool> {
    if !x.dtype().is_float() {
        return Ok(false);
    }
    let found = Array::empty(&vec![1; x.dims()], DType::Bool, x.device())?;
    let map = Map::new(program!(|x| [x.is_nan()]), x.dtype().compute());
    dispatch(&Kernel::Reduce { map, op: ReduceOp::Sum, dims: u64::MAX }, &[Input::Array(x)], &[Some(&found)])?;
    Ok(to_vec::<u8>(&found.into())?[0] != 0)
}
