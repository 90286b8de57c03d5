//! Visits the elements of several strided arrays together, in runs that are as long as their layouts allow.

use super::convert::{Block, convert};
use super::memory::address;
use crate::backend::Array;
use crate::tensor::{DType, Element, Layout, Shape, Strides};
use smallvec::SmallVec;

/// One array's part in a [`StridedLoop`].
pub struct Strided {
    pub address: usize,
    pub dtype: DType,
    strides: Strides,
    /// Whether its elements lie side by side in the order of the walk.
    dense: bool,
}

/// A shape whose dims are in the order of the visit, with neighbours merged where every track allows.
pub struct StridedLoop {
    shape: Shape,
    pub tracks: SmallVec<[Strided; 4]>,
}

/// Where a track starts, what it holds, and a layout that broadcasts to the walk's shape.
pub type Placement<'a> = (usize, DType, &'a Layout);

#[inline]
pub fn place(array: &Array) -> Placement<'_> {
    (address(array), array.dtype(), array.layout())
}

impl Strided {
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    #[inline(always)]
    pub fn inner_stride(&self) -> isize {
        self.strides[self.strides.len() - 1]
    }

    #[inline(always)]
    pub fn pointer<T>(&self, offset: isize) -> *mut T {
        (self.address as *mut T).wrapping_offset(offset)
    }

    /// The stride from one row of the innermost dim to the next.
    #[inline(always)]
    pub fn row_stride(&self) -> isize {
        self.strides.len().checked_sub(2).map_or(0, |dim| self.strides[dim])
    }

    /// Its two innermost dims, from `offset` on.
    #[inline(always)]
    pub fn block(&self, offset: isize) -> Block {
        let address = self.address.wrapping_add_signed(offset * self.dtype.bytes() as isize);
        Block { address, dtype: self.dtype, steps: [self.row_stride(), self.inner_stride()] }
    }

    pub fn is_dense(&self) -> bool {
        self.dense
    }

    /// Whether it is one element, broadcast everywhere.
    pub fn is_uniform(&self) -> bool {
        self.strides.iter().all(|&stride| stride == 0)
    }
}

impl StridedLoop {
    /// Visits the dims of `shape` that `order` lists, outermost first.
    pub fn new(shape: &[usize], order: &[usize], places: &[Placement]) -> StridedLoop {
        let track = |&(address, dtype, _): &Placement| Strided { address, dtype, strides: Strides::new(), dense: true };
        let mut walk = StridedLoop { shape: Shape::new(), tracks: places.iter().map(track).collect() };
        for &dim in order.iter().filter(|&&dim| shape[dim] != 1) {
            let strides = places.iter().map(|(_, _, layout)| layout.broadcast_stride(dim, shape.len()));
            let continues = |(track, stride): (&Strided, isize)| track.inner_stride() == stride * shape[dim] as isize;
            let merges = !walk.shape.is_empty() && walk.tracks.iter().zip(strides.clone()).all(continues);
            let outer = if merges { walk.shape.pop() } else { None };
            walk.shape.push(outer.unwrap_or(1) * shape[dim]);
            for (track, stride) in walk.tracks.iter_mut().zip(strides) {
                track.dense &= track.strides.last().is_none_or(|&last| last == stride * shape[dim] as isize);
                track.strides.truncate(walk.shape.len() - 1);
                track.strides.push(stride);
            }
        }
        if walk.shape.is_empty() {
            walk.shape.push(1);
            walk.tracks.iter_mut().for_each(|track| track.strides.push(1));
        }
        walk.tracks.iter_mut().for_each(|track| track.dense &= track.inner_stride() == 1);
        walk
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn row_length(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// The dim that a track runs along in memory, if that is not the innermost one of the visit.
    pub fn crossing_dim(&self, track: &Strided) -> Option<usize> {
        let step = |dim: &usize| track.strides[*dim].unsigned_abs();
        let closest = (0..self.shape.len()).filter(|dim| step(dim) != 0).min_by_key(step)?;
        (step(&closest) < track.inner_stride().unsigned_abs()).then_some(closest)
    }

    pub fn permute(&mut self, order: &[usize]) {
        self.shape = order.iter().map(|&dim| self.shape[dim]).collect();
        for track in &mut self.tracks {
            (track.strides, track.dense) = (order.iter().map(|&dim| track.strides[dim]).collect(), false);
        }
    }

    /// Splits steps `start..start + length` into blocks of the two innermost dims: whole rows, or a part of one.
    /// `visit` gets each track's offset, the steps done so far, and the block's rows and their length.
    #[inline(always)]
    pub fn for_blocks<const N: usize>(
        &self,
        tracks: [&Strided; N],
        start: usize,
        length: usize,
        mut visit: impl FnMut([isize; N], usize, [usize; 2]),
    ) {
        let (shape, strides) = (&self.shape[..], tracks.map(|track| &track.strides[..]));
        let last = shape.len() - 1;
        let mut index = Shape::from_slice(shape);
        let (index, mut offsets, mut rest) = (&mut index[..], [0; N], start);
        let advance = |offsets: &mut [isize; N], dim: usize, steps: isize| {
            (0..N).for_each(|track| offsets[track] += steps * strides[track][dim]);
        };
        for dim in (0..=last).rev() {
            (index[dim], rest) = if rest < shape[dim] { (rest, 0) } else { (rest % shape[dim], rest / shape[dim]) };
            advance(&mut offsets, dim, index[dim] as isize);
        }
        let mut done = 0;
        while done < length {
            let run = (shape[last] - index[last]).min(length - done);
            let takes_rows = last > 0 && run == shape[last];
            let rows = if takes_rows { (shape[last - 1] - index[last - 1]).min((length - done) / run) } else { 1 };
            visit(offsets, done, [rows, run]);
            done += rows * run;
            let (mut dim, mut steps) = if takes_rows { (last - 1, rows) } else { (last, run) };
            while dim > 0 && index[dim] + steps == shape[dim] {
                advance(&mut offsets, dim, -(index[dim] as isize));
                index[dim] = 0;
                (dim, steps) = (dim - 1, 1);
            }
            index[dim] += steps;
            advance(&mut offsets, dim, steps as isize);
        }
    }

    /// Like [`StridedLoop::for_blocks`], a row at a time.
    #[inline(always)]
    pub fn for_runs<const N: usize>(
        &self,
        tracks: [&Strided; N],
        start: usize,
        length: usize,
        mut visit: impl FnMut([isize; N], usize, usize),
    ) {
        let strides = tracks.map(Strided::row_stride);
        self.for_blocks(
            tracks,
            start,
            length,
            #[inline(always)]
            |offsets, done, [rows, run]| {
                for row in 0..rows {
                    visit(std::array::from_fn(|i| offsets[i] + row as isize * strides[i]), done + row * run, run);
                }
            },
        );
    }

    /// Where steps `start..start + length` of a track lie, if they are values of type `T` side by side.
    #[inline(always)]
    pub fn in_place<T: Element>(&self, track: &Strided, start: usize, length: usize) -> Option<*mut T> {
        if track.dtype != T::DTYPE || track.inner_stride() != 1 {
            return None;
        }
        if track.dense {
            return Some(track.pointer(start as isize));
        }
        self.is_in_one_row(start, length).then(|| track.pointer(self.offset(track, start)))
    }

    #[inline(always)]
    pub fn is_in_one_row(&self, start: usize, length: usize) -> bool {
        start % self.row_length() + length <= self.row_length()
    }

    /// Where step `start` of a track lies.
    #[inline(always)]
    pub fn offset(&self, track: &Strided, start: usize) -> isize {
        let inner = self.shape[1..].iter().zip(&track.strides[1..]).rev();
        let (rest, offset) = inner
            .fold((start, 0), |(rest, offset), (size, stride)| (rest / size, offset + (rest % size) as isize * stride));
        offset + rest as isize * track.strides[0]
    }

    /// How many steps are worth as much as `elements` adjacent ones. A short row costs a cache line all the same.
    #[inline]
    pub fn grain(&self, elements: usize) -> usize {
        elements * self.row_length().clamp(4, 16) / 16
    }

    /// Fills `values` from a track, converting, from step `start` on.
    pub fn load<T: Element>(&self, track: &Strided, start: usize, values: &mut [T]) {
        self.pair_blocks(track, start, values.as_mut_ptr(), values.len(), |stored, values, shape| {
            // SAFETY: the blocks are the track's own elements, and a part of `values`.
            unsafe { convert(stored, values, shape) }
        });
    }

    /// Writes `values` to a track, converting, from step `start` on.
    ///
    /// # Safety
    /// No other thread may touch these elements meanwhile.
    pub unsafe fn store<T: Element>(&self, track: &Strided, start: usize, values: &[T]) {
        self.pair_blocks(track, start, values.as_ptr(), values.len(), |stored, values, shape| {
            // SAFETY: as in `load`, and the caller has these elements to itself.
            unsafe { convert(values, stored, shape) }
        });
    }

    /// Calls `visit` with each block of a track, and the matching block of `length` adjacent values.
    #[inline(always)]
    fn pair_blocks<T: Element>(
        &self,
        track: &Strided,
        start: usize,
        values: *const T,
        length: usize,
        visit: impl Fn(Block, Block, [usize; 2]),
    ) {
        assert!(start + length <= self.size());
        if track.dense || length == 1 {
            let offset = if track.dense { start as isize } else { self.offset(track, start) };
            return visit(track.block(offset), Block::row_major(values, length), [1, length]);
        }
        self.for_blocks([track], start, length, |[offset], done, shape| {
            visit(track.block(offset), Block::row_major(values.wrapping_add(done), shape[1]), shape);
        });
    }
}
