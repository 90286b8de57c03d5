//! Copies blocks of a matrix into the order in which a tile reads them.

use super::matrix::{Matrix, blocks};
use crate::backend::cpu::simd;
use std::cell::RefCell;

/// Floats of `b` that are packed at a time. They stay in the L2 cache while every row of `a` passes over them.
pub const PACKED_B: usize = 128 << 10;
/// Floats of `a` that are packed at a time, where it cannot be read in place.
pub const PACKED_A: usize = 24 << 10;
/// Rows between the one that is being copied and the one that is being prefetched.
const AHEAD: usize = 8;
/// Floats in a cache line.
pub const LINE: usize = 16;

/// Lends this thread's room for packed blocks of `a` and `b`, aligned to cache lines.
#[inline]
pub fn with_packing_room(work: impl FnOnce(*mut f32, *mut f32)) {
    thread_local!(static ROOM: RefCell<Vec<f32>> = RefCell::new(vec![0.0; PACKED_A + PACKED_B + 2 * LINE]));
    ROOM.with_borrow_mut(|room| {
        let b = aligned(room);
        work(b.wrapping_add(PACKED_B), b);
    });
}

/// The first cache line that begins inside `room`.
pub fn aligned(room: &mut [f32]) -> *mut f32 {
    room.as_mut_ptr().map_addr(|address| address.next_multiple_of(size_of::<[f32; LINE]>()))
}

/// Copies `from` to rows of `width` adjacent values, filling each up with zeros.
///
/// # Safety
/// `from` must be valid, and `to` must have room for its rows.
pub unsafe fn pack_rows(from: Matrix, to: *mut f32, width: usize) {
    // SAFETY: every access is inside `from`, or inside its rows at `to`.
    unsafe {
        if from.columns < width {
            to.write_bytes(0, from.rows * width);
        }
        copy(from, Matrix::row_major(to, from.rows, from.columns, width));
    }
}

/// Copies between matrices of one shape, quickly where `to` has adjacent columns and `from` has either adjacent.
///
/// # Safety
/// Both must be valid and apart, and no other thread may touch `to`.
pub unsafe fn copy(from: Matrix, to: Matrix) {
    // SAFETY: every access is inside one of the two.
    unsafe {
        match (from.row_step, from.column_step, to.column_step) {
            (_, 1, 1) => simd::vectorized(
                #[inline(always)]
                || copy_rows(from, to),
            ),
            #[cfg(target_arch = "x86_64")]
            (1, _, 1) if simd::level() != simd::Level::Portable && from.rows >= 4 && from.columns >= 8 => {
                x86::transpose(from, to)
            }
            #[cfg(target_arch = "aarch64")]
            (1, _, 1) if simd::level() != simd::Level::Portable && from.rows >= 4 && from.columns >= 4 => {
                arm::transpose(from, to)
            }
            _ => (0..from.columns).for_each(|j| (0..from.rows).for_each(|i| *to.at(i, j) = *from.at(i, j))),
        }
    }
}

/// Covers `from` with runs along its rows, and calls `visit`, vectorised, with each one's position and values.
/// Unless they are adjacent, it gets copies, which are transposed a small block at a time.
///
/// # Safety
/// `from` must be valid, and nothing else may touch it.
#[inline(always)]
pub unsafe fn for_rows(from: Matrix, visit: impl Fn([usize; 2], &mut [f32])) {
    const SIDE: usize = 64;
    let mut room = std::mem::MaybeUninit::<[f32; SIDE * SIDE]>::uninit();
    let is_plain = from.column_step == 1 || from.columns == 1;
    let (height, width) = if is_plain { (from.rows, from.columns) } else { (SIDE, SIDE) };
    for rows in blocks(0..from.rows, height) {
        for columns in blocks(0..from.columns, width) {
            let mut block = from.part(&rows, &columns);
            if !is_plain {
                let staged = Matrix::row_major(room.as_mut_ptr().cast(), rows.len(), columns.len(), SIDE);
                // SAFETY: the block lies inside `from`, and fits the room.
                unsafe { copy(block, staged) };
                block = staged;
            }
            simd::vectorized(
                #[inline(always)]
                || {
                    for i in 0..block.rows {
                        // SAFETY: the block has adjacent columns, and is the caller's or a copy.
                        visit([rows.start + i, columns.start], unsafe { block.row(i) });
                    }
                },
            );
        }
    }
}

#[inline(always)]
unsafe fn copy_rows(from: Matrix, to: Matrix) {
    for i in 0..from.rows {
        let (source, target) = (from.at(i, 0), to.at(i, 0));
        from.with_rows(&(i + AHEAD..i + AHEAD + 1)).prefetch();
        // SAFETY: both rows have `columns` values.
        unsafe {
            // Copies of a known length are a few instructions, where any other is a call.
            match from.columns {
                64 => target.copy_from_nonoverlapping(source, 64),
                48 => target.copy_from_nonoverlapping(source, 48),
                32 => target.copy_from_nonoverlapping(source, 32),
                16 => target.copy_from_nonoverlapping(source, 16),
                columns => target.copy_from_nonoverlapping(source, columns),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{AHEAD, Matrix};
    use std::arch::x86_64::*;

    /// Copies from adjacent rows to adjacent columns, in blocks of 4 by 8. The last blocks overlap those before.
    #[target_feature(enable = "avx")]
    pub unsafe fn transpose(from: Matrix, to: Matrix) {
        for j in (0..from.columns).step_by(8).map(|j| j.min(from.columns - 8)) {
            from.transposed().with_rows(&(j + AHEAD..j + AHEAD + 8)).prefetch();
            for i in (0..from.rows).step_by(4).map(|i| i.min(from.rows - 4)) {
                let source = |column: isize| from.at(0, j).wrapping_add(i).wrapping_offset(column * from.column_step);
                // SAFETY: the block lies inside both matrices, which are at least 4 by 8.
                unsafe {
                    let pair = |column| _mm256_loadu2_m128(source(column + 4), source(column));
                    let (a, b, c, d) = (pair(0), pair(1), pair(2), pair(3));
                    let (low_ab, high_ab) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                    let (low_cd, high_cd) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                    let target = |row: usize| to.at(i + row, 0).add(j);
                    _mm256_storeu_ps(target(0), _mm256_shuffle_ps::<0x44>(low_ab, low_cd));
                    _mm256_storeu_ps(target(1), _mm256_shuffle_ps::<0xEE>(low_ab, low_cd));
                    _mm256_storeu_ps(target(2), _mm256_shuffle_ps::<0x44>(high_ab, high_cd));
                    _mm256_storeu_ps(target(3), _mm256_shuffle_ps::<0xEE>(high_ab, high_cd));
                }
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::{AHEAD, Matrix};
    use std::arch::aarch64::*;

    /// Copies from adjacent rows to adjacent columns, in blocks of 4 by 4. The last blocks overlap those before.
    pub unsafe fn transpose(from: Matrix, to: Matrix) {
        for j in (0..from.columns).step_by(4).map(|j| j.min(from.columns - 4)) {
            from.transposed().with_rows(&(j + AHEAD..j + AHEAD + 4)).prefetch();
            for i in (0..from.rows).step_by(4).map(|i| i.min(from.rows - 4)) {
                // SAFETY: the block lies inside both matrices, which are at least 4 by 4.
                unsafe {
                    let column = |nth: usize| vld1q_f32(from.at(0, j + nth).add(i));
                    let (a, b, c, d) = (column(0), column(1), column(2), column(3));
                    let (low_ac, high_ac) = (vzip1q_f32(a, c), vzip2q_f32(a, c));
                    let (low_bd, high_bd) = (vzip1q_f32(b, d), vzip2q_f32(b, d));
                    let target = |row: usize| to.at(i + row, 0).add(j);
                    vst1q_f32(target(0), vzip1q_f32(low_ac, low_bd));
                    vst1q_f32(target(1), vzip2q_f32(low_ac, low_bd));
                    vst1q_f32(target(2), vzip1q_f32(high_ac, high_bd));
                    vst1q_f32(target(3), vzip2q_f32(high_ac, high_bd));
                }
            }
        }
    }
}
