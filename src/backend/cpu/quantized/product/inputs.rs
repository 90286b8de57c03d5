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
                // In short loops, one after the other, the processor overlaps the work of many blocks.
                let (whole, rest) = row.as_chunks();
                for (block, values) in blocks.iter_mut().step_by(step).zip(whole) {
                    block.scale = scale_of(values);
                }
                for (block, values) in blocks.iter_mut().step_by(step).zip(whole) {
                    block.quads = quads_of(values, block.scale);
                }
                if !rest.is_empty() {
                    let (block, mut padded) = (&mut blocks[whole.len() * step], [0.0; BLOCK]);
                    padded[..rest.len()].copy_from_slice(rest);
                    block.scale = scale_of(&padded);
                    block.quads = quads_of(&padded, block.scale);
                }
                for block in blocks.iter_mut().step_by(step) {
                    self.add_sums(block);
                }
            },
        );
    }

    #[inline(always)]
    fn add_sums(self, block: &mut Block) {
        let [a, b, c, d]: [u64; 4] = bytemuck::cast(block.quads);
        let (first, second) = (sum_of_bytes(a, b), sum_of_bytes(c, d));
        let start = |sum: i32| FLOAT_START.to_bits().wrapping_add_signed(-self.zero * sum);
        block.starts = [start(if self.by_halves { first } else { first + second }), start(second)];
        block.excess = -FLOAT_START * block.scale;
        block.negated_sum = -block.scale * (first + second) as f32;
    }
}

#[inline(always)]
fn scale_of(values: &[f32; BLOCK]) -> f32 {
    // As bits, NaN is the largest magnitude. It or an infinity makes the row's results NaN.
    let largest = values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()));
    // With its last two bits clear, the scale times FLOAT_START is exact.
    f32::from_bits((f32::from_bits(largest) * (1.0 / 127.0)).to_bits() & !3)
}

#[inline(always)]
fn quads_of(values: &[f32; BLOCK], scale: f32) -> [u32; BLOCK / 4] {
    let (inverse, mut codes) = (1.0 / scale.max(f32::MIN_POSITIVE), [0u8; BLOCK]);
    for (code, value) in codes.iter_mut().zip(values) {
        // The addition rounds to a whole number, which is then the float's last bits.
        *code = (value * inverse + FLOAT_START).to_bits() as u8;
    }
    bytemuck::cast(codes)
}

/// Adds up 16 signed bytes in the four 16-bit parts of a word, which is quicker than across a vector.
#[inline(always)]
fn sum_of_bytes(a: u64, b: u64) -> i32 {
    const ONES: u64 = 0x0001_0001_0001_0001;
    let pairs = |unsigned: u64| (unsigned & (0xff * ONES)) + (unsigned >> 8 & (0xff * ONES));
    ((pairs(a ^ (0x8080 * ONES)) + pairs(b ^ (0x8080 * ONES))).wrapping_mul(ONES) >> 48) as i32 - 16 * 128
}
