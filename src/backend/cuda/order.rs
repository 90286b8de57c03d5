//! The Scan and Sort kernels, which take each row of the last dim in order.

use super::compiler::{Define, KernelSource, source};
use super::{Gpu, Grid};
use crate::backend::{Array, ReduceOp};
use crate::error::Result;
use crate::tensor::DType;

pub static SCAN: KernelSource = source!("nodes.cuh", "scan.cu");
pub static SORT: KernelSource = source!("sort.cu");

const WARP: usize = 32;
/// The elements that one warp scans.
const SEGMENT: usize = 2048;
/// The length of the runs that are sorted by counting, before merging starts.
const FIRST_RUN: usize = 64;

fn rows_and_width(x: &Array) -> (usize, usize) {
    let width = x.shape()[x.dims() - 1];
    (x.size() / width, width)
}

fn wide(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { DType::I64 }
}

pub fn scan_defines(op: ReduceOp, dtype: DType) -> [(&'static str, Define); 3] {
    [("T", dtype.into()), ("Wide", wide(dtype).into()), ("PRODUCT", (op == ReduceOp::Product).into())]
}

pub fn scan(gpu: &Gpu, op: ReduceOp, x: &Array, output: &Array) -> Result<()> {
    let (rows, width) = rows_and_width(x);
    let segments = width.div_ceil(SEGMENT);
    let function = gpu.function(&SCAN, "scan", &scan_defines(op, x.dtype()))?;
    let launch = |carries: Option<&Array>, output: Option<&Array>, totals: Option<&Array>| {
        let grid = Grid::covering(rows * segments * WARP);
        gpu.launch(function, grid, &[x, &rows, &width, &SEGMENT, &carries, &output, &totals])
    };
    if segments == 1 {
        return launch(None, Some(output), None);
    }
    let per_segment = || Array::empty(&[rows, segments], wide(x.dtype()), x.device());
    let (totals, carries) = (per_segment()?, per_segment()?);
    launch(None, None, Some(&totals))?;
    scan(gpu, op, &totals, &carries)?;
    launch(Some(&carries), Some(output), None)
}

pub fn sort(gpu: &Gpu, descending: bool, x: &Array, output: &Array) -> Result<()> {
    let (rows, width) = rows_and_width(x);
    // Makes runs of `sorted`. The pass that makes whole rows writes to the output.
    let pass = |entry, run: usize, sorted: usize, from: Option<&Array>| -> Result<Array> {
        let to = if sorted >= width { output.clone() } else { Array::empty(x.shape(), DType::I64, x.device())? };
        let function = gpu.function(&SORT, entry, &[("T", x.dtype().into())])?;
        let kept = rows_and_width(&to).1;
        gpu.launch(
            function,
            Grid::covering(x.size()),
            &[x, &rows, &width, &descending, &run, &to, &kept, &from.as_slice()],
        )?;
        Ok(to)
    };
    let (mut run, mut positions) = (FIRST_RUN, pass("sort_runs", FIRST_RUN, FIRST_RUN, None)?);
    while run < width {
        positions = pass("merge_runs", run, 2 * run, Some(&positions))?;
        run *= 2;
    }
    Ok(())
}
