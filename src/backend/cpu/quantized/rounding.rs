//! Choosing a group's scales and codes for given weights.
//!
//! With few bits, the grid that just spans the weights is seldom the best one. So several are tried side by side, one
//! in each lane of a vector: the weights are rounded to it, and the line from those codes to the weights is fitted anew.

use super::group::{BLOCK, Group};
use crate::backend::WeightFormat;
use crate::tensor::casts::{narrow_f16, widen_f16};
use std::array::from_fn;

const TRIALS: usize = 16;

/// A weight is near `step * code + start`.
#[derive(Clone, Copy, Default)]
struct Grid {
    step: f32,
    start: f32,
}

#[inline(always)]
fn inverse(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0.0 } else { 1.0 / value }
}

#[inline(always)]
fn nearest(value: f32, [lowest, highest]: [f32; 2]) -> f32 {
    let rounded = value.round_ties_even();
    let raised = if rounded > lowest { rounded } else { lowest };
    if raised < highest { raised } else { highest }
}

/// A whole number from 0 to 255. Beside 2^23 it is a float's last bits, which vectorises where `as` does not.
#[inline(always)]
fn byte(value: f32) -> u8 {
    (value + 8_388_608.0).to_bits() as u8
}

#[inline(always)]
fn largest_size(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())))
}

/// The value furthest from 0, with its sign.
#[inline(always)]
fn extreme(values: &[f32]) -> f32 {
    let size = largest_size(values);
    if values.iter().fold(false, |found, &value| found | (value == size)) { size } else { -size }
}

/// For each trial, the sums of the codes, of their squares, and of their products with the weights less `start`.
#[inline(always)]
fn sums(weights: &[f32], start: f32, inverses: &[f32; TRIALS], codes: [f32; 2]) -> [[f32; TRIALS]; 3] {
    let [mut plain, mut squares, mut products] = [[0.0; TRIALS]; 3];
    for weight in weights {
        for trial in 0..TRIALS {
            let code = nearest((weight - start) * inverses[trial], codes);
            plain[trial] += code;
            squares[trial] += code * code;
            products[trial] += code * (weight - start);
        }
    }
    [plain, squares, products]
}

#[inline(always)]
fn best(scores: &[f32; TRIALS]) -> usize {
    (1..TRIALS).fold(0, |best, trial| if scores[trial] > scores[best] { trial } else { best })
}

/// The step for codes from `-middle` to `middle - 1`. The extreme weight goes to the negative side, which is longer.
#[inline(always)]
fn centred_step(weights: &[f32], middle: f32) -> f32 {
    let per_weight = inverse(extreme(weights));
    let inverses = from_fn(|trial| -(middle + (trial as f32 - 8.0) * 0.125) * per_weight);
    let [_, squares, products] = sums(weights, 0.0, &inverses, [-middle, middle - 1.0]);
    let steps: [f32; TRIALS] = from_fn(|trial| products[trial] * inverse(squares[trial]));
    // A least-squares fit takes this much off the squared error.
    steps[best(&from_fn(|trial| steps[trial] * products[trial]))]
}

/// The grid for codes from 0 to `top`. It starts at 0 or below, as the formats require.
#[inline(always)]
fn shifted_grid(weights: &[f32], top: f32) -> Grid {
    let (mut low, mut high, mut total) = (0.0, f32::MIN, 0.0);
    for &weight in weights {
        (low, high) = (if weight < low { weight } else { low }, if weight > high { weight } else { high });
        total += weight;
    }
    let (count, per_range) = (weights.len() as f32, inverse(high - low));
    let total = total - count * low;
    let inverses = from_fn(|trial| (top + (trial as f32 - 7.0) * 0.125) * per_range);
    let [plain, squares, products] = sums(weights, low, &inverses, [0.0, top]);
    let [mut steps, mut shifts, mut scores] = [[0.0; TRIALS]; 3];
    for trial in 0..TRIALS {
        let [plain, squares, products] = [plain[trial], squares[trial], products[trial]];
        let free_step = (count * products - plain * total) * inverse(count * squares - plain * plain);
        let free_shift = (total - free_step * plain) / count;
        let shift = if free_shift < -low { free_shift } else { -low };
        let step = (products - shift * plain) * inverse(squares);
        (steps[trial], shifts[trial]) = (step, shift);
        scores[trial] = step * step * squares + shift * (2.0 * total - count * shift);
    }
    let trial = best(&scores);
    Grid { step: steps[trial].max(0.0), start: low + shifts[trial] }
}

#[inline(always)]
fn round_to(grid: Grid, zero: f32, top: f32, weights: &[f32], codes: &mut [u8]) {
    let per_step = inverse(grid.step);
    for (code, weight) in codes.iter_mut().zip(weights) {
        *code = byte(nearest((weight - grid.start) * per_step + zero, [0.0, top]));
    }
}

impl Group {
    /// Becomes the nearest that it can to `weights`. A scale beyond float16's range comes out infinite.
    #[inline(always)]
    pub fn fit(&mut self, format: WeightFormat, weights: &[f32]) {
        let weights = &weights[..BLOCK * format.blocks_per_group()];
        let (middle, top) = ((1 << (format.bits() - 1)) as f32, ((1 << format.bits()) - 1) as f32);
        match format {
            WeightFormat::Q8_0 => self.fit_bytes(weights),
            WeightFormat::Q4K | WeightFormat::Q5K => self.fit_with_offsets(weights, top),
            WeightFormat::Q6K => self.fit_half_blocks(weights),
            _ => {
                self.scales[0] = narrow_f16(centred_step(weights, middle));
                let grid = Grid { step: widen_f16(self.scales[0]), start: 0.0 };
                round_to(grid, middle, top, weights, &mut self.codes[0]);
            }
        }
    }

    /// Eight bits need no search. These are the very codes that llama.cpp chooses.
    #[inline(always)]
    fn fit_bytes(&mut self, weights: &[f32]) {
        let step = largest_size(weights) / 127.0;
        let per_step = inverse(step);
        self.scales[0] = narrow_f16(step);
        for (code, weight) in self.codes[0].iter_mut().zip(weights) {
            *code = byte((weight * per_step).round() + 128.0);
        }
    }

    #[inline(always)]
    fn fit_with_offsets(&mut self, weights: &[f32], top: f32) {
        let mut wanted = [[0.0; 8]; 2];
        for (block, weights) in weights.chunks_exact(BLOCK).enumerate() {
            let grid = shifted_grid(weights, top);
            (wanted[0][block], wanted[1][block]) = (grid.step, -grid.start);
        }
        self.scales = wanted.map(|values| narrow_f16(largest_size(&values) / 63.0));
        let scales = self.scales.map(widen_f16);
        for (block, weights) in weights.chunks_exact(BLOCK).enumerate() {
            let factors = [0, 1].map(|part| nearest(wanted[part][block] * inverse(scales[part]), [0.0, 63.0]));
            self.factors[block] = factors.map(byte);
            let grid = Grid { step: scales[0] * factors[0], start: -scales[1] * factors[1] };
            round_to(grid, 0.0, top, weights, &mut self.codes[block]);
        }
    }

    #[inline(always)]
    fn fit_half_blocks(&mut self, weights: &[f32]) {
        let mut steps = [0.0; 16];
        for (step, weights) in steps.iter_mut().zip(weights.chunks_exact(16)) {
            *step = centred_step(weights, 32.0);
        }
        self.scales[0] = narrow_f16(extreme(&steps) / -128.0);
        let scale = widen_f16(self.scales[0]);
        for (half, weights) in weights.chunks_exact(16).enumerate() {
            let factor = nearest(steps[half] * inverse(scale), [-128.0, 127.0]);
            self.factors[half / 2][half % 2] = byte(factor + 128.0);
            let codes = &mut self.codes[half / 2][half % 2 * 16..][..16];
            round_to(Grid { step: scale * factor, start: 0.0 }, 32.0, 63.0, weights, codes);
        }
    }
}
