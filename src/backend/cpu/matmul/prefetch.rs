//! Fetches memory before it is needed, in the patterns that a processor does not foresee by itself.

use super::matrix::Matrix;
use crate::tensor::Element;

const LINE_BYTES: usize = 64;
/// Steps of a tile between two visits to its [`Lookahead`].
const STEPS: usize = 32;

/// Starts to load a cache line. Any address will do, valid or not.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// The next block of an operand, which tiles fetch a few lines at a time while they work on this one.
/// Fetched all at once, it would leave the arithmetic waiting for memory.
#[derive(Default)]
pub struct Lookahead {
    /// The address of the row that is being fetched, and how many of its bytes have been.
    row: usize,
    done: usize,
    rows_left: usize,
    row_bytes: usize,
    row_step: isize,
    lines_per_visit: usize,
}

impl Lookahead {
    /// Spreads `block` over so many steps of tiles.
    #[inline]
    pub fn new<T: Element>(block: Matrix<T>, steps: usize) -> Lookahead {
        let block = if block.column_step == 1 { block } else { block.transposed() };
        if block.column_step != 1 || block.columns == 0 || steps == 0 {
            return Lookahead::default();
        }
        let (row, row_step) = (block.start.0.addr(), block.row_step * size_of::<T>() as isize);
        let row_bytes = block.columns * size_of::<T>() + row % LINE_BYTES;
        let lines_per_visit = (block.rows * row_bytes.div_ceil(LINE_BYTES) * STEPS).div_ceil(steps);
        Lookahead { row: row - row % LINE_BYTES, done: 0, rows_left: block.rows, row_bytes, row_step, lines_per_visit }
    }

    /// Fetches some lines, and says how many of a tile's remaining `steps` to take before the next visit.
    #[inline(always)]
    pub fn advance(&mut self, steps: usize) -> usize {
        if self.rows_left == 0 {
            return steps;
        }
        for _ in 0..self.lines_per_visit {
            prefetch(self.row.wrapping_add(self.done) as *const u8);
            self.done += LINE_BYTES;
            if self.done >= self.row_bytes {
                (self.row, self.done) = (self.row.wrapping_add_signed(self.row_step), 0);
                self.rows_left = self.rows_left.saturating_sub(1);
            }
        }
        steps.min(STEPS)
    }
}
