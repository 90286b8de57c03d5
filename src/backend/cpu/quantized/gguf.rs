//! A group as the bytes of one of GGUF's blocks.
//!
//! | Format | Bytes, in order                                               |
//! | ------ | ------------------------------------------------------------- |
//! | Q8_0   | scale, 32 signed codes                                        |
//! | Q4_0   | scale, 16 of nibbles                                          |
//! | Q5_0   | scale, 4 of fifth bits, 16 of nibbles                         |
//! | Q4_K   | 2 scales, 12 of 6-bit factors, 128 of nibbles                 |
//! | Q5_K   | 2 scales, 12 of 6-bit factors, 32 of fifth bits, 128 of nibbles |
//! | Q6_K   | 128 of nibbles, 64 of top pairs of bits, 16 signed factors, scale |

use super::group::{BLOCK, Group};
use crate::backend::WeightFormat::{self, Q4_0, Q4K, Q5_0, Q5K, Q6K, Q8_0};
use half::f16;

#[inline(always)]
pub const fn group_bytes(format: WeightFormat) -> usize {
    match format {
        Q8_0 => 34,
        Q4_0 => 18,
        Q5_0 => 22,
        Q4K => 144,
        Q5K => 176,
        Q6K => 210,
        WeightFormat::F16 | WeightFormat::BF16 => 2,
    }
}

#[inline(always)]
fn scales_at(format: WeightFormat) -> &'static [usize] {
    match format {
        Q4K | Q5K => &[0, 2],
        Q6K => &[208],
        _ => &[0],
    }
}

/// Where the low 4 bits of a code lie, as a byte and a shift.
#[inline(always)]
fn low_bits(format: WeightFormat, block: usize, input: usize) -> (usize, usize) {
    let end = group_bytes(format);
    match format {
        Q4K | Q5K => (end - 128 + block / 2 * BLOCK + input, block % 2 * 4),
        Q6K => (block / 4 * 64 + block % 2 * BLOCK + input, block % 4 / 2 * 4),
        _ => (end - 16 + input % 16, input / 16 * 4),
    }
}

/// Likewise for the bits above those.
#[inline(always)]
fn high_bits(format: WeightFormat, block: usize, input: usize) -> (usize, usize) {
    match format {
        Q5K => (16 + input, block),
        Q6K => (128 + block / 4 * BLOCK + input, block % 4 * 2),
        _ => (2 + input / 8, input % 8),
    }
}

impl Group {
    #[inline(always)]
    pub fn read_gguf(&mut self, format: WeightFormat, bytes: &[u8]) {
        let bytes = &bytes[..group_bytes(format)];
        for (scale, &at) in self.scales.iter_mut().zip(scales_at(format)) {
            *scale = f16::from_le_bytes([bytes[at], bytes[at + 1]]);
        }
        let field = |(at, shift): (usize, usize), bits: usize| (bytes[at] >> shift) & ((1 << bits) - 1);
        for block in 0..format.blocks_per_group() {
            for (input, code) in self.codes[block].iter_mut().enumerate() {
                *code = match format {
                    Q8_0 => bytes[2 + input] ^ 128,
                    Q4_0 | Q4K => field(low_bits(format, block, input), 4),
                    _ => {
                        let high = field(high_bits(format, block, input), format.bits() - 4);
                        field(low_bits(format, block, input), 4) | high << 4
                    }
                };
            }
            for part in 0..2 {
                // Blocks 0 to 3 have a byte for each factor. The others have a nibble, and the top bits of those bytes.
                let own = 4 + part * 4 + block % 4;
                self.factors[block][part] = match format {
                    Q4K | Q5K if block < 4 => field((own, 0), 6),
                    Q4K | Q5K => field((8 + block, part * 4), 4) | field((own, 6), 2) << 4,
                    Q6K => bytes[192 + block * 2 + part] ^ 128,
                    _ => 0,
                };
            }
        }
    }

    /// The inverse of [`Group::read_gguf`]. `bytes` starts as zeros.
    #[inline(always)]
    pub fn write_gguf(&self, format: WeightFormat, bytes: &mut [u8]) {
        let bytes = &mut bytes[..group_bytes(format)];
        for (scale, &at) in self.scales.iter().zip(scales_at(format)) {
            bytes[at..at + 2].copy_from_slice(&scale.to_le_bytes());
        }
        let mut put = |(at, shift): (usize, usize), value: u8| bytes[at] |= value << shift;
        for block in 0..format.blocks_per_group() {
            for (input, &code) in self.codes[block].iter().enumerate() {
                match format {
                    Q8_0 => put((2 + input, 0), code ^ 128),
                    _ => put(low_bits(format, block, input), code & 15),
                }
                if matches!(format, Q5_0 | Q5K | Q6K) {
                    put(high_bits(format, block, input), code >> 4);
                }
            }
            for (part, &factor) in self.factors[block].iter().enumerate() {
                let own = 4 + part * 4 + block % 4;
                match format {
                    Q4K | Q5K if block < 4 => put((own, 0), factor),
                    Q4K | Q5K => {
                        put((8 + block, part * 4), factor & 15);
                        put((own, 6), factor >> 4);
                    }
                    Q6K => put((192 + block * 2 + part, 0), factor ^ 128),
                    _ => {}
                }
            }
        }
    }
}
