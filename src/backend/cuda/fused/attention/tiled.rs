//! The plain kernels of attention.cu, which take every case and use no tensor cores.

use super::problem::{Backward, Heads, Problem, common_defines, head_count};
use crate::backend::Array;
use crate::backend::cuda::fused::{last_size, tile_grid};
use crate::backend::cuda::{Argument, Gpu, Grid, KernelSource, source};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/tile.cuh", "fused/heads.cuh", "fused/attention.cu");

fn launch(gpu: &Gpu, entry: &'static str, grid: Grid, problem: &Problem, rest: &[&dyn Argument]) -> Result<()> {
    gpu.launch(gpu.function(&SOURCE, entry, &common_defines(problem.dtypes()))?, grid, &[problem, &rest])
}

pub fn forward(gpu: &Gpu, problem: &Problem, y: &Array, log_sums: Option<&Array>) -> Result<()> {
    launch(gpu, "attention", tile_grid(head_count(y), y.shape()[2], last_size(y)), problem, &[&Heads::of(y), &log_sums])
}

/// The kernels' `Query`, of three fields, for each query.
pub fn describe_queries(gpu: &Gpu, problem: &Problem, [dy, y, log_sums]: [&Array; 3]) -> Result<Array> {
    let (heads, length) = (head_count(y), y.shape()[2]);
    let queries = Array::empty(&[heads, length, 3], DType::F32, y.device())?;
    let arguments: [&dyn Argument; 3] = [&[dy, y].map(Heads::of), log_sums, &queries];
    launch(gpu, "attention_queries", tile_grid(heads, length, 1), problem, &arguments).map(|()| queries)
}

pub fn backward(
    gpu: &Gpu,
    problem: &Problem,
    &Backward { dy, queries, gradients: [dq, dk, dv] }: &Backward,
) -> Result<()> {
    let grid = tile_grid(head_count(dq), dq.shape()[2], last_size(dq));
    launch(gpu, "attention_backward_query", grid, problem, &[&Heads::of(dy), queries, &Heads::of(dq)])?;
    let grid = tile_grid(head_count(dk), dk.shape()[2], last_size(dk).max(last_size(dv)));
    launch(gpu, "attention_backward_key", grid, problem, &[&Heads::of(dy), queries, &[dk, dv].map(Heads::of)])
}
