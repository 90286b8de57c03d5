//! Compiles the micro-kernels for each instruction set, stored type and size, and picks among them at run time.

use super::dots::{self, DotSums, Dots};
use super::prefetch::Lookahead;
use super::tile::{self, Sweep, TILE_ROWS, Tile};
#[cfg(target_arch = "aarch64")]
use super::vector::arm;
#[cfg(target_arch = "x86_64")]
use super::vector::x86;
use super::vector::{Portable, Stored, Vector};
use crate::backend::cpu::simd::{self, Level};

type TilesByRows<B> = [unsafe fn(&Tile<B>, &Sweep, &mut Lookahead); TILE_ROWS];
type DotKernel<B> = unsafe fn(&Dots<B>, &mut DotSums);

/// One instruction set's micro-kernels for a right operand of type `B`, by number of vectors and of rows.
pub struct MicroKernels<B: 'static = f32> {
    pub lanes: usize,
    /// Steps of a sum that one 32-bit word of an operand holds: two for pairs of bfloat16, else one.
    pub per_word: usize,
    tiles: &'static [TilesByRows<B>],
    lanewise_tiles: &'static [TilesByRows<B>],
    dots: &'static [DotKernel<B>],
    widen: unsafe fn(*const B, *mut f32, usize),
}

macro_rules! micro_kernels {
    (
        $vector:ty, $b:ty, $features:meta, per_word: $per_word:literal,
        vectors: $($vectors:literal)+, lanewise: $($lanewise:literal)*, dot_rows: $($rows:literal)+
    ) => {{
        #[$features]
        unsafe fn tile<B: Stored, const ROWS: usize, const N: usize, const LANEWISE: bool>(
            tile: &Tile<B>,
            sweep: &Sweep,
            lookahead: &mut Lookahead,
        ) {
            // SAFETY: the promise made to `MicroKernels::sweep`.
            unsafe { tile::multiply::<$vector, B, ROWS, N, LANEWISE>(tile, sweep, lookahead) }
        }
        #[$features]
        unsafe fn dots<B: Stored, const ROWS: usize>(dots: &Dots<B>, sums: &mut DotSums) {
            // SAFETY: the promise made to `MicroKernels::dot`.
            unsafe { dots::multiply::<$vector, B, ROWS>(dots, sums) }
        }
        #[$features]
        unsafe fn widen<B: Stored>(from: *const B, to: *mut f32, count: usize) {
            // SAFETY: the promise made to `MicroKernels::widen`.
            unsafe { super::words::widen_row::<$vector, B>(from, to, count) }
        }
        const fn by_rows<B: Stored, const N: usize, const L: bool>() -> TilesByRows<B> {
            [tile::<B, 1, N, L>, tile::<B, 2, N, L>, tile::<B, 3, N, L>, tile::<B, 4, N, L>, tile::<B, 5, N, L>, tile::<B, 6, N, L>]
        }
        &const {
            MicroKernels {
                lanes: <$vector>::LANES,
                per_word: $per_word,
                tiles: &const { [$(by_rows::<$b, $vectors, false>()),+] },
                lanewise_tiles: if size_of::<$b>() == 4 { &const { [$(by_rows::<$b, $lanewise, true>()),*] } } else { &[] },
                dots: &const { [$(dots::<$b, $rows> as DotKernel<$b>),+] },
                widen: widen::<$b>,
            }
        }
    }};
}

impl MicroKernels {
    /// Those for float32.
    #[inline]
    pub fn current() -> &'static MicroKernels {
        MicroKernels::for_type()
    }

    /// Those for words that are pairs of bfloat16, where the processor gains by them.
    #[inline]
    pub fn paired() -> Option<&'static MicroKernels> {
        #[cfg(target_arch = "x86_64")]
        if simd::level() == Level::Avx512 && x86::pairs_are_fast() {
            return Some(micro_kernels!(x86::Pairs, f32, target_feature(enable = "avx512f,avx512bf16"),
                per_word: 2, vectors: 1 2 3 4, lanewise: , dot_rows: 1 2 3 4 5 6));
        }
        #[cfg(target_arch = "aarch64")]
        if simd::level() == Level::Neon && arm::pairs_are_fast() {
            return Some(micro_kernels!(arm::Pairs, f32, target_feature(enable = "neon,bf16"),
                per_word: 2, vectors: 1 2 3 4, lanewise: , dot_rows: 1 2 3 4 5));
        }
        None
    }
}

impl<B: Stored> MicroKernels<B> {
    /// Tiles are four vectors wide where there are 32 registers, and two where there are 16.
    #[inline]
    pub fn for_type() -> &'static MicroKernels<B> {
        match simd::level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => micro_kernels!(x86::Avx512, B, target_feature(enable = "avx512f"),
                per_word: 1, vectors: 1 2 3 4, lanewise: 1 2 3 4, dot_rows: 1 2 3 4 5 6),
            // Every processor with AVX2 has the older F16C too.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => micro_kernels!(x86::Avx2, B, target_feature(enable = "avx2,fma,f16c"),
                per_word: 1, vectors: 1 2, lanewise: 1 2, dot_rows: 1 2 3),
            // With six rows of dots, the compiler keeps the sums on the stack.
            #[cfg(target_arch = "aarch64")]
            Level::Neon => micro_kernels!(arm::Neon, B, target_feature(enable = "neon"),
                per_word: 1, vectors: 1 2 3 4, lanewise: 1 2 3 4, dot_rows: 1 2 3 4 5),
            _ => micro_kernels!(Portable, B, inline(never), per_word: 1, vectors: 1 2, lanewise: 1 2, dot_rows: 1 2),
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

    /// How many words hold so many steps.
    #[inline]
    pub fn words(&self, steps: usize) -> usize {
        if self.per_word == 1 { steps } else { steps.div_ceil(2) }
    }

    /// The most rows that [`MicroKernels::dot`] takes.
    #[inline]
    pub fn dot_rows(&self) -> usize {
        self.dots.len()
    }

    /// # Safety
    /// Every place that the tile names must be valid, and no other thread may touch its part of `c`.
    #[inline(always)]
    pub unsafe fn multiply(&self, tile: &Tile<B>) {
        // SAFETY: the caller's promise.
        unsafe { self.sweep(tile, &const { Sweep { count: 1, a: 0, b: 0, c: 0, bias: 0 } }, &mut Lookahead::default()) }
    }

    /// # Safety
    /// As for [`MicroKernels::multiply`], for each tile of the sweep.
    #[inline(always)]
    pub unsafe fn sweep(&self, tile: &Tile<B>, sweep: &Sweep, lookahead: &mut Lookahead) {
        let tiles = if tile.lanewise { self.lanewise_tiles } else { self.tiles };
        // SAFETY: the caller's promise, and only kernels that the processor can run are ever handed out.
        unsafe { tiles[(tile.width - 1) >> self.lanes.trailing_zeros()][tile.rows - 1](tile, sweep, lookahead) }
    }

    /// # Safety
    /// Every place that `dots` names must be valid.
    #[inline(always)]
    pub unsafe fn dot(&self, dots: &Dots<B>, sums: &mut DotSums) {
        // SAFETY: as above.
        unsafe { self.dots[dots.a.rows - 1](dots, sums) }
    }

    /// Copies `count` adjacent values as float32.
    ///
    /// # Safety
    /// Both places must hold that many, and no other thread may touch `to`.
    #[inline(always)]
    pub unsafe fn widen(&self, from: *const B, to: *mut f32, count: usize) {
        // SAFETY: as above.
        unsafe { (self.widen)(from, to, count) }
    }
}
