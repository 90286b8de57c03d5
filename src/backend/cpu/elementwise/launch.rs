//! A program bound to its operands: what the threads of one Map or Reduce share.

use super::lane::{Lane, Side};
use crate::backend::cpu::matmul::prefetch::prefetch;
use crate::backend::cpu::walk::{Placement, StridedLoop, place};
use crate::backend::{Array, Input, Map};
use crate::error::Result;
use crate::expr::{Binary, Node};
use crate::tensor::{DType, Element, Layout};
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Rows from this length on are taken one at a time and read where they lie. Shorter ones are gathered into tiles.
pub const LONG_ROW: usize = 128;

/// A launch over this many elements is likely to find them in main memory.
const UNCACHED: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum TileInput<T> {
    Uniform(T),
    /// A track, and whether it holds bools.
    Strided(usize, bool),
}

pub struct Launch<T> {
    pub map: Map,
    /// Its tracks are the outputs, then the array inputs, then the positions if the program reads them.
    pub walk: StridedLoop,
    pub sources: SmallVec<[TileInput<T>; 8]>,
    /// The address and element size of each operand that streams through memory, if they are too large for the cache.
    pub streams: SmallVec<[(usize, usize); 6]>,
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
    pub fn prefetch(&self, start: usize, length: usize) {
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
