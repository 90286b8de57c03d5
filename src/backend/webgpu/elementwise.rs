//! The Map and Reduce kernels, whose shaders are generated from their programs. See shaders/elementwise.wgsl.

use super::launch::{Launch, THREADS, VISIT, walk_of};
use super::spec::{Access, Declaration, ShaderSource, source};
use super::{Gpu, indexing, reshaped};
use crate::backend::{Array, Input, Map, Output, ReduceOp};
use crate::error::Result;
use crate::program;
use crate::tensor::layout::broadcast_shapes;
use crate::tensor::{DType, Layout, Scalar, Shape};
use smallvec::SmallVec;

const SOURCE: ShaderSource = source!("elementwise.wgsl");

/// Enough to fill any GPU. It does not depend on the GPU, so that results do not.
const WANTED_GROUPS: usize = 512;
/// Fewer reads for a thread would not repay a second pass, and more would strain a float32 sum.
const THREAD_READS: [usize; 2] = [32, 1024];

fn arrays<'a>(inputs: &[Input<'a>]) -> impl Iterator<Item = &'a Array> + Clone {
    inputs.iter().filter_map(Input::as_array)
}

/// The layouts of the tracks: the outputs, the inputs that are arrays, and the positions if they are read.
fn layouts(map: &Map, shape: &[usize], outputs: &[&Array], inputs: &[Input]) -> SmallVec<[Layout; 8]> {
    let positions = map.program.reads_position.then(|| Layout::contiguous(shape));
    outputs.iter().copied().chain(arrays(inputs)).map(|array| array.layout().clone()).chain(positions).collect()
}

/// The work of evaluating a program once. A node may be a whole series, and GPUs are slow at 64 bits.
fn evaluation_work(map: &Map, inputs: &[Input]) -> usize {
    let node_work = if map.compute == DType::F32 { VISIT / 4 } else { 4 * VISIT };
    (arrays(inputs).count() + map.program.outputs.len()) * VISIT + map.program.nodes.len() * node_work
}

/// A launch that has `evaluate` and the inputs, whose tracks follow those of `outputs` outputs.
fn program_launch<'a>(gpu: &'a Gpu, entry: &'static str, map: &Map, outputs: usize, inputs: &[Input]) -> Launch<'a> {
    let (mut launch, mut tracks, mut next) = (Launch::new(gpu, SOURCE, entry, map.compute), SmallVec::new(), outputs);
    for (index, input) in inputs.iter().enumerate() {
        match input {
            Input::Array(array) => launch.read(("input", index), *array),
            Input::Scalar(scalar) => launch.words(("scalar", index), &scalar.words(map.compute)),
            Input::Absent => launch.words(("scalar", index), &Scalar::Int(0).words(map.compute)),
        };
        tracks.push(input.as_array().map(|_| next as u8));
        next += usize::from(input.as_array().is_some());
    }
    if map.compute == DType::I64 && map.program.divides() {
        launch.may_fail();
    }
    launch.key(map.stream).constant("TRACKS", next + usize::from(map.program.reads_position));
    launch.part(Declaration::Program { program: map.program, tracks, position: next });
    launch
}

/// Calls `work` with inputs that the adapter can bind beside `outputs` others. The excess is copied into one buffer.
fn within_bindings(
    gpu: &Gpu,
    map: &Map,
    inputs: &[Input],
    outputs: &[&Array],
    work: impl FnOnce(&[Input]) -> Result<()>,
) -> Result<()> {
    let room = gpu.choice.most_arrays() - outputs.len();
    let is_apart = |input: &&Array| !outputs.iter().any(|output| output.shares_storage(input));
    let apart = arrays(inputs).filter(is_apart);
    if apart.clone().count() <= room {
        return work(inputs);
    }
    let mut moved: Vec<_> = apart.collect();
    moved.sort_by_key(|array| array.size());
    moved.truncate(moved.len() + 1 - room);
    let joined = Array::empty(&[moved.iter().map(|array| array.size()).sum()], map.compute, outputs[0].device())?;
    let (mut copies, mut offset) = (Vec::new(), 0);
    for array in &moved {
        copies.push(joined.view(Layout { offset, ..Layout::contiguous(array.shape()) }));
        copy(gpu, array, &copies[copies.len() - 1])?;
        offset += array.size();
    }
    let copy_of = |array: &Array| moved.iter().position(|other| std::ptr::eq(*other, array)).map(|i| &copies[i]);
    work(
        &inputs.iter().map(|input| input.as_array().and_then(copy_of).map_or(*input, Input::Array)).collect::<Vec<_>>(),
    )
}

pub fn map(gpu: &Gpu, map: &Map, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let outputs: SmallVec<[&Array; 4]> = outputs.iter().copied().flatten().collect();
    within_bindings(gpu, map, inputs, &outputs, |inputs| {
        let (shape, order) = (outputs[0].shape(), outputs[0].layout().memory_order());
        let mut launch = program_launch(gpu, "map", map, outputs.len(), inputs);
        for (index, output) in outputs.iter().enumerate() {
            launch.write(("output", index), *output);
        }
        let walk = walk_of(shape, &order, &layouts(map, shape, &outputs, inputs));
        launch.work(evaluation_work(map, inputs));
        launch.part(Declaration::Results(outputs.len())).walk("walk", &walk).run_each(walk.size())
    })
}

fn identity(dtype: DType) -> Map {
    Map::new(program!(|x| [x.into()]), dtype.compute())
}

fn copy(gpu: &Gpu, source: &Array, target: &Array) -> Result<()> {
    map(gpu, &identity(source.dtype()), &[source.into()], &[Some(target)])
}

pub fn contiguous(gpu: &Gpu, x: &Array) -> Result<Array> {
    if x.layout().is_contiguous() {
        return Ok(x.clone());
    }
    let dense = Array::empty(x.shape(), x.dtype(), x.device())?;
    copy(gpu, x, &dense).map(|()| dense)
}

/// Sums a contiguous array over all but its last dim.
pub fn sum_columns(gpu: &Gpu, x: &Array, totals: &Array) -> Result<()> {
    let rows = reshaped(x, &[x.size() / totals.size(), totals.size()]);
    reduce(gpu, &identity(x.dtype()), ReduceOp::Sum, 0b01, &[(&rows).into()], totals)
}

pub fn reduce(gpu: &Gpu, map: &Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<()> {
    // Each chunk's value and position may both need a binding.
    within_bindings(gpu, map, inputs, &[output, output][..1 + usize::from(is_arg(op))], |inputs| {
        reduce_bound(gpu, map, op, dims, inputs, output)
    })
}

fn is_arg(op: ReduceOp) -> bool {
    matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin)
}

fn reduce_bound(gpu: &Gpu, map: &Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<()> {
    let shape = arrays(inputs).try_fold(Shape::new(), |shape, array| broadcast_shapes(&shape, array.shape()))?;
    let leader = arrays(inputs).find(|array| array.shape() == &shape[..]);
    let order = leader.map_or_else(|| (0..shape.len()).collect(), |array| array.layout().memory_order());
    let is_reduced = |dim: &usize| dims >> dim & 1 == 1;
    let along_rows = order.iter().rfind(|&&dim| shape[dim] != 1).is_some_and(is_reduced);
    let layouts = layouts(map, &shape, &[output], inputs);
    let [kept, reduced] = [false, true].map(|wanted| {
        walk_of(&shape, &order.iter().copied().filter(|dim| is_reduced(dim) == wanted).collect::<Shape>(), &layouts)
    });

    let (outputs, length, [fewest, most]) = (kept.size(), reduced.size(), THREAD_READS);
    let most_lanes = if along_rows { THREADS } else { THREADS / outputs.min(32).next_power_of_two() };
    let lanes = (length / 4).next_power_of_two().min(most_lanes);
    let groups = outputs.div_ceil(THREADS / lanes);
    let reads = (length * groups).div_ceil(lanes * WANTED_GROUPS).clamp(fewest, most);
    let chunks = length.div_ceil(lanes * reads).max(1);
    let run = |values: Option<&Array>, positions: Option<&Array>| {
        let mut launch = program_launch(gpu, "reduce", map, 1, inputs);
        launch.constant("OP", op as usize).write("values", values).indices("positions", positions, Access::Write);
        launch.walk("kept", &kept).walk("reduced", &reduced).count("outputs", outputs).count("length", length);
        launch.count("lanes", lanes).count("along_rows", along_rows.into()).count("chunks", chunks);
        launch.work(reads.min(length.div_ceil(lanes)) * evaluation_work(map, inputs));
        launch.count("chunk_length", lanes * reads).run_groups(groups * chunks)
    };
    if chunks == 1 {
        return if is_arg(op) { run(None, Some(output)) } else { run(Some(output), None) };
    }
    let partial = |dtype, width| Array::empty(&[outputs, width], dtype, output.device());
    let (values, column) = (partial(map.compute, chunks)?, reshaped(output, &[outputs, 1]));
    let merge = |into: &Array| reduce(gpu, &identity(map.compute), op, 0b10, &[(&values).into()], into);
    if !is_arg(op) {
        return run(Some(&values), None).and_then(|()| merge(&column));
    }
    let (positions, best_chunks) = (partial(DType::I64, chunks)?, partial(DType::I64, 1)?);
    run(Some(&values), Some(&positions))?;
    merge(&best_chunks)?;
    indexing::gather(gpu, 1, &positions, &best_chunks, &column)
}
