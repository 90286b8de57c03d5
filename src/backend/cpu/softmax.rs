//! Softmax, log-softmax and cross entropy. Each subtracts a row's maximum before `exp`, which then cannot overflow.

use super::math::{exp_flushed, log};
use super::memory::elements;
use super::rows::{TILE_ROWS, TILE_SIZE, for_tiles, maximum, part, row, sum, sums};
use super::simd::FlushDenormals;
use crate::backend::{Array, Input, Output};
use crate::error::Result;

/// Shorter rows would leave much of a vector idle, so their tile goes through `exp` as one long row.
const WIDE: usize = 128;
/// Past this, a log-sum-exp rounded to float32 is out by more than 1e-6.
const PRECISE_LOG_SUM: f32 = 32.0;

fn shape_of(matrix: &Array) -> [usize; 2] {
    [matrix.shape()[0], matrix.shape()[1]]
}

#[inline(always)]
fn maxima(x: &[f32], width: usize) -> [f32; TILE_ROWS] {
    let mut maxima = [0.0; TILE_ROWS];
    for (max, x) in maxima.iter_mut().zip(x.chunks(width)) {
        *max = maximum(x);
    }
    maxima
}

/// `out = exp(x - shift)`, with one shift for each row.
#[inline(always)]
fn shifted_exp(x: &[f32], shifts: &[f32], out: &mut [f32], width: usize) {
    for ((x, out), shift) in x.chunks(width).zip(out.chunks_mut(width)).zip(shifts) {
        for (out, x) in out.iter_mut().zip(x) {
            *out = if width < WIDE { x - shift } else { exp_flushed(x - shift) };
        }
    }
    if width < WIDE {
        for out in out {
            *out = exp_flushed(*out);
        }
    }
}

/// Each row's maximum, and `ln Σ exp(x - maximum)`. Adding the two would round the second away under large logits.
#[inline(always)]
fn log_sum_exp(x: &[f32], width: usize) -> [[f32; TILE_ROWS]; 2] {
    let maxima = maxima(x, width);
    let mut totals = [1.0; TILE_ROWS];
    let exps = &mut [0.0; TILE_SIZE];
    if width <= TILE_SIZE {
        shifted_exp(x, &maxima, &mut exps[..x.len()], width);
        for (total, exps) in totals.iter_mut().zip(exps[..x.len()].chunks(width)) {
            *total = sum(exps) as f32;
        }
    } else {
        // The tile is one long row.
        let mut total = 0.0;
        for piece in x.chunks(TILE_SIZE) {
            shifted_exp(piece, &maxima, exps, TILE_SIZE);
            total += sum(&exps[..piece.len()]);
        }
        totals[0] = total as f32;
    }
    for total in &mut totals[..x.len() / width] {
        *total = log(*total);
    }
    [maxima, totals]
}

#[inline(always)]
fn scale(row: &mut [f32], factor: f32) {
    row.iter_mut().for_each(|value| *value *= factor);
}

pub fn forward(log: bool, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let (x, shape @ [_, width]) = (elements(inputs[0].array()), shape_of(inputs[0].array()));
    for_tiles(
        shape,
        [outputs[0]],
        #[inline(always)]
        |tile, [y]| {
            let x = part(x, &tile, width);
            if log {
                let [maxima, logs] = log_sum_exp(x, width);
                for (i, (y, x)) in y.chunks_mut(width).zip(x.chunks(width)).enumerate() {
                    let (max, log) = (maxima[i], logs[i]);
                    y.iter_mut().zip(x).for_each(|(y, x)| *y = x - max - log);
                }
            } else {
                shifted_exp(x, &maxima(x, width), y, width);
                for y in y.chunks_mut(width) {
                    scale(y, 1.0 / sum(y) as f32);
                }
            }
        },
    );
    Ok(())
}

pub fn backward(log: bool, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let [dy, y] = [0, 1].map(|i| elements::<f32>(inputs[i].array()));
    let shape @ [_, width] = shape_of(inputs[0].array());
    for_tiles(
        shape,
        [outputs[0]],
        #[inline(always)]
        |tile, [dx]| {
            if log {
                shifted_exp(part(y, &tile, width), &[0.0; TILE_ROWS], dx, width);
            }
            for (i, dx) in tile.zip(dx.chunks_mut(width)) {
                let (dy, y) = (row(dy, i, width), row(y, i, width));
                if log {
                    let total = sum(dy) as f32;
                    dx.iter_mut().zip(dy).for_each(|(dx, dy)| *dx = dy - *dx * total);
                } else {
                    let dot = sums([dy, y], |[dy, y]| [(dy * y) as f64])[0] as f32;
                    dx.iter_mut().zip(dy).zip(y).for_each(|((dx, dy), y)| *dx = y * (dy - dot));
                }
            }
        },
    );
    Ok(())
}

fn checked_labels<'a>(labels: &Input<'a>, classes: usize, ignore_index: i64) -> Result<&'a [i64]> {
    let labels = elements::<i64>(labels.array());
    if let Some(label) = labels.iter().find(|&&label| label != ignore_index && !(0..classes as i64).contains(&label)) {
        bail!("labels must be from 0 to {} for {classes} classes, got {label}", classes - 1);
    }
    Ok(labels)
}

pub fn cross_entropy(ignore_index: i64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let (logits, shape @ [_, classes]) = (elements(inputs[0].array()), shape_of(inputs[0].array()));
    let labels = checked_labels(&inputs[1], classes, ignore_index)?;
    for_tiles(
        shape,
        [outputs[0], outputs[1]],
        #[inline(always)]
        |tile, [losses, log_sums]| {
            let logits = part(logits, &tile, classes);
            let [maxima, logs] = log_sum_exp(logits, classes);
            for (i, (loss, &label)) in losses.iter_mut().zip(&labels[tile]).enumerate() {
                let ignored = label == ignore_index;
                *loss = if ignored { 0.0 } else { maxima[i] - logits[i * classes + label as usize] + logs[i] };
            }
            log_sums.iter_mut().enumerate().for_each(|(i, log_sum)| *log_sum = maxima[i] + logs[i]);
        },
    );
    Ok(())
}

/// `dlogits = dloss * (softmax(logits) - one_hot(label))`.
pub fn cross_entropy_backward(ignore_index: i64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let [dlosses, logits, log_sums] = [0, 1, 3].map(|i| elements::<f32>(inputs[i].array()));
    let shape @ [_, classes] = shape_of(inputs[1].array());
    let labels = checked_labels(&inputs[2], classes, ignore_index)?;
    for_tiles(
        shape,
        [outputs[0]],
        #[inline(always)]
        |tile, [dlogits]| {
            shifted_exp(part(logits, &tile, classes), &log_sums[tile.clone()], dlogits, classes);
            for (i, probabilities) in tile.zip(dlogits.chunks_mut(classes)) {
                if labels[i] == ignore_index {
                    scale(probabilities, 0.0);
                    continue;
                }
                // Dividing by their sum undoes the rounding of the log-sum-exp.
                let total = if log_sums[i].abs() < PRECISE_LOG_SUM { 1.0 } else { sum(probabilities) as f32 };
                probabilities[labels[i] as usize] -= total;
                scale(probabilities, dlosses[i] / total);
            }
        },
    );
    Ok(())
}
