//! Compiles the micro-kernel for each instruction set, format and size, and picks among them at run time.

#[cfg(target_arch = "aarch64")]
use super::bytes::arm;
#[cfg(target_arch = "x86_64")]
use super::bytes::x86;
use super::bytes::{Bytes, Plain};
use super::inputs::{Block, Rounding};
use super::tile::{self, Tile};
use crate::backend::WeightFormat;
use crate::backend::cpu::matmul::vector::Vector;
use crate::backend::cpu::simd::{self, Level};

#[derive(Clone, Copy)]
pub struct MicroKernel {
    pub rows: usize,
    pub columns: usize,
    /// Whether one call takes any number of such tiles, each way.
    pub sweeps: bool,
    /// Rearranges the blocks of whole tiles, for a kernel that does not read them a row at a time.
    pub arrange: Option<fn(&mut [Block])>,
    /// Its safety is that of [`tile::multiply`].
    pub multiply: unsafe fn(&Tile),
}

impl MicroKernel {
    /// Whether it covers the same columns, from the same inputs.
    pub fn can_stand_in_for(&self, other: MicroKernel) -> bool {
        self.columns == other.columns && self.arrange.is_some() == other.arrange.is_some()
    }
}

/// One format's micro-kernels on one instruction set.
#[derive(Clone, Copy)]
pub struct MicroKernels {
    /// By rising height.
    tiles: &'static [MicroKernel],
    squares: Option<MicroKernel>,
    pub rounding: Rounding,
}

macro_rules! micro_kernels {
    (
        $format:expr, $bytes:ty, $features:meta, rows_by_vectors: $($rows:literal x $vectors:literal),+
        $(; pairs_by_vectors: $($pairs:literal x $paired_vectors:literal),+)?
    ) => {{
        #[$features]
        unsafe fn multiply<const BITS: usize, const FACTORS: bool, const ROWS: usize, const N: usize>(tile: &Tile) {
            // SAFETY: the caller's promise, and only kernels that the processor can run are ever handed out.
            unsafe { tile::multiply::<$bytes, BITS, FACTORS, ROWS, N>(tile) }
        }
        fn of<const BITS: usize, const FACTORS: bool>() -> MicroKernels {
            const LANES: usize = <$bytes as Bytes>::Floats::LANES;
            let has_no_zero = if FACTORS { BITS < 6 } else { BITS == 8 && <$bytes>::CENTERS };
            MicroKernels {
                tiles: &const {[$(
                    MicroKernel {
                        rows: $rows,
                        columns: $vectors * LANES,
                        sweeps: false,
                        arrange: None,
                        multiply: multiply::<BITS, FACTORS, $rows, $vectors>,
                    },
                )+ $($(
                    MicroKernel {
                        rows: 2 * $pairs,
                        columns: $paired_vectors * LANES,
                        sweeps: false,
                        arrange: Some(super::i8mm::pair_up),
                        multiply: super::i8mm::multiply::<BITS, FACTORS, $pairs, $paired_vectors>,
                    },
                )+)?]},
                squares: squares::<BITS, FACTORS>(),
                rounding: Rounding { zero: if has_no_zero { 0 } else { 1 << (BITS - 1) }, by_halves: BITS == 6 },
            }
        }
        match $format {
            WeightFormat::Q8_0 => of::<8, false>(),
            WeightFormat::Q4_0 => of::<4, false>(),
            WeightFormat::Q5_0 => of::<5, false>(),
            WeightFormat::Q4K => of::<4, true>(),
            WeightFormat::Q5K => of::<5, true>(),
            WeightFormat::Q6K => of::<6, true>(),
            WeightFormat::F16 | WeightFormat::BF16 => unreachable!("16-bit weights are multiplied as floats"),
        }
    }};
}

fn squares<const BITS: usize, const FACTORS: bool>() -> Option<MicroKernel> {
    #[cfg(target_arch = "x86_64")]
    if crate::backend::cpu::amx::is_usable() {
        let (rows, multiply) = (super::squares::ROWS, super::squares::multiply::<BITS, FACTORS>);
        return Some(MicroKernel { rows, columns: tile::PANEL, sweeps: true, arrange: None, multiply });
    }
    None
}

impl MicroKernels {
    /// A tile has a sum and a total in registers for each row and vector. Low tiles are wide, so that they read
    /// several streams of weights at once, which is what gets a core its full share of the memory's bandwidth.
    pub fn of(format: WeightFormat) -> MicroKernels {
        match simd::level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if is_x86_feature_detected!("avx512vnni") => {
                micro_kernels!(format, x86::Avx512Vnni, target_feature(enable = "avx512f,avx512vnni"),
                    rows_by_vectors: 1 x 4, 2 x 4, 4 x 2, 6 x 2)
            }
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 | Level::Avx2 if is_x86_feature_detected!("avxvnni") => {
                micro_kernels!(format, x86::Avx2<true>, target_feature(enable = "avx2,fma,f16c,avxvnni"),
                    rows_by_vectors: 1 x 4, 4 x 2)
            }
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 | Level::Avx2 => {
                micro_kernels!(format, x86::Avx2<false>, target_feature(enable = "avx2,fma,f16c"),
                    rows_by_vectors: 1 x 4, 4 x 2)
            }
            #[cfg(target_arch = "aarch64")]
            Level::Neon if std::arch::is_aarch64_feature_detected!("i8mm") => {
                micro_kernels!(format, arm::NeonDots<true>, target_feature(enable = "neon,i8mm"),
                    rows_by_vectors: 1 x 4; pairs_by_vectors: 1 x 2, 2 x 2)
            }
            #[cfg(target_arch = "aarch64")]
            Level::Neon if std::arch::is_aarch64_feature_detected!("dotprod") => {
                micro_kernels!(format, arm::NeonDots<false>, target_feature(enable = "neon,dotprod"),
                    rows_by_vectors: 1 x 4, 4 x 2, 6 x 2)
            }
            _ => micro_kernels!(format, Plain, inline(never), rows_by_vectors: 1 x 4),
        }
    }

    /// The lowest tile that holds so many rows, or else the tallest.
    pub fn for_rows(&self, rows: usize) -> MicroKernel {
        if let Some(squares) = self.squares.filter(|squares| rows > squares.rows * 3 / 4) {
            return squares;
        }
        *self.tiles.iter().find(|tile| tile.rows >= rows).unwrap_or(&self.tiles[self.tiles.len() - 1])
    }
}
