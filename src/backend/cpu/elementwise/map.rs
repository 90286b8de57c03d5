//! The Map kernel: runs a program over its outputs, in the order that they lie in memory.

use super::lane::{Lane, Side, with_lane};
use super::launch::{LONG_ROW, Launch};
use super::narrow::narrowest_lane;
use super::one_pass;
use super::tiles::Evaluator;
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::walk::{StridedLoop, place};
use crate::backend::cpu::{copy, threads};
use crate::backend::{Array, Input, Map, Output};
use crate::error::Result;
use crate::expr::{Node, Program};
use crate::tensor::{DType, Layout};
use smallvec::SmallVec;
use std::ops::Range;

/// Four-byte elements times nodes that are worth a task of their own.
const TASK_WORK: usize = 48 << 10;

/// Below this many elements, choosing a better way to run costs more than it saves.
const WORTH_PLANNING: usize = 4 << 10;

#[inline]
pub fn run(map: Map, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    if let [Some(output)] = outputs
        && with_lane!(map.compute, T => {
            run_one_node::<T>(map.program, inputs, output).or_else(|| run_copy::<T>(map.program, inputs, output))
        })
        .is_some()
    {
        return Ok(());
    }
    let outputs: SmallVec<[&Array; 4]> = outputs.iter().copied().flatten().collect();
    if outputs[0].size() < WORTH_PLANNING {
        return with_lane!(map.compute, T => run_as::<T>(map, inputs, &outputs));
    }
    let copies = inputs.iter().map(|input| reordered(input, outputs[0])).collect::<Result<SmallVec<[_; 4]>>>()?;
    let inputs: SmallVec<[Input; 8]> =
        copies.iter().zip(inputs).map(|(copy, &input)| copy.as_ref().map_or(input, Input::Array)).collect();
    match if map.compute.is_float() {
        map.compute
    } else {
        narrowest_lane(map.program, &inputs, outputs.iter().map(|x| x.dtype()))
    } {
        DType::U8 => run_as::<u8>(map, &inputs, &outputs),
        DType::I32 => run_as::<i32>(map, &inputs, &outputs),
        lane => with_lane!(lane, T => run_as::<T>(map, &inputs, &outputs)),
    }
}

/// A copy of an input in the output's order, if reading it in that order would take a cache line for each element.
fn reordered(input: &Input, output: &Array) -> Result<Option<Array>> {
    const CACHED_ELEMENTS: usize = 16 << 10;
    let is_large = |x: &&Array| x.size() > CACHED_ELEMENTS && x.dims() == output.dims();
    let Some(x) = input.as_array().filter(is_large).filter(|x| x.strides() != output.strides()) else {
        return Ok(None);
    };
    let order = output.layout().memory_order();
    let walk = StridedLoop::new(x.shape(), &order, &[place(x)]);
    let strays = walk.crossing_dim(&walk.tracks[0]).is_some() && walk.tracks[0].inner_stride().abs() >= 16;
    if !strays || walk.row_length() < 16 || x.layout().overlaps_itself() {
        return Ok(None);
    }
    let copy = Array::with_layout(Layout::dense(x.shape(), order.into_iter()), x.dtype(), x.device())?;
    copy::run(place(x), &copy);
    Ok(Some(copy))
}

/// Runs a program that only passes on an input. `None` for any other.
#[inline]
fn run_copy<T: Lane>(program: &Program, inputs: &[Input], output: &Array) -> Option<()> {
    let &[Node::Input(index)] = &program.nodes[..] else { return None };
    match inputs[index] {
        // Going through the lane type would change no value.
        Input::Array(x) if x.dtype().compute() == T::DTYPE => copy::run(place(x), output),
        Input::Scalar(scalar) => {
            let value = scalar.to::<T>();
            copy::run((&raw const value as usize, T::DTYPE, &Layout::contiguous(&[])), output);
        }
        _ => return None,
    }
    Some(())
}

/// Runs a small program of one binary node on contiguous operands, where setting up the interpreter would cost
/// more than the work. `None` for any other launch.
#[inline]
fn run_one_node<T: Lane>(program: &Program, inputs: &[Input], output: &Array) -> Option<()> {
    let &[a, b, Node::Binary(op, 0, 1)] = &program.nodes[..] else { return None };
    let size = output.size();
    // Operands are broadcast, so one as large as the output has its shape.
    let is_plain = |x: &Array| x.dtype() == T::DTYPE && x.size() == size && x.layout().is_contiguous();
    let side = |node| match node {
        Node::Constant(bits) => Some(Side::Uniform(T::from_f64(f64::from_bits(bits)))),
        Node::Input(index) => match inputs[index] {
            Input::Scalar(scalar) => Some(Side::Uniform(scalar.to())),
            Input::Array(x) if is_plain(x) && !x.shares_storage(output) => {
                // SAFETY: a contiguous array of `size` elements, which this launch does not write.
                Some(Side::Tile(unsafe { Pointer::of(x).slice(0, size) }))
            }
            _ => None,
        },
        _ => None,
    };
    if size > TASK_WORK / 2 || !is_plain(output) {
        return None;
    }
    // SAFETY: the output is contiguous, and neither side shares its memory.
    T::binary(op, side(a)?, side(b)?, unsafe { Pointer::of(output).slice_mut(0, size) }).then_some(())
}

fn run_as<T: Lane>(map: Map, inputs: &[Input], outputs: &[&Array]) -> Result<()> {
    let prepared = Prepared::<T>::new(map, inputs, outputs);
    let walk = &prepared.launch.walk;
    let grain = walk.grain(TASK_WORK * 4 / size_of::<T>() / map.program.nodes.len());
    // SAFETY: the ranges cover the walk, and do not overlap.
    threads::for_ranges(walk.size(), grain, |range| unsafe { prepared.run([range]) });
    prepared.launch.finish()
}

/// A Map that is ready to run on any ranges of its outputs, counted in the order that they lie in memory.
pub struct Prepared<T> {
    map: Map,
    launch: Launch<T>,
    /// The output that the last node can write straight to. The program must not have to read what is there.
    direct: Option<usize>,
}

impl<T: Lane> Prepared<T> {
    #[inline]
    pub fn new(map: Map, inputs: &[Input], outputs: &[&Array]) -> Self {
        let (program, first) = (map.program, outputs[0]);
        let launch = Launch::<T>::new(map, first.shape(), &first.layout().memory_order(), inputs, outputs);
        let is_read = |output| inputs.iter().filter_map(Input::as_array).any(|input| input.shares_storage(output));
        let direct =
            (0..outputs.len()).find(|&i| program.outputs[i] + 1 == program.nodes.len() && !is_read(outputs[i]));
        Prepared { map, launch, direct }
    }

    /// # Safety
    /// The ranges must lie inside the outputs, and no other thread may touch them.
    #[inline]
    pub unsafe fn run(&self, ranges: impl IntoIterator<Item = Range<usize>>) {
        let Prepared { map: Map { program, flush_denormals, .. }, ref launch, direct } = *self;
        let (walk, mut evaluator) = (&launch.walk, Evaluator::new(launch));
        let is_direct = program.outputs.len() == 1 && direct.is_some();
        let may_be_one_pass = is_direct && !flush_denormals && walk.row_length() >= LONG_ROW;
        for mut range in ranges {
            while may_be_one_pass && !range.is_empty() {
                let length = range.len().min(walk.row_length() - range.start % walk.row_length());
                // SAFETY: the only output is not read, and the range is the caller's.
                let Some(()) = (unsafe { one_pass::run(launch, program, range.start, length) }) else { break };
                range.start += length;
            }
            let mut start = range.start;
            while start < range.end {
                let length = launch.tile_length(start, range.end);
                let target = direct.and_then(|output| walk.in_place(&walk.tracks[output], start, length));
                // SAFETY: the target is this tile of an output that the program does not read.
                unsafe { evaluator.evaluate(start, length, target) };
                for (index, track) in walk.tracks[..program.outputs.len()].iter().enumerate() {
                    let values = evaluator.output(index);
                    match walk.in_place::<T>(track, start, length) {
                        Some(pointer) if pointer.cast_const() == values.as_ptr() => {}
                        // SAFETY: the tile belongs to this range alone.
                        _ => unsafe { walk.store(track, start, values) },
                    }
                }
                start += length;
            }
        }
    }
}
