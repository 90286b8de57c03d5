//! Copies: to another layout, dtype or device, and to the host.

use super::prelude::*;
use super::registry::Written;
use crate::backend::Map;
use crate::tensor::Element;
use crate::{program, with_element};

/// Stores `source`, broadcast and converted, in `target`. Nothing is recorded, and no version changes.
pub fn store(source: Input, target: &Array) -> Result<()> {
    let (source, compute) = match source {
        Input::Array(array) => (source, array.dtype().compute()),
        // Converted here, it needs no float64 on the device.
        Input::Scalar(value) if !target.dtype().is_float() => {
            (Input::Scalar(Scalar::Int(with_element!(target.dtype(), T => value.to::<T>().cast()))), DType::I64)
        }
        _ => (source, target.dtype().compute()),
    };
    dispatch(&Kernel::Map(Map::new(program!(|x| [x.into()]), compute)), &[source], &[Some(target)])
}

/// A copy of `x` in a dense `layout`. The engine converts the gradient back.
fn copy(x: &Tensor, layout: Layout, dtype: DType) -> Result<Tensor> {
    let output = Array::with_layout(layout, dtype, x.device())?;
    store(Input::Array(x), &output)?;
    Ok(passing_gradient(x, output))
}

/// Records `output` as holding the same values as `x`.
pub fn passing_gradient(x: &Tensor, output: Array) -> Tensor {
    Record::new(&[Some(x)]).rule(output, |pass, _| Ok(pass.grad().clone()))
}

pub fn dense_like(x: &Array) -> Layout {
    Layout::dense(x.shape(), x.layout().memory_order().into_iter())
}

pub fn clone(x: &Tensor) -> Result<Tensor> {
    copy(x, dense_like(x), x.dtype())
}

pub fn contiguous_copy(x: &Tensor) -> Result<Tensor> {
    copy(x, Layout::contiguous(x.shape()), x.dtype())
}

pub fn contiguous(x: &Tensor) -> Result<Tensor> {
    if x.layout().is_contiguous() { Ok(x.clone()) } else { contiguous_copy(x) }
}

pub fn cast(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype { Ok(x.clone()) } else { copy(x, dense_like(x), dtype) }
}

/// Runs `work` on 16-bit floats in float32, so that only its result is rounded.
pub fn widened(x: &Tensor, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if x.dtype().is_half() { cast(&work(&cast(x, DType::F32)?)?, x.dtype()) } else { work(x) }
}

pub fn convert(x: &Tensor, device: &Device, dtype: DType) -> Result<Tensor> {
    // Widening comes after a move, which carries fewer bytes and needs no float64 on the device that it leaves.
    if x.device() != device && dtype.bytes() > x.dtype().bytes() && device.backend().widest_float() == DType::F64 {
        return cast(&convert(x, device, x.dtype())?, dtype);
    }
    let x = cast(x, dtype)?;
    if x.device() == device {
        return Ok(x);
    }
    let mut bytes = host_vec(x.size() * dtype.bytes())?;
    contiguous(&x.detach())?.read_bytes(&mut bytes)?;
    Ok(passing_gradient(&x, Array::from_bytes(&bytes, x.shape(), dtype, device)?))
}

fn to(x: &Tensor, device: Option<Device>, dtype: Option<DType>) -> Result<Tensor> {
    convert(x, device.as_ref().unwrap_or(x.device()), dtype.unwrap_or(x.dtype()))
}

fn hot_swap_device(x: &Tensor, device: Option<Device>, dtype: Option<DType>) -> Result<Written> {
    let moved = to(x, device, dtype)?;
    let keeps_place = moved.is(x) || !x.is_leaf();
    Ok(Written(if keeps_place { moved } else { x.succeeded_by(moved.array().clone())? }))
}

/// Zeros on the host, or an error where `vec!` would abort the process.
pub fn host_vec<T: Element>(length: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    ensure!(values.try_reserve_exact(length).is_ok(), "out of memory on the host: needs room for {length} values");
    values.resize(length, T::zeroed());
    Ok(values)
}

/// The values in row-major order, converted to `T`.
pub fn to_vec<T: Element>(x: &Tensor) -> Result<Vec<T>> {
    with_element!(x.dtype(), Stored => {
        let mut stored = host_vec::<Stored>(x.size())?;
        contiguous(&x.detach())?.read_bytes(bytemuck::cast_slice_mut(&mut stored))?;
        Ok(stored.into_iter().map(Element::cast).collect())
    })
}

pub fn item(x: &Tensor) -> Result<f64> {
    ensure!(x.size() == 1, "needs a tensor of one element, got shape {:?}", x.shape());
    if x.dtype() != DType::I64 {
        return Ok(to_vec(x)?[0]);
    }
    let value = to_vec::<i64>(x)?[0];
    ensure!(value as f64 as i128 == value.into(), "a JS number cannot hold {value} exactly. Use toTypedArray()");
    Ok(value as f64)
}

fn detach(x: &Tensor) -> Result<Tensor> {
    Ok(x.detach())
}

/// What `tensor(other)` makes: a copy that is off the tape.
fn copy_of(x: &Tensor, device: Option<Device>, dtype: Option<DType>) -> Result<Tensor> {
    let converted = to(&x.detach(), device, dtype)?;
    if converted.shares_storage(x) { contiguous_copy(&converted) } else { contiguous(&converted) }
}

pub const OPS: &[Op] = ops![
    clone(input),
    contiguous(input),
    detach(input),
    item(input),
    to(input, device, dtype),
    hot_swap_device(input, device, dtype),
    copy_of(data, device, dtype),
];
