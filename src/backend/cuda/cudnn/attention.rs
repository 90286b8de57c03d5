//! Flash attention. cuDNN has no call for it: it recognises the graphs below as patterns, and runs its own kernels.
//!
//! It also accepts some near misses, and then gives wrong results. So every node must stay, even one that multiplies
//! by 1, and so must the order of each node's operands.

use super::descriptor::{CudnnError, CudnnResult};
use super::graph::{ALIGNED, GraphTensor, OperationGraph, TensorSpec};
use super::plan::EngineFilter;
use super::{BoundTensor, Cudnn, Executor, GraphKind, fits_32_bits};
use crate::backend::cuda::libraries::{CUDNN, api};
use crate::backend::cuda::{Gpu, address, steps};
use crate::backend::{Array, Attention, Input, Settings, warning};
use crate::error::Result;
use crate::tensor::{DType, Scalar};
use cudarc::cudnn::sys::{cudnnBackendHeurMode_t, cudnnPointwiseMode_t::*, cudnnReduceTensorOp_t::*};
use std::rc::Rc;

/// 9.10.2. Earlier versions need other graphs, or have known faults.
const OLDEST_VERSION: usize = 91002;
/// Each new length costs a plan, which can take a second. Decoding, with few queries, changes length on every step.
const FEWEST_QUERIES: usize = 64;
const LARGEST_HEAD: usize = 128;
/// Backward reads keys in blocks of this many. Unless it is told where they end, the padding can make dq NaN.
const KEY_BLOCK: usize = 128;

/// cuDNN, if it can do this attention. Its dropout draws other numbers than the decomposition does,
/// which would make a gradient under `createGraph` belong to another mask than the result had.
fn handle_if_supported(gpu: &Gpu, options: &Attention, [q, k, v]: [&Array; 3]) -> Result<Option<Rc<Cudnn>>> {
    let &[batch, heads, queries, features] = q.shape() else { return Ok(None) };
    let suits = q.dtype().is_half()
        && gpu.properties.capability >= 80
        && options.dropout.is_none()
        // A flash kernel may take a row's maximum before it scales.
        && options.scale as f32 > 0.0
        && queries >= FEWEST_QUERIES
        && k.shape()[2] > 1
        && batch.max(heads) <= u16::MAX.into()
        && features == v.shape()[3]
        && features.is_multiple_of(8)
        && features <= LARGEST_HEAD;
    if suits && is_too_old() {
        return Ok(None);
    }
    if suits { Cudnn::get(gpu) } else { Ok(None) }
}

/// If so, the user is told once.
fn is_too_old() -> bool {
    // SAFETY: it is called only once the library is loaded, and takes nothing.
    let version = CUDNN.handle().map(|_| unsafe { api::cudnnGetVersion() });
    let Some(old) = version.ok().filter(|&version| version < OLDEST_VERSION) else { return false };
    warning::once("old cuDNN", || {
        let [major, minor, patch] = [old / 10_000, old / 100 % 100, old % 100];
        format!(
            "Attention runs on a slower kernel, because cuDNN {major}.{minor}.{patch} is older than 9.10.2. Upgrade it"
        )
    });
    true
}

/// The operand for `[batch, heads, positions, features]`, if its layout is one that cuDNN can take.
/// cuDNN does not check the layout, and crashes on a wrong one.
fn heads(x: &Array) -> Option<BoundTensor> {
    let (mut spec, address) = (TensorSpec::of(x), address(x));
    let is_usable = |stride: i64| stride > 0 && stride % 8 == 0;
    let usual = TensorSpec::packed(spec.dims, spec.dtype).strides;
    for dim in (0..3).filter(|&dim| x.shape()[dim] == 1 && !is_usable(x.strides()[dim] as i64)) {
        spec.strides[dim] = usual[dim];
    }
    let rows_align = address.is_multiple_of(ALIGNED) && spec.strides[..3].iter().copied().all(is_usable);
    (rows_align && spec.strides[3] == 1 && fits_32_bits(&spec)).then_some(BoundTensor { spec, address })
}

/// An input, or a copy of it if cuDNN cannot read it where it is.
fn readable(x: &Array) -> Result<Array> {
    if heads(x).is_some() {
        return Ok(x.clone());
    }
    let copy = Array::empty(x.shape(), x.dtype(), x.device())?;
    steps::store(x.into(), &copy).map(|()| copy)
}

fn transposed(x: BoundTensor) -> BoundTensor {
    BoundTensor { spec: x.spec.transposed(), ..x }
}

/// A contiguous array of up to four dims, with dims of size 1 after its own.
fn packed(x: &Array) -> BoundTensor {
    let dims = [0, 1, 2, 3].map(|dim| x.shape().get(dim).map_or(1, |&size| size as i64));
    BoundTensor { spec: TensorSpec::packed(dims, x.dtype()), address: address(x) }
}

/// A scalar that cuDNN reads from the host. It is aligned as its spec says.
#[repr(align(16))]
struct Number(f32);

impl Number {
    fn operand(&self) -> BoundTensor {
        BoundTensor {
            spec: TensorSpec { by_value: true, ..TensorSpec::packed([1; 4], DType::F32) },
            address: &raw const self.0 as u64,
        }
    }
}

static ONE: Number = Number(1.0);
static MINUS_INFINITY: Number = Number(f32::NEG_INFINITY);

pub fn forward(gpu: &Gpu, options: &Attention, qkv: [&Array; 3], y: &Array, log_sums: &Array) -> Result<bool> {
    let Some(cudnn) = handle_if_supported(gpu, options, qkv)? else { return Ok(false) };
    forward_with(&|graph_kind, operands| cudnn.run(gpu, y.device(), graph_kind, operands), options, qkv, y, log_sums)
}

pub(super) fn forward_with(
    run: Executor,
    options: &Attention,
    qkv: [&Array; 3],
    y: &Array,
    log_sums: &Array,
) -> Result<bool> {
    let inputs = [readable(qkv[0])?, readable(qkv[1])?, readable(qkv[2])?];
    let ([Some(q), Some(k), Some(v)], Some(y)) = (inputs.each_ref().map(heads), heads(y)) else { return Ok(false) };
    let (causal, scale) = (options.causal, Number(options.scale as f32));
    let required = [q, transposed(k), v, scale.operand(), y, packed(log_sums)].map(Some);
    let operands = [&required[..], &[causal.then(|| MINUS_INFINITY.operand())]].concat();
    run(GraphKind::Attention { causal }, &operands)
}

/// `saved` is dy, y and the log-sum-exp.
pub fn backward(
    gpu: &Gpu,
    options: &Attention,
    qkv: [&Array; 3],
    saved: [&Array; 3],
    gradients: [&Array; 3],
) -> Result<bool> {
    let Some(cudnn) = handle_if_supported(gpu, options, qkv)? else { return Ok(false) };
    backward_with(
        &|graph_kind, operands| cudnn.run(gpu, qkv[0].device(), graph_kind, operands),
        options,
        qkv,
        saved,
        gradients,
    )
}

pub(super) fn backward_with(
    run: Executor,
    options: &Attention,
    qkv: [&Array; 3],
    [dy, y, log_sums]: [&Array; 3],
    gradients: [&Array; 3],
) -> Result<bool> {
    let (device, shape, keys) = (y.device(), y.shape(), qkv[1].shape()[2]);
    let inputs = [readable(qkv[0])?, readable(qkv[1])?, readable(qkv[2])?, readable(dy)?, readable(y)?];
    let ([Some(q), Some(k), Some(v), Some(dy), Some(y)], [Some(dq), Some(dk), Some(dv)]) =
        (inputs.each_ref().map(heads), gradients.map(heads))
    else {
        return Ok(false);
    };
    let mean_slopes = Array::empty(log_sums.shape(), DType::F32, device)?;
    // The fast engine adds into this with atomics. Without it cuDNN takes a slower one that repeats exactly.
    let dq_sums = (!Settings::current().deterministic).then(|| Array::empty(shape, DType::F32, device)).transpose()?;
    let for_each_sequence = |length: usize| {
        let lengths = Array::empty(&shape[..1], DType::I32, device)?;
        steps::store(Input::Scalar(Scalar::Int(length as i64)), &lengths).map(|()| lengths)
    };
    let overhangs = !keys.is_multiple_of(KEY_BLOCK);
    let query_counts = overhangs.then(|| for_each_sequence(shape[2])).transpose()?;
    let key_counts = overhangs.then(|| for_each_sequence(keys)).transpose()?;

    let (causal, scale) = (options.causal, Number(options.scale as f32));
    let mut operands = [q, transposed(k), transposed(v), dy, y, dq, dk, dv].map(Some).to_vec();
    operands.extend([packed(log_sums), packed(&mean_slopes), scale.operand(), ONE.operand()].map(Some));
    operands.push((causal || overhangs).then(|| MINUS_INFINITY.operand()));
    operands.extend([&dq_sums, &query_counts, &key_counts].map(|array| array.as_ref().map(packed)));
    run(GraphKind::AttentionBackward { causal }, &operands)
}

pub(super) fn engine_filter() -> EngineFilter {
    EngineFilter {
        rankings: &[cudnnBackendHeurMode_t::CUDNN_HEUR_MODE_A],
        forbidden: Vec::new(),
        // The engine that repeats exactly stores all the scores' gradients.
        most_workspace_bytes: 1 << 30,
        // After a failure of another kind, the next engine has been seen to build and give wrong gradients.
        may_skip: CudnnError::is_unsupported,
    }
}

const WHOLE: [Option<GraphTensor>; 3] = [None; 3];

/// The float32 specs of all the scores, and of one number for each query.
fn score_specs(q: GraphTensor, k_transposed: GraphTensor) -> [TensorSpec; 2] {
    let [batch, heads, queries, _] = q.spec.dims;
    [k_transposed.spec.dims[3], 1].map(|width| TensorSpec::packed([batch, heads, queries, width], DType::F32))
}

pub(super) fn build_forward(graph: &mut OperationGraph, causal: bool) -> CudnnResult<()> {
    let [q, k_transposed, v, scale, y, log_sums] = graph.required();
    let ([full, row], hidden) = (score_specs(q, k_transposed), graph.operands[6]);
    let products = graph.matmul([q, k_transposed], WHOLE, full)?;
    let mut scores = graph.map(CUDNN_POINTWISE_MUL, &[products, scale], full)?;
    if let (Some(hidden), true) = (hidden, causal) {
        scores = mask_causal(graph, scores, hidden)?;
    }
    let highest = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, row)?;
    let shifted = graph.map(CUDNN_POINTWISE_SUB, &[scores, highest], full)?;
    let powers = graph.map(CUDNN_POINTWISE_EXP, &[shifted], full)?;
    let total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, row)?;
    let log_total = graph.map(CUDNN_POINTWISE_LOG, &[total], row)?;
    graph.map(CUDNN_POINTWISE_ADD, &[highest, log_total], log_sums)?;
    let weights = graph.map(CUDNN_POINTWISE_DIV, &[powers, total], full.of_type(q.spec.dtype))?;
    graph.matmul([weights, v], WHOLE, y).map(drop)
}

pub(super) fn build_backward(graph: &mut OperationGraph, causal: bool) -> CudnnResult<()> {
    let [q, k_transposed, v_transposed, dy, y, dq, dk, dv, log_sums, mean_slopes, scale, one] = graph.required();
    let [hidden, dq_sums, queries, keys] = [12, 13, 14, 15].map(|position| graph.operands[position]);
    let [full, row] = score_specs(q, k_transposed);

    let terms = graph.map(CUDNN_POINTWISE_MUL, &[dy, y], TensorSpec::packed(y.spec.dims, DType::F32))?;
    let dots = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, terms, row)?;
    graph.map(CUDNN_POINTWISE_MUL, &[dots, one], mean_slopes)?;

    let products = graph.matmul([q, k_transposed], [queries, keys, None], full)?;
    let mut scores = graph.map(CUDNN_POINTWISE_MUL, &[products, scale], full)?;
    if let (Some(hidden), Some(queries), Some(keys)) = (hidden, queries, keys) {
        scores = mask_padding(graph, scores, hidden, [queries, keys])?;
    }
    let mut shifted = graph.map(CUDNN_POINTWISE_SUB, &[scores, log_sums], full)?;
    if let (Some(hidden), true) = (hidden, causal) {
        shifted = mask_causal(graph, shifted, hidden)?;
    }
    let weights = graph.map(CUDNN_POINTWISE_EXP, &[shifted], full)?;
    sum_over_queries(graph, [weights, dy], [keys, None, queries], dv)?;

    let dweights = graph.matmul([dy, v_transposed], [queries, keys, None], full)?;
    let centred = graph.map(CUDNN_POINTWISE_SUB, &[dweights, mean_slopes], full)?;
    let dscores = graph.map(CUDNN_POINTWISE_MUL, &[centred, weights], full)?;
    let dproducts = graph.map(CUDNN_POINTWISE_MUL, &[dscores, scale], full)?;
    sum_over_queries(graph, [dproducts, q], [keys, None, queries], dk)?;

    let k = graph.transpose(k_transposed, DType::F32)?;
    graph.matmul([dproducts, k], [queries, None, keys], dq_sums.unwrap_or(dq))?;
    dq_sums.map_or(Ok(()), |sums| graph.map(CUDNN_POINTWISE_IDENTITY, &[sums], dq).map(drop))
}

/// The transpose of `factors` times `rows`, added over the query heads that share a key head.
fn sum_over_queries(
    graph: &mut OperationGraph,
    [factors, rows]: [GraphTensor; 2],
    limits: [Option<GraphTensor>; 3],
    gradient: GraphTensor,
) -> CudnnResult<()> {
    let ([batch, key_heads, keys, features], dtype) = (gradient.spec.dims, gradient.spec.dtype);
    let (heads, factors) = (rows.spec.dims[1], graph.transpose(factors, dtype)?);
    if heads == key_heads {
        return graph.matmul([factors, rows], limits, gradient).map(drop);
    }
    let each_head = TensorSpec::packed([batch, heads, keys, features], dtype);
    let each_head = graph.matmul([factors, rows], limits, each_head)?;
    graph.reduce(CUDNN_REDUCE_TENSOR_ADD, each_head, gradient).map(drop)
}

fn mask_causal(graph: &mut OperationGraph, scores: GraphTensor, hidden: GraphTensor) -> CudnnResult<GraphTensor> {
    let [query, key] = [graph.positions(scores, 2, DType::F32)?, graph.positions(scores, 3, DType::F32)?];
    let visible = graph.map(CUDNN_POINTWISE_CMP_GE, &[query, key], scores.spec.of_type(DType::Bool))?;
    graph.map(CUDNN_POINTWISE_BINARY_SELECT, &[scores, hidden, visible], scores.spec)
}

fn mask_padding(
    graph: &mut OperationGraph,
    scores: GraphTensor,
    hidden: GraphTensor,
    [queries, keys]: [GraphTensor; 2],
) -> CudnnResult<GraphTensor> {
    let flags = scores.spec.of_type(DType::Bool);
    let [query, key] = [graph.positions(scores, 2, DType::I32)?, graph.positions(scores, 3, DType::I32)?];
    let is_query = graph.map(CUDNN_POINTWISE_CMP_LT, &[query, queries], flags)?;
    let is_key = graph.map(CUDNN_POINTWISE_CMP_LT, &[key, keys], flags)?;
    let visible = graph.map(CUDNN_POINTWISE_LOGICAL_AND, &[is_query, is_key], flags)?;
    graph.map(CUDNN_POINTWISE_BINARY_SELECT, &[scores, hidden, visible], scores.spec)
}
