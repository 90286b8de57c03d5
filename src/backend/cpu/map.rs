//! The Map kernel: runs a program over its outputs, in the order that they lie in memory.

use super::lane::{Lane, Side, with_lane};
use super::memory::Pointer;
use super::threads;
use super::tiles::{Evaluator, Launch};
use crate::backend::{Array, Input, Map, Output};
use crate::error::Result;
use crate::expr::{Node, Program};
use smallvec::SmallVec;

/// Elements times nodes that are worth a task of their own.
const TASK_WORK: usize = 48 << 10;

#[inline]
pub fn run(map: Map, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    if let [Some(output)] = outputs
        && with_lane!(map.compute, T => run_one_node::<T>(map.program, inputs, output)).is_some()
    {
        return Ok(());
    }
    let outputs: SmallVec<[&Array; 4]> = outputs.iter().copied().flatten().collect();
    with_lane!(map.compute, T => run_as::<T>(map, inputs, &outputs))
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
    let (program, first) = (map.program, outputs[0]);
    let launch = Launch::<T>::new(map, first.shape(), &first.layout().memory_order(), inputs, outputs);
    let walk = &launch.walk;
    // The last node can write straight to its output, unless the program still has to read what is there.
    let is_read = |output: &Array| inputs.iter().filter_map(Input::as_array).any(|input| input.shares_storage(output));
    let direct = (0..outputs.len()).find(|&i| program.outputs[i] + 1 == program.nodes.len() && !is_read(outputs[i]));

    threads::for_ranges(walk.size(), TASK_WORK / program.nodes.len(), |range| {
        let mut evaluator = Evaluator::new(&launch);
        let mut start = range.start;
        while start < range.end {
            let length = launch.tile_length(start, range.end);
            let target = direct.and_then(|output| walk.in_place(&walk.tracks[output], start, length));
            // SAFETY: the target is this tile of an output that the program does not read, and ranges do not overlap.
            unsafe { evaluator.evaluate(start, length, target) };
            for (index, track) in walk.tracks[..program.outputs.len()].iter().enumerate() {
                let values = evaluator.output(index);
                match walk.in_place::<T>(track, start, length) {
                    Some(pointer) if pointer.cast_const() == values.as_ptr() => {}
                    // SAFETY: the tile lies there side by side, and belongs to this range alone.
                    Some(pointer) => unsafe { pointer.copy_from(values.as_ptr(), length) },
                    // SAFETY: the tile belongs to this range alone.
                    None => unsafe { walk.store(track, start, values) },
                }
            }
            start += length;
        }
    });
    launch.finish()
}
