//! Work as data: the kernels, and all that the rest of Weft knows about each.
//!
//! Ops check shapes and allocate outputs; a kernel only computes, and writes every element of each output.
//! Outputs share no memory with inputs unless a variant says so. Results do not depend on the thread count.
//! [`Kernel::contract`] names each kernel's operands in order, with their dtypes, shapes and layouts.

mod contract;
mod settings;

pub use contract::{Contract, check, is_checking};
pub use settings::*;

use super::Array;
use crate::expr::random::Stream;
use crate::expr::{Binary, Node};
use crate::tensor::Scalar;
use contract::{Operand, any, int32, int64, same, wide};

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
    // Every back end has these. They take every dtype, and inputs with no elements.
    /// Runs a program on its inputs, broadcast to the outputs' shape. An output may be the very same view as an input.
    Map(Map),
    /// Reduces a program's result over the dims in the bit mask `dims`, which have size 1 in the output.
    /// The arg ops reduce one dim, and give the first position of the extreme or of a NaN.
    Reduce {
        map: Map,
        op: ReduceOp,
        dims: u64,
    },
    /// `a b + bias`, not of bools. A broadcast batch dim has stride 0. With `accumulate`, it is added to the output.
    Matmul {
        accumulate: bool,
    },
    /// `out[i, j] = source[index[i, j], j]` for dim 0. An index out of range is an error.
    Gather {
        dim: usize,
    },
    /// Updates `out[index[i, j], j]` with `source[i, j]` for dim 0.
    Scatter {
        dim: usize,
        add: bool,
    },
    /// Running sums or products along the last dim, in a compute dtype.
    Scan {
        op: ReduceOp,
    },
    /// The positions that sort the last dim of x, which has a compute dtype. Stable; NaN is largest.
    /// An output with a shorter last dim gets the first of them.
    Sort {
        descending: bool,
    },
    /// Work between the ranks of a process group. Each output starts its storage.
    Collective(Collective),
    /// A factorisation or a Fourier transform, in float32 or float64. Any other device lends its operands to the CPU.
    /// They have the same leading dims and are not empty, and each output starts its storage.
    Host(Routine),

    // The rest are fused kernels, which a back end has only if it says so. Their operands are not empty.
    /// A product, on the first inputs and the first output, and then a float32 `Map` on the others, whose outputs
    /// are contiguous, as large as the product and apart from its inputs. The Map may read or overwrite the product,
    /// but only as a contiguous whole, so the two can take turns block by block. Only `compile` makes it.
    MatmulMap {
        product: Product,
        map: Map,
    },
    Softmax {
        log: bool,
    },
    SoftmaxBackward {
        log: bool,
    },
    /// Over the middle dim of three.
    ColumnSoftmax {
        log: bool,
    },
    ColumnSoftmaxBackward {
        log: bool,
    },
    /// A row labelled `ignore_index` has loss 0; any other label out of range is an error.
    CrossEntropy {
        ignore_index: i64,
    },
    /// On a back end that [overwrites logits](super::Backend::overwrites_logits), dlogits may be the logits' array.
    CrossEntropyBackward {
        ignore_index: i64,
    },
    Norm {
        norm: Norm,
        eps: f64,
    },
    NormBackward {
        norm: Norm,
    },
    /// A layer or RMS norm of `sum = x + term`, whose width is a multiple of 4, up to 4,096. Only `compile` makes it.
    /// Every operand starts its storage, and is float32, though term and y may have 16 bits.
    AddNorm {
        norm: Norm,
        eps: f64,
    },
    /// Adds `carried` to dx. `copy` is dx in 16 bits, and `columnSums` sums the rows of that copy, or else of dx.
    AddNormBackward {
        norm: Norm,
    },
    Conv {
        window: Window,
        groups: usize,
    },
    /// Positions that no window covers get 0.
    ConvBackwardInput {
        window: Window,
        groups: usize,
    },
    ConvBackwardWeight {
        window: Window,
        groups: usize,
    },
    /// `places` holds `row * w + column` of each maximum. The first of equal values wins, and NaN beats all.
    /// Every window holds at least one element of x.
    MaxPool {
        window: Window,
    },
    MaxPoolBackward {
        window: Window,
    },
    /// With `count_padding`, the divisor counts a window's padding, but not its overhang beyond that.
    AvgPool {
        window: Window,
        count_padding: bool,
    },
    AvgPoolBackward {
        window: Window,
        count_padding: bool,
    },
    /// Changes the height and width of images. If `transposed`, x is the result's gradient and y the input's.
    Resample {
        along: [Resampling; 2],
        transposed: bool,
    },
    /// Reads each channel of x, which is `[n, c, ...]`, at the points of a grid. They name its last dim first.
    GridSample(Sampling),
    GridSampleBackward(Sampling),
    /// The CTC loss of each sequence, which has so many `steps` and `labels`, and twice as many states and one.
    /// `paths` holds the log-probability of each state after each step.
    Ctc,
    /// PyTorch's gradient, which is that of the logits behind a log-softmax. An infinite loss gives NaN, unless its own is 0.
    CtcBackward,
    /// A recurrent layer over a sequence. `states` begins with the initial one, and `gates` is for the backward.
    Recurrence {
        cell: RecurrentCell,
    },
    /// Gives the gradients of the input's and the hidden state's shares of the gates. An LSTM's are the same, so it has one.
    RecurrenceBackward {
        cell: RecurrentCell,
    },
    /// Keeps each matrix from a diagonal up, or down, and clears the rest. The diagonal is no further out than the size.
    Triangle {
        diagonal: i64,
        upper: bool,
    },
    /// The coordinates of a bool mask's true elements, in row-major order. The caller has counted them.
    Nonzero,
    /// For each value, how many of its row of `sorted` are below it, or with `right` not above it. NaN is past them all.
    /// Like the next three, it takes a compute dtype.
    Search {
        right: bool,
    },
    /// The positions that `Sort` would put at `ranks` in each row.
    Select,
    /// The extreme so far along the last dim, and its position. The last of equal values wins, and NaN beats all.
    RunningExtreme {
        largest: bool,
    },
    /// A `Scatter` that combines by Product, Max or Min.
    ScatterReduce {
        dim: usize,
        op: ReduceOp,
    },
    /// Row `b` sums the rows of the table that `ids[bounds[b]..bounds[b + 1]]` name, but for `padding`.
    BagSums {
        padding: Option<i64>,
    },
    /// For the same bags, the first id with the largest value of each feature, or -1. NaN beats all.
    BagWinners {
        padding: Option<i64>,
    },
    /// `x weightᵀ + bias` in float32, for a weight packed as [`WeightFormat::parts`] says.
    /// The CPU rounds x to 8 bits in blocks of 32, and there a row's result does not depend on how many rows x has.
    QuantizedMatmul {
        format: WeightFormat,
    },
    /// The exact float32 values of a packed weight of so many `rows`: all, or those that `index` names.
    /// An index out of range is an error.
    Unpack {
        format: WeightFormat,
        rows: usize,
    },
    /// The mask is bool (true attends) or is added to the scores. A row with nothing to attend to gives zeros.
    Attention(Attention),
    AttentionBackward(Attention),
    /// Causal attention for texts that each have a lane of a cache: by default, the one with their row's number.
    /// The last `counts` of a row's tokens, by default all, are text, which then has `ends` tokens. The rest is padding,
    /// whose results mean nothing. q and k are turned by the table, if any, and k and v are written to the cache.
    /// The queries are those of the last tokens, and each sees `window` keys at most. A place out of range is an error.
    /// A bias is added to the scores, by the keys' places. The cache has q's dtype, or float16 if that is float32.
    CachedAttention {
        scale: f64,
        window: usize,
    },
}

/// What a [`Kernel::MatmulMap`] begins with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Plain { accumulate: bool },
    Quantized { format: WeightFormat },
}

impl Product {
    pub fn of(kernel: &Kernel) -> Option<Product> {
        match *kernel {
            Kernel::Matmul { accumulate } => Some(Product::Plain { accumulate }),
            Kernel::QuantizedMatmul { format } => Some(Product::Quantized { format }),
            _ => None,
        }
    }

    pub fn kernel(self) -> Kernel {
        match self {
            Product::Plain { accumulate } => Kernel::Matmul { accumulate },
            Product::Quantized { format } => Kernel::QuantizedMatmul { format },
        }
    }

    /// How many inputs come before the Map's.
    pub fn inputs(self) -> usize {
        if let Product::Plain { .. } = self { 3 } else { 5 }
    }
}

impl Kernel {
    /// The variant's name, such as `Matmul` or `HostCholesky`.
    pub fn name(&self) -> String {
        let text = if let Kernel::Host(routine) = self { format!("Host{routine:?}") } else { format!("{self:?}") };
        text.chars().take_while(char::is_ascii_alphanumeric).collect()
    }

    /// What it reads and writes, and whether it can fail. There is no catch-all arm, so a new kernel must say.
    pub fn contract(&self) -> Contract {
        use Kernel::*;
        let of = |inputs: &[Operand], outputs: &[Operand]| Contract::new(inputs, outputs);
        let (rows, images, pooled) = ("rows width", "n h w c", "n oh ow c");
        let matrices = "n rows width";
        let (filters, convolved) = ("out depth kh kw", "n oh ow out");
        let [q, k, v, y] = ["b heads l d", "b kv s d", "b kv s e", "b heads l e"];
        let per_head = |name, shape| same(name, shape).with_dense_rows();
        let (mask, log_sums) = (any("mask", "b heads l s").strided().optional(), wide("logSumExp", "b heads l"));
        let (logits, labels) = (same("logits", rows), int64("labels", "rows"));
        match *self {
            Map(map) | Reduce { map, .. } => {
                use Binary::{Div, FloorDiv, Pow, Remainder};
                let divides = |node: &Node<usize>| matches!(node, Node::Binary(Div | FloorDiv | Remainder | Pow, ..));
                of(&[], &[]).failing(!map.compute.is_float() && map.program.nodes.iter().any(divides))
            }
            Matmul { accumulate } => of(
                &[same("a", ".. m k").strided(), same("b", ".. k n").strided(), same("bias", "n").strided().optional()],
                &[same("out", ".. m n")],
            )
            .updating(accumulate),
            MatmulMap { product, .. } => product.kernel().contract(),
            Gather { .. } => {
                of(&[same("source", "*").strided(), int64("index", "..").strided()], &[same("out", "..").strided()])
                    .failing(true)
            }
            Scatter { .. } | ScatterReduce { .. } => {
                of(&[int64("index", "..").strided(), same("source", "..").strided()], &[same("out", "*").strided()])
                    .updating(true)
                    .failing(true)
            }
            Scan { .. } => of(&[same("x", "..")], &[same("out", "..")]),
            Sort { .. } => of(&[same("x", ".. width")], &[int64("out", ".. count")]),
            Collective(self::Collective::Gather) => of(&[same("x", "*")], &[same("out", "*")]).failing(true),
            Collective(_) => of(&[], &[same("out", "*")]).updating(true).failing(true),
            Host(routine) => of(
                &[same("a", ".. p q"), same("b", ".. r s").optional()],
                &[same("x", ".. t u"), same("y", ".. v w").optional(), same("z", ".. i j").optional()],
            )
            .failing(!matches!(routine, Routine::Lu | Routine::Qr | Routine::MatrixExp | Routine::Fourier { .. })),
            Softmax { .. } => of(&[same("x", rows)], &[same("y", rows)]),
            SoftmaxBackward { .. } => of(&[same("dy", rows), same("y", rows)], &[same("dx", rows)]),
            ColumnSoftmax { .. } => of(&[same("x", matrices)], &[same("y", matrices)]),
            ColumnSoftmaxBackward { .. } => of(&[same("dy", matrices), same("y", matrices)], &[same("dx", matrices)]),
            CrossEntropy { .. } => {
                of(&[logits, labels], &[wide("loss", "rows"), wide("logSumExp", "rows")]).failing(true)
            }
            CrossEntropyBackward { .. } => {
                of(&[wide("dloss", "rows"), logits, labels, wide("logSumExp", "rows")], &[same("dlogits", rows)])
            }
            Norm { norm, .. } | NormBackward { norm } | AddNorm { norm, .. } | AddNormBackward { norm } => {
                let [x, statistics] = norm.shapes();
                let [weight, bias, dweight, dbias] =
                    ["weight", "bias", "dweight", "dbias"].map(|n| wide(n, "c").optional());
                let [mean, scale, variance] = ["mean", "inverseStd", "variance"].map(|name| wide(name, statistics));
                let [dx, sum, carried] = ["dx", "sum", "carried"].map(|name| same(name, x).optional());
                match self {
                    Norm { .. } => of(&[same("x", x), weight, bias], &[same("y", x), mean, scale, variance.optional()]),
                    NormBackward { .. } => {
                        of(&[same("dy", x), same("x", x), weight, mean, scale], &[dx, dweight, dbias])
                    }
                    AddNorm { .. } => {
                        of(&[same("x", x), weight, bias, any("term", x).optional()], &[any("y", x), mean, scale, sum])
                    }
                    _ => of(
                        &[any("dy", x), same("x", x), weight, mean, scale, carried],
                        &[dx, dweight, dbias, any("copy", x).optional(), any("columnSums", "*").optional()],
                    ),
                }
            }
            Conv { .. } => of(
                &[same("x", images), same("weight", filters), same("bias", "out").optional()],
                &[same("y", convolved)],
            ),
            ConvBackwardInput { .. } => of(&[same("dy", convolved), same("weight", filters)], &[same("dx", images)]),
            ConvBackwardWeight { .. } => of(
                &[same("dy", convolved), same("x", images)],
                &[same("dweight", filters).optional(), same("dbias", "out").optional()],
            ),
            MaxPool { .. } => of(&[same("x", images)], &[same("y", pooled), int32("places", pooled).optional()]),
            MaxPoolBackward { .. } => of(&[same("dy", pooled), int32("places", pooled)], &[same("dx", images)]),
            AvgPool { .. } => of(&[same("x", images)], &[same("y", pooled)]),
            AvgPoolBackward { .. } => of(&[same("dy", pooled)], &[same("dx", images)]),
            Resample { .. } => of(&[same("x", images)], &[same("y", pooled)]),
            GridSample(_) | GridSampleBackward(_) => {
                let (x, grid, y) = ("..", "n points rank", "n c points");
                match self {
                    GridSample(_) => of(&[same("x", x), same("grid", grid)], &[same("y", y)]),
                    _ => of(
                        &[same("dy", y), same("x", x), same("grid", grid)],
                        &[same("dx", x).optional(), same("dgrid", grid).optional()],
                    ),
                }
            }
            Ctc | CtcBackward => {
                let (scores, paths) = (same("scores", "t n classes"), same("paths", "n t states"));
                let [states, steps, labels] = [int64("states", "n states"), int64("steps", "n"), int64("labels", "n")];
                match self {
                    Ctc => of(&[scores, states, steps, labels], &[same("loss", "n"), paths]),
                    _ => of(
                        &[scores, states, steps, labels, paths, same("dloss", "n")],
                        &[same("dscores", "t n classes")],
                    ),
                }
            }
            Recurrence { .. } | RecurrenceBackward { .. } => {
                let (initial, shares, weight) = ("parts b h", "t b g", same("weight", "g h"));
                let (states, gates) = (same("states", "parts steps b h"), same("gates", "t b saved"));
                match self {
                    Recurrence { .. } => of(
                        &[same("initial", initial), same("fromInput", shares), weight, same("bias", "g").optional()],
                        &[states, gates],
                    ),
                    _ => of(
                        &[same("dstates", "parts steps b h"), states, gates, weight],
                        &[
                            same("dinitial", initial),
                            same("dfromInput", shares),
                            same("dfromHidden", shares).optional(),
                        ],
                    ),
                }
            }
            Triangle { .. } => of(&[same("x", ".. m n")], &[same("y", ".. m n")]),
            Nonzero => of(&[same("mask", "*")], &[int64("out", "count dims")]),
            QuantizedMatmul { format } | Unpack { format, .. } => {
                let shape = if format.float().is_some() { "panels k lanes" } else { "panels blocks bits lanes bytes" };
                let values = any("values", shape);
                let scales = any("scales", "panels groups parts lanes").optional();
                let factors = any("factors", "panels blocks halves lanes").optional();
                let out = [same("out", "m n")];
                match self {
                    Unpack { .. } => of(&[values, scales, factors, int64("index", "m").optional()], &out).failing(true),
                    _ => of(&[same("x", "m k"), values, scales, factors, same("bias", "n").optional()], &out),
                }
            }
            Search { .. } => of(&[same("sorted", "rows n"), same("values", rows)], &[int64("out", rows)]),
            Select => of(&[same("x", rows), int64("ranks", "rows count")], &[int64("out", "rows count")]),
            RunningExtreme { .. } => of(&[same("x", "..")], &[same("y", ".."), int64("places", "..").optional()]),
            BagSums { .. } | BagWinners { .. } => {
                let out = if let BagSums { .. } = self { same("out", "bags d") } else { int64("out", "bags d") };
                let scales = same("scales", "n one").optional();
                of(&[same("table", "count d"), int64("ids", "n"), int64("bounds", "edges"), scales], &[out])
                    .failing(true)
            }
            Attention(_) => {
                of(&[per_head("q", q), per_head("k", k), per_head("v", v), mask], &[per_head("y", y), log_sums])
            }
            CachedAttention { .. } => {
                let (new, held) = ("b kv t d", "lanes kv capacity d");
                let [ends, counts, lanes] = ["ends", "counts", "lanes"].map(|name| int64(name, "b"));
                let [cos, sin] = ["cos", "sin"].map(|name| wide(name, "b one t two pairs").optional());
                let [q, k, v, y] = [per_head("q", q), per_head("k", new), per_head("v", new), per_head("y", q)];
                let bias = same("bias", "b heads l span").strided().optional();
                let inputs = [q, k, v, ends, counts.optional(), lanes.optional(), cos, sin, bias];
                of(&inputs, &[y, any("keys", held), any("values", held)]).updating(true).failing(true)
            }
            AttentionBackward(_) => of(
                &[
                    per_head("dy", y),
                    per_head("q", q),
                    per_head("k", k),
                    per_head("v", v),
                    mask,
                    per_head("y", y),
                    log_sums,
                ],
                &[per_head("dq", q), per_head("dk", k), per_head("dv", v)],
            ),
        }
    }

    /// Whether what its outputs held beforehand matters.
    pub fn updates_outputs(&self) -> bool {
        self.contract().updates_outputs
    }

    /// Whether its inputs' values can make it throw. Such a kernel runs even if nothing reads its result.
    pub fn can_fail(&self) -> bool {
        self.contract().can_fail
    }

    /// The stream that it draws random numbers from, if it does.
    pub fn stream_mut(&mut self) -> Option<&mut Stream> {
        use Kernel::*;
        match self {
            Map(map) | Reduce { map, .. } | MatmulMap { map, .. } => map.stream.as_mut(),
            Attention(options) | AttentionBackward(options) => options.dropout.as_mut().map(|(_, stream)| stream),
            CachedAttention { .. } => None,
            Matmul { .. } | Gather { .. } | Scatter { .. } | Scan { .. } | Sort { .. } | Collective(_) => None,
            Softmax { .. } | SoftmaxBackward { .. } | CrossEntropy { .. } | CrossEntropyBackward { .. } => None,
            ColumnSoftmax { .. } | ColumnSoftmaxBackward { .. } => None,
            Host(_) | GridSample(_) | GridSampleBackward(_) | Ctc | CtcBackward => None,
            Search { .. } | Select | RunningExtreme { .. } | ScatterReduce { .. } => None,
            BagSums { .. } | BagWinners { .. } => None,
            Norm { .. } | NormBackward { .. } | AddNorm { .. } | AddNormBackward { .. } => None,
            Conv { .. } | ConvBackwardInput { .. } | ConvBackwardWeight { .. } => None,
            MaxPool { .. } | MaxPoolBackward { .. } | AvgPool { .. } | AvgPoolBackward { .. } => None,
            Resample { .. } | Recurrence { .. } | RecurrenceBackward { .. } | Triangle { .. } | Nonzero => None,
            QuantizedMatmul { .. } | Unpack { .. } => None,
        }
    }

    /// A multiply-add counts as two, and a node of a program as one. Kernels that only move or compare count none.
    pub fn flops(&self, inputs: &[&Array], outputs: &[&Array]) -> usize {
        let operations = |map: &Map| {
            map.program.nodes.iter().filter(|node| !matches!(node, Node::Input(_) | Node::Constant(_))).count()
        };
        let last = |x: &Array| x.shape()[x.dims() - 1];
        let taps = |weight: &Array| weight.size() / weight.shape()[0];
        // The products of q with k, and of the weights with v. A causal mask spares half.
        let attention = |[q, k, v]: [&Array; 3], causal: bool| {
            (2 * q.size() / last(q) * k.shape()[2] * (last(q) + last(v))) >> usize::from(causal)
        };
        match self {
            Kernel::Map(map) => outputs[0].size() * operations(map),
            Kernel::Reduce { map, .. } => inputs.iter().map(|x| x.size()).max().unwrap_or(0) * (operations(map) + 1),
            Kernel::Matmul { .. } | Kernel::QuantizedMatmul { .. } => 2 * outputs[0].size() * last(inputs[0]),
            Kernel::MatmulMap { map, .. } => outputs[0].size() * (2 * last(inputs[0]) + operations(map)),
            Kernel::Conv { .. } => 2 * outputs[0].size() * taps(inputs[1]),
            Kernel::ConvBackwardInput { .. } => 2 * inputs[0].size() * taps(inputs[1]),
            Kernel::ConvBackwardWeight { .. } => 2 * inputs[0].size() * taps(outputs[0]),
            Kernel::Recurrence { .. } => 2 * inputs[1].size() * last(inputs[0]),
            Kernel::RecurrenceBackward { .. } => 2 * outputs[1].size() * last(inputs[0]),
            Kernel::Attention(options) => attention([inputs[0], inputs[1], inputs[2]], options.causal),
            Kernel::AttentionBackward(options) => attention([inputs[1], inputs[2], inputs[3]], options.causal) * 5 / 2,
            _ => 0,
        }
    }
}
