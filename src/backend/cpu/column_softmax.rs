//! Softmax over the middle dim of `[outer, rows, columns]`, such as the classes of each pixel.
//! A task takes a strip of columns through every pass while it is in the cache.

use super::math::{exp_flushed, log};
use super::memory::{Pointer, elements};
use super::simd::{FlushDenormals, vectorized};
use super::threads;
use crate::backend::{Array, Input};
use crate::error::Result;

const STRIP: usize = 256;
const TASK_ELEMENTS: usize = 16 << 10;

/// Some columns of every row of one matrix.
#[derive(Clone, Copy)]
struct Strip {
    first: usize,
    rows: usize,
    step: usize,
    width: usize,
    output: Pointer<f32>,
}

impl Strip {
    #[inline(always)]
    fn of(self, values: &[f32], row: usize) -> &[f32] {
        &values[self.first + row * self.step..][..self.width]
    }

    /// # Safety
    /// Only one slice of a row may be in use at a time.
    #[inline(always)]
    unsafe fn output<'a>(self, row: usize) -> &'a mut [f32] {
        // SAFETY: the strip lies inside the contiguous output, and has one task.
        unsafe { self.output.slice_mut(self.first + row * self.step, self.width) }
    }
}

#[inline(always)]
fn for_strips(output: &Array, task: impl Fn(Strip) + Sync) {
    let _flush = FlushDenormals::begin();
    let (&[outer, rows, columns], output) = (output.shape(), Pointer::of(output)) else {
        unreachable!("it has three dims")
    };
    let across = columns.div_ceil(STRIP);
    threads::for_ranges(outer * across, TASK_ELEMENTS / (rows * columns.min(STRIP)), |strips| {
        for (matrix, column) in strips.map(|strip| (strip / across, strip % across * STRIP)) {
            let (first, width) = (matrix * rows * columns + column, STRIP.min(columns - column));
            vectorized(
                #[inline(always)]
                || task(Strip { first, rows, step: columns, width, output }),
            );
        }
    });
}

pub fn forward(takes_log: bool, x: &Array, y: &Array) -> Result<()> {
    let x = elements::<f32>(x);
    for_strips(
        y,
        #[inline(always)]
        |strip| {
            let (mut maxima, mut totals, mut scales) = ([f32::NEG_INFINITY; STRIP], [0.0; STRIP], [0.0; STRIP]);
            for row in 0..strip.rows {
                for (max, &x) in maxima.iter_mut().zip(strip.of(x, row)) {
                    *max = if x > *max { x } else { *max };
                }
            }
            for row in 0..strip.rows {
                // SAFETY: it is the only slice.
                let y = unsafe { strip.output(row) };
                for (((y, x), max), total) in y.iter_mut().zip(strip.of(x, row)).zip(&maxima).zip(&mut totals) {
                    let power = exp_flushed(x - max);
                    (*y, *total) = (if takes_log { x - max } else { power }, *total + f64::from(power));
                }
            }
            for (scale, &total) in scales[..strip.width].iter_mut().zip(&totals) {
                *scale = if takes_log { log(total as f32) } else { 1.0 / total as f32 };
            }
            for row in 0..strip.rows {
                // SAFETY: it is the only slice.
                for (y, scale) in unsafe { strip.output(row) }.iter_mut().zip(&scales) {
                    *y = if takes_log { *y - scale } else { *y * scale };
                }
            }
        },
    );
    Ok(())
}

pub fn backward(takes_log: bool, inputs: &[Input], dx: &Array) -> Result<()> {
    let [dy, y] = [0, 1].map(|i| elements::<f32>(inputs[i].array()));
    for_strips(
        dx,
        #[inline(always)]
        |strip| {
            let mut totals = [0.0; STRIP];
            for row in 0..strip.rows {
                for ((total, &dy), &y) in totals.iter_mut().zip(strip.of(dy, row)).zip(strip.of(y, row)) {
                    *total += f64::from(if takes_log { dy } else { dy * y });
                }
            }
            for row in 0..strip.rows {
                // SAFETY: it is the only slice.
                let dx = unsafe { strip.output(row) }.iter_mut();
                let operands = dx.zip(strip.of(dy, row)).zip(strip.of(y, row)).zip(&totals);
                if takes_log {
                    for (((dx, dy), &y), &total) in operands {
                        *dx = dy - exp_flushed(y) * total as f32;
                    }
                } else {
                    for (((dx, dy), y), &total) in operands {
                        *dx = y * (dy - total as f32);
                    }
                }
            }
        },
    );
    Ok(())
}
