//! The Reduce kernel. It sees its input as `[outer, rows, inner]`, in memory order, and reduces the rows.
//!
//! Sums accumulate in 64 bits, and work is cut by shape alone, so results do not depend on the thread count.

use super::lane::{Lane, with_lane};
use super::memory::Pointer;
use super::simd::vectorized;
use super::threads;
use super::tiles::{Evaluator, Launch, TILE};
use super::walk::{StridedLoop, place};
use crate::backend::{Array, Input, Map, ReduceOp};
use crate::error::Result;
use crate::tensor::layout::broadcast_shapes;
use crate::tensor::{Element, Shape};
use smallvec::{SmallVec, smallvec};

/// Elements that are worth a task of their own.
const TASK_WORK: usize = 16 << 10;
/// Independent accumulators along a row, so that the loop vectorises.
const LANES: usize = 32;

trait Reducer<T> {
    type State: Copy + Send + Sync;
    type Out: Element;
    fn start() -> Self::State;
    fn step(state: Self::State, value: T, row: usize) -> Self::State;
    fn merge(a: Self::State, b: Self::State) -> Self::State;
    fn finish(state: Self::State) -> Self::Out;
}

/// A reducer whose state is its result so far.
macro_rules! running {
    ($name:ident, $state:ty, $start:expr, $merge:ident) => {
        struct $name;
        impl<T: Lane> Reducer<T> for $name {
            type State = $state;
            type Out = $state;
            #[inline(always)]
            fn start() -> $state {
                $start
            }
            #[inline(always)]
            fn step(state: $state, value: T, _: usize) -> $state {
                state.$merge(value.cast())
            }
            #[inline(always)]
            fn merge(a: $state, b: $state) -> $state {
                a.$merge(b)
            }
            #[inline(always)]
            fn finish(state: $state) -> $state {
                state
            }
        }
    };
}

running!(Sum, T::Wide, Lane::ZERO, plus);
running!(Product, T::Wide, Element::from_i64(1), times);
running!(Max, T, T::LOWEST, larger);
running!(Min, T, T::HIGHEST, smaller);

struct Arg<const LARGEST: bool>;

impl<const LARGEST: bool> Arg<LARGEST> {
    #[inline(always)]
    fn beats<T: Lane>(a: T, b: T) -> bool {
        (if LARGEST { a > b } else { a < b }) | (a.is_nan() & !b.is_nan())
    }
}

impl<T: Lane, const LARGEST: bool> Reducer<T> for Arg<LARGEST> {
    type State = (T, usize);
    type Out = i64;
    #[inline(always)]
    fn start() -> (T, usize) {
        (if LARGEST { T::LOWEST } else { T::HIGHEST }, 0)
    }
    #[inline(always)]
    fn step(best: (T, usize), value: T, row: usize) -> (T, usize) {
        if Self::beats(value, best.0) { (value, row) } else { best }
    }
    #[inline(always)]
    fn merge(a: (T, usize), b: (T, usize)) -> (T, usize) {
        if Self::beats(b.0, a.0) || (!Self::beats(a.0, b.0) && b.1 < a.1) { b } else { a }
    }
    #[inline(always)]
    fn finish(best: (T, usize)) -> i64 {
        best.1 as i64
    }
}

pub fn run(map: Map, op: ReduceOp, dims: u64, inputs: &[Input], output: &Array) -> Result<()> {
    with_lane!(map.compute, T => {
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
    })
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
        let leader = arrays().find(|array| array.shape() == &shape[..]);
        let mut order = leader.map_or_else(|| (0..shape.len()).collect(), |array| array.layout().memory_order());
        let is_reduced = |dim: &usize| dims >> dim & 1 == 1;
        let inner_from = order.iter().rposition(|dim| is_reduced(dim) && shape[*dim] != 1).map_or(0, |last| last + 1);
        order[..inner_from].sort_by_key(is_reduced);
        let kept: Shape = order.iter().copied().filter(|dim| !is_reduced(dim)).collect();
        let inner: usize = order[inner_from..].iter().map(|&dim| shape[dim]).product();
        Ok(Plan {
            launch: Launch::new(map, &shape, &order, inputs, &[]),
            results: StridedLoop::new(output.shape(), &kept, &[place(output)]),
            outer: output.size() / inner,
            rows: (0..shape.len()).filter(is_reduced).map(|dim| shape[dim]).product(),
            inner,
        })
    }

    /// The work is cut into units: one chunk of the rows, for one tile-wide block of one outer index's columns.
    fn run<R: Reducer<T>>(&self) {
        let (blocks, width) = (self.inner.div_ceil(TILE), self.inner.min(TILE));
        // Rows are cut only where the outputs alone give too few units to share out.
        let chunks = if self.outer * blocks >= 16 { 1 } else { (self.rows * width / TASK_WORK).clamp(1, 32) };
        let (chunk_rows, outputs) = (self.rows.div_ceil(chunks), self.outer * self.inner);
        let mut partials = vec![R::start(); if chunks > 1 { chunks * outputs } else { 0 }];
        let partial = Pointer(partials.as_mut_ptr());

        threads::for_ranges(self.outer * chunks * blocks, TASK_WORK / (chunk_rows * width).max(1), |units| {
            let mut reader = Reader { evaluator: Evaluator::new(&self.launch), plan: self, tile: 0..0 };
            let mut states: SmallVec<[R::State; 64]> = smallvec![R::start(); width];
            let mut finished = SmallVec::<[R::Out; 64]>::new();
            for unit in units.clone() {
                let (outer, chunk, column) = (unit / blocks / chunks, unit / blocks % chunks, unit % blocks * TILE);
                let states = &mut states[..width.min(self.inner - column)];
                let rows = chunk * chunk_rows..self.rows.min((chunk + 1) * chunk_rows);
                reader.accumulate::<R>(outer * self.rows * self.inner + column, rows, states);
                let first = outer * self.inner + column;
                if chunks > 1 {
                    // SAFETY: each unit has its own range of the partial results.
                    unsafe { partial.slice_mut(chunk * outputs + first, states.len()) }.copy_from_slice(states);
                    continue;
                }
                finished.extend(states.iter().map(|&state| R::finish(state)));
                if finished.len() >= 64 || unit + 1 == units.end {
                    // SAFETY: with one chunk, consecutive units make consecutive outputs that no other task has.
                    unsafe {
                        self.results.store(&self.results.tracks[0], first + states.len() - finished.len(), &finished)
                    };
                    finished.clear();
                }
            }
        });

        if chunks > 1 {
            let merged = |i| (0..chunks).map(|chunk| partials[chunk * outputs + i]).fold(R::start(), R::merge);
            let finished: Vec<_> = (0..outputs).map(|i| R::finish(merged(i))).collect();
            // SAFETY: the tasks are over.
            unsafe { self.results.store(&self.results.tracks[0], 0, &finished) };
        }
    }
}

/// Hands out the program's values. Short rows follow each other, so it computes ahead and serves many from one tile.
struct Reader<'a, T> {
    evaluator: Evaluator<'a, T>,
    plan: &'a Plan<T>,
    tile: std::ops::Range<usize>,
}

impl<T: Lane> Reader<'_, T> {
    #[inline(always)]
    fn read(&mut self, start: usize, length: usize) -> &[T] {
        if start < self.tile.start || start + length > self.tile.end {
            let Plan { launch, outer, rows, inner, .. } = self.plan;
            let ahead = if *inner <= TILE { launch.tile_length(start, outer * rows * inner) } else { 0 };
            self.tile = start..start + length.max(ahead);
            // SAFETY: there is no target.
            unsafe { self.evaluator.evaluate(start, self.tile.len(), None) };
        }
        &self.evaluator.output(0)[start - self.tile.start..][..length]
    }

    /// Reduces `rows` into `states`, one for each column from step `first` on.
    fn accumulate<R: Reducer<T>>(&mut self, first: usize, rows: std::ops::Range<usize>, states: &mut [R::State]) {
        let inner = self.plan.inner;
        states.fill(R::start());
        if inner > 1 {
            for row in rows {
                step_columns::<T, R>(states, self.read(first + row * inner, states.len()), |_| row);
            }
        } else if rows.len() < 2 * LANES {
            let values = if rows.is_empty() { &[] } else { self.read(first + rows.start, rows.len()) };
            states[0] = values.iter().zip(rows).fold(R::start(), |state, (&value, row)| R::step(state, value, row));
        } else {
            let mut lanes = [R::start(); LANES];
            for row in rows.clone().step_by(TILE) {
                step_lanes::<T, R>(&mut lanes, self.read(first + row, TILE.min(rows.end - row)), row);
            }
            for half in [16, 8, 4, 2, 1] {
                (0..half).for_each(|lane| lanes[lane] = R::merge(lanes[lane], lanes[lane + half]));
            }
            states[0] = lanes[0];
        }
    }
}

#[inline(always)]
fn step_columns<T: Lane, R: Reducer<T>>(states: &mut [R::State], values: &[T], row_of: impl Fn(usize) -> usize) {
    vectorized(
        #[inline(always)]
        move || {
            for (i, (state, &value)) in states.iter_mut().zip(values).enumerate() {
                *state = R::step(*state, value, row_of(i));
            }
        },
    );
}

fn step_lanes<T: Lane, R: Reducer<T>>(lanes: &mut [R::State; LANES], values: &[T], first_row: usize) {
    let (groups, rest) = values.as_chunks::<LANES>();
    let start = *lanes;
    *lanes = vectorized(
        #[inline(always)]
        move || {
            let mut lanes = start;
            for (number, group) in groups.iter().enumerate() {
                for lane in 0..LANES {
                    lanes[lane] = R::step(lanes[lane], group[lane], first_row + number * LANES + lane);
                }
            }
            lanes
        },
    );
    step_columns::<T, R>(lanes, rest, |i| first_row + groups.len() * LANES + i);
}
