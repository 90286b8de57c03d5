//! The settings that kernels carry.

use crate::expr::Program;
use crate::expr::random::Stream;
use crate::tensor::DType;

pub use weft_linalg::{Routine, Transform};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    /// Starts to combine its output, of a compute dtype, with the other ranks'. Nothing may touch it until `FinishReduce`.
    StartReduce(ReduceOp),
    FinishReduce,
    /// Replaces its output with that of rank `root`.
    Broadcast {
        root: usize,
    },
    /// x → every rank's x, stacked.
    Gather,
}

/// An elementwise program. Inputs are converted to `compute` as they are read, and results from it as they are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Map {
    pub program: &'static Program,
    /// float32, float64 or int64.
    pub compute: DType,
    /// The stream that the program's random nodes read.
    pub stream: Option<Stream>,
    /// Whether values below the normal range may be taken as 0, where that is faster.
    pub flush_denormals: bool,
}

impl Map {
    pub fn new(program: &'static Program, compute: DType) -> Map {
        Map { program, compute, stream: None, flush_denormals: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReduceOp {
    Sum,
    Product,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

/// Which elements share a mean and a (biased) variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    /// Each row.
    Layer,
    /// As `Layer`, with the mean taken to be 0.
    Rms,
    /// Each example's group of neighbouring channels.
    Group { groups: usize },
    /// Each column. Only this one gives the variance too.
    Batch,
}

impl Norm {
    /// The shapes of x and of the statistics, for the kernels' contracts.
    pub(super) fn shapes(self) -> [&'static str; 2] {
        match self {
            Norm::Layer | Norm::Rms => ["rows c", "rows"],
            Norm::Group { .. } => ["n positions c", "n groups"],
            Norm::Batch => ["rows c", "c"],
        }
    }
}

/// A sliding window, as `[height, width]` pairs. The output's shape says how many places it takes,
/// so `padding` is only that before the first element; anything past the last is padding too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// Which inputs along one dim make output `i`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resampling {
    /// The one at `i * step`, rounded down.
    Nearest { step: f64 },
    /// The two on either side of `(i + centre) * step - centre`, each weighted by its nearness.
    Linear { step: f64, centre: f64 },
    /// The four around `(i + centre) * step - centre`, weighted by Keys' cubic. The end ones stand for those beyond.
    Cubic { step: f64, centre: f64 },
    /// The mean of those from `floor(i * inputs / outputs)` up to `ceil((i + 1) * inputs / outputs)`.
    Mean,
}

impl Resampling {
    /// The slope of Keys' cubic at a distance of 1, as PyTorch and OpenCV choose it.
    pub const CUBIC_SLOPE: f64 = -0.75;
}

/// How a value between elements is made from those around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blend {
    Nearest,
    Linear,
    Cubic,
}

impl Blend {
    /// How many elements it reads along each dim.
    pub fn taps(self) -> usize {
        1 << self as usize
    }
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beyond {
    Zeros,
    Border,
    Reflection,
}

/// Reading at coordinates where -1 and 1 are the outer edges of the end elements, or with `align_corners` their
/// centres. NaN counts as -1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub blend: Blend,
    pub beyond: Beyond,
    pub align_corners: bool,
}

impl Sampling {
    /// Positions are clamped to this, which makes an infinite coordinate finite.
    pub const FARTHEST: f64 = (1u64 << 40) as f64;

    /// `(step, centre)`: along a dim of `size`, a coordinate means the position `coordinate * step + centre`.
    pub fn scaling(self, size: usize) -> (f64, f64) {
        ((size - usize::from(self.align_corners)) as f64 / 2.0, (size - 1) as f64 / 2.0)
    }

    /// The position of the first mirror, and the period of the reflections.
    pub fn mirrors(self, size: usize) -> (f64, f64) {
        let (step, centre) = self.scaling(size);
        (centre - step, (4.0 * step).max(1.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecurrentCell {
    Lstm,
    Gru,
}

impl RecurrentCell {
    /// How many gates' weights are stacked, in PyTorch's order.
    pub fn gates(self) -> usize {
        if self == RecurrentCell::Lstm { 4 } else { 3 }
    }

    /// How many tensors its state has.
    pub fn parts(self) -> usize {
        if self == RecurrentCell::Lstm { 2 } else { 1 }
    }
}

/// Query head `h` reads key and value head `h / (heads / kv_heads)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub scale: f64,
    /// Query `i` attends to keys `0..=i`.
    pub causal: bool,
    /// A rate below 1. The weight at row-major position `i` of `[b, heads, l, s]` is kept, and divided by
    /// `1 - rate`, where `uniform_f32(stream, i) >= rate as f32`: the same choice as the decomposition makes.
    pub dropout: Option<(f64, Stream)>,
}

/// How a weight `[out, in]` is packed. The names and the values are GGUF's, and the layout is in docs/quantization.md:
/// rows go in panels of 16, and a row's inputs in blocks of 32, both padded with zero weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WeightFormat {
    Q8_0,
    Q4_0,
    Q5_0,
    Q4K,
    Q5K,
    Q6K,
    F16,
    BF16,
}

impl WeightFormat {
    pub const ALL: [WeightFormat; 8] =
        [Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4K, Self::Q5K, Self::Q6K, Self::F16, Self::BF16];
    /// The rows that lie interleaved.
    pub const PANEL: usize = 16;
    /// The inputs whose codes lie together.
    pub const BLOCK: usize = 32;

    pub fn name(self) -> &'static str {
        ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K", "F16", "BF16"][self as usize]
    }

    #[inline(always)]
    pub const fn bits(self) -> usize {
        [8, 4, 5, 4, 5, 6, 16, 16][self as usize]
    }

    /// The dtype of a format that holds plain floats.
    pub fn float(self) -> Option<DType> {
        match self {
            Self::F16 => Some(DType::F16),
            Self::BF16 => Some(DType::BF16),
            _ => None,
        }
    }

    /// Whether each block has small whole numbers that multiply its group's scales.
    #[inline(always)]
    pub const fn has_factors(self) -> bool {
        matches!(self, Self::Q4K | Self::Q5K | Self::Q6K)
    }

    /// Whether a second scale gives each block an offset. Otherwise the middle code stands for 0.
    #[inline(always)]
    pub const fn has_offsets(self) -> bool {
        matches!(self, Self::Q4K | Self::Q5K)
    }

    /// How many blocks share their float16 scales.
    #[inline(always)]
    pub const fn blocks_per_group(self) -> usize {
        if self.has_factors() { 8 } else { 1 }
    }

    /// The shape and dtype of the values, and of the scales and factors where it has those.
    pub fn parts(self, [rows, columns]: [usize; 2]) -> Vec<(Vec<usize>, DType)> {
        let (panels, blocks) = (rows.div_ceil(Self::PANEL), columns.div_ceil(Self::BLOCK));
        if let Some(dtype) = self.float() {
            return vec![(vec![panels, columns, Self::PANEL], dtype)];
        }
        let scales = vec![panels, blocks / self.blocks_per_group(), 1 + usize::from(self.has_offsets()), Self::PANEL];
        let mut parts = vec![(vec![panels, blocks, self.bits(), Self::PANEL, 4], DType::U8), (scales, DType::F16)];
        parts.extend(self.has_factors().then(|| (vec![panels, blocks, 2, Self::PANEL], DType::U8)));
        parts
    }
}
