//! The kernels of one_query.cu, for decoding.

use super::problem::{Heads, Problem, common_defines, head_count, is_aligned};
use super::tiled;
use crate::backend::Array;
use crate::backend::cuda::{Define, Gpu, Grid, KernelSource, source};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/heads.cuh", "fused/one_query.cu");

const THREADS: usize = 128;
/// A lane takes so many features, and a warp at most one key.
const PACK: usize = 8;
const LARGEST_HEAD: usize = 32 * PACK;
/// The query heads whose sums fit in registers.
const MOST_MEMBERS: usize = 4;
/// Bands depend on the room for keys alone, so a row's result does not change with the batch around it.
const KEYS_IN_BAND: usize = 128;
const MOST_BANDS: usize = 32;

fn members(group: usize) -> usize {
    (1..=MOST_MEMBERS).rfind(|&count| group.is_multiple_of(count)).unwrap_or(1)
}

pub fn defines(dtypes: [DType; 2], features: usize, group: usize) -> Vec<(&'static str, Define)> {
    let own = [("TEAM", (features / PACK).next_power_of_two().into()), ("MEMBERS", members(group).into())];
    [&common_defines(dtypes)[..], &own].concat()
}

pub fn takes(problem: &Problem) -> bool {
    let fits = problem.features().is_some_and(|features| features.is_multiple_of(PACK) && features <= LARGEST_HEAD);
    fits && problem.qkv[0].shape()[2] == 1
        && problem.options.dropout.is_none()
        && problem.qkv.into_iter().all(is_aligned)
}

pub fn forward(gpu: &Gpu, problem: &Problem, y: &Array, log_sums: Option<&Array>) -> Result<()> {
    let (heads, features, members) = (head_count(y), y.shape()[3], members(problem.group()));
    let bands = problem.qkv[1].shape()[2].min(problem.window).div_ceil(KEYS_IN_BAND).min(MOST_BANDS);
    let function = |entry| gpu.function(&SOURCE, entry, &defines(problem.dtypes(), features, problem.group()));
    let fast = || {
        // The kernels' `Part` has three fields.
        let parts =
            (bands > 1).then(|| Array::empty(&[heads, bands, features, 3], DType::F32, y.device())).transpose()?;
        let grid = Grid { blocks: [heads / members, bands, 1], ..Grid::new(0, THREADS) };
        gpu.launch(function("attend_one_query")?, grid, &[problem, &Heads::of(y), &log_sums, &parts.as_ref()])?;
        let Some(parts) = parts else { return Ok(()) };
        let counts = [bands, heads, y.shape()[1]];
        gpu.launch(function("merge_bands")?, Grid::covering(y.size()), &[&parts, &counts, &Heads::of(y), &log_sums])
    };
    let ([queries, keys], length) = (problem.dtypes(), if bands > 1 { "long" } else { "short" });
    let name =
        format!("CUDA's attention for one {queries} query ({members} heads of {features}, {length} {keys} keys)");
    gpu.trials.run(&name, &[Some(y), log_sums], &fast, &|| tiled::forward(gpu, problem, y, log_sums))
}
