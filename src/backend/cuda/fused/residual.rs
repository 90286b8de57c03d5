//! A norm fused with the residual stream around it: one launch forward, and two backward.

use super::{WARP, wanted};
use crate::backend::cuda::{Define, Function, Gpu, Grid, KernelSource, source};
use crate::backend::{Array, Input, Norm, Output};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/residual.cu");

/// The rows that a block takes at once, and the columns that a thread takes.
const ROWS: usize = 4;
const PACK: usize = 4;
/// About as many blocks as a large GPU runs at once. Each leaves sums for the second launch to add.
const MOST_BANDS: usize = 512;

fn lanes(width: usize) -> usize {
    (width / PACK).next_multiple_of(WARP)
}

pub fn defines(dtypes: [DType; 2], width: usize) -> [(&'static str, Define); 4] {
    [("T", dtypes[0].into()), ("U", dtypes[1].into()), ("PACK", PACK.into()), ("LANES", lanes(width).into())]
}

fn function(gpu: &Gpu, entry: &'static str, rows: &Array, other: Option<&Array>) -> Result<Function> {
    gpu.function(&SOURCE, entry, &defines([rows.dtype(), other.map_or(DType::F32, Array::dtype)], rows.shape()[1]))
}

pub fn forward(gpu: &Gpu, norm: Norm, eps: f32, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (arrays, y) = ([0, 1, 2, 3].map(|index| inputs[index].as_array()), wanted(outputs, 0));
    let (rows, width) = (y.shape()[0], y.shape()[1]);
    let grid = Grid::new(rows.div_ceil(ROWS), lanes(width));
    gpu.launch(
        function(gpu, "add_norm", y, arrays[3])?,
        grid,
        &[&arrays, &outputs, &rows, &width, &(norm == Norm::Layer), &eps],
    )
}

pub fn backward(gpu: &Gpu, norm: Norm, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (arrays, dy) = ([0, 1, 2, 3, 4, 5].map(|index| inputs[index].as_array()), inputs[0].array());
    let ([dx, dweight, dbias, copy, totals], [rows, width]) =
        ([0, 1, 2, 3, 4].map(|i| outputs[i]), [0, 1].map(|i| dy.shape()[i]));
    let count = rows.div_ceil(ROWS).min(MOST_BANDS);
    let bands = Array::empty(&[3, count, width], DType::F32, dy.device())?;
    let main = function(gpu, "add_norm_backward", dy, copy)?;
    gpu.launch(
        main,
        Grid::new(count, lanes(width)),
        &[&arrays, &[dx, copy], &bands, &rows, &width, &(norm == Norm::Layer)],
    )?;
    let grid = Grid { blocks: [width.div_ceil(WARP), 3, 1], threads: [WARP, WARP, 1], shared_bytes: 0 };
    gpu.launch(function(gpu, "add_bands", dy, copy)?, grid, &[&bands, &[dweight, dbias, totals], &count, &width])
}
