//! Products with a packed weight, and its unpacking: one launch each.

use super::{TILE_THREADS, tile_grid};
use crate::backend::cuda::compiler::Define;
use crate::backend::cuda::{Argument, Gpu, Grid, KernelSource, source};
use crate::backend::{Array, Input, WeightFormat};
use crate::error::Result;

pub static SOURCE: KernelSource = source!("fused/tile.cuh", "fused/quantized.cu");
/// Up to so many rows of x, most of a tile would be wasted.
const FEW_ROWS: usize = 16;
/// How many of them one pass over a panel serves.
const ROWS_AT_ONCE: usize = 4;

pub fn defines(format: WeightFormat) -> [(&'static str, Define); 5] {
    [
        ("T", format.float().map_or(Define::Word("u32"), Define::Type)),
        ("BITS", format.bits().into()),
        ("HAS_FACTORS", format.has_factors().into()),
        ("HAS_OFFSETS", format.has_offsets().into()),
        ("ROWS_AT_ONCE", ROWS_AT_ONCE.into()),
    ]
}

pub fn matmul(gpu: &Gpu, format: WeightFormat, inputs: &[Input], output: &Array) -> Result<()> {
    let [x, values, scales, factors, bias] = [0, 1, 2, 3, 4].map(|index| inputs[index].as_array());
    let (rows, columns, depth) = (output.shape()[0], output.shape()[1], inputs[0].array().shape()[1]);
    let blocks = [columns.div_ceil(WeightFormat::PANEL), rows.div_ceil(ROWS_AT_ONCE), 1];
    let weight: [&dyn Argument; 5] = [&values, &scales, &factors, &columns, &depth];
    let launch = |entry, grid| {
        gpu.launch(gpu.function(&SOURCE, entry, &defines(format))?, grid, &[&weight, &x, &bias, output, &rows])
    };
    let tiled = || launch("multiply_many", tile_grid(1, rows, columns));
    let (entry, which) = match rows {
        1 => ("multiply_one", "one row"),
        ..=FEW_ROWS => ("multiply_few", "a few rows"),
        _ => return tiled(),
    };
    let name = format!("CUDA's product of {which} with {format:?} weights");
    gpu.trials.run(&name, &[Some(output)], &|| launch(entry, Grid { blocks, ..Grid::new(0, TILE_THREADS) }), &tiled)
}

pub fn unpack(gpu: &Gpu, format: WeightFormat, rows: usize, inputs: &[Input], output: &Array) -> Result<()> {
    let [values, scales, factors, index] = [0, 1, 2, 3].map(|index| inputs[index].as_array());
    let (count, depth) = (output.shape()[0], output.shape()[1]);
    let weight: [&dyn Argument; 5] = [&values, &scales, &factors, &rows, &depth];
    let function = gpu.function(&SOURCE, "unpack_rows", &defines(format))?;
    gpu.launch(function, Grid::covering(output.size()), &[&weight, &index, output, &count, &gpu.fault()])
}
