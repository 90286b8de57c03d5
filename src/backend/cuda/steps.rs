//! Required kernels, run as steps of a fused one. They avoid `dispatch`, whose observers have already seen the whole.

use crate::backend::{Array, Device, Input, Kernel, Map, ReduceOp, Stream};
use crate::error::Result;
use crate::expr::random::uniform_f32;
use crate::program;
use crate::tensor::{DType, Layout};

/// Stores `source`, broadcast and converted, in `target`.
pub fn store(source: Input, target: &Array) -> Result<()> {
    run(&Kernel::Map(identity(target.dtype())), &[source], target)
}

/// Adds `terms`, broadcast, to `total` in place.
pub fn add(total: &Array, terms: &Array) -> Result<()> {
    let map = Map::new(program!(|total, term| [total + term]), total.dtype().compute());
    run(&Kernel::Map(map), &[total.into(), terms.into()], total)
}

/// Sums `terms` over the leading dims that `total`, which is contiguous, lacks.
pub fn sum_leading_dims(terms: &Array, total: &Array) -> Result<()> {
    let leading = terms.dims() - total.dims();
    let shape = [&vec![1; leading], total.shape()].concat();
    let total = total.view(Layout { offset: total.layout().offset, ..Layout::contiguous(&shape) });
    let sum = Kernel::Reduce { map: identity(terms.dtype()), op: ReduceOp::Sum, dims: (1 << leading) - 1 };
    run(&sum, &[terms.into()], &total)
}

/// An operand for a trial, with values from -0.5 to 0.5. It takes no turn of the user's generator.
pub fn noise(seed: u32, shape: &[usize], dtype: DType, device: &Device) -> Result<Array> {
    let size = shape.iter().product::<usize>() as u64;
    let values: Vec<_> = (0..size).map(|at| uniform_f32(Stream([seed, 0]), at) - 0.5).collect();
    let operand = Array::empty(shape, dtype, device)?;
    store((&Array::from_slice(&values, shape, device)?).into(), &operand).map(|()| operand)
}

fn identity(dtype: DType) -> Map {
    Map::new(program!(|x| [x.into()]), dtype.compute())
}

fn run(kernel: &Kernel, inputs: &[Input], output: &Array) -> Result<()> {
    output.device().backend().run(kernel, inputs, &[Some(output)])
}
