//! Softmax and its logarithm. Their gradients read only the output, so the input need not be kept.

use super::elementwise::{mul, sub};
use super::fused::{empty_like, working_dtype};
use super::ordering::along;
use super::prelude::*;
use super::reduce::ReducedDims;
use super::statistics::exp_shift;
use crate::autograd::mode;

pub fn softmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    normalise(x, dim, false)
}

pub fn log_softmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    normalise(x, dim, true)
}

fn normalise(x: &Tensor, dim: i64, log: bool) -> Result<Tensor> {
    needs_float(x)?;
    let (dtype, supported) = working_dtype(&Kernel::Softmax { log }, x.device(), x.dtype());
    let run = |rows: &Tensor| {
        if supported && rows.size() > 0 { fused(&contiguous(rows)?, log) } else { decomposed(rows, log) }
    };
    cast(&along(&cast(x, dtype)?, axis(dim, x.dims())?, run)?, x.dtype())
}

fn last_dim(x: &Array) -> Result<ReducedDims> {
    ReducedDims::new(x, Some(vec![-1]), true)
}

fn decomposed(x: &Tensor, log: bool) -> Result<Tensor> {
    let row = last_dim(x)?;
    // A row that holds +Infinity has no softmax; PyTorch makes all of it NaN.
    let shifted = compute!(Typing::FloatOnly, [x, &exp_shift(x, row)?], |x, shift| select(
        x.eq(f64::INFINITY),
        f64::NAN,
        x - shift
    ))?;
    let powers = super::elementwise::exp(&shifted)?;
    let total = row.sum(&powers)?;
    if log { sub(&shifted, &super::elementwise::log(&total)?) } else { super::elementwise::div(&powers, &total) }
}

/// Runs a kernel on contiguous arrays of one shape, seen as rows.
fn on_rows(kernel: Kernel, inputs: &[&Array]) -> Result<Array> {
    let output = empty_like(inputs[0], inputs[0].shape())?;
    let width = output.shape()[output.dims() - 1];
    let as_rows =
        |x: &Array| x.view(Layout { offset: x.layout().offset, ..Layout::contiguous(&[x.size() / width, width]) });
    let rows: Vec<_> = inputs.iter().map(|x| as_rows(x)).collect();
    dispatch(&kernel, &rows.iter().map(Input::Array).collect::<Vec<_>>(), &[Some(&as_rows(&output))])?;
    Ok(output)
}

fn fused(x: &Tensor, log: bool) -> Result<Tensor> {
    let output = on_rows(Kernel::Softmax { log }, &[x])?;
    Ok(Record::new(&[Some(x)]).save_output(&output).rule(output, move |pass, _| {
        let (g, y) = (pass.grad(), &pass.output()?);
        if !mode::get().grad_enabled {
            Ok(on_rows(Kernel::SoftmaxBackward { log }, &[contiguous(g)?.array(), y])?.into())
        } else if log {
            compute!(Typing::FloatOnly, [g, y, &last_dim(g)?.sum(g)?], |g, y, total| g - y.exp() * total)
        } else {
            mul(y, &sub(g, &last_dim(g)?.sum(&mul(g, y)?)?)?)
        }
    }))
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    softmax(input, dim),
    #[autocast(Float32)]
    log_softmax(input, dim)
];
