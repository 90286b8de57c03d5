//! Turns a block of an operand into the 32-bit words that tiles multiply: float32 values, or pairs of bfloat16.
//!
//! 16-bit operands are converted here, a block at a time on their way into the cache, and never as a whole.

use super::kernels::MicroKernels;
use super::matrix::{Matrix, blocks};
use super::pack::{self, LINE};
use super::vector::{Stored, Vector};
use crate::backend::cpu::simd::vectorized;
use half::bf16;
use std::mem::MaybeUninit;

/// Rows between the one that is being converted and the one that is being prefetched.
const AHEAD: usize = 8;

/// `from` as words where it lies, if it is stored so. Sums run along its rows.
#[inline(always)]
pub fn in_place<T: Stored>(from: Matrix<T>, per_word: usize) -> Option<Matrix> {
    if per_word == 1 { from.of_type() } else { from.as_pairs() }
}

/// Fills `to` with `from` as words, each of which holds `per_word` neighbours in a row.
///
/// # Safety
/// Both must be valid and apart, `to` must have adjacent rows or columns, and no other thread may touch it.
#[inline]
pub unsafe fn convert<T: Stored>(from: Matrix<T>, to: Matrix, per_word: usize) {
    let by_rows = to.column_step == 1;
    // SAFETY: the caller's promise.
    unsafe {
        match (in_place(from, per_word), from.of_type().filter(|_| per_word == 2)) {
            (Some(words), _) if by_rows => pack::copy(words, to),
            (Some(words), _) => pack::copy(words.transposed(), to.transposed()),
            _ if by_rows != (from.column_step == 1) && from.rows > 1 => convert_then_transpose(from, to, per_word),
            (_, Some(from)) => pair(from, to),
            _ if by_rows => widen(from, to),
            _ => widen(from.transposed(), to.transposed()),
        }
    }
}

/// Converts a few lines in the order that they lie in, and transposes them out of the first-level cache.
unsafe fn convert_then_transpose<T: Stored>(from: Matrix<T>, to: Matrix, per_word: usize) {
    const LONG: usize = 256;
    let mut room = MaybeUninit::<[f32; LINE * (LONG + LINE)]>::uninit();
    let along_rows = from.column_step == 1;
    let (height, width) = if along_rows { (LINE, LONG) } else { (LONG, LINE) };
    let lines = Matrix::row_major(room.as_mut_ptr().cast::<f32>(), LINE, LONG, LONG + LINE);
    let staged = if along_rows { lines } else { lines.transposed() };
    for rows in blocks(0..to.rows, height) {
        for words in blocks(0..to.columns, width) {
            let steps = words.start * per_word..from.columns.min(words.end * per_word);
            let staged = staged.part(&(0..rows.len()), &(0..words.len()));
            let (from, to) = (from.part(&rows, &steps), to.part(&rows, &words));
            // SAFETY: the parts lie inside the caller's matrices, and fit the room.
            unsafe {
                match from.of_type().filter(|_| per_word == 2) {
                    Some(from) => pair(from, staged),
                    None if along_rows => widen(from, staged),
                    None => widen(from.transposed(), staged.transposed()),
                }
                if along_rows { pack::copy(staged.transposed(), to.transposed()) } else { pack::copy(staged, to) }
            }
        }
    }
}

/// Copies a matrix as float32, quickly where both have adjacent columns.
///
/// # Safety
/// As for [`pack::copy`].
pub unsafe fn widen<T: Stored>(from: Matrix<T>, to: Matrix) {
    let kernels = MicroKernels::<T>::for_type();
    for i in 0..from.rows {
        // SAFETY: the row lies inside both.
        unsafe {
            if from.column_step == 1 && to.column_step == 1 {
                from.with_rows(&(i + AHEAD..i + AHEAD + 1)).prefetch();
                kernels.widen(from.at(i, 0), to.at(i, 0), from.columns);
            } else {
                (0..from.columns).for_each(|j| *to.at(i, j) = (*from.at(i, j)).cast());
            }
        }
    }
}

/// # Safety
/// As for [`MicroKernels::widen`], on a processor that has `V`.
#[inline(always)]
pub unsafe fn widen_row<V: Vector, T: Stored>(from: *const T, to: *mut f32, count: usize) {
    let (whole, rest) = (count - count % V::LANES, count % V::LANES);
    // SAFETY: every access is among the first `count` values.
    unsafe {
        for at in (0..whole).step_by(V::LANES) {
            T::load::<V>(from.add(at)).store(to.add(at));
        }
        if rest > 0 {
            T::load_first::<V>(from.add(whole), rest).store_first(to.add(whole), rest);
        }
    }
}

/// The way back: rounds float32 results into `to`, which has adjacent columns.
///
/// # Safety
/// As for [`pack::copy`].
pub unsafe fn store<T: Stored>(from: Matrix, to: Matrix<T>) {
    // SAFETY: the caller's promise.
    unsafe {
        match to.of_type() {
            Some(to) => pack::copy(from, to),
            None => pack::for_rows(
                from,
                #[inline(always)]
                |[i, j], values| {
                    let row = Matrix { columns: values.len(), ..to.shifted(j as isize) }.row(i);
                    row.iter_mut().zip(values).for_each(|(value, result)| *value = T::from_f32(*result));
                },
            ),
        }
    }
}

/// Joins each two columns into one of words. An odd last column is joined with zeros.
unsafe fn pair(from: Matrix<bf16>, to: Matrix) {
    let word = |low: bf16, high: bf16| f32::from_bits(u32::from(low.to_bits()) | u32::from(high.to_bits()) << 16);
    let whole = from.columns / 2;
    // SAFETY: every access is inside one of the two.
    unsafe {
        if from.column_step == 1 && to.column_step == 1 {
            (0..from.rows).for_each(|i| to.at(i, 0).cast::<bf16>().copy_from_nonoverlapping(from.at(i, 0), 2 * whole));
        } else if from.row_step == 1 && to.row_step == 1 {
            let (from, to) = (from.transposed(), to.transposed());
            vectorized(
                #[inline(always)]
                || {
                    for j in 0..whole {
                        from.with_rows(&(2 * (j + AHEAD)..2 * (j + AHEAD + 1))).prefetch();
                        let (low, high, words) = (from.at(2 * j, 0), from.at(2 * j + 1, 0), to.at(j, 0));
                        for first in (0..from.columns / LINE).map(|line| line * LINE) {
                            let [low, high] = [low, high].map(|row| row.add(first).cast::<[bf16; LINE]>().read());
                            *words.add(first).cast::<[f32; LINE]>() = std::array::from_fn(|i| word(low[i], high[i]));
                        }
                        for i in from.columns / LINE * LINE..from.columns {
                            *words.add(i) = word(*low.add(i), *high.add(i));
                        }
                    }
                },
            );
        } else {
            for (i, j) in (0..whole).flat_map(|j| (0..from.rows).map(move |i| (i, j))) {
                *to.at(i, j) = word(*from.at(i, 2 * j), *from.at(i, 2 * j + 1));
            }
        }
        if from.columns % 2 == 1 {
            (0..from.rows).for_each(|i| *to.at(i, whole) = word(*from.at(i, 2 * whole), bf16::ZERO));
        }
    }
}
