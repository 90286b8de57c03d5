//! The Map kernel: runs a program over its outputs, in the order that they lie in memory.

use super::lane::{Lane, with_lane};
use super::threads;
use super::tiles::{Evaluator, Launch};
use crate::backend::{Input, Map, Output};
use crate::error::Result;
use crate::tensor::Array;
use smallvec::SmallVec;

/// Elements times nodes that are worth a task of their own.
const TASK_WORK: usize = 48 << 10;

pub fn run(map: Map, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let outputs: SmallVec<[&Array; 4]> = outputs.iter().copied().flatten().collect();
    with_lane!(map.compute, T => run_as::<T>(map, inputs, &outputs))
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
