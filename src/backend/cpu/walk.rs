//! Visits the elements of several strided arrays together, in runs that are as long as their layouts allow.

use super::memory::address;
use super::simd::vectorized;
use crate::backend::Array;
use crate::tensor::{DType, Element, Layout, Shape, Strides};
use crate::with_element;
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

    /// Splits steps `start..start + length` into runs along the innermost dim.
    /// `visit` gets each track's offset, the steps done so far, and the run's length.
    #[inline(always)]
    pub fn for_runs<const N: usize>(
        &self,
        tracks: [&Strided; N],
        start: usize,
        length: usize,
        mut visit: impl FnMut([isize; N], usize, usize),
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
            visit(offsets, done, run);
            done += run;
            let (mut dim, mut steps) = (last, run);
            while dim > 0 && index[dim] + steps == shape[dim] {
                advance(&mut offsets, dim, -(index[dim] as isize));
                index[dim] = 0;
                (dim, steps) = (dim - 1, 1);
            }
            index[dim] += steps;
            advance(&mut offsets, dim, steps as isize);
        }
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
        let mut found = None;
        if start % self.row_length() + length <= self.row_length() {
            self.for_runs([track], start, length, |[offset], _, _| found = Some(track.pointer(offset)));
        }
        found
    }

    /// Fills `values` from a track, converting, from step `start` on.
    pub fn load<T: Element>(&self, track: &Strided, start: usize, values: &mut [T]) {
        assert!(start + values.len() <= self.size());
        with_element!(track.dtype, Stored => self.transfer(track, start, values.len(), #[inline(always)] |at: *mut Stored, i| {
            // SAFETY: `transfer` only yields the track's own elements, and indices below the length it was given.
            unsafe { *values.get_unchecked_mut(i) = at.read().cast() }
        }));
    }

    /// Writes `values` to a track, converting, from step `start` on.
    ///
    /// # Safety
    /// No other thread may touch these elements meanwhile.
    pub unsafe fn store<T: Element>(&self, track: &Strided, start: usize, values: &[T]) {
        assert!(start + values.len() <= self.size());
        with_element!(track.dtype, Stored => self.transfer(track, start, values.len(), #[inline(always)] |at: *mut Stored, i| {
            // SAFETY: as in `load`, and the caller has these elements to itself.
            unsafe { at.write(values.get_unchecked(i).cast()) }
        }));
    }

    /// Calls `element` with each element's address and its index. Strides 0 and 1 get loops that vectorise.
    #[inline(always)]
    fn transfer<S>(&self, track: &Strided, start: usize, length: usize, mut element: impl FnMut(*mut S, usize)) {
        let stride = track.inner_stride();
        vectorized(
            #[inline(always)]
            move || {
                self.for_runs(
                    [track],
                    start,
                    length,
                    #[inline(always)]
                    |[offset], done, run| {
                        let first = track.pointer::<S>(offset);
                        match stride {
                            0 => (0..run).for_each(|i| element(first, done + i)),
                            1 => (0..run).for_each(|i| element(first.wrapping_add(i), done + i)),
                            _ => (0..run).for_each(|i| element(first.wrapping_offset(i as isize * stride), done + i)),
                        }
                    },
                )
            },
        )
    }
}
