//! A recurrent layer over a whole sequence. The weight is packed once, and each step is a small product and a cell.
//!
//! States are `[parts, time + 1, batch, hidden]`, with the initial one first. Part 0 is the output.

mod cells;
mod weights;

use super::matmul::matrix::{Matrix, share};
use super::matmul::tile::{Base, TILE_ROWS};
use super::memory::Pointer;
use super::simd::{FlushDenormals, vectorized};
use super::threads;
use crate::backend::{Array, Input, Output, RecurrentCell};
use crate::error::Result;
use std::ops::Range;
use weights::Panels;

/// Multiply-adds that are worth sharing between threads.
const SHARED_WORK: usize = 1 << 18;
/// A weight of more values than this does not stay in one core's cache from step to step.
const CACHED_WEIGHT: usize = 128 << 10;

/// A contiguous array seen as a stack of `[batch, width]` matrices.
#[derive(Clone, Copy)]
struct Stack {
    start: Pointer<f32>,
    batch: usize,
    width: usize,
}

impl Stack {
    fn of(array: &Array) -> Stack {
        let &[.., batch, width] = array.shape() else { unreachable!("every operand has a batch and a width") };
        Stack { start: Pointer::of(array), batch, width }
    }

    #[inline(always)]
    fn matrix(self, index: usize) -> Matrix {
        Matrix::row_major(self.start.at((index * self.batch * self.width) as isize), self.batch, self.width, self.width)
    }

    /// Some units of each of the first `N` gates, in one row of matrix `index`.
    ///
    /// # Safety
    /// They must exist, and while a slice is written no other may cover the same place.
    #[inline(always)]
    unsafe fn gates<'a, const N: usize>(self, index: usize, row: usize, units: &Range<usize>) -> [&'a mut [f32]; N] {
        let first = (index * self.batch + row) * self.width + units.start;
        // SAFETY: the caller's promise.
        std::array::from_fn(|gate| unsafe { self.start.slice_mut(first + gate * self.width / N, units.len()) })
    }
}

/// Calls `step` for each of `0..steps` in turn, with parts that cover the batch's rows and the hidden units.
///
/// Rows never meet, so a thread can take its own through all the steps. Where they are too few for that, or the weight
/// is large, the threads share each step by units instead. Either way every sum has the same order.
fn for_steps(
    [steps, batch, hidden]: [usize; 3],
    weight: &Panels,
    step: impl Fn(usize, Range<usize>, Range<usize>) + Sync,
) {
    let (threads, work) = (threads::count(), batch * weight.size());
    let (row_tasks, unit_blocks) = (batch.div_ceil(TILE_ROWS / 2).min(threads), hidden.div_ceil(weight.width()));
    if work < SHARED_WORK || unit_blocks == 1 || (row_tasks == threads && weight.size() <= CACHED_WEIGHT) {
        let tasks = if work * steps < SHARED_WORK { 1 } else { row_tasks };
        return threads::for_each(tasks, &|task| {
            (0..steps).for_each(|index| step(index, share(batch, 1, task, tasks), 0..hidden));
        });
    }
    let groups = threads.div_ceil(unit_blocks).min(batch.div_ceil(TILE_ROWS));
    for index in 0..steps {
        threads::for_each(unit_blocks * groups, &|task| {
            let first = task / groups * weight.width();
            step(index, share(batch, 1, task % groups, groups), first..hidden.min(first + weight.width()));
        });
    }
}

pub fn forward(cell: RecurrentCell, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let (&[time, batch, _], hidden) = (inputs[1].array().shape(), inputs[0].array().shape()[2]) else {
        unreachable!("the input's gates are [time, batch, gates]")
    };
    let [initial, from_input] = [0, 1].map(|i| Stack::of(inputs[i].array()));
    let [states, saved] = [0, 1].map(|i| Stack::of(outputs[i].expect("both outputs are wanted")));
    let (weight, _memory) =
        Panels::new(Matrix::of(inputs[2].array()).transposed(), hidden, inputs[2].array().device())?;
    let bias = inputs[3].as_array().map_or(Base::Zero, |bias| Base::Bias(Pointer::of(bias)));
    for part in 0..cell.parts() {
        // SAFETY: each is a whole matrix of its own array, and no task has started.
        unsafe { states.matrix(part * (time + 1)).at(0, 0).copy_from(initial.matrix(part).at(0, 0), batch * hidden) };
    }
    // SAFETY: a step writes only its own rows and units, and reads beside those only what earlier steps finished.
    for_steps([time, batch, hidden], &weight, |t, rows, units| unsafe {
        weight.multiply(states.matrix(t).with_rows(&rows), &units, bias, saved.matrix(t).with_rows(&rows));
        vectorized(
            #[inline(always)]
            || {
                for row in rows {
                    let ([previous], [output]) = (states.gates(t, row, &units), states.gates(t + 1, row, &units));
                    let gates = saved.gates(t, row, &units);
                    if cell == RecurrentCell::Gru {
                        cells::gru(from_input.gates(t, row, &units), gates, previous, output);
                        continue;
                    }
                    let ([memory], [updated]) =
                        (states.gates(time + 1 + t, row, &units), states.gates(time + 2 + t, row, &units));
                    cells::lstm(from_input.gates(t, row, &units), gates, memory, updated, output);
                }
            },
        );
    });
    Ok(())
}

pub fn backward(cell: RecurrentCell, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let _flush = FlushDenormals::begin();
    let (&[time, batch, _], hidden) = (inputs[2].array().shape(), inputs[0].array().shape()[3]) else {
        unreachable!("the saved gates are [time, batch, 4 hidden]")
    };
    let [dstates, states, saved] = [0, 1, 2].map(|i| Stack::of(inputs[i].array()));
    // The initial state's gradient is where each step leaves what it passes to the one before.
    let [carried, dinput] = [0, 1].map(|i| Stack::of(outputs[i].expect("the first two outputs are wanted")));
    let dhidden = outputs[2].map_or(dinput, Stack::of);
    let (weight, _memory) = Panels::new(Matrix::of(inputs[3].array()), hidden, inputs[3].array().device())?;
    // SAFETY: it is a whole output, and no task has started.
    unsafe { carried.start.slice_mut(0, cell.parts() * batch * hidden) }.fill(0.0);

    // SAFETY: as in `forward`.
    for_steps([time + 1, batch, hidden], &weight, |index, rows, units| unsafe {
        let t = time - index;
        if t < time {
            weight.multiply(
                dhidden.matrix(t).with_rows(&rows),
                &units,
                Base::Output,
                carried.matrix(0).with_rows(&rows),
            );
        }
        vectorized(
            #[inline(always)]
            || {
                for row in rows {
                    for part in 0..cell.parts() {
                        let ([sum], [own]) =
                            (carried.gates(part, row, &units), dstates.gates(part * (time + 1) + t, row, &units));
                        sum.iter_mut().zip(own).for_each(|(sum, own)| *sum += *own);
                    }
                    let Some(t) = t.checked_sub(1) else { continue };
                    let ([doutput], gates) = (carried.gates(0, row, &units), saved.gates(t, row, &units));
                    if cell == RecurrentCell::Gru {
                        let [previous] = states.gates(t, row, &units);
                        let dgates = [dinput.gates(t, row, &units), dhidden.gates(t, row, &units)];
                        cells::gru_backward(gates, previous, doutput, dgates);
                        continue;
                    }
                    let ([memory], [updated]) =
                        (states.gates(time + 1 + t, row, &units), states.gates(time + 2 + t, row, &units));
                    let [dmemory] = carried.gates(1, row, &units);
                    cells::lstm_backward(gates, [memory, updated], [doutput, dmemory], dinput.gates(t, row, &units));
                }
            },
        );
    });
    Ok(())
}
