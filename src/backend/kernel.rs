//! Work as data. Each variant documents its inputs and outputs in order; `?` marks one that may be absent.
//!
//! Ops check shapes and allocate outputs; a kernel only computes, and writes every element of each output.
//! Outputs share no memory with inputs unless a variant says so. Results do not depend on the thread count.

use crate::expr::Program;
use crate::tensor::{Array, DType, Scalar};

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Array(&'a Array),
    Scalar(Scalar),
    Absent,
}

/// `None` where a result is not wanted.
pub type Output<'a> = Option<&'a Array>;

impl<'a> Input<'a> {
    pub fn as_array(&self) -> Option<&'a Array> {
        if let Input::Array(array) = self { Some(array) } else { None }
    }

    /// An input that the kernel's contract says is an array.
    pub fn array(&self) -> &'a Array {
        self.as_array().expect("the kernel's contract needs an array here")
    }
}

impl<'a> From<&'a Array> for Input<'a> {
    fn from(array: &'a Array) -> Self {
        Input::Array(array)
    }
}

impl<'a> From<Option<&'a Array>> for Input<'a> {
    fn from(array: Option<&'a Array>) -> Self {
        array.map_or(Input::Absent, Input::Array)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    // Required kernels take every dtype, any strides, and inputs with no elements.
    /// The program's inputs, broadcast → its outputs, all of one shape.
    /// An output may be the very same view as an input.
    Map(Map),
    /// The program's inputs, which broadcast to one shape → that shape with 1 for each dim in the bit mask `dims`,
    /// contiguous. The arg ops reduce one dim, and give the first position of the extreme or of a NaN.
    Reduce { map: Map, op: ReduceOp, dims: u64 },
    /// a `[..batch, m, k]`, b `[..batch, k, n]`, bias? `[n]` → `[..batch, m, n]`, contiguous.
    /// One dtype throughout, and not bool. Batch dims are equal: a broadcast one has stride 0.
    /// With `accumulate`, the product is added to what the output holds.
    Matmul { accumulate: bool },
    /// source, int64 index → `out[i, j] = source[index[i, j], j]` for dim 0. An index out of range is an error.
    Gather { dim: usize },
    /// int64 index, source of its shape → updates `out[index[i, j], j]` with `source[i, j]` for dim 0.
    Scatter { dim: usize, add: bool },
    /// x → running sums or products along the last dim. Both contiguous and of a compute dtype.
    Scan { op: ReduceOp },
    /// x, contiguous and of a compute dtype → the int64 positions that sort its last dim. Stable; NaN is largest.
    /// An output with a shorter last dim gets the first of them.
    Sort { descending: bool },

    /// Work between the ranks of a process group, on contiguous arrays. Each output starts its storage.
    Collective(Collective),

    // Fused kernels are optional. Unless stated, operands are contiguous, not empty, and of one float dtype.
    // Where that has 16 bits, these are float32 all the same: losses, log-sum-exps, a norm's statistics, weight
    // and bias, and the gradients of all those.
    /// x `[rows, width]` → y.
    Softmax { log: bool },
    /// dy, y → dx.
    SoftmaxBackward { log: bool },
    /// logits `[rows, classes]`, int64 labels `[rows]` → loss `[rows]`, log-sum-exp `[rows]`.
    /// A row labelled `ignore_index` has loss 0; any other label out of range is an error.
    CrossEntropy { ignore_index: i64 },
    /// dloss `[rows]`, logits, labels, log-sum-exp → dlogits.
    /// On a back end that [overwrites logits](super::Backend::overwrites_logits), the two may be one array.
    CrossEntropyBackward { ignore_index: i64 },
    /// x, weight?, bias? → y, mean, 1/std. [`Norm`] gives the shapes.
    Norm { norm: Norm, eps: f64 },
    /// dy, x, weight?, mean, 1/std → dx?, dweight?, dbias?.
    NormBackward { norm: Norm },
    /// Only `compile` makes these two, for a back end that [folds residuals](super::Backend::folds_residuals).
    /// They are a layer or RMS norm in float32 whose width is a multiple of 4, up to 4,096. Every operand starts its
    /// storage. Those that are marked * may have 16 bits.
    ///
    /// x, weight?, bias?, term?* → y* of x + term, mean, 1/std, x + term?.
    AddNorm { norm: Norm, eps: f64 },
    /// dy*, x, weight?, mean, 1/std, carried? → dx + carried, dweight?, dbias?, a copy?* of the first output,
    /// and the column sums?* of that copy, or with no copy of the first output.
    AddNormBackward { norm: Norm },
    /// x `[n, h, w, in]`, weight `[out, in / groups, kh, kw]`, bias? `[out]` → y `[n, oh, ow, out]`.
    Conv { window: Window, groups: usize },
    /// dy, weight → dx. Positions that no window covers get 0.
    ConvBackwardInput { window: Window, groups: usize },
    /// dy, x → dweight?, dbias?.
    ConvBackwardWeight { window: Window, groups: usize },
    /// x `[n, h, w, c]` → y `[n, oh, ow, c]`, and in int32 the place `row * w + column` of each maximum (optional).
    /// The first of equal values wins, and NaN beats all. Every window holds at least one element of x.
    MaxPool { window: Window },
    /// dy, places → dx.
    MaxPoolBackward { window: Window },
    /// x `[n, h, w, c]` → y. With `count_padding`, the divisor counts a window's padding, but not its overhang beyond that.
    AvgPool { window: Window, count_padding: bool },
    /// dy → dx.
    AvgPoolBackward { window: Window, count_padding: bool },
    /// q `[b, heads, l, d]`, k `[b, kv_heads, s, d]`, v `[b, kv_heads, s, e]`, mask? `[b, heads, l, s]`
    /// → y `[b, heads, l, e]`, log-sum-exp `[b, heads, l]` (contiguous).
    /// q, k, v, y and their gradients have stride 1 in the last dim and any other strides. The mask has any strides;
    /// it is bool (true attends) or is added to the scores. A row with nothing to attend to gives zeros.
    Attention(Attention),
    /// dy, q, k, v, mask?, y, log-sum-exp → dq, dk, dv.
    AttentionBackward(Attention),
}

impl Kernel {
    /// The stream that it draws random numbers from, if it does.
    pub fn stream_mut(&mut self) -> Option<&mut Stream> {
        match self {
            Kernel::Map(map) | Kernel::Reduce { map, .. } => map.stream.as_mut(),
            Kernel::Attention(options) | Kernel::AttentionBackward(options) => {
                options.dropout.as_mut().map(|(_, stream)| stream)
            }
            _ => None,
        }
    }

    /// Whether what its outputs held beforehand matters.
    pub fn updates_outputs(&self) -> bool {
        matches!(self, Kernel::Matmul { accumulate: true } | Kernel::Scatter { .. })
            || matches!(self, Kernel::Collective(collective) if *collective != Collective::Gather)
    }
}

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

/// One op's random numbers: the key of a counter-based generator. See [`crate::expr::random`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stream(pub [u32; 2]);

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
    /// x `[rows, width]`, weight and bias `[width]`, statistics `[rows]`.
    Layer,
    /// As `Layer`, with the mean taken to be 0.
    Rms,
    /// x `[n, positions, c]`, weight and bias `[c]`, statistics `[n, groups]`.
    Group { groups: usize },
    /// x `[rows, c]`, weight, bias and statistics `[c]`. Forward has a fourth output, the variance.
    Batch,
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
