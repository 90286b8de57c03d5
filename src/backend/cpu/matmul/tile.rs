//! The micro-kernels, where nearly all the arithmetic of matmul, convolution and attention happens.
//!
//! A [`Tile`] of sums, six rows by a few vectors, stays in registers. Each step loads one row of `b`, and adds it to
//! every row of sums, times that row's element of `a`: 24 multiply-adds for 10 loads with AVX-512.
//! Rows are given as pointers and steps as runs, so a convolution's windows need not be copied into a matrix.

use super::vector::{Portable, Vector};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::{self, Level};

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
}

impl Base {
    #[inline(always)]
    pub fn skip_columns(self, columns: usize) -> Base {
        if let Base::Bias(row) = self { Base::Bias(Pointer(row.at(columns as isize))) } else { self }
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
}

/// The dot product of each of the first `rows` of `a` with each of `b`, all of `depth` adjacent values.
pub struct Dots {
    pub rows: usize,
    pub depth: usize,
    pub a: [*const f32; DOT_ROWS],
    pub b: [*const f32; DOT_COLUMNS],
}

type DotSums = [[f32; DOT_COLUMNS]; DOT_ROWS];

/// One instruction set's micro-kernels, compiled for each number of vectors and of rows.
pub struct MicroKernels {
    pub lanes: usize,
    tiles: &'static [[unsafe fn(&Tile); TILE_ROWS]],
    dots: [unsafe fn(&Dots) -> DotSums; DOT_ROWS],
}

macro_rules! micro_kernels {
    ($vector:ty, $features:meta, $($vectors:literal)+) => {{
        #[$features]
        unsafe fn tile<const ROWS: usize, const N: usize>(tile: &Tile) {
            // SAFETY: the promise made to `MicroKernels::multiply`.
            unsafe { multiply::<$vector, ROWS, N>(tile) }
        }
        #[$features]
        unsafe fn dots<const ROWS: usize>(dots: &Dots) -> DotSums {
            // SAFETY: the promise made to `MicroKernels::dot`.
            unsafe { dot::<$vector, ROWS>(dots) }
        }
        const fn by_rows<const N: usize>() -> [unsafe fn(&Tile); TILE_ROWS] {
            [tile::<1, N>, tile::<2, N>, tile::<3, N>, tile::<4, N>, tile::<5, N>, tile::<6, N>]
        }
        &const {
            let dots = [dots::<1>, dots::<2>, dots::<3>];
            MicroKernels { lanes: <$vector>::LANES, tiles: &const { [$(by_rows::<$vectors>()),+] }, dots }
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
        // SAFETY: the caller's promise, and `current` only gives kernels that the processor can run.
        unsafe { self.tiles[(tile.width - 1) >> self.lanes.trailing_zeros()][tile.rows - 1](tile) }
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
unsafe fn multiply<V: Vector, const ROWS: usize, const N: usize>(tile: &Tile) {
    // SAFETY: every access is one that `Tile` describes, which the caller vouches for.
    unsafe {
        let mut sums = [[V::splat(0.0); N]; ROWS];
        for run in tile.runs {
            let (mut at, mut b) = (run.a, tile.b.wrapping_offset(run.b));
            for _ in 0..tile.depth {
                let mut row = [V::splat(0.0); N];
                for j in 0..N {
                    row[j] = V::load(b.add(j * V::LANES));
                }
                for i in 0..ROWS {
                    let factor = V::splat(*tile.a[i].wrapping_offset(at));
                    for j in 0..N {
                        sums[i][j] = sums[i][j].add_product(factor, row[j]);
                    }
                }
                at += tile.a_step;
                b = b.wrapping_offset(tile.b_step);
            }
        }
        let (last, base) = (tile.width - (N - 1) * V::LANES, tile.base);
        for i in 0..ROWS {
            let addend = match base {
                Base::Zero => None,
                Base::Bias(row) => Some(row.0),
                Base::Output => Some(tile.c[i]),
            };
            store_row(sums[i], addend, tile.c[i], last);
        }
    }
}

/// Stores `sums`, plus the values at `addend`. Only `last` lanes of the last vector count.
#[inline(always)]
unsafe fn store_row<V: Vector, const N: usize>(mut sums: [V; N], addend: Option<*mut f32>, to: *mut f32, last: usize) {
    let is_whole = |j| j + 1 < N || last == V::LANES;
    // SAFETY: the caller gives rows of this width.
    unsafe {
        if let Some(addend) = addend {
            for (j, sum) in sums.iter_mut().enumerate() {
                let from = addend.add(j * V::LANES);
                *sum = sum.add(if is_whole(j) { V::load(from) } else { V::load_first(from, last) });
            }
        }
        for (j, sum) in sums.iter().enumerate() {
            let to = to.add(j * V::LANES);
            if is_whole(j) { sum.store(to) } else { sum.store_first(to, last) }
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
