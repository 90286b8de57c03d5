//! Copies of a tensor to another layout, dtype or device, and to the host. Gradients pass back through them.

use super::{Record, Tensor};
use crate::backend::{Array, Device, Input, host_vec, store};
use crate::error::Result;
use crate::tensor::{DType, Element, Layout};
use crate::with_element;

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

/// The values in row-major order, converted to `T`.
pub fn to_vec<T: Element>(x: &Tensor) -> Result<Vec<T>> {
    with_element!(x.dtype(), Stored => {
        let mut stored = host_vec::<Stored>(x.size())?;
        contiguous(&x.detach())?.read_bytes(bytemuck::cast_slice_mut(&mut stored))?;
        Ok(stored.into_iter().map(Element::cast).collect())
    })
}
