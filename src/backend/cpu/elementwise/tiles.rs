//! Interprets a program over one tile of elements at a time.
//!
//! Each node is a vector loop over a tile, so the cost of interpreting is shared by hundreds of elements,
//! and what lies between two nodes never leaves the first-level cache.

use super::lane::{Lane, Side, each, each_pair};
use crate::backend::cpu::matmul::prefetch::prefetch;
use crate::backend::cpu::simd::{FlushDenormals, vectorized};
use crate::backend::cpu::walk::{Placement, Strided, StridedLoop, place};
use crate::backend::{Array, Input, Map};
use crate::error::Result;
use crate::expr::{Binary, Node};
use crate::tensor::{DType, Element, Layout};
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Rows from this length on are taken one at a time and read where they lie. Shorter ones are gathered into tiles.
pub const LONG_ROW: usize = 128;

/// A launch over this many elements is likely to find them in main memory.
const UNCACHED: usize = 256 << 10;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    /// Room for a tile of each node.
    static REGISTERS: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone, Copy)]
enum TileInput<T> {
    Uniform(T),
    /// A track, and whether it holds bools.
    Strided(usize, bool),
}

/// A program bound to its operands: what the threads of one launch share.
pub struct Launch<T> {
    map: Map,
    /// Its tracks are the outputs, then the array inputs, then the positions if the program reads them.
    pub walk: StridedLoop,
    sources: SmallVec<[TileInput<T>; 8]>,
    /// The address and element size of each operand that streams through memory, if they are too large for the cache.
    streams: SmallVec<[(usize, usize); 6]>,
    divided_by_zero: AtomicBool,
}

impl<T: Lane> Launch<T> {
    #[inline]
    pub fn new(map: Map, shape: &[usize], order: &[usize], inputs: &[Input], outputs: &[&Array]) -> Self {
        let positions = map.program.reads_position.then(|| Layout::contiguous(shape));
        let mut places: SmallVec<[Placement; 8]> = outputs.iter().map(|output| place(output)).collect();
        let mut sources = SmallVec::<[TileInput<T>; 8]>::new();
        for input in inputs {
            sources.push(match input {
                Input::Array(array) => {
                    places.push(place(array));
                    TileInput::Strided(places.len() - 1, array.dtype() == DType::Bool)
                }
                Input::Scalar(scalar) => TileInput::Uniform(scalar.to()),
                Input::Absent => TileInput::Uniform(T::ZERO),
            });
        }
        places.extend(positions.iter().map(|layout| (0, DType::I64, layout)));
        if T::DTYPE == DType::U8 {
            places.iter_mut().filter(|place| place.1 == DType::Bool).for_each(|place| place.1 = DType::U8);
        }
        let walk = StridedLoop::new(shape, order, &places);
        for source in &mut sources {
            if let TileInput::Strided(track, _) = *source
                && walk.tracks[track].is_uniform()
                && walk.size() > 0
            {
                let mut value = [T::ZERO];
                walk.load(&walk.tracks[track], 0, &mut value);
                *source = TileInput::Uniform(value[0]);
            }
        }
        let mut streams = SmallVec::new();
        if walk.size() >= UNCACHED {
            let dense = walk.tracks.iter().filter(|track| track.is_dense() && track.address != 0);
            streams.extend(dense.map(|track| (track.address, track.dtype.bytes())));
            streams.sort_unstable();
            streams.dedup();
        }
        Launch { map, walk, sources, streams, divided_by_zero: AtomicBool::new(false) }
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(!self.divided_by_zero.load(Relaxed), "integer division needs a divisor other than 0, got 0");
        Ok(())
    }

    /// How many of the steps `start..end` to take as one tile. Tiles end with long rows, so as to read them in place.
    #[inline]
    pub fn tile_length(&self, start: usize, end: usize) -> usize {
        let (length, row) = (T::TILE.min(end - start), self.walk.row_length());
        if row >= LONG_ROW { length.min(row - start % row) } else { length }
    }

    /// A node's values at steps `start..start + length`, if they can be had with no work and no register.
    #[inline(always)]
    pub fn ready(&self, node: usize, start: usize, length: usize) -> Option<Side<'_, T>> {
        let nodes = &self.map.program.nodes;
        let index = match nodes[node] {
            Node::Constant(bits) => return Some(Side::Uniform(T::from_f64(f64::from_bits(bits)))),
            Node::Input(index) => index,
            // A bool's truth is itself.
            Node::Binary(Binary::Ne, x, zero) => match (nodes[x], nodes[zero]) {
                (Node::Input(index), Node::Constant(0))
                    if matches!(self.sources[index], TileInput::Strided(_, true)) =>
                {
                    index
                }
                _ => return None,
            },
            _ => return None,
        };
        let track = match self.sources[index] {
            TileInput::Uniform(value) => return Some(Side::Uniform(value)),
            TileInput::Strided(track, _) => &self.walk.tracks[track],
        };
        if track.inner_stride() == 0 && self.walk.is_in_one_row(start, length) {
            let mut value = [T::ZERO];
            self.walk.load(track, start, &mut value);
            return Some(Side::Uniform(value[0]));
        }
        // SAFETY: these are the input's own elements. If they are an output's too, they are written after their last read.
        self.walk.in_place(track, start, length).map(|at| Side::Tile(unsafe { std::slice::from_raw_parts(at, length) }))
    }

    /// An input node's values at those steps, if they lie side by side as `S`.
    pub fn stored<S: Element>(&self, node: usize, start: usize, length: usize) -> Option<&[S]> {
        let Node::Input(index) = self.map.program.nodes[node] else { return None };
        let TileInput::Strided(track, _) = self.sources[index] else { return None };
        let at = self.walk.in_place(&self.walk.tracks[track], start, length)?;
        // SAFETY: these are the input's own elements. If they are an output's too, they are written after their last read.
        Some(unsafe { std::slice::from_raw_parts(at, length) })
    }

    #[inline(always)]
    fn prefetch(&self, start: usize, length: usize) {
        for &(address, bytes) in &self.streams {
            let lines = (start * bytes).div_ceil(64)..((start + length) * bytes).div_ceil(64);
            lines.for_each(|line| prefetch((address + 64 * line) as *const u8));
        }
    }

    /// Computes a binary node.
    #[inline(always)]
    pub fn binary(&self, op: Binary, a: Side<T>, b: Side<T>, out: &mut [T]) {
        if !T::binary(op, a, b, out) {
            self.divided_by_zero.store(true, Relaxed);
        }
    }
}

/// One thread's registers, and each node's value in the current tile.
pub struct Evaluator<'a, T> {
    launch: &'a Launch<T>,
    values: SmallVec<[Side<'a, T>; 16]>,
    /// The nodes that differ from tile to tile. The others are worked out once.
    varying: SmallVec<[usize; 16]>,
    registers: Vec<CacheLine>,
    length: usize,
    _flush: Option<FlushDenormals>,
}

/// Registers after the program's own: one for a uniform output spread over a tile, and two for int64 positions.
const SPARE_REGISTERS: usize = 3;

impl<'a, T: Lane> Evaluator<'a, T> {
    /// One more than a tile needs, so that the registers spread over the cache's sets.
    const REGISTER_LINES: usize = T::TILE * size_of::<T>() / size_of::<CacheLine>() + 1;

    #[inline]
    pub fn new(launch: &'a Launch<T>) -> Self {
        let mut registers = REGISTERS.take();
        let needed = (launch.map.program.register_count + SPARE_REGISTERS) * Self::REGISTER_LINES;
        if registers.len() < needed {
            registers.resize(needed, CacheLine([0; 64]));
        }
        let _flush = launch.map.flush_denormals.then(FlushDenormals::begin);
        Evaluator { launch, values: SmallVec::new(), varying: SmallVec::new(), registers, length: 0, _flush }
    }

    /// Computes steps `start..start + length`. If `target` is given, the last node's tile may be written there.
    ///
    /// # Safety
    /// `target` must have room for `length` values, and be neither read by the program nor used by another thread.
    #[inline]
    pub unsafe fn evaluate(&mut self, start: usize, length: usize, target: Option<*mut T>) {
        assert!(length <= T::TILE);
        self.length = length;
        let (program, is_first) = (self.launch.map.program, self.values.is_empty());
        let turns = if is_first { program.nodes.len() } else { self.varying.len() };
        // Memory would stand idle during a long program, so each node first asks for a share of the next tile.
        let ahead = if !self.launch.streams.is_empty() && turns > self.launch.walk.tracks.len() + 2 {
            length.div_ceil(turns)
        } else {
            0
        };
        for turn in 0..turns {
            if ahead > 0 {
                self.launch.prefetch(start + length + turn * ahead, ahead);
            }
            let number = if is_first { turn } else { self.varying[turn] };
            let value = self.launch.ready(number, start, length).unwrap_or_else(|| {
                let register = self.register(program.registers[number]);
                let out = target.filter(|_| number + 1 == program.nodes.len()).unwrap_or(register);
                // SAFETY: it holds `length` values, and a node's register is never that of a value still to be read.
                self.compute(&program.nodes[number], start, unsafe { std::slice::from_raw_parts_mut(out, length) })
            });
            if !is_first {
                self.values[number] = value;
                continue;
            }
            self.values.push(value);
            if self.varies(&program.nodes[number]) {
                self.varying.push(number);
            }
        }
    }

    #[inline]
    fn varies(&self, node: &Node<usize>) -> bool {
        let mut varies = match *node {
            Node::Input(index) => matches!(self.launch.sources[index], TileInput::Strided(..)),
            _ => matches!(node, Node::Position | Node::Random(_)),
        };
        node.map(|operand| varies |= self.varying.contains(operand));
        varies
    }

    /// An output's values in the current tile.
    #[inline]
    pub fn output(&mut self, index: usize) -> &[T] {
        match self.values[self.launch.map.program.outputs[index]] {
            Side::Tile(tile) => tile,
            Side::Uniform(value) => {
                let tile = self.spare(0);
                vectorized(
                    #[inline(always)]
                    || tile.fill(value),
                );
                tile
            }
        }
    }

    #[inline]
    fn compute(&mut self, node: &Node<usize>, start: usize, out: &'a mut [T]) -> Side<'a, T> {
        let Launch { map, walk, sources, .. } = self.launch;
        let mut single = [T::ZERO];
        match *node {
            Node::Input(index) => match sources[index] {
                TileInput::Strided(track, _) => walk.load(&walk.tracks[track], start, out),
                TileInput::Uniform(value) => return Side::Uniform(value),
            },
            Node::Constant(_) => unreachable!("a constant is always ready"),
            Node::Position => each(self.positions::<i64>(start), out, T::from_i64),
            Node::Random(draw) => {
                let stream = map.stream.expect("a random program is launched with a stream");
                let first = u64::from(draw) << 56;
                // The generator works on 32-bit words, and wider positions would halve its vectors.
                if walk.size() <= i32::MAX as usize {
                    each(
                        self.positions(start),
                        out,
                        #[inline(always)]
                        move |at: i32| T::random(stream, first | u64::from(at as u32)),
                    );
                } else {
                    out.iter_mut()
                        .zip(self.positions::<i64>(start))
                        .for_each(|(out, &at)| *out = T::random(stream, first | at as u64));
                }
            }
            Node::Unary(op, x) => match self.values[x] {
                Side::Tile(x) => T::unary(op, x, out),
                Side::Uniform(x) => {
                    T::unary(op, &[x], &mut single);
                    return Side::Uniform(single[0]);
                }
            },
            Node::Binary(op, a, b) => {
                let (a, b) = (self.values[a], self.values[b]);
                let uniform = matches!((a, b), (Side::Uniform(_), Side::Uniform(_)));
                self.launch.binary(op, a, b, if uniform { &mut single } else { out });
                if uniform {
                    return Side::Uniform(single[0]);
                }
            }
            Node::Select(condition, a, b) => match self.values[condition] {
                Side::Tile(condition) => choose(condition, self.values[a], self.values[b], out),
                Side::Uniform(condition) => match self.values[if condition != T::ZERO { a } else { b }] {
                    Side::Uniform(value) => return Side::Uniform(value),
                    Side::Tile(tile) => out.copy_from_slice(tile),
                },
            },
        }
        Side::Tile(out)
    }

    #[inline]
    fn register<E>(&mut self, number: usize) -> *mut E {
        assert!((number + 1) * Self::REGISTER_LINES <= self.registers.len());
        self.registers.as_mut_ptr().wrapping_add(number * Self::REGISTER_LINES).cast()
    }

    fn spare<E>(&mut self, number: usize) -> &'a mut [E] {
        let pointer = self.register(self.launch.map.program.register_count + number);
        assert!(size_of::<E>() <= size_of::<T>() * (SPARE_REGISTERS - number));
        // SAFETY: the registers from there on hold such a tile, and a spare one is in use for one node at a time.
        unsafe { std::slice::from_raw_parts_mut(pointer, self.length) }
    }

    /// The row-major position of each step in the tile: its offset in a contiguous layout.
    fn positions<P: Lane>(&mut self, start: usize) -> &'a [P] {
        let (walk, positions) = (&self.launch.walk, self.spare::<P>(1));
        let track: &Strided = &walk.tracks[walk.tracks.len() - 1];
        let stride = P::from_i64(track.inner_stride() as i64);
        walk.for_runs([track], start, positions.len(), |[offset], done, run| {
            let (row, mut position) = (&mut positions[done..done + run], P::from_i64(offset as i64));
            vectorized(
                #[inline(always)]
                move || {
                    for slot in row {
                        (*slot, position) = (position, position.plus(stride));
                    }
                },
            );
        });
        positions
    }
}

impl<T> Drop for Evaluator<'_, T> {
    fn drop(&mut self) {
        REGISTERS.set(std::mem::take(&mut self.registers));
    }
}

fn choose<T: Lane>(condition: &[T], a: Side<T>, b: Side<T>, out: &mut [T]) {
    // A choice between two values is a vector instruction, where one between two loads would be a branch.
    let pick = |condition: T, a: T, b: T| std::hint::select_unpredictable(condition != T::ZERO, a, b);
    match (a, b) {
        (Side::Uniform(a), b) => each_pair(Side::Tile(condition), b, out, move |condition, b| pick(condition, a, b)),
        (a, Side::Uniform(b)) => each_pair(Side::Tile(condition), a, out, move |condition, a| pick(condition, a, b)),
        (Side::Tile(a), Side::Tile(b)) => vectorized(
            #[inline(always)]
            move || {
                for (((out, &condition), &a), &b) in out.iter_mut().zip(condition).zip(a).zip(b) {
                    *out = pick(condition, a, b);
                }
            },
        ),
    }
}
