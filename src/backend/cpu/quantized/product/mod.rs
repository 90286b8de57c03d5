//! The QuantizedMatmul kernel: products that read weights as they are stored, 16 rows interleaved.
//!
//! - [`integers`] multiplies by weights of 8 bits or fewer. It rounds the [`inputs`], and [`tile`] does the arithmetic
//!   on the vectors of [`bytes`], as compiled by [`kernels`]. With several rows, `squares` does it instead on AMX,
//!   and `i8mm` on Arm.
//! - [`floats`] multiplies by 16-bit weights.

mod bytes;
mod floats;
#[cfg(target_arch = "aarch64")]
mod i8mm;
mod inputs;
mod integers;
mod kernels;
#[cfg(target_arch = "x86_64")]
mod squares;
#[cfg(test)]
mod tests;
mod tile;

use crate::backend::cpu::matmul::matrix::share;
use crate::backend::cpu::matmul::{Epilogue, Runs, for_tasks};
use crate::backend::cpu::memory::{Pointer, elements};
use crate::backend::cpu::simd::FlushDenormals;
use crate::backend::cpu::threads;
use crate::backend::{Input, Output, WeightFormat};
use crate::error::Result;
use half::{bf16, f16};
use std::ops::Range;

/// Weights that every band of rows can read again at little cost.
const SMALL_WEIGHT: usize = 4 << 20;
/// Results that are still in the L2 cache when their band is whole, and the fewest rows that repay reading the weights.
const BAND_RESULTS: usize = 64 << 10;
const BAND_ROWS: usize = 48;

/// All but the weights: `x` is `[rows, depth]`, and the output `[rows, columns]`.
#[derive(Clone, Copy)]
struct Operands<'a> {
    x: &'a [f32],
    rows: usize,
    depth: usize,
    columns: usize,
    bias: Option<&'a [f32]>,
    output: Pointer<f32>,
    /// How many threads share this product.
    threads: usize,
}

pub fn run(format: WeightFormat, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    run_with_epilogue(format, inputs, outputs, None);
    Ok(())
}

/// Where that pays, it calls `epilogue` once for each element of the output, a band at a time, and gives true.
pub fn run_with_epilogue(
    format: WeightFormat,
    inputs: &[Input],
    outputs: &[Output],
    epilogue: Option<Epilogue>,
) -> bool {
    let (x, values, output) = (inputs[0].array(), inputs[1].array(), outputs[0].expect("a product has an output"));
    let [scales, factors, bias] = [2, 3, 4].map(|index| inputs.get(index).and_then(Input::as_array));
    let (rows, depth, columns, threads) = (x.shape()[0], x.shape()[1], output.shape()[1], threads::count());
    let (x, bias, output) = (elements(x), bias.map(elements), Pointer::of(output));
    let whole = Operands { x, rows, depth, columns, bias, output, threads };
    let _flush = FlushDenormals::begin();
    // SAFETY: the kernel's contract.
    unsafe {
        match format {
            WeightFormat::F16 => floats::multiply::<f16>(elements(values), &whole),
            WeightFormat::BF16 => floats::multiply::<bf16>(elements(values), &whole),
            _ => {
                let (values, scales) = (elements(values), scales.map(elements).unwrap_or_default());
                let factors = factors.map(elements).unwrap_or_default();
                return whole.in_bands(epilogue, &|band| integers::multiply(format, values, scales, factors, band));
            }
        }
    }
    false
}

impl Operands<'_> {
    /// With many rows and a small weight, as in an encoder, a thread takes a band of rows from its rounding to its
    /// epilogue, so that they never leave its cache. Says whether it did.
    fn in_bands(&self, epilogue: Option<Epilogue>, multiply: &(dyn Fn(&Operands) + Sync)) -> bool {
        let Operands { rows, depth, columns, .. } = *self;
        if rows < 4 * BAND_ROWS * self.threads || depth * columns > SMALL_WEIGHT {
            multiply(self);
            return false;
        }
        let bands = (rows / (BAND_RESULTS / columns.max(depth)).max(BAND_ROWS)).max(4 * self.threads);
        threads::for_each(bands, &|index| {
            let band = share(rows, BAND_ROWS, index, bands);
            let (x, results) =
                (&self.x[band.start * depth..band.end * depth], band.start * columns..band.end * columns);
            multiply(&Operands {
                x,
                rows: band.len(),
                output: Pointer(self.output.at(results.start as isize)),
                threads: 1,
                ..*self
            });
            epilogue.inspect(|epilogue| epilogue(Runs { first: results, count: 1, step: 0 }));
        });
        true
    }

    /// Calls `part`, on any thread, with whole tiles that cover so many `rows` of the output.
    /// Each part reads all of its columns' weights, so parts are as tall as `most_rows` allows.
    fn for_parts(
        &self,
        rows: usize,
        [height, width]: [usize; 2],
        most_rows: usize,
        part: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
    ) {
        let Operands { depth, columns, threads, .. } = *self;
        let (down, work) = (rows.div_ceil(most_rows), if threads > 1 { rows.max(4) * depth * columns } else { 0 });
        // Several for each thread, so that they finish together, unless that makes them too short to get up to speed.
        let each = (work / (threads << 21)).clamp(1, 8);
        let across = (each * threads).div_ceil(down).min(columns.div_ceil(width));
        for_tasks(down * across, work, &|index| {
            part(share(rows, height, index / across, down), share(columns, width, index % across, across));
        });
    }
}
