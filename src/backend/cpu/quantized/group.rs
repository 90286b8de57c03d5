//! The part of a row that shares its scales: what its codes stand for, and where they lie in a panel.

use crate::backend::WeightFormat;
use crate::tensor::casts::widen_f16;
use half::f16;

pub const PANEL: usize = WeightFormat::PANEL;
pub const BLOCK: usize = WeightFormat::BLOCK;

/// Four bytes of one row. A panel holds its 16 rows' words side by side.
pub type Word = [u8; 4];

/// One bit of each byte of a word.
const ONES: u32 = 0x0101_0101;

/// A format without factors uses only the first block, and one without offsets only the first scale.
#[derive(Default)]
pub struct Group {
    pub scales: [f16; 2],
    pub factors: [[u8; 2]; 8],
    pub codes: [[u8; BLOCK]; 8],
}

/// One panel of each of a weight's arrays, to read or to write.
pub struct Panel<Words, Scales, Factors> {
    pub words: Words,
    pub scales: Scales,
    pub factors: Factors,
}

impl<'a> Panel<&'a [Word], &'a [f16], &'a [u8]> {
    /// Panel `place` of a weight that has `count`.
    #[inline(always)]
    pub fn among(count: usize, place: usize, values: &'a [u8], scales: &'a [f16], factors: &'a [u8]) -> Self {
        fn share<T>(all: &[T], count: usize, place: usize) -> &[T] {
            &all[place * (all.len() / count)..][..all.len() / count]
        }
        let words = share(values, count, place).as_chunks().0;
        Panel { words, scales: share(scales, count, place), factors: share(factors, count, place) }
    }
}

impl Group {
    /// The weights of one of its blocks. Every product here is exact, so the one subtraction is all that rounds.
    #[inline(always)]
    pub fn weights(&self, format: WeightFormat, block: usize) -> [f32; BLOCK] {
        let (scale, factors) = (widen_f16(self.scales[0]), self.factors[block].map(f32::from));
        let middle = (1 << (format.bits() - 1)) as f32;
        let (steps, zero, offset) = match format {
            WeightFormat::Q4K | WeightFormat::Q5K => {
                ([scale * factors[0]; 2], 0.0, widen_f16(self.scales[1]) * factors[1])
            }
            WeightFormat::Q6K => ([scale * (factors[0] - 128.0), scale * (factors[1] - 128.0)], middle, 0.0),
            _ => ([scale; 2], middle, 0.0),
        };
        let mut weights = [0.0; BLOCK];
        for (input, weight) in weights.iter_mut().enumerate() {
            *weight = steps[input / 16] * (f32::from(self.codes[block][input]) - zero) - offset;
        }
        weights
    }

    /// Becomes group `index` of the panel's `row`.
    #[inline(always)]
    pub fn load(&mut self, format: WeightFormat, panel: &Panel<&[Word], &[f16], &[u8]>, row: usize, index: usize) {
        let (bits, blocks, scales) = (format.bits(), format.blocks_per_group(), 1 + usize::from(format.has_offsets()));
        for part in 0..scales {
            self.scales[part] = panel.scales[(index * scales + part) * PANEL + row];
        }
        for own in 0..blocks {
            let block = index * blocks + own;
            let word = |at: usize| u32::from_le_bytes(panel.words[(block * bits + at) * PANEL + row]);
            for (quad, codes) in self.codes[own].as_chunks_mut().0.iter_mut().enumerate() {
                let low = (word(quad % 4) >> (quad / 4 * 4)) & (ONES * 15);
                *codes = u32::to_le_bytes(match bits {
                    4 => low,
                    5 => low | ((word(4) >> quad) & ONES) << 4,
                    6 => low | ((word(4 + quad / 4) >> (quad % 4 * 2)) & (ONES * 3)) << 4,
                    _ => word(quad),
                });
            }
            if format.has_factors() {
                self.factors[own] = [0, 1].map(|part| panel.factors[(block * 2 + part) * PANEL + row]);
            }
        }
    }

    /// The inverse of [`Group::load`].
    #[inline(always)]
    pub fn store(
        &self,
        format: WeightFormat,
        panel: &mut Panel<&mut [Word], &mut [f16], &mut [u8]>,
        row: usize,
        index: usize,
    ) {
        let (bits, blocks, scales) = (format.bits(), format.blocks_per_group(), 1 + usize::from(format.has_offsets()));
        for part in 0..scales {
            panel.scales[(index * scales + part) * PANEL + row] = self.scales[part];
        }
        for own in 0..blocks {
            let (block, mut words) = (index * blocks + own, [0; 8]);
            for (quad, codes) in self.codes[own].as_chunks().0.iter().enumerate() {
                let codes = u32::from_le_bytes(*codes);
                match bits {
                    4 => {}
                    5 => words[4] |= ((codes >> 4) & ONES) << quad,
                    6 => words[4 + quad / 4] |= ((codes >> 4) & (ONES * 3)) << (quad % 4 * 2),
                    _ => words[quad] = codes,
                }
                if bits < 8 {
                    words[quad % 4] |= (codes & (ONES * 15)) << (quad / 4 * 4);
                }
            }
            for (at, word) in words[..bits].iter().enumerate() {
                panel.words[(block * bits + at) * PANEL + row] = word.to_le_bytes();
            }
            if format.has_factors() {
                (0..2).for_each(|part| panel.factors[(block * 2 + part) * PANEL + row] = self.factors[own][part]);
            }
        }
    }
}

/// Compiles `$work` once for each format of codes, with `$format` a constant in it, so that its branches fold away.
macro_rules! with_format {
    ($format:ident => $work:expr) => {
        with_format!($format => $work, Q8_0 Q4_0 Q5_0 Q4K Q5K Q6K)
    };
    ($format:ident => $work:expr, $($variant:ident)+) => {
        match $format {
            $(WeightFormat::$variant => {
                let $format = WeightFormat::$variant;
                $work
            })+
            WeightFormat::F16 | WeightFormat::BF16 => unreachable!("floats have no codes"),
        }
    };
}
pub(super) use with_format;
