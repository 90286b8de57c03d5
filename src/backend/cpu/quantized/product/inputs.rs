//! Rounds a product's inputs to 8 bits, in blocks that each have a scale, so that an outlier coarsens only its block.

use super::bytes::FLOAT_START;
use crate::backend::WeightFormat;
use crate::backend::cpu::simd::vectorized;

pub const BLOCK: usize = WeightFormat::BLOCK;

/// The inputs that meet one block of weights.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Block {
    /// Signed bytes, four to a word.
    pub quads: [u32; BLOCK / 4],
    /// The bits that sums start from, for the whole block or for each half. They take the codes' zero into account.
    pub starts: [u32; 2],
    pub scale: f32,
    /// `-FLOAT_START * scale`.
    pub excess: f32,
    /// Minus the sum of the rounded inputs, which is what the weights' offset multiplies.
    pub negated_sum: f32,
}

/// What the blocks must know of the weights.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// The code that stands for 0.
    pub zero: i32,
    pub by_halves: bool,
}

impl Rounding {
    /// Rounds a row into every `step`th of `blocks`. The last block is padded with zeros.
    pub fn round(self, row: &[f32], blocks: &mut [Block], step: usize) {
        vectorized(
            #[inline(always)]
            || {
                let (whole, rest) = row.as_chunks();
                for (index, values) in whole.iter().enumerate() {
                    blocks[index * step] = self.block(values);
                }
                if !rest.is_empty() {
                    let mut padded = [0.0; BLOCK];
                    padded[..rest.len()].copy_from_slice(rest);
                    blocks[whole.len() * step] = self.block(&padded);
                }
            },
        );
    }

    #[inline(always)]
    fn block(self, values: &[f32; BLOCK]) -> Block {
        // As bits, NaN is the largest magnitude. It or an infinity makes the scale, and so the row's results, NaN.
        let largest = values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()));
        // With its last two bits clear, the scale times FLOAT_START is exact.
        let scale = f32::from_bits((f32::from_bits(largest) * (1.0 / 127.0)).to_bits() & !3);
        let inverse = if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 };
        let mut codes = [0i8; BLOCK];
        let mut halves = [0i32; 2];
        for (half, sum) in halves.iter_mut().enumerate() {
            for i in half * BLOCK / 2..(half + 1) * BLOCK / 2 {
                let code = (values[i] * inverse + FLOAT_START).to_bits().wrapping_sub(FLOAT_START.to_bits()) as i32;
                (codes[i], *sum) = (code as i8, sum.wrapping_add(code));
            }
        }
        let sum = halves[0].wrapping_add(halves[1]);
        let start = |sum: i32| FLOAT_START.to_bits().wrapping_add_signed(sum.wrapping_mul(-self.zero));
        Block {
            quads: bytemuck::cast(codes),
            starts: [start(if self.by_halves { halves[0] } else { sum }), start(halves[1])],
            scale,
            excess: -FLOAT_START * scale,
            negated_sum: -scale * sum as f32,
        }
    }
}
