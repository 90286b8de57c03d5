//! Moves a strided block of elements from one place and dtype to another.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::float16;
use super::simd::vectorized;
use crate::tensor::{DType, Element};
use crate::with_element;

/// Rows shorter than this are not worth a vector loop each.
pub const SHORT_ROW: usize = 12;

/// Where a block lies: element `[i, j]` is `i * steps[0] + j * steps[1]` elements past `address`.
#[derive(Clone, Copy)]
pub struct Block {
    pub address: usize,
    pub dtype: DType,
    pub steps: [isize; 2],
}

impl Block {
    /// Rows of adjacent values, `row_step` apart.
    #[inline(always)]
    pub fn row_major<T: Element>(start: *const T, row_step: usize) -> Block {
        Block { address: start as usize, dtype: T::DTYPE, steps: [row_step as isize, 1] }
    }

    #[inline(always)]
    pub fn transposed(self) -> Block {
        Block { steps: [self.steps[1], self.steps[0]], ..self }
    }

    /// The block that starts at element `[row, column]` of this one.
    #[inline(always)]
    pub fn starting_at(self, row: usize, column: usize) -> Block {
        let offset = row as isize * self.steps[0] + column as isize * self.steps[1];
        Block { address: self.address.wrapping_add_signed(offset * self.dtype.bytes() as isize), ..self }
    }

    #[inline(always)]
    fn row<T>(self, row: usize) -> *mut T {
        (self.address as *mut T).wrapping_offset(row as isize * self.steps[0])
    }
}

/// # Safety
/// Both must name valid elements for all of `shape`, and be apart or the very same. No other thread may touch `to`.
#[inline]
pub unsafe fn convert(from: Block, to: Block, shape @ [rows, columns]: [usize; 2]) {
    let function: unsafe fn(Block, Block, [usize; 2]) =
        with_element!(from.dtype, S => with_element!(to.dtype, T => convert_rows::<S, T>));
    // SAFETY: the caller's promise. Either order visits the same elements.
    unsafe {
        if columns < SHORT_ROW && rows > columns {
            function(from.transposed(), to.transposed(), [columns, rows])
        } else {
            function(from, to, shape)
        }
    }
}

unsafe fn convert_rows<S: Element, T: Element>(from: Block, to: Block, [rows, columns]: [usize; 2]) {
    let rows = (0..rows).map(move |row| (from.row::<S>(row), to.row::<T>(row)));
    // SAFETY: every access is to an element of the two blocks.
    unsafe {
        match (from.steps[1], to.steps[1]) {
            (1, 1) if S::DTYPE == T::DTYPE && columns * size_of::<T>() >= 16 => vectorized(
                #[inline(always)]
                move || {
                    for (from, to) in rows {
                        copy_bytes(from.cast(), to.cast(), columns * size_of::<T>());
                    }
                },
            ),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            (1, 1) if float16::converts(S::DTYPE, T::DTYPE) && columns >= 8 => {
                rows.for_each(|(from, to)| float16::convert_row(from, to, columns));
            }
            (-1..=1, 1) => vectorized(
                #[inline(always)]
                move || {
                    for (source, target) in rows {
                        convert_adjacent(source, from.steps[1], target, columns);
                    }
                },
            ),
            (from_step, to_step) => rows.for_each(|(from, to)| {
                (0..columns as isize).for_each(|i| *to.offset(i * to_step) = value_of(*from.offset(i * from_step)));
            }),
        }
    }
}

/// Copies 16 bytes or more. The system's copy is best only between whole cache lines: others take it many times longer.
#[inline(always)]
unsafe fn copy_bytes(from: *const u8, to: *mut u8, length: usize) {
    #[inline(always)]
    unsafe fn in_pieces<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
        // The last piece overlaps the one before it.
        for at in (0..length.div_ceil(N)).map(|piece| (piece * N).min(length - N)) {
            // SAFETY: the piece lies inside both.
            unsafe { to.add(at).cast::<[u8; N]>().write(from.add(at).cast::<[u8; N]>().read()) };
        }
    }
    // SAFETY: the caller gives two such rows.
    unsafe {
        match length {
            4096.. if (from as usize ^ to as usize).is_multiple_of(64) => to.copy_from(from, length),
            64.. => in_pieces::<64>(from, to, length),
            _ => in_pieces::<16>(from, to, length),
        }
    }
}

/// Fills a row from one that runs forwards, runs backwards or repeats one value. Each loop vectorises.
#[inline(always)]
unsafe fn convert_adjacent<S: Element, T: Element>(from: *const S, step: isize, to: *mut T, length: usize) {
    // SAFETY: the caller gives two such rows of this length.
    unsafe {
        if step == 0 {
            let value: T = value_of(*from);
            if length >= 1 << 10 && bytemuck::bytes_of(&value).iter().all(|&byte| byte == 0) {
                // The system's fill writes whole cache lines without reading them first.
                return to.write_bytes(0, length);
            }
            for i in 0..length {
                *to.add(i) = value;
            }
        } else if step == 1 {
            for i in 0..length {
                *to.add(i) = value_of(*from.add(i));
            }
        } else {
            for i in 0..length {
                *to.add(i) = value_of(*from.sub(i));
            }
        }
    }
}

#[inline(always)]
fn value_of<S: Element, T: Element>(value: S) -> T {
    if S::DTYPE == T::DTYPE { bytemuck::cast(value) } else { value.cast() }
}
