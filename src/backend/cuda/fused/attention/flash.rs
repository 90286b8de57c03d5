//! The kernels of flash.cu: 16-bit attention on tensor cores, with any mask and with dropout.

use super::problem::{Backward, Heads, Problem, aligned, common_defines, head_count, is_aligned};
use super::tiled;
use crate::backend::cuda::{Argument, Define, Gpu, Grid, KernelSource, source, steps};
use crate::backend::trial::Trials;
use crate::backend::{Array, Attention, Device, Stream, warning};
use crate::error::Result;
use crate::tensor::{DType, Layout};

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/heads.cuh", "fused/mma.cuh", "fused/flash.cu");

/// As in mma.cuh.
const STAGED: usize = 64;
const THREADS: usize = 128;
/// A wider head's gradients would not fit in registers.
const LARGEST_HEAD: usize = 128;
/// With fewer scores to a head, either kernel takes as long as its launch.
const FEWEST_SCORES: usize = 1024;

pub fn defines(dtype: DType, features: usize) -> Vec<(&'static str, Define)> {
    let own = [("IS_BFLOAT", (dtype == DType::BF16).into()), ("DEPTH", features.next_multiple_of(16).into())];
    [&common_defines([dtype; 2])[..], &own].concat()
}

/// Whether these kernels should run. If they cannot take 16-bit attention that is worth it, the user is told once.
pub fn takes(gpu: &Gpu, problem: &Problem, outputs: &[&Array]) -> Result<bool> {
    let [q, k, v] = problem.qkv;
    if !q.dtype().is_half() || q.shape()[2] * k.shape()[2] < FEWEST_SCORES {
        return Ok(false);
    }
    let decline = |reason: String| {
        warning::once("flash", || format!("Attention runs on a much slower kernel, without tensor cores: {reason}"));
        Ok(false)
    };
    if q.dtype() == DType::BF16 && gpu.properties.capability < 80 {
        return decline(format!("those of the {} do not take bfloat16. Use float16", gpu.properties.name));
    }
    let Some(features) = problem.features().filter(|&size| size.is_multiple_of(8) && size <= LARGEST_HEAD) else {
        let sizes = [q, v].map(|x| x.shape()[3]);
        return decline(format!("they need one head size, a multiple of 8 up to {LARGEST_HEAD}, got {sizes:?}"));
    };
    if !outputs.iter().all(|output| is_aligned(output)) {
        return decline("its result does not lie at a multiple of 16 bytes".into());
    }
    let name = format!("CUDA's {} attention on tensor cores for heads of {features}", q.dtype());
    gpu.trusts(&name, |trials| hold_trial(gpu, trials, &name, q.dtype(), features, q.device()))
}

/// A block for each `STAGED` rows of each head of `owned`.
fn launch(gpu: &Gpu, entry: &'static str, owned: &Array, arguments: &[&dyn Argument]) -> Result<()> {
    let grid = Grid::new(head_count(owned) * owned.shape()[2].div_ceil(STAGED), THREADS);
    gpu.launch(gpu.function(&SOURCE, entry, &defines(owned.dtype(), owned.shape()[3]))?, grid, arguments)
}

/// What the mask does to each tile of scores. Along a dim that the mask is broadcast on, so is this.
fn mask_effects(gpu: &Gpu, problem: &Problem) -> Result<Option<Array>> {
    let Some(mask) = problem.mask else { return Ok(None) };
    let once = |layout: Layout, dim| if layout.strides[dim] == 0 { layout.slice(dim, 0, 1, 1) } else { layout };
    let distinct = mask.view((0..4).fold(mask.layout().clone(), once));
    let tiles = |x: &Array| [x.shape()[0], x.shape()[1], x.shape()[2].div_ceil(STAGED), x.shape()[3].div_ceil(STAGED)];
    let (effects, q) = (Array::empty(&tiles(&distinct), DType::U8, mask.device())?, problem.qkv[0]);
    let function = gpu.function(&SOURCE, "mask_effects", &defines(q.dtype(), q.shape()[3]))?;
    let arguments: [&dyn Argument; 4] =
        [&Heads::of(&distinct), &distinct.shape()[1], &(mask.dtype() == DType::Bool), &effects];
    gpu.launch(function, Grid::new(effects.size(), THREADS), &arguments)?;
    Ok(Some(effects.view(effects.layout().expand(&tiles(mask)))))
}

pub fn forward(gpu: &Gpu, problem: &Problem, y: &Array, log_sums: Option<&Array>) -> Result<()> {
    let ([q, k, v], effects) = (problem.qkv.map(aligned), mask_effects(gpu, problem)?);
    let heads = [Heads(effects.as_ref()), Heads::of(y)];
    launch(gpu, "flash_attention", y, &[&problem.on([&q?, &k?, &v?]), &heads, &log_sums])
}

pub fn backward(
    gpu: &Gpu,
    problem: &Problem,
    &Backward { dy, queries, gradients: [dq, dk, dv] }: &Backward,
) -> Result<()> {
    let ([q, k, v], dy, effects) = (problem.qkv.map(aligned), aligned(dy)?, mask_effects(gpu, problem)?);
    let (q, k, v) = (q?, k?, v?);
    let given: [&dyn Argument; 4] = [&problem.on([&q, &k, &v]), &Heads(effects.as_ref()), &Heads::of(&dy), queries];
    launch(gpu, "flash_backward_query", dq, &[&given, &Heads::of(dq)])?;
    launch(gpu, "flash_backward_key", dk, &[&given, &[dk, dv].map(Heads::of)])
}

/// Tensor cores take weights that are rounded to 16 bits. On a real model's gradients, whose sizes differ widely, that
/// could pass for a fault. So the trial is on even noise, with tiles of every kind: plain, masked, hidden and overhanging.
fn hold_trial(gpu: &Gpu, trials: &Trials, name: &str, dtype: DType, features: usize, device: &Device) -> Result<()> {
    let (queries, keys) = (STAGED + 6, 2 * STAGED + 9);
    let noise = |seed, shape: [usize; 4]| steps::noise(seed, &shape, dtype, device);
    let [of_queries, of_keys] = [[1, 2, queries, features], [1, 1, keys, features]];
    let (q, k, v, dy) = (&noise(1, of_queries)?, &noise(2, of_keys)?, &noise(3, of_keys)?, &noise(4, of_queries)?);
    let is_shown = |query: usize, key: usize| key < STAGED || (key >= 2 * STAGED && !(query + key).is_multiple_of(3));
    let shown: Vec<u8> = (0..queries * keys).map(|at| is_shown(at / keys, at % keys).into()).collect();
    let mask = Array::from_bytes(&shown, &[queries, keys], DType::Bool, device)?;
    let mask = mask.view(mask.layout().expand(&[1, 2, queries, keys]));
    let options =
        Attention { scale: 8.0 / (features as f64).sqrt(), causal: false, dropout: Some((0.25, Stream([5, 0]))) };
    let problem = &Problem::new(gpu, &options, &[q.into(), k.into(), v.into(), (&mask).into()]);

    let like = |x: &Array| Array::empty(x.shape(), dtype, device);
    let (y, gradients) = (&like(q)?, [&like(q)?, &like(k)?, &like(v)?]);
    let log_sums = &Array::empty(&[1, 2, queries], DType::F32, device)?;
    let both_ways = |is_fast: bool| {
        (if is_fast { forward } else { tiled::forward })(gpu, problem, y, Some(log_sums))?;
        let queries = &tiled::describe_queries(gpu, problem, [dy, y, log_sums])?;
        (if is_fast { backward } else { tiled::backward })(gpu, problem, &Backward { dy, queries, gradients })
    };
    let outputs = [y, log_sums, gradients[0], gradients[1], gradients[2]].map(Some);
    trials.run(name, &outputs, &|| both_ways(true), &|| both_ways(false))
}
