//! Attention a block of scores at a time, so that memory grows only with the sequence (Dao et al., 2022).
//!
//! [`forward`](mod@forward) keeps each query's running maximum and sum, and rescales what it has so far when the maximum rises.
//! [`backward`](mod@backward) computes each block of weights again from the saved log-sum-exp. Both give each query a lane of a
//! vector; see [`scores`]. [`decode`] serves a few queries, which would leave most lanes idle.
//! [`cached`](mod@cached) runs both forward ways on the filled part of a cache.
//! 16-bit operands are read as they are stored, and all that is computed from them is float32.

mod backward;
mod cached;
mod decode;
mod forward;
mod heads;
mod scores;
mod stream;
#[cfg(test)]
mod tests;

use super::matmul::vector::Stored;
use super::simd::FlushDenormals;
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::DType;
use half::{bf16, f16};
use heads::Heads;

/// Evaluates `$body` with `$T` naming the element type of `$dtype`.
macro_rules! with_stored {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_stored!(@arms $dtype, $T, $body, F32: f32, BF16: bf16, F16: f16)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($name:ident: $type:ty),+) => {
        match $dtype {
            $(DType::$name => {
                type $T = $type;
                $body
            })+
            other => bail!("internal error in Weft: the CPU has no attention in {other}"),
        }
    };
}

pub fn forward(options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let [y, log_sums] = [0, 1].map(|i| outputs[i].expect("attention has two outputs"));
    with_stored!(y.dtype(), T => attend(&Heads::<T>::new(options, inputs), y, log_sums));
    Ok(())
}

pub fn cached(scale: f64, window: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    match (inputs[0].array().dtype(), outputs[1].map(Array::dtype)) {
        (DType::F32, Some(DType::F16)) => cached::run::<f32, f16>(scale, window, inputs, outputs),
        (dtype, _) => with_stored!(dtype, T => cached::run::<T, T>(scale, window, inputs, outputs)),
    }
}

fn attend<T: Stored, K: Stored>(heads: &Heads<T, K>, y: &Array, log_sums: &Array) {
    if decode::suits(heads) { decode::run(heads, y, log_sums) } else { forward::run(heads, y, log_sums) }
}

pub fn backward(options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let saved = [0, 5, 6].map(|i| inputs[i].array());
    let gradients = [0, 1, 2].map(|i| outputs[i].expect("attention has three gradients"));
    with_stored!(saved[0].dtype(), T => backward::run(&Heads::<T>::new(options, &inputs[1..5]), saved, gradients))
}

/// What to subtract from scores before `exp`. A row with nothing to attend to must give zeros, not `∞ - ∞`.
#[inline(always)]
fn shift(highest: f32) -> f32 {
    if highest == f32::NEG_INFINITY { 0.0 } else { highest }
}
