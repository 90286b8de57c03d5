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
    // The kernels take the dims in their order in memory, which needs no copy. The last dim is always taken as rows.
    let order = if dim + 1 >= x.dims() { (0..x.dims()).collect() } else { x.layout().memory_order() };
    let at = order.iter().position(|&other| other == dim).unwrap_or(0);
    let columns: usize = order.iter().skip(at + 1).map(|&inner| x.shape()[inner]).product();
    let has_kernel = match columns {
        1 => supported,
        _ => columns >= 16 && x.device().backend().supports(&Kernel::ColumnSoftmax { log }, dtype),
    };
    let result = if !has_kernel || x.size() == 0 || x.dims() == 0 {
        decomposed(&cast(wide, dtype.compute())?, dim, log)?
    } else if order.is_sorted() {
        fused(&contiguous(wide)?, dim, log)?
    } else {
        in_order(wide, &order, |x| fused(&contiguous(x)?, at, log))?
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

/// Runs the kernel for rows or the one for columns, whichever `dim` calls for, on contiguous arrays of one shape.
fn run([on_rows, on_columns]: [Kernel; 2], dim: usize, inputs: &[&Array]) -> Result<Array> {
    let output = empty_like(inputs[0], inputs[0].shape())?;
    let shape = [&output.shape()[..dim], &output.shape()[dim..=dim], &output.shape()[dim + 1..]]
        .map(|sizes| sizes.iter().product());
    let (kernel, shape) = if shape[2] == 1 { (on_rows, &shape[..2]) } else { (on_columns, &shape[..]) };
    let view = |x: &Array| x.view(Layout { offset: x.layout().offset, ..Layout::contiguous(shape) });
    let views: Vec<_> = inputs.iter().map(|x| view(x)).collect();
    dispatch(&kernel, &views.iter().map(Input::Array).collect::<Vec<_>>(), &[Some(&view(&output))])?;
    Ok(output)
}

fn fused(x: &Tensor, dim: usize, log: bool) -> Result<Tensor> {
    let output = run([Kernel::Softmax { log }, Kernel::ColumnSoftmax { log }], dim, &[x])?;
    Ok(Record::new(&[Some(x)]).save_output(&output).rule(output, move |pass, _| {
        let (g, y) = (pass.grad(), &pass.output()?);
        if mode::get().grad_enabled {
            return gradient(g, y, along(y, dim)?, log);
        }
        let kernels = [Kernel::SoftmaxBackward { log }, Kernel::ColumnSoftmaxBackward { log }];
        Ok(run(kernels, dim, &[contiguous(g)?.array(), y])?.into())
    }))
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    softmax(input, dim),
    #[autocast(Float32)]
    log_softmax(input, dim)
];
