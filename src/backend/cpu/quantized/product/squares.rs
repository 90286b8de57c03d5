//! The micro-kernel for many rows with AMX: 16 rows of inputs times one panel of weights.
//!
//! AMX sums a block's products as integers, and AVX-512 scales the sums of an earlier block meanwhile. The floats are
//! rounded just as in [`tile`](super::tile), so a row's result is the same in any batch.

use super::bytes::x86::Avx512Vnni;
use super::inputs::Block;
use super::tile::{self, PANEL, Strip, Tile, WORD};
use crate::backend::cpu::amx::{Registers, SIDE};
use crate::backend::cpu::matmul::prefetch::{prefetch, prefetch_far};
use crate::backend::cpu::simd::unrolled;
use std::arch::x86_64::*;
use std::cell::Cell;
use std::mem::MaybeUninit;

pub const ROWS: usize = SIDE;

/// One block of a panel, with its codes as signed bytes, and the two parts of [`Strip::scale`].
#[derive(Clone, Copy)]
struct Unpacked {
    quads: [__m512i; 8],
    scales: [__m512; 2],
}

/// # Safety
/// As for [`tile::multiply`], with `tile.rows` of inputs, padded to whole squares. AMX must be usable.
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub unsafe fn multiply<const BITS: usize, const FACTORS: bool>(tile: &Tile) {
    thread_local!(static ROOM: Cell<Vec<Unpacked>> = const { Cell::new(Vec::new()) });
    let (Tile { blocks, columns, .. }, mut panel) = (*tile, ROOM.take());
    // With 6 bits, each half of a block has its own scale.
    let words = if BITS == 6 { 4 } else { 8 };
    let (sums, inputs, codes) = ([SIDE, SIDE], [SIDE, words], [words, SIDE]);
    let squares = tile.rows.div_ceil(ROWS);
    // The squares that share a panel fetch the next one, each some lines for each block.
    let lines = BITS.div_ceil(squares);
    // SAFETY: the caller's promise. Any bits are an `Unpacked`.
    unsafe {
        panel.resize(blocks, std::mem::zeroed());
        let amx = Registers::shaped([sums, sums, sums, sums, inputs, inputs, codes, codes]);
        for column in (tile.column..tile.column + tile.width).step_by(PANEL) {
            let strip = Strip::<BITS, FACTORS>::new(tile.weights, blocks, column);
            for (block, unpacked) in panel.iter_mut().enumerate() {
                unpack(strip, block, unpacked);
            }
            for first in (0..tile.rows).step_by(ROWS) {
                let later = strip.word(blocks, (first / ROWS * lines).min(BITS - lines) * blocks);
                let (inputs, output) = (tile.inputs.add(first * blocks), tile.output.add(first * columns));
                (0..ROWS).for_each(|i| prefetch(output.wrapping_add(i * columns + column)));
                let totals = sum::<BITS, FACTORS>(&amx, inputs.cast(), &panel, (later, lines));
                tile::store(&totals, tile.rows - first, [column, columns], tile.bias, output);
            }
        }
    }
    ROOM.set(panel);
}

#[inline(always)]
unsafe fn unpack<const BITS: usize, const FACTORS: bool>(strip: Strip<BITS, FACTORS>, block: usize, to: &mut Unpacked) {
    let zero = if Strip::<BITS, FACTORS>::HAS_OFFSETS { 0 } else { 1u8 << (BITS - 1) };
    // SAFETY: the caller gives a block of the strip, on a processor with AVX-512.
    unsafe {
        unrolled!(quad in [0 1 2 3 4 5 6 7] {
            to.quads[quad] = _mm512_sub_epi8(strip.codes::<Avx512Vnni>(block, quad).0, _mm512_set1_epi8(zero as i8));
        });
        for part in 0..=usize::from(FACTORS) {
            to.scales[part] = strip.scale::<Avx512Vnni>(block, part);
        }
    }
}

/// A step is a block, or half of one. Each is multiplied, then stored, then scaled, some steps apart, since each of
/// those takes long to finish.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the totals in registers.
unsafe fn sum<const BITS: usize, const FACTORS: bool>(
    amx: &Registers,
    inputs: *const [Block; ROWS],
    panel: &[Unpacked],
    (later, lines): (*const u8, usize),
) -> [[__m512; 1]; ROWS] {
    const STORE_LAG: usize = 2;
    const SCALE_LAG: usize = 4;
    let parts = if BITS == 6 { 2 } else { 1 };
    let steps = parts * panel.len();
    let mut room = MaybeUninit::<[[__m512i; ROWS]; 4]>::uninit();
    let stored = room.as_mut_ptr().cast::<[__m512i; ROWS]>();
    // SAFETY: the caller gives inputs for each block of the panel, and the registers' shapes. Sums are stored before
    // they are read.
    unsafe {
        let mut totals = [[_mm512_setzero_ps()]; ROWS];
        macro_rules! step {
            ($step:expr, sums: $sums:literal, inputs: $inputs:literal, codes: $codes:literal, done: $done:literal) => {
                let step: usize = $step;
                if step < steps {
                    let (block, quad) = (step / parts, step % parts * 4);
                    amx.zero::<$sums>();
                    amx.load::<$inputs>(&raw const (*inputs.add(block))[0].quads[quad], size_of::<Block>());
                    amx.load::<$codes>(&raw const panel.get_unchecked(block).quads[quad], WORD);
                    amx.add_quads::<$sums, $inputs, $codes>();
                    (block * lines..(block + 1) * lines).for_each(|line| prefetch_far(later.addr() + line * WORD));
                }
                if step.wrapping_sub(STORE_LAG) < steps {
                    amx.store::<$done>(stored.add($done), WORD);
                }
                if step.wrapping_sub(SCALE_LAG) < steps {
                    let (block, part) = ((step - SCALE_LAG) / parts, (step - SCALE_LAG) % parts);
                    let (inputs, scales) = (&*inputs.add(block), &panel.get_unchecked(block).scales);
                    for i in 0..ROWS {
                        let sums = _mm512_cvtepi32_ps((*stored.add($sums))[i]);
                        let dots = _mm512_mul_ps(sums, _mm512_set1_ps(inputs[i].scale));
                        totals[i][0] = _mm512_fmadd_ps(dots, scales[part], totals[i][0]);
                        if Strip::<BITS, FACTORS>::HAS_OFFSETS {
                            totals[i][0] =
                                _mm512_fmadd_ps(scales[1], _mm512_set1_ps(inputs[i].negated_sum), totals[i][0]);
                        }
                    }
                }
            };
        }
        for first in (0..steps + SCALE_LAG).step_by(4) {
            step!(first, sums: 0, inputs: 4, codes: 6, done: 2);
            step!(first + 1, sums: 1, inputs: 5, codes: 7, done: 3);
            step!(first + 2, sums: 2, inputs: 4, codes: 6, done: 0);
            step!(first + 3, sums: 3, inputs: 5, codes: 7, done: 1);
        }
        totals
    }
}
