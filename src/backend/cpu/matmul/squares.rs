//! One bfloat16 product on one thread with AMX, in squares of 32 by 32 sums that stay in four of its registers.

use super::matrix::{Matrix, blocks, even_size};
use super::pack::{self, PACKED_B};
use super::panels::STREAMS;
use super::prefetch::{Fetch, Lookahead};
use super::tile::{Base, SQUARE};
use super::vector::Stored;
use super::words;
use crate::backend::cpu::amx::{Registers, SIDE};
use std::ops::Range;

/// The most steps of a sum that are taken at a time: a band of `a` then stays in the first-level cache.
pub const DEPTH: usize = 512;
const ROW_BYTES: usize = size_of::<[f32; SQUARE]>();

/// `c = base + a b`. Calls `done` with the rows and columns of each block of `c` once it is whole.
///
/// # Safety
/// AMX must be usable, `a` and `b` valid bfloat16, and the rooms those for packing. Nothing else may touch `c`.
pub unsafe fn multiply<A: Stored, B: Stored>(
    (a, b, c): (Matrix<A>, Matrix<B>, Matrix),
    base: Base,
    [a_room, b_room]: [*mut f32; 2],
    done: &dyn Fn(Range<usize>, Range<usize>),
) {
    let most_words = even_size(a.columns.div_ceil(2), DEPTH / 2).next_multiple_of(SIDE);
    let width = even_size(c.columns, PACKED_B / most_words / SQUARE * SQUARE).next_multiple_of(SQUARE);
    // SAFETY: the caller's promise. The blocks lie inside the operands, and their sizes were chosen to fit the rooms.
    unsafe {
        let registers = Registers::shaped([[SIDE; 2]; 8]);
        for columns in blocks(0..c.columns, width) {
            for steps in blocks(0..a.columns, 2 * most_words) {
                let base = base.skip_columns(columns.start).for_steps(&steps, a.columns);
                let words = steps.len().div_ceil(2).next_multiple_of(SIDE);
                pack_panels(b.part(&steps, &columns), b_room, words);
                for rows in blocks(0..c.rows, SQUARE) {
                    let band = pack_band(a.part(&rows, &steps), a_room, words);
                    let next = a.part(&(rows.end..c.rows.min(rows.end + SQUARE)), &steps);
                    let fetch = Fetch::new(next, columns.len().div_ceil(SQUARE) * words * Lookahead::STEPS / SIDE);
                    let mut lookahead = Lookahead { a: fetch, b: Fetch::default() };
                    for across in blocks(0..columns.len(), SQUARE) {
                        let (panel, c) =
                            (b_room.add(across.start * words), c.part(&rows, &columns).with_columns(&across));
                        square(&registers, band, panel, c, base.skip_columns(across.start), &mut lookahead);
                    }
                    if steps.end == a.columns {
                        done(rows, columns.clone());
                    }
                }
            }
        }
    }
}

/// Copies some rows of `a` as so many `words` each, filled up with zeros.
unsafe fn pack_band<A: Stored>(a: Matrix<A>, room: *mut f32, words: usize) -> Matrix {
    // One more line for each row spreads the rows over the cache's sets.
    let (band, used) = (Matrix::row_major(room, a.rows, words, words + SIDE), a.columns.div_ceil(2));
    // SAFETY: the caller gives room for the band.
    unsafe {
        words::convert(a, band.with_columns(&(0..used)), 2);
        (0..a.rows).for_each(|i| band.row(i)[used..].fill(0.0));
    }
    band
}

/// Copies a block of `b` as panels that are a square wide and `words` deep, filled down with zeros.
unsafe fn pack_panels<B: Stored>(b: Matrix<B>, room: *mut f32, words: usize) {
    let panel = |column: usize| Matrix::row_major(room.wrapping_add(column * words), words, SQUARE, SQUARE);
    let used = b.rows.div_ceil(2);
    // SAFETY: the caller gives room for the panels.
    unsafe {
        // A wide matrix is read fastest a few whole rows at a time.
        for steps in blocks(0..b.rows, if b.column_step == 1 { 2 * STREAMS } else { b.rows }) {
            for columns in blocks(0..b.columns, SQUARE) {
                let to = panel(columns.start).part(&(steps.start / 2..steps.end.div_ceil(2)), &(0..columns.len()));
                words::convert(b.part(&steps, &columns).transposed(), to.transposed(), 2);
            }
        }
        for column in (0..b.columns).step_by(SQUARE) {
            panel(column).at(used, 0).write_bytes(0, (words - used) * SQUARE);
        }
    }
}

/// `c = base + band × panel`. Where `c` is less than a square, the rest is summed from whatever the rooms held, and
/// dropped.
#[inline(always)]
unsafe fn square(amx: &Registers, band: Matrix, panel: *const f32, c: Matrix, base: Base, lookahead: &mut Lookahead) {
    let mut room = std::mem::MaybeUninit::<[f32; SQUARE * SQUARE]>::uninit();
    let (is_whole, (adds_output, bias)) = (c.rows == SQUARE && c.columns == SQUARE, base.addends());
    let sums = if is_whole { c } else { Matrix::row_major(room.as_mut_ptr().cast(), c.rows, c.columns, SQUARE) };
    let [sums_step, band_step] = [sums, band].map(|matrix| matrix.row_step as usize * size_of::<f32>());
    let quarters = [sums.at(0, 0), sums.at(0, SIDE), sums.at(SIDE, 0), sums.at(SIDE, SIDE)];
    // SAFETY: the rooms hold whole squares, and so does `sums`. Every register has the same square shape.
    unsafe {
        if adds_output {
            if !is_whole {
                pack::copy(c, sums);
            }
            amx.load::<0>(quarters[0], sums_step);
            amx.load::<1>(quarters[1], sums_step);
            amx.load::<2>(quarters[2], sums_step);
            amx.load::<3>(quarters[3], sums_step);
        } else {
            amx.zero::<0>();
            amx.zero::<1>();
            amx.zero::<2>();
            amx.zero::<3>();
        }
        for word in (0..band.columns).step_by(SIDE) {
            amx.load::<4>(band.at(0, word), band_step);
            amx.stream::<6>(panel.add(word * SQUARE), ROW_BYTES);
            amx.add_pairs::<0, 4, 6>();
            amx.stream::<7>(panel.add(word * SQUARE + SIDE), ROW_BYTES);
            amx.add_pairs::<1, 4, 7>();
            amx.load::<5>(band.at(SIDE, word), band_step);
            amx.add_pairs::<2, 5, 6>();
            amx.add_pairs::<3, 5, 7>();
            lookahead.advance(Lookahead::STEPS);
        }
        amx.store::<0>(quarters[0], sums_step);
        amx.store::<1>(quarters[1], sums_step);
        amx.store::<2>(quarters[2], sums_step);
        amx.store::<3>(quarters[3], sums_step);
        if !is_whole {
            pack::copy(sums, c);
        }
        if let Some(bias) = bias {
            (0..c.rows)
                .for_each(|i| c.row(i).iter_mut().zip(bias.slice(0, c.columns)).for_each(|(sum, term)| *sum += term));
        }
    }
}
