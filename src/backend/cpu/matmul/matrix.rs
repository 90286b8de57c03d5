//! A strided matrix that threads can share, and the cutting of ranges into blocks.

use super::pack::LINE;
use super::vector::prefetch;
use crate::backend::Array;
use crate::backend::cpu::memory::Pointer;
use crate::tensor::Element;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Matrix<T = f32> {
    pub start: Pointer<T>,
    pub rows: usize,
    pub columns: usize,
    pub row_step: isize,
    pub column_step: isize,
}

impl<T: Element> Matrix<T> {
    /// The last two dims of `array`, at position 0 of the others.
    #[inline]
    pub fn of(array: &Array) -> Self {
        let (&[.., rows, columns], &[.., row_step, column_step]) = (array.shape(), array.strides()) else {
            unreachable!("a matrix has two dims")
        };
        // The stride of a dim of size 1 means nothing, and 1 is the one that the fast paths look for.
        let step = |size, stride| if size == 1 { 1 } else { stride };
        let (row_step, column_step) = (step(rows, row_step), step(columns, column_step));
        Matrix { start: Pointer::of(array), rows, columns, row_step, column_step }
    }

    /// Rows of adjacent values, `row_step` apart.
    #[inline(always)]
    pub fn row_major(start: *mut T, rows: usize, columns: usize, row_step: usize) -> Self {
        Matrix { start: Pointer(start), rows, columns, row_step: row_step as isize, column_step: 1 }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.at(row as isize * self.row_step + column as isize * self.column_step)
    }

    #[inline(always)]
    pub fn shifted(self, offset: isize) -> Self {
        Matrix { start: Pointer(self.start.at(offset)), ..self }
    }

    #[inline(always)]
    pub fn part(self, rows: &Range<usize>, columns: &Range<usize>) -> Self {
        Matrix { start: Pointer(self.at(rows.start, columns.start)), rows: rows.len(), columns: columns.len(), ..self }
    }

    #[inline(always)]
    pub fn with_rows(self, rows: &Range<usize>) -> Self {
        self.part(rows, &(0..self.columns))
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let Matrix { start, rows, columns, row_step, column_step } = self;
        Matrix { start, rows: columns, columns: rows, row_step: column_step, column_step: row_step }
    }
}

impl Matrix {
    /// Starts to load the first lines of each row. Processors do not foresee short rows that lie far apart.
    #[inline(always)]
    pub fn prefetch(self) {
        for row in 0..self.rows {
            (0..self.columns.div_ceil(LINE).min(4)).for_each(|line| prefetch(self.at(row, line * LINE)));
        }
    }
}

/// Covers `range` with blocks of `size`. The last may be shorter.
#[inline(always)]
pub fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let block = start..range.end.min(start + size);
        start = block.end;
        (!block.is_empty()).then_some(block)
    })
}

/// The size that cuts `length` into as few blocks as `limit` does, but evenly.
#[inline]
pub fn even_size(length: usize, limit: usize) -> usize {
    if length <= limit { length.max(1) } else { length.div_ceil(length.div_ceil(limit)) }
}

/// Share number `index` of `count` about equal ones of `0..length`, cut at multiples of `unit`.
#[inline]
pub fn share(length: usize, unit: usize, index: usize, count: usize) -> Range<usize> {
    let cut = |index: usize| length.min(length.div_ceil(unit) * index / count * unit);
    cut(index)..cut(index + 1)
}
