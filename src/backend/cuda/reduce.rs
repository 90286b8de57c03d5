//! The Reduce kernel: how its work is shared between threads and blocks. See kernels/reduce.cu.

use super::compiler::{Define, KernelSource, source};
use super::program::{InnerLayout, Variant, inner_layouts, placements, push_addresses, uniforms};
use super::walk::{StridedLoop, index_type, pack_width};
use super::{Arguments, Gpu, Grid};
use crate::backend::{Array, Input, Map, ReduceOp};
use crate::error::Result;
use crate::tensor::layout::broadcast_shapes;
use crate::tensor::{DType, Layout, Shape};

pub static REDUCE: KernelSource = source!("walk.cuh", "operands.cuh", "reduce.cu");

const WARP: usize = 32;
/// Enough to fill any GPU. It does not depend on the GPU, so that results do not.
const WANTED_BLOCKS: usize = 1024;
/// A thread should read at least this often before a second launch is worth having.
const LEAST_READS: usize = 16;

pub struct ReduceConfig {
    kept: StridedLoop,
    reduced: StridedLoop,
    /// The threads of a block that share an output: a power of two.
    lanes: usize,
    blocks: usize,
    /// The blocks that share an output.
    chunks: usize,
    pub variant: Variant,
}

impl ReduceConfig {
    pub fn new(map: &Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<ReduceConfig> {
        let arrays = || inputs.iter().filter_map(Input::as_array);
        let shape = arrays().try_fold(Shape::new(), |shape, array| broadcast_shapes(&shape, array.shape()))?;
        let leader = arrays().find(|array| array.shape() == &shape[..]);
        let order = leader.map_or_else(|| (0..shape.len()).collect(), |array| array.layout().memory_order());
        let is_reduced = |dim: &usize| dims >> dim & 1 == 1;
        let along_rows = order.iter().rfind(|&&dim| shape[dim] != 1).is_some_and(is_reduced);

        let positions = map.program.reads_position.then(|| Layout::contiguous(&shape));
        let placements = placements(&[output], inputs, positions.as_ref());
        let walk = |reduced: bool| {
            let dims: Shape = order.iter().copied().filter(|dim| is_reduced(dim) == reduced).collect();
            StridedLoop::new(&shape, &dims, &placements)
        };
        let (kept, reduced) = (walk(false), walk(true));
        let (inner, outer) = if along_rows { (&reduced, &kept) } else { (&kept, &reduced) };
        // A loop of one step never applies its strides, so they cannot break an alignment.
        let outer = (outer.size() > 1).then_some(outer);
        let read = 1..1 + arrays().count();
        let widest = pack_width(&inner.tracks[read.clone()]);
        let pays = inner_layouts(inner, widest, outer)[read]
            .iter()
            .any(|&(_, inner_layout)| inner_layout == InnerLayout::Packed);
        let width = if pays && inner.row_length().is_multiple_of(widest) { widest } else { 1 };

        let (groups, reads) =
            if along_rows { (kept.size(), reduced.size() / width) } else { (kept.size() / width, reduced.size()) };
        // Whichever of the two is innermost gets a whole warp's worth of neighbours where it has that many.
        let lanes = match along_rows {
            true => (reads / 4).max(reads.min(WARP)).next_power_of_two().min(Grid::THREADS),
            false => (reads / 4).next_power_of_two().min(Grid::THREADS / groups.min(WARP).next_power_of_two()),
        };
        let blocks = groups.div_ceil(Grid::THREADS / lanes);
        let chunks = (WANTED_BLOCKS / blocks).min(reads / (lanes * LEAST_READS)).max(1);

        let state = ["Sum", "Product", "Max", "Min", "ArgMax", "ArgMin"][op as usize];
        let defines = [
            ("Index", Define::Word(index_type(kept.size().max(reduced.size())))),
            ("N", width.into()),
            ("State", Define::Word(state)),
            ("Out", output.dtype().into()),
            ("ALONG_ROWS", along_rows.into()),
            ("KEPT_DIMS", kept.shape().len().into()),
            ("REDUCED_DIMS", reduced.shape().len().into()),
        ];
        let variant = Variant::new(map, inputs, inner_layouts(inner, width, outer), &defines);
        Ok(ReduceConfig { kept, reduced, lanes, blocks, chunks, variant })
    }
}

pub fn run(gpu: &Gpu, map: &Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<()> {
    let ReduceConfig { kept, reduced, lanes, blocks, chunks, variant } =
        ReduceConfig::new(map, op, dims, inputs, output)?;
    // The largest state is a value and a position.
    let partials = (chunks > 1).then(|| Array::empty(&[kept.size(), chunks, 2], DType::I64, output.device()));
    let partials = partials.transpose()?;
    let arguments = |rest: &[&dyn super::Argument]| {
        let mut arguments = Arguments::default();
        push_addresses(&mut arguments, &kept);
        arguments.push([&kept as &dyn super::Argument, &kept.size(), &partials.as_ref(), &rest]);
        arguments
    };
    let grid = Grid { blocks: [blocks, chunks, 1], ..Grid::new(blocks, Grid::THREADS) };
    let first = arguments(&[&reduced, &reduced.size(), &&uniforms(gpu, map, inputs)[..], &(lanes as i32)]);
    gpu.launch_with(variant.function(gpu, &REDUCE, "reduce")?, grid, &first)?;
    if chunks == 1 {
        return Ok(());
    }
    let grid = Grid::covering(kept.size() * WARP);
    gpu.launch_with(variant.function(gpu, &REDUCE, "finish")?, grid, &arguments(&[&chunks]))
}
