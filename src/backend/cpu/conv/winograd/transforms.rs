//! The transforms to and from the 16 points. Each is a 1-d one applied down and then across, to 16 channels at a time.

use crate::backend::cpu::conv::geometry::Images;
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::{inlined, vectorized};
use std::ops::{Add, Mul, Range, Sub};

pub const POINTS: usize = 16;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Lanes([f32; LINE]);

const ZERO: Lanes = Lanes([0.0; LINE]);
const HALF: Lanes = Lanes([0.5; LINE]);

macro_rules! lanewise {
    ($($operator:ident $method:ident),+) => {$(
        impl $operator for Lanes {
            type Output = Lanes;
            #[inline(always)]
            fn $method(mut self, other: Lanes) -> Lanes {
                for lane in 0..LINE {
                    self.0[lane] = self.0[lane].$method(other.0[lane]);
                }
                self
            }
        }
    )+};
}

lanewise!(Add add, Sub sub, Mul mul);

/// Applies `line` to the columns of the `IN` by `IN` values that `read` gives, and then to the rows of the result.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the values in registers.
fn both_ways<const IN: usize, const OUT: usize>(
    read: impl Fn(usize, usize) -> Lanes,
    line: impl Fn([Lanes; IN]) -> [Lanes; OUT],
    mut write: impl FnMut(usize, usize, Lanes),
) {
    let mut rows = [[ZERO; IN]; OUT];
    for j in 0..IN {
        let mut column = [ZERO; IN];
        for i in 0..IN {
            column[i] = read(i, j);
        }
        let column = line(column);
        for i in 0..OUT {
            rows[i][j] = column[i];
        }
    }
    for i in 0..OUT {
        let row = line(rows[i]);
        for j in 0..OUT {
            write(i, j, row[j]);
        }
    }
}

#[inline(always)]
fn patch_line([a, b, c, d]: [Lanes; 4]) -> [Lanes; 4] {
    [a - c, b + c, c - b, d - b]
}

#[inline(always)]
fn filter_line([a, b, c]: [Lanes; 3]) -> [Lanes; 4] {
    [a, HALF * (a + c + b), HALF * (a + c - b), c]
}

#[inline(always)]
fn output_line([a, b, c, d]: [Lanes; 4]) -> [Lanes; 2] {
    [a + b + c, b - c + d]
}

/// The transpose of [`output_line`].
#[inline(always)]
fn output_gradient_line([a, b]: [Lanes; 2]) -> [Lanes; 4] {
    [a, a + b, a - b, b]
}

/// The transpose of [`filter_line`].
#[inline(always)]
fn filter_gradient_line([a, b, c, d]: [Lanes; 4]) -> [Lanes; 3] {
    [a + HALF * (b + c), HALF * (b - c), HALF * (b + c) + d]
}

#[inline(always)]
fn lanes_at(start: *mut f32, offset: usize) -> *mut Lanes {
    start.wrapping_add(offset).cast()
}

/// The squares of 2 by 2 pixels that cover some images, in row-major order. The last ones may overhang.
#[derive(Clone, Copy)]
pub struct Squares {
    images: Images,
    grid: [usize; 2],
}

impl Squares {
    pub fn over(images: Images) -> Squares {
        Squares { images, grid: images.size.map(|size| size.div_ceil(2)) }
    }

    pub fn count(self) -> usize {
        self.images.count * self.grid[0] * self.grid[1]
    }

    /// The `N` by `N` pixels of `images` that start `padding` before a square. Null stands for one outside them.
    #[inline(always)]
    fn pixels<const N: usize>(self, square: usize, images: Images, padding: [isize; 2]) -> [[*mut f32; N]; N] {
        let [down, across] = self.grid;
        let (image, top, left) = (square / across / down, square / across % down * 2, square % across * 2);
        let mut pixels = [[std::ptr::null_mut(); N]; N];
        for (row, pixels) in (top as isize - padding[0]..).zip(&mut pixels) {
            for (column, pixel) in (left as isize - padding[1]..).zip(pixels) {
                if (row as usize) < images.size[0] && (column as usize) < images.size[1] {
                    *pixel = images.start.at(images.offset(image, row, column));
                }
            }
        }
        pixels
    }

    /// Transforms some channels of each square's pixels to rows of `[point][channel]`, which lie `length` apart.
    #[inline(always)]
    unsafe fn to_points<const N: usize>(
        self,
        block: &Range<usize>,
        (images, padding, channels): (Images, [isize; 2], &Range<usize>),
        (to, length): (*mut f32, usize),
        line: impl Fn([Lanes; N]) -> [Lanes; 4] + Copy,
    ) {
        let (first, count, block) = (channels.start, channels.len(), block.clone());
        vectorized(
            #[inline(always)]
            move || {
                for (nth, square) in block.enumerate() {
                    let pixels = self.pixels::<N>(square, images, padding);
                    for channel in (0..count / LINE).map(|vector| vector * LINE) {
                        // SAFETY: the caller gives channels of the images, and room for the block.
                        unsafe {
                            both_ways(
                                #[inline(always)]
                                |i, j| {
                                    *if pixels[i][j].is_null() {
                                        &ZERO
                                    } else {
                                        &*lanes_at(pixels[i][j], first + channel)
                                    }
                                },
                                line,
                                #[inline(always)]
                                |i, j, point| *lanes_at(to, nth * length + (4 * i + j) * count + channel) = point,
                            );
                        }
                    }
                }
            },
        );
    }
}

/// # Safety
/// The channels must be whole vectors of `source`'s, and `to` must have `length` floats of room for each square.
pub unsafe fn patches(
    squares: Squares,
    block: &Range<usize>,
    source: Images,
    padding: [isize; 2],
    channels: &Range<usize>,
    to: *mut f32,
    length: usize,
) {
    // SAFETY: the caller's promise.
    unsafe { squares.to_points(block, (source, padding, channels), (to, length), inlined!(patch_line(line))) }
}

/// # Safety
/// As for [`patches`], for the squares' own images.
pub unsafe fn output_gradients(
    squares: Squares,
    block: &Range<usize>,
    channels: &Range<usize>,
    to: *mut f32,
    length: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        squares.to_points(block, (squares.images, [0, 0], channels), (to, length), inlined!(output_gradient_line(line)))
    }
}

/// Writes some channels of the squares from their points. False if a value is not finite.
///
/// # Safety
/// `from` must hold each square's points, `length` apart, and no other thread may touch these outputs.
pub unsafe fn outputs(
    squares: Squares,
    block: &Range<usize>,
    from: *mut f32,
    length: usize,
    channels: &Range<usize>,
    bias: Option<Pointer<f32>>,
) -> bool {
    let (first, count, block) = (channels.start, channels.len(), block.clone());
    vectorized(
        #[inline(always)]
        move || {
            let mut total = ZERO;
            for (nth, square) in block.enumerate() {
                let pixels = squares.pixels::<2>(square, squares.images, [0, 0]);
                for channel in (0..count / LINE).map(|vector| vector * LINE) {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let bias = *bias.map_or(&ZERO, |bias| &*lanes_at(bias.0, first + channel));
                        both_ways(
                            #[inline(always)]
                            |i, j| *lanes_at(from, nth * length + (4 * i + j) * count + channel),
                            inlined!(output_line(line)),
                            #[inline(always)]
                            |i, j, value| {
                                if !pixels[i][j].is_null() {
                                    (*lanes_at(pixels[i][j], first + channel), total) = (value + bias, total + value);
                                }
                            },
                        );
                    }
                }
            }
            std::hint::black_box(total).0.iter().all(|total| total.is_finite())
        },
    )
}

/// Transforms nine planes of `length` taps to sixteen of points.
///
/// # Safety
/// Both must have that room, and `length` must be whole vectors.
pub unsafe fn filters(from: *mut f32, length: usize, flipped: bool, to: *mut f32) {
    vectorized(
        #[inline(always)]
        move || {
            for at in (0..length / LINE).map(|vector| vector * LINE) {
                // SAFETY: the caller's promise.
                unsafe {
                    both_ways(
                        #[inline(always)]
                        |i, j| *lanes_at(from, if flipped { 8 - 3 * i - j } else { 3 * i + j } * length + at),
                        inlined!(filter_line(line)),
                        #[inline(always)]
                        |i, j, point| *lanes_at(to, (4 * i + j) * length + at) = point,
                    );
                }
            }
        },
    );
}

/// Transforms a row of `count` sums at each point to such a row for each tap. Each side is its first row, and the step
/// to the next.
///
/// # Safety
/// Both must have that room, and `count` must be whole vectors.
pub unsafe fn filter_gradients(from: (*mut f32, usize), to: (*mut f32, usize), count: usize) {
    vectorized(
        #[inline(always)]
        move || {
            for at in (0..count / LINE).map(|vector| vector * LINE) {
                // SAFETY: the caller's promise.
                unsafe {
                    both_ways(
                        #[inline(always)]
                        |i, j| *lanes_at(from.0, (4 * i + j) * from.1 + at),
                        inlined!(filter_gradient_line(line)),
                        #[inline(always)]
                        |i, j, tap| *lanes_at(to.0, (3 * i + j) * to.1 + at) = tap,
                    );
                }
            }
        },
    );
}
