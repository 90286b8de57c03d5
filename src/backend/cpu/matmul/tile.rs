//! The micro-kernels, where nearly all the arithmetic of matmul, convolution and attention happens.
//!
//! A [`Tile`] of sums, six rows by a few vectors, stays in registers. Each step loads one row of `b`, and adds it to
//! every row of sums, times that row's element of `a`: 24 multiply-adds for 10 loads with 32 registers.
//! Rows are given as pointers and steps as runs, so a convolution's windows need not be copied into a matrix.

use super::pack::LINE;
use super::prefetch::{Lookahead, prefetch};
use super::vector::{Stored, Vector};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::unrolled;
use std::ops::Range;

pub use super::kernels::MicroKernels;

pub const TILE_ROWS: usize = 6;
/// The side of the sums that AMX keeps in two by two of its registers.
pub const SQUARE: usize = 32;

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Base {
    Zero,
    /// One row of adjacent values, for every row of the output.
    Bias(Pointer<f32>),
    Output,
    OutputThenBias(Pointer<f32>),
}

impl Base {
    #[inline(always)]
    pub fn skip_columns(self, columns: usize) -> Base {
        match self {
            Base::Bias(row) => Base::Bias(Pointer(row.at(columns as isize))),
            Base::OutputThenBias(row) => Base::OutputThenBias(Pointer(row.at(columns as isize))),
            Base::Zero | Base::Output => self,
        }
    }

    /// For some `steps` of a sum of `depth`. A bias comes last, so that the bits are those of a separate addition.
    #[inline(always)]
    pub fn for_steps(self, steps: &Range<usize>, depth: usize) -> Base {
        match (self, steps.start == 0, steps.end == depth) {
            (Base::Bias(_), true, false) => Base::Zero,
            (Base::Bias(row), false, true) => Base::OutputThenBias(row),
            (_, true, _) => self,
            (_, false, _) => Base::Output,
        }
    }

    /// Whether sums are added to what the output holds, and the bias that is added after that.
    #[inline(always)]
    pub fn addends(self) -> (bool, Option<Pointer<f32>>) {
        match self {
            Base::Zero => (false, None),
            Base::Bias(row) => (false, Some(row)),
            Base::Output => (true, None),
            Base::OutputThenBias(row) => (true, Some(row)),
        }
    }
}

/// Where a run of steps begins, as offsets from a tile's pointers.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub a: isize,
    pub b: isize,
}

/// `c[i][j] = base + Σ a[i][run.a + p * a_step] * b[run.b + p * b_step + j]`, over each run and `p` in `0..depth`.
/// Rows of `b` are read up to a whole number of vectors.
pub struct Tile<'a, B = f32> {
    pub rows: usize,
    pub width: usize,
    pub runs: &'a [Run],
    pub depth: usize,
    pub a: [*const f32; TILE_ROWS],
    pub a_step: isize,
    pub b: *const B,
    pub b_step: isize,
    pub c: [*mut f32; TILE_ROWS],
    pub base: Base,
    /// Column `j` takes its factor from `j` places further on in `a`: the channels of a depthwise convolution.
    pub lanewise: bool,
}

/// Repeats a tile along a row or a column of the output. Short sums would otherwise spend their time on calls.
#[derive(Clone, Copy, Default)]
pub struct Sweep {
    pub count: usize,
    /// How far each operand moves from one tile to the next.
    pub a: isize,
    pub b: isize,
    pub c: isize,
    pub bias: isize,
}

/// # Safety
/// As for [`MicroKernels::sweep`], on a processor that has `V`.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the sums in registers.
pub(super) unsafe fn multiply<V: Vector, B: Stored, const ROWS: usize, const N: usize, const LANEWISE: bool>(
    tile: &Tile<B>,
    sweep: &Sweep,
    lookahead: &mut Lookahead,
) {
    let (last, (adds_output, bias)) = (tile.width - (N - 1) * V::LANES, tile.base.addends());
    for nth in 0..sweep.count as isize {
        let mut c = [std::ptr::null_mut(); ROWS];
        for i in 0..ROWS {
            c[i] = tile.c[i].wrapping_offset(nth * sweep.c);
            (0..N).for_each(|j| prefetch(c[i].wrapping_add(j * V::LANES)));
        }
        // SAFETY: every access is one that the tile and the sweep describe, which the caller vouches for.
        unsafe {
            let mut sums = [[V::splat(0.0); N]; ROWS];
            for run in tile.runs {
                let (mut at, mut b) = (run.a + nth * sweep.a, tile.b.wrapping_offset(run.b + nth * sweep.b));
                let mut left = tile.depth;
                // A narrow tile reads `a` as fast as memory gives it, so it fetches the next tile's rows line for line.
                let is_narrow = N <= 2 && V::LANES > 4 && ROWS == TILE_ROWS && !LANEWISE;
                while is_narrow && tile.a_step == 1 && sweep.a != 0 && left >= LINE {
                    (0..ROWS).for_each(|i| prefetch(tile.a[i].wrapping_offset(at + sweep.a)));
                    unrolled!(step in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
                        add_step::<V, B, ROWS, N, LANEWISE>(&mut sums, tile, at + step as isize, b, last);
                        b = b.wrapping_offset(tile.b_step);
                    });
                    (at, left) = (at + LINE as isize, left - LINE);
                }
                while left > 0 {
                    let steps = if LANEWISE { left } else { lookahead.advance(left) };
                    for _ in 0..steps {
                        add_step::<V, B, ROWS, N, LANEWISE>(&mut sums, tile, at, b, last);
                        at += tile.a_step;
                        b = b.wrapping_offset(tile.b_step);
                    }
                    left -= steps;
                }
            }
            if adds_output {
                for i in 0..ROWS {
                    add_row(&mut sums[i], c[i], last);
                }
            }
            if let Some(bias) = bias {
                for i in 0..ROWS {
                    add_row(&mut sums[i], bias.at(nth * sweep.bias), last);
                }
            }
            for i in 0..ROWS {
                store_row(sums[i], c[i], last);
            }
        }
    }
}

/// Adds one row of `b` to each row of sums, times the element of `a` that is `at` places along that row.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As above.
unsafe fn add_step<V: Vector, B: Stored, const ROWS: usize, const N: usize, const LANEWISE: bool>(
    sums: &mut [[V; N]; ROWS],
    tile: &Tile<B>,
    at: isize,
    b: *const B,
    last: usize,
) {
    // SAFETY: the caller gives a step of the tile.
    unsafe {
        let mut row = [V::splat(0.0); N];
        for j in 0..N {
            row[j] = B::load(b.add(j * V::LANES));
        }
        for i in 0..ROWS {
            let a = tile.a[i].wrapping_offset(at);
            for j in 0..N {
                sums[i][j] = match LANEWISE {
                    true => sums[i][j].add_product(load_vector::<V, N>(a, j, last), row[j]).settled(),
                    false => sums[i][j].add_multiple(*a, row[j]),
                };
            }
        }
    }
}

/// Vector `j` of a row of `N`, the last of which has only `last` lanes.
#[inline(always)]
unsafe fn load_vector<V: Vector, const N: usize>(row: *const f32, j: usize, last: usize) -> V {
    let from = row.wrapping_add(j * V::LANES);
    // SAFETY: the caller gives a row of this width.
    unsafe { if j + 1 < N || last == V::LANES { V::load(from) } else { V::load_first(from, last) } }
}

/// Adds a row of that kind to `sums`.
#[inline(always)]
unsafe fn add_row<V: Vector, const N: usize>(sums: &mut [V; N], row: *const f32, last: usize) {
    for (j, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller gives a row of this width.
        *sum = unsafe { sum.add(load_vector::<V, N>(row, j, last)) };
    }
}

#[inline(always)]
unsafe fn store_row<V: Vector, const N: usize>(sums: [V; N], to: *mut f32, last: usize) {
    // SAFETY: the caller gives a row of this width.
    unsafe {
        for (j, sum) in sums.iter().enumerate() {
            let to = to.add(j * V::LANES);
            if j + 1 < N || last == V::LANES { sum.store(to) } else { sum.store_first(to, last) }
        }
    }
}
