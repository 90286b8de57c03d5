//! Interprets a program over one tile of elements at a time.
//!
//! Each node is a vector loop over a tile, so the cost of interpreting is shared by hundreds of elements,
//! and what lies between two nodes never leaves the first-level cache.

use super::lane::{Lane, Side, each, each_pair};
use super::launch::{Launch, TileInput};
use crate::backend::cpu::simd::{FlushDenormals, vectorized};
use crate::backend::cpu::walk::Strided;
use crate::expr::Node;
use smallvec::SmallVec;
use std::cell::Cell;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    /// Room for a tile of each node.
    static REGISTERS: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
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
        if !is_first && self.varying.is_empty() {
            self.find_varying();
        }
        let turns = if is_first { program.nodes.len() } else { self.varying.len() };
        // Memory would stand idle during a long program, and the processor loses track of many streams that are read in
        // turns. So each node first asks for a share of the next tile.
        let (streams, is_long) = (self.launch.streams.len(), turns > self.launch.walk.tracks.len() + 2);
        let ahead = if (streams > 0 && is_long) || streams >= 4 { length.div_ceil(turns.max(1)) } else { 0 };
        for turn in 0..turns {
            if ahead > 0 {
                self.launch.prefetch(start + length + turn * ahead, ahead);
            }
            let number = if is_first { turn } else { self.varying[turn] };
            let value = match self.launch.ready(number, start, length) {
                Some(value) => value,
                None => {
                    let register = self.register(program.registers[number]);
                    let out = target.filter(|_| number + 1 == program.nodes.len()).unwrap_or(register);
                    // SAFETY: it holds `length` values, and a node's register is never that of a value still to be read.
                    self.compute(&program.nodes[number], start, unsafe { std::slice::from_raw_parts_mut(out, length) })
                }
            };
            if is_first { self.values.push(value) } else { self.values[number] = value }
        }
    }

    /// It waits for a second tile, which a small launch never has.
    fn find_varying(&mut self) {
        let mut varies = SmallVec::<[bool; 64]>::new();
        for node in &self.launch.map.program.nodes {
            varies.push(match node.map(|&operand| varies[operand]) {
                Node::Input(index) => matches!(self.launch.sources[index], TileInput::Strided(..)),
                Node::Constant(_) => false,
                Node::Position | Node::Random(_) => true,
                Node::Unary(_, x) => x,
                Node::Binary(_, a, b) => a || b,
                Node::Select(condition, a, b) => condition || a || b,
            });
        }
        self.varying.extend((0..varies.len()).filter(|&node| varies[node]));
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

    #[inline(always)]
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
