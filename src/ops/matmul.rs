//! Matrix products.

use super::elementwise::{add, mul};
use super::prelude::*;
use super::view::{expanded, regrouped, unsqueeze};
use crate::tensor::layout::broadcast_shapes;

/// Swaps the last two dims.
pub fn matrix_transpose(x: &Tensor) -> Tensor {
    transposed(x, x.dims() - 2, x.dims() - 1)
}

/// `a b + bias`, for operands with equal batch dims.
fn product(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let last = a.dims() - 1;
    let output = Array::empty(&resized(a.shape(), last, b.shape()[last]), a.dtype(), a.device())?;
    let inputs = [Input::Array(a), Input::Array(b), bias.map(Tensor::array).into()];
    dispatch(&Kernel::Matmul { accumulate: false }, &inputs, &[Some(&output)])?;

    // A gradient is laid out like its operand. A linear layer's weight arrives transposed,
    // and its gradient then reaches the optimizer in the weight's own order.
    let by_columns = [a, b].map(|x| x.strides()[last - 1] == 1 && x.strides()[last] != 1);
    let read_by_the_other = [(0, b), (1, a)].into_iter().filter(|(_, other)| other.requires_grad());
    Ok(Record::new(&[Some(a), Some(b), bias]).save_inputs(read_by_the_other.map(|(index, _)| index)).rule(
        output,
        move |pass, input| {
            let g = pass.grad();
            match (input, by_columns.get(input)) {
                (0, Some(false)) => product(g, &matrix_transpose(&pass.input(1)?), None),
                (1, Some(false)) => product(&matrix_transpose(&pass.input(0)?), g, None),
                (0, _) => Ok(matrix_transpose(&product(&pass.input(1)?, &matrix_transpose(g), None)?)),
                (1, _) => Ok(matrix_transpose(&product(&matrix_transpose(g), &pass.input(0)?, None)?)),
                _ => Ok(g.clone()),
            }
        },
    ))
}

/// A product with one matrix. The batch folds into the rows, which makes one large product of many small ones.
fn times_matrix(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let last = a.dims() - 1;
    let rows = reshaped(a, &[a.shape()[..last].iter().product(), a.shape()[last]])?;
    reshaped(&product(&rows, b, bias)?, &resized(a.shape(), last, b.shape()[1]))
}

pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (left, right) = (a.shape(), b.shape());
    ensure!(
        a.dims() > 0 && b.dims() > 0,
        "needs tensors of 1 or more dims, got {left:?} and {right:?}. To scale use mul"
    );
    same_dtype(a, b)?;
    needs_number(a.dtype())?;
    let inner = left[a.dims() - 1];
    if inner != right[b.dims().saturating_sub(2)] {
        let hint = if inner == right[b.dims() - 1] { ". Did you mean to transpose the second?" } else { "" };
        bail!("inner sizes must match, got {left:?} and {right:?}{hint}");
    }
    match (a.dims(), b.dims()) {
        (_, 1) => reshaped(&times_matrix(a, &unsqueeze(b, 1)?, None)?, &left[..a.dims() - 1]),
        (_, 2) => times_matrix(a, b, None),
        (1, dims) => reshaped(&matmul(&unsqueeze(a, 0)?, b)?, &regrouped(right, dims - 2..dims - 1, &[])),
        _ => {
            let batch = broadcast_shapes(&left[..a.dims() - 2], &right[..b.dims() - 2])
                .map_err(|_| invalid!("batch dims must match or broadcast, got {left:?} and {right:?}"))?;
            let batched = |x: &Tensor| expanded(x, &regrouped(x.shape(), 0..x.dims() - 2, &batch));
            product(&batched(a)?, &batched(b)?, None)
        }
    }
}

pub fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    ensure!(matches!(weight.dims(), 1 | 2), "weight must be [out, in], got shape {:?}", weight.shape());
    let features = weight.shape()[weight.dims() - 1];
    ensure!(
        x.shape().last() == Some(&features),
        "the input's last size must be {features} to match weight {:?}, got {:?}",
        weight.shape(),
        x.shape()
    );
    bias.into_iter().chain([weight]).try_for_each(|other| same_dtype(x, other))?;
    needs_number(x.dtype())?;
    if weight.dims() == 2 && bias.is_none_or(|bias| bias.shape() == &weight.shape()[..1]) {
        return times_matrix(x, &matrix_transpose(weight), bias);
    }
    let y = matmul(x, &transposed(weight, 0, weight.dims() - 1))?;
    let Some(bias) = bias else { return Ok(y) };
    let broadcasts = crate::tensor::layout::broadcasts_to(bias.shape(), y.shape());
    ensure!(broadcasts, "bias must broadcast to the output's shape {:?}, got {:?}", y.shape(), bias.shape());
    add(&y, bias)
}

fn outer(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(a.dims() == 1 && b.dims() == 1, "needs two 1-d tensors, got {:?} and {:?}", a.shape(), b.shape());
    mul(&unsqueeze(a, 1)?, b)
}

pub const OPS: &[Op] = ops![
    #[autocast(Lower)]
    matmul(input, other),
    #[autocast(Lower)]
    linear(input, weight, bias),
    outer(input, vec2)
];
