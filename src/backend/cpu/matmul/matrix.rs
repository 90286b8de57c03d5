//! A strided matrix that threads can share, and the cutting of ranges into blocks.

use super::pack::LINE;
use super::prefetch::prefetch;
use crate::backend::Array;
use crate::backend::cpu::memory::Pointer;
use crate::tensor::{DType, Element};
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
    pub fn with_columns(self, columns: &Range<usize>) -> Self {
        self.part(&(0..self.rows), columns)
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let Matrix { start, rows, columns, row_step, column_step } = self;
        Matrix { start, rows: columns, columns: rows, row_step: column_step, column_step: row_step }
    }

    /// Itself, if `U` is its element type.
    #[inline(always)]
    pub fn of_type<U: Element>(self) -> Option<Matrix<U>> {
        (T::DTYPE == U::DTYPE).then(|| self.retyped())
    }

    /// The same bfloat16 values with each two neighbours in a row as one word, if they lie so.
    #[inline(always)]
    pub fn as_pairs(self) -> Option<Matrix> {
        let row_step = if self.rows == 1 { 0 } else { self.row_step };
        let words = Matrix { columns: self.columns / 2, row_step: row_step / 2, ..self.retyped::<f32>() };
        let is_even = self.columns.is_multiple_of(2) && row_step % 2 == 0 && words.start.0.is_aligned();
        (T::DTYPE == DType::BF16 && self.column_step == 1 && is_even).then_some(words)
    }

    #[inline(always)]
    fn retyped<U>(self) -> Matrix<U> {
        let Matrix { start, rows, columns, row_step, column_step } = self;
        Matrix { start: Pointer(start.0.cast()), rows, columns, row_step, column_step }
    }

    /// # Safety
    /// The row must exist and have adjacent columns, and nothing else may touch it while the slice is in use.
    #[inline(always)]
    pub unsafe fn row<'a>(self, row: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(row, 0), self.columns) }
    }

    /// Starts to load the first lines of each row. Processors do not foresee short rows that lie far apart.
    #[inline(always)]
    pub fn prefetch(self) {
        let per_line = size_of::<[f32; LINE]>() / size_of::<T>();
        for row in 0..self.rows {
            (0..self.columns.div_ceil(per_line).min(4)).for_each(|line| prefetch(self.at(row, line * per_line)));
        }
    }
}

/// The matrices in an array's last two dims.
#[derive(Clone, Copy)]
pub struct Batch<'a, T> {
    pub first: Matrix<T>,
    shape: &'a [usize],
    strides: &'a [isize],
}

impl<'a, T: Element> Batch<'a, T> {
    #[inline]
    pub fn of(array: &'a Array) -> Self {
        let dims = array.dims() - 2;
        Batch { first: Matrix::of(array), shape: &array.shape()[..dims], strides: &array.strides()[..dims] }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Matrix number `index`, counted in row-major order.
    #[inline]
    pub fn matrix(&self, mut index: usize) -> Matrix<T> {
        let mut offset = 0;
        for dim in (1..self.shape.len()).rev() {
            offset += (index % self.shape[dim]) as isize * self.strides[dim];
            index /= self.shape[dim];
        }
        self.first.shifted(offset + index as isize * self.strides.first().unwrap_or(&0))
    }

    pub fn transposed(self) -> Self {
        Batch { first: self.first.transposed(), ..self }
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
