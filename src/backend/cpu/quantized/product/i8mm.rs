//! The micro-kernel for Arm's i8mm extension, whose one instruction multiplies two rows of eight codes by two rows of
//! eight inputs: twice the work of a dot product.
//!
//! A vector of sums is two columns of two rows. It scales and adds as [`tile::multiply`] does, so the bits are the same.

use super::bytes::arm::NeonDots;
use super::inputs::{BLOCK, Block};
use super::tile::{self, Strip, Tile};
use crate::backend::cpu::matmul::vector::Vector;
use crate::backend::cpu::simd::{keep_loads_here, unrolled};
use std::arch::aarch64::*;
use std::array::from_fn;

pub type Codes = NeonDots<true>;

/// The [`Block`]s of two rows, with their fields interleaved.
#[repr(C)]
struct Pair {
    /// Eight inputs of one row, and then eight of the other.
    octets: [[u32; 4]; BLOCK / 8],
    starts: [[u32; 2]; 2],
    scales: [f32; 2],
    excesses: [f32; 2],
    negated_sums: [f32; 2],
}

/// Makes a [`Pair`] of each two blocks.
pub fn pair_up(blocks: &mut [Block]) {
    for two in blocks.as_chunks_mut::<2>().0 {
        let [a, b] = *two;
        let pair = Pair {
            octets: from_fn(|i| [a.quads[2 * i], a.quads[2 * i + 1], b.quads[2 * i], b.quads[2 * i + 1]]),
            starts: from_fn(|part| [a.starts[part], b.starts[part]]),
            scales: [a.scale, b.scale],
            excesses: [a.excess, b.excess],
            negated_sums: [a.negated_sum, b.negated_sum],
        };
        // SAFETY: both are nothing but the same number of 32-bit words.
        *two = unsafe { std::mem::transmute::<Pair, [Block; 2]>(pair) };
    }
}

/// # Safety
/// As for [`tile::multiply`], with inputs that have been paired up, on a processor with i8mm.
#[target_feature(enable = "neon,i8mm")]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the sums in registers.
pub unsafe fn multiply<const BITS: usize, const FACTORS: bool, const PAIRS: usize, const N: usize>(tile: &Tile) {
    let strips = tile.begin::<Codes, BITS, FACTORS, N>(2 * PAIRS);
    // SAFETY: the caller's promise.
    unsafe {
        let by_rows = |values: &[f32; 2]| vreinterpretq_f32_u64(vdupq_n_u64(bytemuck::cast(*values)));
        let by_columns = |values: float32x4_t| [vzip1q_f32(values, values), vzip2q_f32(values, values)];
        let mut totals = [[[vdupq_n_f32(0.0); 2]; N]; PAIRS];
        let mut sums = [[[vdupq_n_u32(0); 2]; N]; PAIRS];
        for block in 0..tile.blocks {
            let inputs = &*tile.inputs.add(block * tile.input_step).cast::<[Pair; PAIRS]>();
            tile.fetch_ahead::<Codes, BITS, FACTORS, N>(&strips, block);
            unrolled!(octet in [0 1 2 3] {
                let (part, run) = if BITS == 6 { (octet / 2, 2) } else { (0, 4) };
                keep_loads_here();
                let mut codes = [[vdupq_n_u32(0); 2]; N];
                for n in 0..N {
                    let NeonDots(first) = strips[n].codes::<Codes>(block, 2 * octet);
                    let NeonDots(second) = strips[n].codes::<Codes>(block, 2 * octet + 1);
                    codes[n] = [vzip1q_u32(first, second), vzip2q_u32(first, second)];
                }
                for p in 0..PAIRS {
                    if octet.is_multiple_of(run) {
                        sums[p] = [[vreinterpretq_u32_u64(vdupq_n_u64(bytemuck::cast(inputs[p].starts[part]))); 2]; N];
                    }
                    let rows = vld1q_u32(inputs[p].octets[octet].as_ptr());
                    for n in 0..N {
                        sums[p][n] = [0, 1].map(|half| add_products(sums[p][n][half], codes[n][half], rows));
                    }
                }
                if (octet + 1).is_multiple_of(run) {
                    for n in 0..N {
                        keep_loads_here();
                        let scales = by_columns(strips[n].scale::<Codes>(block, part));
                        for p in 0..PAIRS {
                            let (scale, excess) = (by_rows(&inputs[p].scales), by_rows(&inputs[p].excesses));
                            for half in 0..2 {
                                let dots = vfmaq_f32(excess, vreinterpretq_f32_u32(sums[p][n][half]), scale);
                                totals[p][n][half] = vfmaq_f32(totals[p][n][half], dots, scales[half]).settled();
                            }
                        }
                    }
                }
            });
            if Strip::<BITS, FACTORS>::HAS_OFFSETS {
                for n in 0..N {
                    let offsets = by_columns(strips[n].scale::<Codes>(block, 1));
                    for p in 0..PAIRS {
                        let negated_sums = by_rows(&inputs[p].negated_sums);
                        totals[p][n] = [0, 1].map(|half| vfmaq_f32(totals[p][n][half], offsets[half], negated_sums));
                    }
                }
            }
        }
        for p in 0..PAIRS {
            let rows = [totals[p].map(|[a, b]| vuzp1q_f32(a, b)), totals[p].map(|[a, b]| vuzp2q_f32(a, b))];
            let output = tile.output.wrapping_add(2 * p * tile.columns);
            tile::store(&rows, tile.rows.saturating_sub(2 * p), [tile.column, tile.columns], tile.bias, output);
        }
    }
}

#[inline]
#[target_feature(enable = "neon,i8mm")]
fn add_products(mut sums: uint32x4_t, codes: uint32x4_t, inputs: uint32x4_t) -> uint32x4_t {
    // SAFETY: it touches only these registers. Rust has no stable intrinsic for it.
    unsafe {
        std::arch::asm!("usmmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) codes, in(vreg) inputs,
            options(nomem, nostack, preserves_flags));
    }
    sums
}
