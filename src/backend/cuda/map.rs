//! The Map kernel. See kernels/map.cu.

use super::compiler::{Define, KernelSource, source};
use super::program::{InnerLayout, Uniforms, Variant, inner_layouts, placements, push_addresses, uniforms};
use super::walk::{StridedLoop, index_type, pack_width};
use super::{Arguments, Function, Gpu, Grid};
use crate::backend::{Array, Input, Map, Output};
use crate::error::Result;
use crate::program;
use crate::tensor::Layout;
use smallvec::SmallVec;

pub static MAP: KernelSource = source!("walk.cuh", "operands.cuh", "map.cu");

/// Each thread looks through all the jobs of a launch for its own.
const MOST_JOBS: usize = 32;

/// A kernel's operands, visited in the order that the first output lies in memory.
pub struct MapConfig {
    walk: StridedLoop,
    width: usize,
    variant: Variant,
}

impl MapConfig {
    pub fn new(map: &Map, inputs: &[Input], outputs: &[Output]) -> MapConfig {
        let outputs: SmallVec<[&Array; 4]> = outputs.iter().copied().flatten().collect();
        let (shape, order) = (outputs[0].shape(), outputs[0].layout().memory_order());
        let positions = map.program.reads_position.then(|| Layout::contiguous(shape));
        let placements = placements(&outputs, inputs, positions.as_ref());
        let walk = StridedLoop::new(shape, &order, &placements);

        let dims = walk.shape().len();
        let widest = pack_width(&walk.tracks[..placements.len() - positions.iter().count()]);
        let divides = dims == 1 || walk.row_length().is_multiple_of(widest);
        let pays = divides && inner_layouts(&walk, widest, None)[0].1 == InnerLayout::Packed;
        let width = if pays { widest } else { 1 };
        let index = Define::Word(index_type(walk.size()));
        let defines = [("Index", index), ("N", width.into()), ("MAP_DIMS", dims.into()), ("JOBS", 1.into())];
        MapConfig { variant: Variant::new(map, inputs, inner_layouts(&walk, width, None), &defines), walk, width }
    }

    /// The variant whose kernel takes `count` jobs like this one.
    pub fn variant_for(&self, count: usize) -> Variant {
        let mut variant = self.variant.clone();
        variant.defines.pop();
        variant.defines.push(("JOBS", count.into()));
        variant
    }

    /// Appends kernels/map.cu's `Job`, and gives its number of blocks.
    fn push(&self, arguments: &mut Arguments, first_block: usize) -> usize {
        arguments.push([first_block, self.walk.size()]);
        push_addresses(arguments, &self.walk);
        arguments.push(&self.walk);
        self.walk.size().div_ceil(self.width * Grid::THREADS)
    }
}

pub struct Job {
    config: MapConfig,
    uniforms: Uniforms,
}

impl Job {
    pub fn new(gpu: &Gpu, map: &Map, inputs: &[Input], outputs: &[Output]) -> Job {
        Job { config: MapConfig::new(map, inputs, outputs), uniforms: uniforms(gpu, map, inputs) }
    }

    /// Whether the two could share a launch.
    pub fn is_like(&self, other: &Job) -> bool {
        self.config.variant == other.config.variant && self.uniforms == other.uniforms
    }
}

pub fn run(gpu: &Gpu, map: &Map, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let job = Job::new(gpu, map, inputs, outputs);
    launch(gpu, job.config.variant.function(gpu, &MAP, "map")?, &[job], 1)
}

/// The kernel for jobs that are alike, and how many of them one launch of it takes.
pub fn shared_kernel(gpu: &Gpu, jobs: &[Job]) -> Result<(Function, usize)> {
    let mut sample = Arguments::default();
    jobs[0].config.push(&mut sample, 0);
    let room = Arguments::MOST_BYTES.saturating_sub(size_of_val(&jobs[0].uniforms[..])) / sample.bytes();
    let capacity = if jobs.len() == 1 { 1 } else { room.clamp(1, MOST_JOBS) };
    Ok((jobs[0].config.variant_for(capacity).function(gpu, &MAP, "map")?, capacity))
}

/// None of the jobs may touch what another writes.
pub fn launch(gpu: &Gpu, function: Function, jobs: &[Job], capacity: usize) -> Result<()> {
    let mut arguments = Arguments::default();
    arguments.push(&jobs[0].uniforms[..]);
    let blocks = jobs.iter().fold(0, |first, job| first + job.config.push(&mut arguments, first));
    // Unused jobs start past the last block, so no block takes them.
    for _ in jobs.len()..capacity {
        jobs[0].config.push(&mut arguments, blocks);
    }
    gpu.launch_with(function, Grid::new(blocks, Grid::THREADS), &arguments)
}

/// Stores `source`, broadcast, in `target`.
pub fn copy(gpu: &Gpu, source: &Array, target: &Array) -> Result<()> {
    run(gpu, &Map::new(program!(|x| [x.into()]), source.dtype().compute()), &[source.into()], &[Some(target)])
}

pub fn contiguous(gpu: &Gpu, x: &Array) -> Result<Array> {
    if x.layout().is_contiguous() {
        return Ok(x.clone());
    }
    let dense = Array::empty(x.shape(), x.dtype(), x.device())?;
    copy(gpu, x, &dense).map(|()| dense)
}
