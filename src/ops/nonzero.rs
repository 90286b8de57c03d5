//! Finding the true elements of a mask. Their number has to be read back from the device.

use super::create::{positions, zeros};
use super::elementwise::mul;
use super::indexing::{scattered, select_along};
use super::join::stack;
use super::ordering::cumsum;
use super::prelude::*;
use super::reduce::sum;
use super::transfer::item;
use super::view::{expanded, flatten, narrowed};
use crate::tensor::layout::broadcast_shapes;

pub fn nonzero(x: &Tensor) -> Result<Tensor> {
    let mask = &contiguous(&cast(x, DType::Bool)?)?;
    let count = item(&sum(mask, None, false)?)? as usize;
    if x.dims() == 0 || count == 0 {
        return zeros(&[count, x.dims()], &Array::empty(&[0], DType::I64, x.device())?);
    }
    if !x.device().backend().supports(&Kernel::Nonzero, DType::Bool) {
        return decomposed(mask, count);
    }
    let output = Array::empty(&[count, x.dims()], DType::I64, x.device())?;
    dispatch(&Kernel::Nonzero, &[Input::Array(mask)], &[Some(&output)])?;
    Ok(output.into())
}

fn decomposed(mask: &Tensor, count: usize) -> Result<Tensor> {
    let flags = &flatten(mask, 0, -1)?;
    // The nth true element goes to place n, and all the false ones to place 0.
    let places = mul(&cumsum(flags, 0)?, flags)?;
    let packed = scattered(&[count + 1], 0.into(), 0, &places, &positions(flags.shape(), mask.device())?, false)?;
    let found = &narrowed(&packed, 0, 1, count);
    let coordinate = |(&size, &stride): (&usize, &isize)| {
        compute!(Typing::Promoted, [found, stride as i64, size as i64], |at, stride, size| at
            .floor_div(stride)
            .remainder(size))
    };
    let layout = Layout::contiguous(mask.shape());
    let columns = layout.shape.iter().zip(&layout.strides).map(coordinate).collect::<Result<Vec<_>>>()?;
    stack(&columns.iter().collect::<Vec<_>>(), 1)
}

fn masked_select(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    needs_bool("mask", mask)?;
    let shape = broadcast_shapes(x.shape(), mask.shape())?;
    let [values, flags] = [x, mask].map(|x| flatten(&expanded(x, &shape)?, 0, -1));
    select_along(&values?, 0, &flatten(&nonzero(&flags?)?, 0, -1)?)
}

pub const OPS: &[Op] = ops![masked_select(input, mask), nonzero(input)];
