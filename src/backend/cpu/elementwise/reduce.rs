//! The Reduce kernel. It sees its input as `[outer, rows, inner]`, in memory order, and reduces the rows.
//!
//! Sums accumulate in 64 bits, and work is cut by shape alone, so results do not depend on the thread count.

use super::lane::{Lane, with_lane};
use super::launch::{LONG_ROW, Launch};
use super::narrow::narrowest_lane;
use super::reducers::{Arg, LANES, Max, Min, Product, Reducer, States, Sum, along};
use super::tiles::Evaluator;
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::threads;
use crate::backend::cpu::walk::{StridedLoop, place};
use crate::backend::{Array, Input, Map, ReduceOp};
use crate::error::Result;
use crate::tensor::layout::broadcast_shapes;
use crate::tensor::{DType, Element, Shape};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// Elements that are worth a task of their own.
const TASK_WORK: usize = 16 << 10;
/// Fewer elements than this for each outer index do not repay setting up their loops.
const SMALL_GROUP: usize = 64;

pub fn run(map: Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<()> {
    // The values must be exact in a narrower lane, as they must for an int64 output.
    match if map.compute.is_float() { map.compute } else { narrowest_lane(map.program, inputs, [DType::I64]) } {
        DType::U8 => run_as::<u8>(map, op, dims, inputs, output),
        DType::I32 => run_as::<i32>(map, op, dims, inputs, output),
        lane => with_lane!(lane, T => run_as::<T>(map, op, dims, inputs, output)),
    }
}

fn run_as<T: Lane>(map: Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<()> {
    let plan = Plan::<T>::new(map, dims, inputs, output)?;
    match op {
        ReduceOp::Sum => plan.run::<Sum>(),
        ReduceOp::Product => plan.run::<Product>(),
        ReduceOp::Max => plan.run::<Max>(),
        ReduceOp::Min => plan.run::<Min>(),
        ReduceOp::ArgMax => plan.run::<Arg<true>>(),
        ReduceOp::ArgMin => plan.run::<Arg<false>>(),
    }
    plan.launch.finish()
}

struct Plan<T> {
    launch: Launch<T>,
    /// The output, in `[outer, inner]` order.
    results: StridedLoop,
    outer: usize,
    rows: usize,
    inner: usize,
}

impl<T: Lane> Plan<T> {
    fn new(map: Map, dims: u64, inputs: &[Input], output: &Array) -> Result<Self> {
        let arrays = || inputs.iter().filter_map(Input::as_array);
        let shape = arrays().try_fold(Shape::new(), |shape, array| broadcast_shapes(&shape, array.shape()))?;
        let whole = || arrays().filter(|array| array.shape() == &shape[..]);
        let leader = whole().find(|array| !array.layout().overlaps_itself()).or_else(|| whole().next());
        let mut order = leader.map_or_else(|| (0..shape.len()).collect(), |array| array.layout().memory_order());
        let is_reduced = |dim: &usize| dims >> dim & 1 == 1;
        let inner_from = order.iter().rposition(|dim| is_reduced(dim) && shape[*dim] != 1).map_or(0, |last| last + 1);
        let rows: usize = (0..shape.len()).filter(is_reduced).map(|dim| shape[dim]).product();
        let mut inner: usize = order[inner_from..].iter().map(|&dim| shape[dim]).product();
        if rows * inner < if inner == 1 { LANES } else { SMALL_GROUP } && output.size() > rows {
            // With the reduced dims outermost, every output is a column, and the loops run across many outputs.
            order.sort_by_key(|dim| !is_reduced(dim));
            inner = output.size();
        } else {
            order[..inner_from].sort_by_key(is_reduced);
        }
        let kept: Shape = order.iter().copied().filter(|dim| !is_reduced(dim)).collect();
        Ok(Plan {
            launch: Launch::new(map, &shape, &order, inputs, &[]),
            results: StridedLoop::new(output.shape(), &kept, &[place(output)]),
            outer: output.size() / inner,
            rows,
            inner,
        })
    }

    /// The work is cut into units: one chunk of the rows, for one tile-wide block of one outer index's columns.
    fn run<R: Reducer<T>>(&self) {
        if self.inner == 1 && (1..=T::TILE).contains(&self.rows) {
            return self.run_short_rows::<R>();
        }
        let (blocks, width) = (self.inner.div_ceil(T::TILE), self.inner.min(T::TILE));
        // Rows are cut only where the outputs alone give too few units to share out.
        let wanted_chunks = 64 / (self.outer * blocks);
        let chunks = wanted_chunks.min(self.rows * width / TASK_WORK).min(self.rows / 64).max(1);
        let (chunk_rows, outputs) = (self.rows.div_ceil(chunks), self.outer * self.inner);
        let fold = self.fold(chunk_rows);
        let partial_count = if chunks > 1 { chunks * outputs } else { 0 };
        let (mut values, mut positions) = (vec![R::start(); partial_count], vec![Default::default(); partial_count]);
        let partials = (Pointer(values.as_mut_ptr()), Pointer(positions.as_mut_ptr()));
        // SAFETY: each unit asks for its own range of the partial results, and the merge comes after the tasks.
        let partial = |start, length| unsafe {
            States::<T, R> {
                values: partials.0.slice_mut(start, length),
                positions: partials.1.slice_mut(start, length),
            }
        };

        threads::for_ranges(self.outer * chunks * blocks, TASK_WORK / (chunk_rows * width).max(1), |units| {
            let mut reader = Reader { evaluator: Evaluator::new(&self.launch), plan: self, tile: 0..0 };
            let mut values: SmallVec<[_; 64]> = smallvec![R::start(); fold * width];
            let mut positions: SmallVec<[_; 64]> = smallvec![Default::default(); fold * width];
            let mut room = States::<T, R> { values: &mut values, positions: &mut positions };
            let mut finished = SmallVec::<[R::Out; 64]>::new();
            for unit in units.clone() {
                let (outer, chunk, column) = (unit / blocks / chunks, unit / blocks % chunks, unit % blocks * T::TILE);
                let (first, columns) = (outer * self.inner + column, width.min(self.inner - column));
                let rows = chunk * chunk_rows..self.rows.min((chunk + 1) * chunk_rows);
                reader.accumulate(outer * self.rows * self.inner + column, rows, fold, room.first(fold * columns));
                let states = room.first(columns);
                if chunks > 1 {
                    let partial = partial(chunk * outputs + first, columns);
                    partial.values.copy_from_slice(states.values);
                    partial.positions.copy_from_slice(states.positions);
                    continue;
                }
                finished.extend(states.results());
                if finished.len() >= 64 || unit + 1 == units.end {
                    // SAFETY: with one chunk, consecutive units make consecutive outputs that no other task has.
                    unsafe { self.results.store(&self.results.tracks[0], first + columns - finished.len(), &finished) };
                    finished.clear();
                }
            }
        });

        if chunks > 1 {
            let mut totals = partial(0, outputs);
            (1..chunks).for_each(|chunk| totals.merge(&partial(chunk * outputs, outputs), 0));
            // SAFETY: the tasks are over.
            unsafe { self.results.store(&self.results.tracks[0], 0, &totals.results().collect::<Vec<_>>()) };
        }
    }

    /// Where each output's elements are adjacent and fit in a tile, one tile serves as many outputs as it can.
    fn run_short_rows<R: Reducer<T>>(&self) {
        const BATCH: usize = 64;
        let length = self.rows;
        // An operand that is broadcast from row to row is only read in place one row at a time.
        let by_row = self.launch.walk.row_length() == length && length >= LONG_ROW;
        let at_once = if by_row { 1 } else { (T::TILE / length).min(BATCH) };
        threads::for_ranges(self.outer, TASK_WORK / length, |outputs| {
            let mut evaluator = Evaluator::new(&self.launch);
            for first in outputs.clone().step_by(BATCH) {
                let results = &mut [R::Out::from_i64(0); BATCH][..BATCH.min(outputs.end - first)];
                for (number, results) in results.chunks_mut(at_once).enumerate() {
                    // SAFETY: there is no target.
                    unsafe { evaluator.evaluate((first + number * at_once) * length, results.len() * length, None) };
                    let rows = evaluator.output(0);
                    vectorized(
                        #[inline(always)]
                        move || {
                            for (i, result) in results.iter_mut().enumerate() {
                                *result = R::finish(along::<T, R>(&rows[i * length..][..length]));
                            }
                        },
                    );
                }
                // SAFETY: these outputs belong to this range alone.
                unsafe { self.results.store(&self.results.tracks[0], first, results) };
            }
        });
    }

    /// How many narrow rows to take side by side as one wide one, each with states of its own: a power of two.
    /// It makes whole vectors where there are enough rows to repay merging them.
    fn fold(&self, rows: usize) -> usize {
        let wanted = if self.inner == 1 { 1 } else { LANES >> self.inner.trailing_zeros().min(LANES.ilog2()) };
        1 << wanted.min(T::TILE / 4 / self.inner).min(rows / 8).max(1).ilog2()
    }
}

/// Hands out the program's values. Short rows follow each other, so it computes ahead and serves many from one tile.
struct Reader<'a, T> {
    evaluator: Evaluator<'a, T>,
    plan: &'a Plan<T>,
    tile: Range<usize>,
}

impl<T: Lane> Reader<'_, T> {
    #[inline(always)]
    fn read(&mut self, start: usize, length: usize) -> &[T] {
        if start < self.tile.start || start + length > self.tile.end {
            let Plan { launch, outer, rows, inner, .. } = self.plan;
            let ahead = if *inner <= T::TILE { launch.tile_length(start, outer * rows * inner) } else { 0 };
            self.tile = start..start + length.max(ahead);
            // SAFETY: there is no target.
            unsafe { self.evaluator.evaluate(start, self.tile.len(), None) };
        }
        &self.evaluator.output(0)[start - self.tile.start..][..length]
    }

    /// Reduces `rows` of the columns from step `first` on. `states` has `fold` for each column, and the first get the results.
    fn accumulate<R: Reducer<T>>(&mut self, first: usize, rows: Range<usize>, fold: usize, mut states: States<T, R>) {
        let (inner, columns) = (self.plan.inner, states.values.len() / fold);
        let at_once = (T::TILE / inner / fold).max(1) * fold;
        states.reset();
        if inner == 1 {
            for row in rows.clone().step_by(T::TILE) {
                let (elements, so_far) =
                    (self.read(first + row, T::TILE.min(rows.end - row)), (states.values[0], states.positions[0]));
                (states.values[0], states.positions[0]) = vectorized(
                    #[inline(always)]
                    move || R::merge(so_far, along::<T, R>(elements), row),
                );
            }
            return;
        }
        for row in rows.clone().step_by(at_once) {
            states.step(self.read(first + row * inner, at_once.min(rows.end - row) * columns), [row, fold]);
        }
        for half in (0..fold.ilog2()).rev().map(|bit| 1 << bit) {
            let mut halves = states.first(2 * half * columns);
            let [mut earlier, later] = halves.split_at(half * columns);
            earlier.merge(&later, half);
        }
    }
}
