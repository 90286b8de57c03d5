//! Fetches memory before it is needed, in the patterns that a processor does not foresee by itself.

use super::matrix::Matrix;
use crate::tensor::Element;

pub const LINE_BYTES: usize = 64;

/// Starts to load a cache line. Any address will do, valid or not.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and the program sees no effect of it.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// The same, but only as far as the L2 cache.
#[inline(always)]
pub fn prefetch_far(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address as *const i8);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address, options(nomem, nostack, preserves_flags));
    }
}

/// The next blocks of the two operands, which tiles fetch a few lines at a time while they work on these ones.
/// Fetched all at once, they would leave the arithmetic waiting for memory.
#[derive(Default)]
pub struct Lookahead {
    pub a: Fetch,
    pub b: Fetch,
}

impl Lookahead {
    /// Steps of a tile between two visits.
    pub const STEPS: usize = 32;

    /// Fetches some lines, and says how many of a tile's remaining `steps` to take before the next visit.
    #[inline(always)]
    pub fn advance(&mut self, steps: usize) -> usize {
        if self.a.rows_left == 0 && self.b.rows_left == 0 {
            return steps;
        }
        self.a.advance();
        self.b.advance();
        steps.min(Self::STEPS)
    }
}

/// A block that is being fetched, in the order that it lies in.
#[derive(Clone, Copy, Default)]
pub struct Fetch {
    /// The address of the current row, and how many of its bytes are done.
    row: usize,
    done: usize,
    rows_left: usize,
    row_bytes: usize,
    row_step: isize,
    lines_per_visit: usize,
}

impl Fetch {
    /// Spreads `block` over so many steps of tiles.
    #[inline]
    pub fn new<T: Element>(block: Matrix<T>, steps: usize) -> Fetch {
        let block = if block.column_step == 1 { block } else { block.transposed() };
        if block.column_step != 1 || block.columns == 0 || steps == 0 {
            return Fetch::default();
        }
        let (row, row_step) = (block.start.0.addr(), block.row_step * size_of::<T>() as isize);
        let row_bytes = block.columns * size_of::<T>() + row % LINE_BYTES;
        let lines_per_visit = (block.rows * row_bytes.div_ceil(LINE_BYTES) * Lookahead::STEPS).div_ceil(steps);
        Fetch { row: row - row % LINE_BYTES, done: 0, rows_left: block.rows, row_bytes, row_step, lines_per_visit }
    }

    #[inline(always)]
    fn advance(&mut self) {
        let mut next = *self;
        for _ in 0..self.lines_per_visit {
            if next.rows_left == 0 {
                break;
            }
            prefetch_far(next.row.wrapping_add(next.done));
            next.done += LINE_BYTES;
            if next.done >= next.row_bytes {
                (next.row, next.done, next.rows_left) =
                    (next.row.wrapping_add_signed(next.row_step), 0, next.rows_left - 1);
            }
        }
        (self.row, self.done, self.rows_left) = (next.row, next.done, next.rows_left);
    }
}
