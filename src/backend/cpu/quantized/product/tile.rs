//! The micro-kernel of quantised products: a few rows of inputs times a few vectors of weight rows.
//!
//! Each lane has a row of weights to itself, so nothing is ever summed across lanes. A block's 32 products are summed
//! as integers, and only then scaled. Every tile sums in the same order, so a row's result is the same in any batch.

use super::bytes::Bytes;
use super::inputs::Block;
use crate::backend::WeightFormat;
use crate::backend::cpu::matmul::prefetch::{prefetch, prefetch_far};
use crate::backend::cpu::matmul::vector::Vector;
use crate::backend::cpu::simd::{keep_loads_here, unrolled};
use half::f16;

pub const PANEL: usize = WeightFormat::PANEL;
/// Four bytes of each row of a panel.
pub const WORD: usize = 4 * PANEL;
/// Blocks that share a scale, where there are factors.
const GROUP: usize = WeightFormat::Q4K.blocks_per_group();
/// How many bytes of weights a tile that streams them has asked for ahead.
const AHEAD: usize = 4096;

/// The packed weights from the start of a panel on.
#[derive(Clone, Copy)]
pub struct Weights {
    pub values: *const u8,
    pub scales: *const f16,
    pub factors: *const u8,
}

#[derive(Clone, Copy)]
pub struct Tile {
    pub weights: Weights,
    pub blocks: usize,
    /// The first row of weights, and how many there are in all. Each gives a column of the output.
    pub column: usize,
    pub columns: usize,
    /// A block for each row, and `input_step` later the next block for each.
    pub inputs: *const Block,
    pub input_step: usize,
    /// How many rows and columns are wanted. Only a kernel that sweeps takes more than its own size.
    pub rows: usize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub width: usize,
    pub bias: Option<*const f32>,
    /// The start of the first row.
    pub output: *mut f32,
    /// Weights that a later tile will need, and how many cache lines of them to fetch with each block.
    /// With none, the tile fetches ahead in its own.
    pub later: (*const u8, usize),
}

#[allow(clippy::needless_range_loop)] // Constant bounds unroll.
impl Tile {
    /// Finds its strips, and fetches so many `rows` of its output.
    #[inline(always)]
    pub fn begin<V: Bytes, const BITS: usize, const FACTORS: bool, const N: usize>(
        &self,
        rows: usize,
    ) -> [Strip<BITS, FACTORS>; N] {
        let (lanes, Tile { weights, blocks, column, columns, .. }) = (V::Floats::LANES, *self);
        let mut strips = [Strip(weights); N];
        for n in 0..N {
            // Past the last column, it repeats the last strip and stores nothing.
            strips[n] = Strip::new(weights, blocks, (column + n * lanes).min((columns - 1) / lanes * lanes));
        }
        for (i, n) in (0..rows).flat_map(|i| (0..N * lanes).step_by(PANEL).map(move |n| (i, n))) {
            prefetch(self.output.wrapping_add(i * columns + column + n));
        }
        strips
    }

    /// Fetches the weights that are due while it works on `block`.
    #[inline(always)]
    pub fn fetch_ahead<V: Bytes, const BITS: usize, const FACTORS: bool, const N: usize>(
        &self,
        strips: &[Strip<BITS, FACTORS>; N],
        block: usize,
    ) {
        let (lanes, blocks, (later, lines)) = (V::Floats::LANES, self.blocks, self.later);
        if lines == 0 {
            // After its last block, a strip goes on in the next tile's panels.
            let panels = (N * lanes).div_ceil(PANEL);
            let ahead = block + AHEAD / (panels * BITS * WORD);
            let ahead = if ahead < blocks { ahead } else { ahead + (panels - 1) * blocks };
            for n in (0..N).step_by(PANEL / lanes) {
                strips[n].fetch(ahead);
            }
        } else {
            (block * lines..(block + 1) * lines).for_each(|line| prefetch_far(later.addr() + line * WORD));
        }
    }
}

/// One vector's rows of weights.
#[derive(Clone, Copy)]
pub struct Strip<const BITS: usize, const FACTORS: bool>(Weights);

impl<const BITS: usize, const FACTORS: bool> Strip<BITS, FACTORS> {
    pub const HAS_OFFSETS: bool = FACTORS && BITS < 6;
    /// Values of `scales` for each group.
    const SCALES: usize = if Self::HAS_OFFSETS { 2 * PANEL } else { PANEL };

    #[inline(always)]
    pub fn new(Weights { values, scales, factors }: Weights, blocks: usize, row: usize) -> Self {
        let (before, lane) = (row / PANEL * blocks, row % PANEL);
        Strip(Weights {
            values: values.wrapping_add(before * BITS * WORD + 4 * lane),
            scales: scales.wrapping_add(if FACTORS { before / GROUP } else { before } * Self::SCALES + lane),
            factors: factors.wrapping_add(before * 2 * PANEL + lane),
        })
    }

    #[inline(always)]
    pub fn word(self, block: usize, index: usize) -> *const u8 {
        self.0.values.wrapping_add((block * BITS + index) * WORD)
    }

    #[inline(always)]
    fn fetch(self, block: usize) {
        (0..BITS).for_each(|index| prefetch(self.word(block, index)));
        prefetch(self.0.scales.wrapping_add(if FACTORS { block / GROUP } else { block } * Self::SCALES));
        if FACTORS {
            prefetch(self.0.factors.wrapping_add(2 * block * PANEL));
        }
    }

    #[inline(always)]
    pub unsafe fn codes<V: Bytes>(self, block: usize, quad: usize) -> V {
        let (low, nibble) = ((quad % 4) as i32, quad / 4);
        // SAFETY: the caller's promise, and a block has BITS words.
        unsafe {
            if BITS == 8 {
                let codes = V::load(self.word(block, quad));
                return if V::CENTERS { codes.xor(V::splat(0x8080_8080)) } else { codes };
            }
            let codes = V::load(self.word(block, quad % 4)).shift(4 * nibble as i32).and(0x0f0f_0f0f);
            match BITS {
                5 => codes.xor(V::load(self.word(block, 4)).shift(quad as i32 - 4).and(0x1010_1010)),
                6 => codes.xor(V::load(self.word(block, 4 + nibble)).shift(2 * low - 4).and(0x3030_3030)),
                _ => codes,
            }
        }
    }

    /// Part 0 is a block's scale. Part 1 is its offset, or with 6 bits, the scale of its second half.
    #[inline(always)]
    pub unsafe fn scale<V: Bytes>(self, block: usize, part: usize) -> V::Floats {
        // SAFETY: the caller's promise, and only formats with factors have a part 1.
        unsafe {
            if !FACTORS {
                return Vector::load_f16(self.0.scales.add(block * Self::SCALES));
            }
            let shared =
                self.0.scales.add(block / GROUP * Self::SCALES + usize::from(Self::HAS_OFFSETS) * part * PANEL);
            let factor = V::widen(self.0.factors.add((2 * block + part) * PANEL));
            let factor = if BITS == 6 { factor.add(Vector::splat(-128.0)) } else { factor };
            V::Floats::splat(-0.0).add_product(Vector::load_f16(shared), factor)
        }
    }
}

/// # Safety
/// All that `tile` names must be valid, with `ROWS` rows of inputs. No other thread may touch its part of the output,
/// and the processor must have `V`.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the sums in registers.
pub unsafe fn multiply<V: Bytes, const BITS: usize, const FACTORS: bool, const ROWS: usize, const N: usize>(
    tile: &Tile,
) {
    let (Tile { blocks, columns, .. }, strips) = (*tile, tile.begin::<V, BITS, FACTORS, N>(ROWS));
    // SAFETY: the caller's promise.
    unsafe {
        let mut totals = [[V::Floats::splat(0.0); N]; ROWS];
        let (mut sums, mut codes, mut scales) = ([[V::start(0); N]; ROWS], [V::splat(0); N], totals[0]);
        for block in 0..blocks {
            let inputs = &*tile.inputs.add(block * tile.input_step).cast::<[Block; ROWS]>();
            tile.fetch_ahead::<V, BITS, FACTORS, N>(&strips, block);
            unrolled!(quad in [0 1 2 3 4 5 6 7] {
                let (part, run) = if BITS == 6 { (quad / 4, 4) } else { (0, 8) };
                keep_loads_here();
                for n in 0..N {
                    codes[n] = strips[n].codes(block, quad);
                }
                for i in 0..ROWS {
                    if quad.is_multiple_of(run) {
                        sums[i] = [V::start(inputs[i].starts[part]); N];
                    }
                    for n in 0..N {
                        sums[i][n] = V::add_dots::<BITS>(sums[i][n], codes[n], V::inputs(inputs[i].quads[quad]), quad);
                    }
                }
                if (quad + 1).is_multiple_of(run) {
                    keep_loads_here();
                    for n in 0..N {
                        scales[n] = strips[n].scale::<V>(block, part);
                    }
                    for i in 0..ROWS {
                        for n in 0..N {
                            let dots = V::scaled(sums[i][n], inputs[i].scale, inputs[i].excess);
                            totals[i][n] = totals[i][n].add_product(dots, scales[n]).settled();
                        }
                    }
                }
            });
            if Strip::<BITS, FACTORS>::HAS_OFFSETS {
                for n in 0..N {
                    let offsets = strips[n].scale::<V>(block, 1);
                    for i in 0..ROWS {
                        totals[i][n] = totals[i][n].add_product(offsets, Vector::splat(inputs[i].negated_sum));
                    }
                }
            }
        }
        store(&totals, tile.rows, [tile.column, columns], tile.bias, tile.output);
    }
}

/// Adds the bias to the first `rows` of a tile's totals, and writes them from `column` on, in rows `columns` long.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As above.
pub unsafe fn store<F: Vector, const ROWS: usize, const N: usize>(
    totals: &[[F; N]; ROWS],
    rows: usize,
    [column, columns]: [usize; 2],
    bias: Option<*const f32>,
    output: *mut f32,
) {
    for n in 0..N {
        let column = column + n * F::LANES;
        let count = columns.saturating_sub(column).min(F::LANES);
        if count == 0 {
            break;
        }
        // SAFETY: only columns that exist are touched.
        unsafe {
            let bias = if let Some(bias) = bias { F::load_first(bias.add(column), count) } else { F::splat(0.0) };
            for i in 0..ROWS {
                if i < rows {
                    let (total, place) = (totals[i][n].add(bias), output.add(i * columns + column));
                    if count == F::LANES { total.store(place) } else { total.store_first(place, count) }
                }
            }
        }
    }
}
