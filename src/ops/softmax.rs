//! Softmax and its logarithm. Their gradients read only the output, so the input need not be kept.

use super::elementwise::reciprocal;
use super::fused::{empty_like, working_dtype};
use super::prelude::*;
use super::reduce::ReducedDims;
use super::statistics::sum_of_exps;
use super::view::in_order;
use crate::autograd::mode;
use crate::backend::ReduceOp;

pub fn softmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    normalise(x, dim, false)
}

pub fn log_softmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    normalise(x, dim, true)
}

fn normalise(x: &Tensor, dim: i64, log: bool) -> Result<Tensor> {
    needs_float(x)?;
    let (dtype, supported) = working_dtype(&Kernel::Softmax { log }, x.device(), x.dtype());
    let (dim, wide) = (axis(dim, x.dims())?, &cast(x, dtype)?);
    // The kernel takes rows, and memory order says which dim makes those without a copy.
    let order = x.layout().memory_order();
    let is_innermost = order.iter().skip_while(|&&other| other != dim).skip(1).all(|&inner| x.shape()[inner] == 1);
    let result = if !supported || x.size() == 0 || x.dims() == 0 || !(is_innermost || dim + 1 == x.dims()) {
        decomposed(&cast(wide, dtype.compute())?, dim, log)?
    } else if dim + 1 == x.dims() {
        fused(&contiguous(wide)?, log)?
    } else {
        let order: Shape = order.into_iter().filter(|&other| other != dim).chain([dim]).collect();
        in_order(wide, &order, |rows| fused(&contiguous(rows)?, log))?
    };
    cast(&result, x.dtype())
}

fn along(x: &Array, dim: usize) -> Result<ReducedDims> {
    ReducedDims::new(x, Some(vec![dim as i64]), true)
}

fn decomposed(x: &Tensor, dim: usize, log: bool) -> Result<Tensor> {
    let (over, constant, float) = (along(x, dim)?, &x.detach(), Typing::FloatOnly);
    // A line that holds +Infinity has no softmax. Subtracting that makes all of it NaN, as in PyTorch.
    let shift = &over.run(ReduceOp::Max, crate::program!(|x| [x.into()]), x, x.dtype())?.into();
    let total = &sum_of_exps(constant, shift, over)?;
    let output = match log {
        true => compute!(float, [constant, shift, &super::elementwise::log(total)?], |x, shift, log| x - shift - log)?,
        false => compute!(float, [constant, shift, &reciprocal(total)?], |x, shift, scale| (x - shift).exp() * scale)?,
    };
    Ok(Record::new(&[Some(x)])
        .save_output(&output)
        .rule(output.array().clone(), move |pass, _| gradient(pass.grad(), &pass.output()?, over, log)))
}

fn gradient(g: &Tensor, y: &Tensor, over: ReducedDims, log: bool) -> Result<Tensor> {
    let float = Typing::FloatOnly;
    match log {
        true => compute!(float, [y, g, &over.sum(g)?], |y, g, total| g - y.exp() * total),
        false => compute!(float, [y, g, &total!(over, float, [y, g], |y, g| y * g)?], |y, g, dot| y * (g - dot)),
    }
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
        if mode::get().grad_enabled {
            return gradient(g, y, along(y, y.dims() - 1)?, log);
        }
        Ok(on_rows(Kernel::SoftmaxBackward { log }, &[contiguous(g)?.array(), y])?.into())
    }))
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    softmax(input, dim),
    #[autocast(Float32)]
    log_softmax(input, dim)
];
