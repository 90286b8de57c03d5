//! Ops between the ranks of a process group. None has a gradient.

use super::averaging;
use crate::backend::{Collective, ReduceOp, collective};
use crate::ops::argument::choice;
use crate::ops::div;
use crate::ops::prelude::*;

choice!(Reduction { Sum = "sum", Mean = "mean", Product = "product", Max = "max", Min = "min" });

/// Runs collectives on a copy of `x` in `dtype`, which has a storage to itself.
fn on_copy(x: &Tensor, dtype: DType, collectives: &[Collective]) -> Result<Tensor> {
    let copy = Array::empty(x.shape(), dtype, x.device())?;
    store(Input::Array(x), &copy)?;
    collectives.iter().try_for_each(|&collective| dispatch(&Kernel::Collective(collective), &[], &[Some(&copy)]))?;
    Ok(copy.into())
}

fn reduced_over_ranks(x: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let op = match reduction {
        Reduction::Sum | Reduction::Mean => ReduceOp::Sum,
        Reduction::Product => ReduceOp::Product,
        Reduction::Max => ReduceOp::Max,
        Reduction::Min => ReduceOp::Min,
    };
    let result = on_copy(x, x.dtype().compute(), &[Collective::StartReduce(op), Collective::FinishReduce])?;
    if matches!(reduction, Reduction::Mean) { div(&result, collective::group()?.size as f64) } else { Ok(result) }
}

fn from_rank(x: &Tensor, root: usize) -> Result<Tensor> {
    let size = collective::group()?.size;
    ensure!(root < size, "the source must be a rank below {size}, got {root}");
    on_copy(x, x.dtype(), &[Collective::Broadcast { root }])
}

fn stacked_over_ranks(x: &Tensor) -> Result<Tensor> {
    let all = Array::empty(&[&[collective::group()?.size], x.shape()].concat(), x.dtype(), x.device())?;
    dispatch(
        &Kernel::Collective(Collective::Gather),
        &[Input::Array(contiguous(&x.detach())?.array())],
        &[Some(&all)],
    )?;
    Ok(all.into())
}

fn replicate(params: &[&Tensor]) -> Result<f64> {
    Ok(averaging::replicate(params) as f64)
}

fn pause_replica(number: usize, is_paused: bool) -> Result<()> {
    averaging::pause(number as u64, is_paused);
    Ok(())
}

pub const OPS: &[Op] = ops![
    reduced_over_ranks(tensor, op),
    from_rank(tensor, source),
    stacked_over_ranks(tensor),
    replicate(&params),
    pause_replica(number, is_paused),
];
