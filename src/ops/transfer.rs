//! Ops that move a tensor to another layout, dtype or device, or read it. `autograd::copy` does the copying.

use super::definition::Written;
use super::prelude::*;

/// Runs `work` on 16-bit floats in float32, so that only its result is rounded.
pub fn widened(x: &Tensor, work: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if x.dtype().is_half() { cast(&work(&cast(x, DType::F32)?)?, x.dtype()) } else { work(x) }
}

fn to(x: &Tensor, device: Option<Device>, dtype: Option<DType>) -> Result<Tensor> {
    convert(x, device.as_ref().unwrap_or(x.device()), dtype.unwrap_or(x.dtype()))
}

fn hot_swap_device(x: &Tensor, device: Option<Device>, dtype: Option<DType>) -> Result<Written> {
    let moved = to(x, device, dtype)?;
    let keeps_place = moved.is(x) || !x.is_leaf();
    Ok(Written(if keeps_place { moved } else { x.replaced_by(moved.array().clone())? }))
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
