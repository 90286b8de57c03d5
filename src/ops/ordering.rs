//! Running sums and products, and sorting. Their kernels work along the last dim.

use super::elementwise::mul;
use super::indexing::gather;
use super::prelude::*;
use super::rearrange::padded;
use super::reduce::accumulated;
use super::view::{narrowed, reversed};
use crate::backend::ReduceOp;

/// Runs `work` on `x` with `dim` moved last, and moves it back. A 0-d tensor is a row of one.
pub fn along(x: &Tensor, dim: usize, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match x.dims().checked_sub(1) {
        None => reshaped(&work(&reshaped(x, &[1])?)?, &[]),
        Some(last) if last == dim => work(x),
        Some(last) => contiguous(&transposed(&work(&transposed(x, dim, last))?, dim, last)),
    }
}

pub fn kernel_input(x: &Tensor) -> Result<Tensor> {
    contiguous(&cast(&x.detach(), x.dtype().compute())?)
}

fn scan(op: ReduceOp, rows: &Tensor) -> Result<Array> {
    let input = kernel_input(rows)?;
    let output = Array::empty(input.shape(), input.dtype(), input.device())?;
    dispatch(&Kernel::Scan { op }, &[Input::Array(&input)], &[Some(&output)])?;
    Ok(cast(&output.into(), accumulated(rows.dtype()))?.array().clone())
}

pub fn cumsum(x: &Tensor, dim: i64) -> Result<Tensor> {
    along(x, axis(dim, x.dims())?, |rows| {
        let last = rows.dims() - 1;
        Ok(Record::new(&[Some(rows)]).rule(scan(ReduceOp::Sum, rows)?, move |pass, _| {
            Ok(reversed(&cumsum(&reversed(pass.grad(), last), -1)?, last))
        }))
    })
}

/// The rows moved `by` places towards their end, or for a negative `by` their start, with `fill` coming in.
fn shifted(rows: &Tensor, by: isize, fill: i64) -> Result<Tensor> {
    let (last, length) = (rows.dims() - 1, rows.shape()[rows.dims() - 1]);
    let (before, after) = (by.max(0).unsigned_abs().min(length), by.min(0).unsigned_abs().min(length));
    padded(&narrowed(rows, last, after, length - before - after), vec![(last, before, after)], Scalar::Int(fill))
}

/// For each element, the product of those before it in its row.
pub fn products_before(rows: &Tensor) -> Result<Tensor> {
    cumprod(&shifted(rows, 1, 1)?, -1)
}

fn cumprod(x: &Tensor, dim: i64) -> Result<Tensor> {
    along(x, axis(dim, x.dims())?, |rows| {
        Ok(Record::new(&[Some(rows)]).save_inputs([0]).rule(scan(ReduceOp::Product, rows)?, |pass, _| {
            // The gradient is products_before(x) * s, where s[i] = g[i] + x[i + 1] * s[i + 1].
            // Doubling the reach of each step solves that without dividing, so zeros need no special case.
            let rows = &pass.input(0)?;
            let (mut s, mut factor, mut reach) = (pass.grad().clone(), shifted(rows, -1, 0)?, 1);
            while reach < rows.shape()[rows.dims() - 1] as isize {
                s = compute!(Typing::FloatOnly, [&s, &factor, &shifted(&s, -reach, 0)?], |s, factor, far| s + factor
                    * far)?;
                factor = mul(&factor, &shifted(&factor, -reach, 0)?)?;
                reach *= 2;
            }
            mul(&products_before(rows)?, &s)
        }))
    })
}

/// The first `count` of the positions that sort `dim`.
pub fn sorted_positions(x: &Tensor, dim: usize, descending: bool, count: usize) -> Result<Tensor> {
    along(&x.detach(), dim, |rows| {
        let output = Array::empty(&resized(rows.shape(), rows.dims() - 1, count), DType::I64, rows.device())?;
        dispatch(&Kernel::Sort { descending }, &[kernel_input(rows)?.array().into()], &[Some(&output)])?;
        Ok(output.into())
    })
}

fn argsort(x: &Tensor, dim: i64, descending: bool) -> Result<Tensor> {
    let dim = axis(dim, x.dims())?;
    sorted_positions(x, dim, descending, x.shape().get(dim).copied().unwrap_or(1))
}

fn sort(x: &Tensor, dim: i64, descending: bool) -> Result<Vec<Tensor>> {
    let indices = argsort(x, dim, descending)?;
    Ok(vec![gather(x, dim, &indices)?, indices])
}

fn topk(x: &Tensor, k: usize, dim: i64, largest: bool) -> Result<Vec<Tensor>> {
    let along = axis(dim, x.dims())?;
    let size = x.shape().get(along).copied().unwrap_or(1);
    ensure!(k <= size, "k must be at most {size}, the size of dim {along} of {:?}, got {k}", x.shape());
    let indices = sorted_positions(x, along, largest, if x.dims() == 0 { 1 } else { k })?;
    Ok(vec![gather(x, dim, &indices)?, indices])
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    cumsum(input, dim),
    #[autocast(Float32)]
    cumprod(input, dim),
    argsort(input, dim, descending),
    sort(input, dim, descending),
    topk(input, k, dim, largest),
];
