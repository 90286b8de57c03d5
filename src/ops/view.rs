//! Views: ops that change only the layout, and share their input's memory.

use super::argument::{Value, parse};
use super::prelude::*;
use crate::autograd::add_into;
use crate::tensor::layout::{broadcasts_to, checked_size};
use std::rc::Rc;

/// Picks distinct elements out of any layout of one shape.
pub type Region = Rc<dyn Fn(&Layout) -> Layout>;

/// The elements of `x` in `region`.
pub fn part(x: &Tensor, region: Region) -> Tensor {
    Record::new(&[Some(x)]).rule(x.view(region(x.layout())), move |pass, _| {
        let grad = pass.grad();
        if let Some(sum) = pass.take_gradient_so_far(0)? {
            return add_into(&sum.view(region(sum.layout())), grad).map(|()| sum);
        }
        splice(Array::empty(pass.input_shape(0), grad.dtype(), grad.device())?, 0.into(), grad.into(), region.clone())
    })
}

/// Fills `output` with `base`, and then its `region` with `value`. This and [`part`] are each other's gradients.
pub fn splice(output: Array, base: Operand, value: Operand, region: Region) -> Result<Tensor> {
    let inner = output.view(region(output.layout()));
    if inner.size() < output.size() {
        store(base.input(), &output)?;
    }
    store(value.input(), &inner)?;
    Ok(Record::new(&[base.tensor(), value.tensor()]).rule(output, move |pass, input| {
        let grad = pass.grad();
        match input {
            0 => {
                splice(Array::empty(grad.shape(), grad.dtype(), grad.device())?, grad.into(), 0.into(), region.clone())
            }
            _ => Ok(part(grad, region.clone())),
        }
    }))
}

/// `shape` must hold as many elements as `x`. Copies only where strides cannot express it.
pub fn reshaped(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if x.shape() == shape { Ok(x.clone()) } else { view_as(x, shape) }
}

/// Like [`reshaped`], but always a new tensor, as the user's view ops must give.
fn view_as(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    assert!(checked_size(shape)? == x.size());
    let Some(layout) = x.layout().reshape(shape) else { return view_as(&contiguous_copy(x)?, shape) };
    Ok(Record::new(&[Some(x)]).rule(x.view(layout), |pass, _| reshaped(pass.grad(), pass.input_shape(0))))
}

pub fn transposed(x: &Tensor, a: usize, b: usize) -> Tensor {
    let layout = if a == b { x.layout().clone() } else { x.layout().transpose(a, b) };
    Record::new(&[Some(x)]).rule(x.view(layout), move |pass, _| Ok(transposed(pass.grad(), a, b)))
}

pub fn inverse(order: &[usize]) -> Shape {
    let mut inverse = Shape::from_slice(order);
    order.iter().enumerate().for_each(|(place, &dim)| inverse[dim] = place);
    inverse
}

/// Runs `work` on `x` with its dims in `order`, and puts the result's dims back.
pub fn in_order(x: &Tensor, order: &[usize], work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    Ok(permuted(&work(&permuted(x, order))?, &inverse(order)))
}

pub fn permuted(x: &Tensor, order: &[usize]) -> Tensor {
    let inverse = inverse(order);
    Record::new(&[Some(x)]).rule(x.view(x.layout().permute(order)), move |pass, _| Ok(permuted(pass.grad(), &inverse)))
}

/// `x` with dim `from` at place `to`, and the others in their order.
pub fn moved(x: &Tensor, from: usize, to: usize) -> Tensor {
    let mut order: Shape = (0..x.dims()).filter(|&dim| dim != from).collect();
    order.insert(to, from);
    permuted(x, &order)
}

pub fn expanded(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    ensure!(broadcasts_to(x.shape(), shape), "shape {:?} must broadcast to {shape:?}, and does not", x.shape());
    checked_size(shape)?;
    Ok(passing_gradient(x, x.view(x.layout().expand(shape))))
}

pub fn narrowed(x: &Tensor, dim: usize, start: usize, length: usize) -> Tensor {
    part(x, Rc::new(move |layout| layout.slice(dim, start, length, 1)))
}

pub fn reversed(x: &Tensor, dim: usize) -> Tensor {
    part(x, Rc::new(move |layout| layout.slice(dim, layout.shape[dim].saturating_sub(1), layout.shape[dim], -1)))
}

/// `shape` with the dims in `range` replaced by `sizes`.
pub fn regrouped(shape: &[usize], range: std::ops::Range<usize>, sizes: &[usize]) -> Shape {
    shape[..range.start].iter().chain(sizes).chain(&shape[range.end..]).copied().collect()
}

/// Works out the one size that may be given as -1, or `None` if the sizes cannot hold `count` elements.
fn infer_sizes(sizes: &[i64], count: usize) -> Option<Shape> {
    let known =
        sizes.iter().filter(|&&size| size != -1).try_fold(1usize, |n, &size| n.checked_mul(size.try_into().ok()?))?;
    let missing = match sizes.iter().filter(|&&size| size == -1).count() {
        0 if known == count => 1,
        1 if known > 0 && count.is_multiple_of(known) => count / known,
        _ => return None,
    };
    Some(sizes.iter().map(|&size| size.try_into().unwrap_or(missing)).collect())
}

fn reshape(x: &Tensor, shape: &[i64]) -> Result<Tensor> {
    let Some(shape) = infer_sizes(shape, x.size()) else {
        bail!(
            "needs sizes that hold the {} elements of {:?}, at most one of them -1, got {shape:?}",
            x.size(),
            x.shape()
        );
    };
    view_as(x, &shape)
}

fn unflatten(x: &Tensor, dim: i64, sizes: &[i64]) -> Result<Tensor> {
    let dim = existing_axis(dim, x)?;
    let Some(inferred) = infer_sizes(sizes, x.shape()[dim]).filter(|sizes| !sizes.is_empty()) else {
        bail!("sizes must multiply to {}, the size of dim {dim} of {:?}, got {sizes:?}", x.shape()[dim], x.shape());
    };
    view_as(x, &regrouped(x.shape(), dim..dim + 1, &inferred))
}

pub fn flatten(x: &Tensor, start: i64, end: i64) -> Result<Tensor> {
    let (first, last) = (axis(start, x.dims())?, axis(end, x.dims())?);
    ensure!(first <= last, "startDim must not come after endDim, got {start} and {end}");
    let dims = first..x.dims().min(last + 1);
    reshaped(x, &regrouped(x.shape(), dims.clone(), &[x.shape()[dims].iter().product()]))
}

fn squeeze(x: &Tensor, dims: Option<Vec<i64>>) -> Result<Tensor> {
    let chosen = dims.map(|dims| distinct_axes(&dims, x.dims())).transpose()?;
    let stays = |dim: &usize| x.shape()[*dim] != 1 || chosen.as_ref().is_some_and(|chosen| !chosen.contains(dim));
    view_as(x, &(0..x.dims()).filter(stays).map(|dim| x.shape()[dim]).collect::<Shape>())
}

pub fn unsqueeze(x: &Tensor, dim: i64) -> Result<Tensor> {
    let dim = axis(dim, x.dims() + 1)?;
    view_as(x, &regrouped(x.shape(), dim..dim, &[1]))
}

fn transpose(x: &Tensor, dim0: i64, dim1: i64) -> Result<Tensor> {
    Ok(transposed(x, axis(dim0, x.dims())?, axis(dim1, x.dims())?))
}

fn permute(x: &Tensor, dims: &[i64]) -> Result<Tensor> {
    ensure!(dims.len() == x.dims(), "needs an order for all {} dims of {:?}, got {dims:?}", x.dims(), x.shape());
    Ok(permuted(x, &distinct_axes(dims, x.dims())?))
}

fn expand(x: &Tensor, sizes: &[i64]) -> Result<Tensor> {
    let size = |(dim, &size): (usize, &i64)| match (dim + x.dims()).checked_sub(sizes.len()) {
        Some(own) if size == -1 => Ok(x.shape()[own]),
        _ => usize::try_from(size)
            .map_err(|_| invalid!("sizes must be 0 or more, or -1 for an existing dim, got {sizes:?}")),
    };
    expanded(x, &sizes.iter().enumerate().map(size).collect::<Result<Shape>>()?)
}

fn narrow(x: &Tensor, dim: i64, start: i64, length: usize) -> Result<Tensor> {
    let dim = existing_axis(dim, x)?;
    let size = x.shape()[dim];
    let first = if start == size as i64 { size } else { position(start, size, dim)? };
    ensure!(
        length <= size - first,
        "start plus length must be at most {size}, the size of dim {dim}, got {start} and {length}"
    );
    Ok(narrowed(x, dim, first, length))
}

fn select(x: &Tensor, dim: i64, index: i64) -> Result<Tensor> {
    let dim = existing_axis(dim, x)?;
    let index = position(index, x.shape()[dim], dim)?;
    Ok(part(x, Rc::new(move |layout| layout.select(dim, index))))
}

pub fn diagonal(x: &Tensor, offset: i64, dim1: i64, dim2: i64) -> Result<Tensor> {
    at_least_dims(x, 2)?;
    let [a, b] = distinct_axes(&[dim1, dim2], x.dims())?[..] else { unreachable!() };
    Ok(part(x, diagonal_region(x.shape(), offset, a, b)))
}

/// A diagonal of dims `a` and `b`, which lies along a new last dim.
pub fn diagonal_region(shape: &[usize], offset: i64, a: usize, b: usize) -> Region {
    let skip = |dim: usize, count: i64| shape[dim].min(count.max(0) as usize);
    let (row, column) = (skip(a, offset.saturating_neg()), skip(b, offset));
    let length = (shape[a] - row).min(shape[b] - column);
    Rc::new(move |layout| {
        let square = layout.slice(a, row, length, 1).slice(b, column, length, 1);
        let mut view = square.select(a.max(b), 0).select(a.min(b), 0);
        view.shape.push(length);
        view.strides.push(square.strides[a] + square.strides[b]);
        view
    })
}

/// The region that `slice` and `set` name: for each dim an index, `[start, end, step]`, or nothing for all of it.
pub fn region(shape: &[usize], indices: &[&Value]) -> Result<Region> {
    ensure!(indices.len() <= shape.len(), "needs at most one index for each dim of {shape:?}, got {}", indices.len());
    let mut cuts = Vec::new();
    for (dim, (&index, &size)) in indices.iter().zip(shape).enumerate() {
        match index {
            Value::Absent => {}
            Value::List(range) => {
                ensure!(range.len() <= 3, "a range must be [start, end, step], got {index}");
                let bound = |which: usize, name, default: usize| -> Result<usize> {
                    let is_endless = matches!(range.get(which), Some(Value::Scalar(Scalar::Number(f64::INFINITY))));
                    let given = if is_endless { Some(i64::MAX) } else { parse::<Option<i64>>(range.get(which), name)? };
                    Ok(given.map_or(default, |at| {
                        if at < 0 { at + size as i64 } else { at }.clamp(0, size as i64) as usize
                    }))
                };
                let (start, end) = (bound(0, "start", 0)?, bound(1, "end", size)?);
                let step = parse::<Option<i64>>(range.get(2), "step")?.unwrap_or(1);
                ensure!(step > 0, "step must be 1 or more, got {step}. To reverse a dim use flip");
                cuts.push((dim, start, Some((end.saturating_sub(start).div_ceil(step as usize), step as isize))));
            }
            _ => cuts.push((dim, position(parse(Some(index), "index")?, size, dim)?, None)),
        }
    }
    Ok(Rc::new(move |layout| {
        cuts.iter().rev().fold(layout.clone(), |layout, &(dim, start, range)| match range {
            Some((length, step)) => layout.slice(dim, start, length, step),
            None => layout.select(dim, start),
        })
    }))
}

fn slice(x: &Tensor, indices: &[&Value]) -> Result<Tensor> {
    Ok(part(x, region(x.shape(), indices)?))
}

fn get(x: &Tensor, index: &[i64]) -> Result<f64> {
    ensure!(index.len() == x.dims(), "needs an index for each dim of {:?}, got {index:?}", x.shape());
    let pick =
        |layout: Layout, (dim, &at): (usize, &i64)| position(at, x.shape()[dim], dim).map(|at| layout.select(0, at));
    super::transfer::item(&x.view(index.iter().enumerate().try_fold(x.layout().clone(), pick)?).into())
}

pub const OPS: &[Op] = ops![
    reshape(input, &shape),
    unflatten(input, dim, &sizes),
    flatten(input, start_dim, end_dim),
    squeeze(input, dim),
    unsqueeze(input, dim),
    transpose(input, dim0, dim1),
    permute(input, &dims),
    expand(input, &size),
    narrow(input, dim, start, length),
    select(input, dim, index),
    diagonal(input, offset, dim1, dim2),
    slice(input, &index),
    get(input, &index),
];
