//! The micro-kernels, where nearly all the arithmetic of matmul, convolution and attention happens.
//!
//! A [`Tile`] of sums, six rows by a few vectors, stays in registers. Each step loads one row of `b`, and adds it to
//! every row of sums, times that row's element of `a`: 24 multiply-adds for 10 loads with AVX-512.
//! Rows are given as pointers and steps as runs, so a convolution's windows need not be copied into a matrix.

use super::vector::{Portable, Vector, prefetch};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::{self, Level};
use std::ops::Range;

pub const TILE_ROWS: usize = 6;
pub const DOT_ROWS: usize = 3;
pub const DOT_COLUMNS: usize = 4;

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

    /// The rows to add, in order, to the sums that go to `output`.
    #[inline(always)]
    pub fn addends(self, output: *mut f32) -> [Option<*mut f32>; 2] {
        match self {
            Base::Zero => [None, None],
            Base::Bias(row) => [None, Some(row.0)],
            Base::Output => [Some(output), None],
            Base::OutputThenBias(row) => [Some(output), Some(row.0)],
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
pub struct Tile<'a> {
    pub rows: usize,
    pub width: usize,
    pub runs: &'a [Run],
    pub depth: usize,
    pub a: [*const f32; TILE_ROWS],
    pub a_step: isize,
    pub b: *const f32,
    pub b_step: isize,
    pub c: [*mut f32; TILE_ROWS],
    pub base: Base,
    /// Column `j` takes its factor from `j` places further on in `a`: the channels of a depthwise convolution.
    pub lanewise: bool,
}

/// The dot product of each of the first `rows` of `a` with each of `b`, all of `depth` adjacent values.
pub struct Dots {
    pub rows: usize,
    pub depth: usize,
    pub a: [*const f32; DOT_ROWS],
    pub b: [*const f32; DOT_COLUMNS],
}

type TilesByRows = [unsafe fn(&Tile); TILE_ROWS];
type DotSums = [[f32; DOT_COLUMNS]; DOT_ROWS];

/// One instruction set's micro-kernels, compiled for each number of vectors and of rows.
pub struct MicroKernels {
    pub lanes: usize,
    tiles: &'static [TilesByRows],
    lanewise_tiles: &'static [TilesByRows],
    dots: [unsafe fn(&Dots) -> DotSums; DOT_ROWS],
}

macro_rules! micro_kernels {
    ($vector:ty, $features:meta, $($vectors:literal)+) => {{
        #[$features]
        unsafe fn tile<const ROWS: usize, const N: usize, const LANEWISE: bool>(tile: &Tile) {
            // SAFETY: the promise made to `MicroKernels::multiply`.
            unsafe { multiply::<$vector, ROWS, N, LANEWISE>(tile) }
        }
        #[$features]
        unsafe fn dots<const ROWS: usize>(dots: &Dots) -> DotSums {
            // SAFETY: the promise made to `MicroKernels::dot`.
            unsafe { dot::<$vector, ROWS>(dots) }
        }
        const fn by_rows<const N: usize, const L: bool>() -> TilesByRows {
            [tile::<1, N, L>, tile::<2, N, L>, tile::<3, N, L>, tile::<4, N, L>, tile::<5, N, L>, tile::<6, N, L>]
        }
        &const {
            MicroKernels {
                lanes: <$vector>::LANES,
                tiles: &const { [$(by_rows::<$vectors, false>()),+] },
                lanewise_tiles: &const { [$(by_rows::<$vectors, true>()),+] },
                dots: [dots::<1>, dots::<2>, dots::<3>],
            }
        }
    }};
}

impl MicroKernels {
    /// Tiles are four vectors wide where there are 32 registers, and two where there are 16.
    #[inline]
    pub fn current() -> &'static MicroKernels {
        match simd::level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => micro_kernels!(super::vector::x86::Avx512, target_feature(enable = "avx512f"), 1 2 3 4),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => micro_kernels!(super::vector::x86::Avx2, target_feature(enable = "avx2,fma"), 1 2),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => micro_kernels!(Portable, target_feature(enable = "neon"), 1 2 3 4),
            _ => micro_kernels!(Portable, inline(never), 1 2),
        }
    }

    /// The width of the widest tile.
    #[inline]
    pub fn width(&self) -> usize {
        self.lanes * self.tiles.len()
    }

    /// `width`, rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, width: usize) -> usize {
        (width + self.lanes - 1) & !(self.lanes - 1)
    }

    /// # Safety
    /// Every place that the tile names must be valid, and no other thread may touch its part of `c`.
    #[inline(always)]
    pub unsafe fn multiply(&self, tile: &Tile) {
        let tiles = if tile.lanewise { self.lanewise_tiles } else { self.tiles };
        // SAFETY: the caller's promise, and `current` only gives kernels that the processor can run.
        unsafe { tiles[(tile.width - 1) >> self.lanes.trailing_zeros()][tile.rows - 1](tile) }
    }

    /// # Safety
    /// Every place that `dots` names must be valid.
    #[inline(always)]
    pub unsafe fn dot(&self, dots: &Dots) -> DotSums {
        // SAFETY: as above.
        unsafe { self.dots[dots.rows - 1](dots) }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the sums in registers.
unsafe fn multiply<V: Vector, const ROWS: usize, const N: usize, const LANEWISE: bool>(tile: &Tile) {
    let last = tile.width - (N - 1) * V::LANES;
    // SAFETY: every access is one that `Tile` describes, which the caller vouches for.
    unsafe {
        let mut sums = [[V::splat(0.0); N]; ROWS];
        for i in 0..ROWS {
            (0..N).for_each(|j| prefetch(tile.c[i].wrapping_add(j * V::LANES)));
        }
        for run in tile.runs {
            let (mut at, mut b) = (run.a, tile.b.wrapping_offset(run.b));
            for _ in 0..tile.depth {
                let mut row = [V::splat(0.0); N];
                for j in 0..N {
                    row[j] = V::load(b.add(j * V::LANES));
                }
                for i in 0..ROWS {
                    let a = tile.a[i].wrapping_offset(at);
                    for j in 0..N {
                        let factor = if LANEWISE { load_vector::<V, N>(a, j, last) } else { V::splat(*a) };
                        sums[i][j] = sums[i][j].add_product(factor, row[j]);
                    }
                }
                at += tile.a_step;
                b = b.wrapping_offset(tile.b_step);
            }
        }
        let base = tile.base;
        for i in 0..ROWS {
            let [output, bias] = base.addends(tile.c[i]);
            let sums = plus_row(plus_row(sums[i], output, last), bias, last);
            store_row(sums, tile.c[i], last);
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

/// `sums` plus such a row, if there is one.
#[inline(always)]
unsafe fn plus_row<V: Vector, const N: usize>(mut sums: [V; N], row: Option<*mut f32>, last: usize) -> [V; N] {
    if let Some(row) = row {
        for (j, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller gives a row of this width.
            *sum = unsafe { sum.add(load_vector::<V, N>(row, j, last)) };
        }
    }
    sums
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

#[inline(always)]
#[allow(clippy::needless_range_loop)] // As for `multiply`.
unsafe fn dot<V: Vector, const ROWS: usize>(dots: &Dots) -> DotSums {
    // SAFETY: every access is one that `Dots` describes, which the caller vouches for.
    unsafe {
        let mut sums = [[V::splat(0.0); DOT_COLUMNS]; ROWS];
        let (whole, rest) = (dots.depth / V::LANES, dots.depth % V::LANES);
        for step in 0..whole {
            for j in 0..DOT_COLUMNS {
                let b = V::load(dots.b[j].add(step * V::LANES));
                for i in 0..ROWS {
                    sums[i][j] = sums[i][j].add_product(V::load(dots.a[i].add(step * V::LANES)), b);
                }
            }
        }
        let mut totals = DotSums::default();
        for j in 0..DOT_COLUMNS {
            for i in 0..ROWS {
                if rest > 0 {
                    let (a, b) = (dots.a[i].add(whole * V::LANES), dots.b[j].add(whole * V::LANES));
                    sums[i][j] = sums[i][j].add_product(V::load_first(a, rest), V::load_first(b, rest));
                }
                totals[i][j] = sums[i][j].sum();
            }
        }
        totals
    }
}
