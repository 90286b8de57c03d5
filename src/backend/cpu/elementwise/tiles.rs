//! Interprets a program over one tile of elements at a time.
//!
//! Each node is a vector loop over a tile, so the cost of interpreting is shared by hundreds of elements,
//! and what lies between two nodes never leaves the first-level cache.

use super::lane::{Lane, Side, each, each_pair};
use crate::backend::cpu::simd::{FlushDenormals, vectorized};
use crate::backend::cpu::walk::{Placement, Strided, StridedLoop, place};
use crate::backend::{Array, Input, Map};
use crate::error::Result;
use crate::expr::Node;
use crate::tensor::{DType, Layout};
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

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
    Strided(usize),
}

/// A program bound to its operands: what the threads of one launch share.
pub struct Launch<T> {
    map: Map,
    /// Its tracks are the outputs, then the array inputs, then the positions if the program reads them.
    pub walk: StridedLoop,
    sources: SmallVec<[TileInput<T>; 8]>,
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
                    TileInput::Strided(places.len() - 1)
                }
                Input::Scalar(scalar) => TileInput::Uniform(scalar.to()),
                Input::Absent => TileInput::Uniform(T::ZERO),
            });
        }
        places.extend(positions.iter().map(|layout| (0, DType::I64, layout)));
        let walk = StridedLoop::new(shape, order, &places);
        for source in &mut sources {
            if let TileInput::Strided(track) = *source
                && walk.tracks[track].is_uniform()
                && walk.size() > 0
            {
                let mut value = [T::ZERO];
                walk.load(&walk.tracks[track], 0, &mut value);
                *source = TileInput::Uniform(value[0]);
            }
        }
        Launch { map, walk, sources, divided_by_zero: AtomicBool::new(false) }
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(!self.divided_by_zero.load(Relaxed), "integer division needs a divisor other than 0, got 0");
        Ok(())
    }

    /// How many of the steps `start..end` to take as one tile. Tiles end with long rows, so as to read them in place.
    #[inline]
    pub fn tile_length(&self, start: usize, end: usize) -> usize {
        let (length, row) = (T::TILE.min(end - start), self.walk.row_length());
        if row >= T::TILE / 4 { length.min(row - start % row) } else { length }
    }
}

#[derive(Clone, Copy)]
enum Value<T> {
    /// The same in every tile, so worked out once.
    Uniform(T),
    Tile(*const T),
}

/// One thread's registers, and each node's value in the current tile.
pub struct Evaluator<'a, T> {
    launch: &'a Launch<T>,
    values: SmallVec<[Value<T>; 16]>,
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
        Evaluator { launch, values: SmallVec::new(), registers, length: 0, _flush }
    }

    /// Computes steps `start..start + length`. If `target` is given, the last node's tile may be written there.
    ///
    /// # Safety
    /// `target` must have room for `length` values, and be neither read by the program nor used by another thread.
    #[inline]
    pub unsafe fn evaluate(&mut self, start: usize, length: usize, target: Option<*mut T>) {
        assert!(length <= T::TILE);
        self.length = length;
        let program = self.launch.map.program;
        for (number, node) in program.nodes.iter().enumerate() {
            if let Some(Value::Uniform(_)) = self.values.get(number) {
                continue;
            }
            let register = self.register(program.registers[number]);
            let out = target.filter(|_| number + 1 == program.nodes.len()).unwrap_or(register);
            // SAFETY: it holds `length` values, and a node's register is never that of a value still to be read.
            let value = self.compute(node, start, unsafe { std::slice::from_raw_parts_mut(out, length) });
            match self.values.get_mut(number) {
                Some(old) => *old = value,
                None => self.values.push(value),
            }
        }
    }

    /// An output's values in the current tile.
    #[inline]
    pub fn output(&mut self, index: usize) -> &[T] {
        match self.side(self.launch.map.program.outputs[index]) {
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
    fn compute(&mut self, node: &Node<usize>, start: usize, out: &mut [T]) -> Value<T> {
        let Launch { map, walk, sources, divided_by_zero } = self.launch;
        let mut single = [T::ZERO];
        match *node {
            Node::Constant(bits) => return Value::Uniform(T::from_f64(f64::from_bits(bits))),
            Node::Input(index) => match sources[index] {
                TileInput::Uniform(value) => return Value::Uniform(value),
                TileInput::Strided(track) => match walk.in_place(&walk.tracks[track], start, out.len()) {
                    Some(pointer) => return Value::Tile(pointer),
                    None => walk.load(&walk.tracks[track], start, out),
                },
            },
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
            Node::Unary(op, x) => match self.side(x) {
                Side::Tile(x) => T::unary(op, x, out),
                Side::Uniform(x) => {
                    T::unary(op, &[x], &mut single);
                    return Value::Uniform(single[0]);
                }
            },
            Node::Binary(op, a, b) => {
                let (a, b) = (self.side(a), self.side(b));
                let uniform = matches!((a, b), (Side::Uniform(_), Side::Uniform(_)));
                if !T::binary(op, a, b, if uniform { &mut single } else { out }) {
                    divided_by_zero.store(true, Relaxed);
                }
                if uniform {
                    return Value::Uniform(single[0]);
                }
            }
            Node::Select(condition, a, b) => match self.side(condition) {
                Side::Tile(condition) => choose(condition, self.side(a), self.side(b), out),
                Side::Uniform(condition) => match self.side(if condition != T::ZERO { a } else { b }) {
                    Side::Uniform(value) => return Value::Uniform(value),
                    Side::Tile(tile) => out.copy_from_slice(tile),
                },
            },
        }
        Value::Tile(out.as_ptr())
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

    #[inline]
    fn side(&self, node: usize) -> Side<'a, T> {
        match self.values[node] {
            Value::Uniform(value) => Side::Uniform(value),
            // SAFETY: the node was computed for this tile, and its register is kept until its last reader is done.
            Value::Tile(pointer) => Side::Tile(unsafe { std::slice::from_raw_parts(pointer, self.length) }),
        }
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
