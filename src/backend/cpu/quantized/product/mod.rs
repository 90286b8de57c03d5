//! The QuantizedMatmul kernel: products that read weights as they are stored, 16 rows interleaved.
//!
//! - [`integers`] multiplies by weights of 8 bits or fewer. It rounds the [`inputs`], and [`tile`] does the arithmetic
//!   on the vectors of [`bytes`], as compiled by [`kernels`].
//! - [`floats`] multiplies by 16-bit weights.

mod bytes;
mod floats;
mod inputs;
mod integers;
mod kernels;
#[cfg(test)]
mod tests;
mod tile;

use crate::backend::cpu::matmul::for_tasks;
use crate::backend::cpu::matmul::matrix::share;
use crate::backend::cpu::memory::{Pointer, elements};
use crate::backend::cpu::simd::FlushDenormals;
use crate::backend::cpu::threads;
use crate::backend::{Array, Input, WeightFormat};
use crate::error::Result;
use half::{bf16, f16};
use std::ops::Range;

/// All but the weights: `x` is `[rows, depth]`, and the output `[rows, columns]`.
struct Operands<'a> {
    x: &'a [f32],
    rows: usize,
    depth: usize,
    columns: usize,
    bias: Option<&'a [f32]>,
    output: Pointer<f32>,
}

pub fn run(format: WeightFormat, inputs: &[Input], output: &Array) -> Result<()> {
    let (x, values) = (inputs[0].array(), inputs[1].array());
    let [scales, factors, bias] = [2, 3, 4].map(|index| inputs.get(index).and_then(Input::as_array));
    let operands = Operands {
        x: elements(x),
        rows: x.shape()[0],
        depth: x.shape()[1],
        columns: output.shape()[1],
        bias: bias.map(elements),
        output: Pointer::of(output),
    };
    let _flush = FlushDenormals::begin();
    // SAFETY: the kernel's contract.
    unsafe {
        match format {
            WeightFormat::F16 => floats::multiply::<f16>(elements(values), &operands),
            WeightFormat::BF16 => floats::multiply::<bf16>(elements(values), &operands),
            _ => {
                let (scales, factors) = (scales.map(elements).unwrap_or_default(), factors.map(elements));
                integers::multiply(format, elements(values), scales, factors.unwrap_or_default(), &operands);
            }
        }
    }
    Ok(())
}

/// Calls `part`, on any thread, with whole tiles that cover some `rows` of the output, counted from the first of them.
/// Each part reads all of its columns' weights, so parts are as tall as `most_rows` allows.
fn for_parts(
    operands: &Operands,
    rows: Range<usize>,
    [height, width]: [usize; 2],
    most_rows: usize,
    part: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
) {
    let Operands { depth, columns, .. } = *operands;
    let (down, work) = (rows.len().div_ceil(most_rows), rows.len().max(4) * depth * columns);
    // Several for each thread, so that they finish together, unless that makes them too short to get up to speed.
    let each = (work / (threads::count() << 21)).clamp(1, 8);
    let across = (each * threads::count()).div_ceil(down).min(columns.div_ceil(width));
    for_tasks(down * across, work, &|index| {
        part(share(rows.len(), height, index / across, down), share(columns, width, index % across, across));
    });
}
