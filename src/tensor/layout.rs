//! Where each element of a tensor lies in its storage. Views change only this.

use crate::error::Result;
use smallvec::{SmallVec, smallvec};

const INLINE_DIMS: usize = 4;
pub type Shape = SmallVec<[usize; INLINE_DIMS]>;
pub type Strides = SmallVec<[isize; INLINE_DIMS]>;

pub const MAX_DIMS: usize = 64;
/// Counts stay exact as JS numbers, and byte offsets cannot overflow.
const MAX_ELEMENTS: usize = 1 << 53;

/// Element `[i, j]` lies at `offset + i * strides[0] + j * strides[1]`, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: usize,
}

/// The number of elements in `shape`, or an error if it is beyond any tensor.
#[inline]
pub fn checked_size(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_DIMS, "a tensor can have at most {MAX_DIMS} dims, got {}", shape.len());
    let bound = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    ensure!(bound <= MAX_ELEMENTS, "shape {shape:?} is too large for any memory: the limit is 2^53 elements");
    Ok(shape.iter().product())
}

pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "shapes must match or broadcast, got {a:?} and {b:?}");
        if *size == 1 {
            *size = other;
        }
    }
    Ok(shape)
}

#[inline]
pub fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(&a, &b)| a == b || a == 1)
}

impl Layout {
    #[inline(always)]
    pub fn contiguous(shape: &[usize]) -> Layout {
        let dims = shape.len();
        if dims > INLINE_DIMS {
            return Self::dense(shape, 0..dims);
        }
        // Every op makes a layout. Fixed-size arrays stay in registers, where filling vectors would not.
        let sizes: [usize; INLINE_DIMS] = std::array::from_fn(|dim| shape.get(dim).copied().unwrap_or(1));
        let strides = std::array::from_fn(|dim| {
            sizes[dim + 1..].iter().fold(1isize, |step, &size| step.wrapping_mul(size.max(1) as isize))
        });
        Layout {
            shape: Shape::from_buf_and_len(sizes, dims),
            strides: Strides::from_buf_and_len(strides, dims),
            offset: 0,
        }
    }

    /// A layout without gaps whose dims lie in memory in `order`, outermost first.
    #[inline]
    pub fn dense(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut step = 1isize;
        for dim in order.rev() {
            strides[dim] = step;
            // A shape that wraps here is refused when it is allocated.
            step = step.wrapping_mul(shape[dim].max(1) as isize);
        }
        Layout { shape: shape.iter().copied().collect(), strides, offset: 0 }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.is_dense_in(0..self.shape.len())
    }

    /// Whether the elements fill one block of memory, in any order of dims.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_dense_in(self.memory_order().into_iter())
    }

    #[inline]
    fn is_dense_in(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let (shape, strides) = (&self.shape[..], &self.strides[..]);
        let mut step = 1;
        for dim in order.rev() {
            if shape[dim] != 1 && strides[dim] != step {
                return shape.contains(&0);
            }
            step *= shape[dim] as isize;
        }
        true
    }

    /// The dims from the outermost in memory to the innermost. Broadcast dims keep their places.
    pub fn memory_order(&self) -> Shape {
        let mut order: Shape = (0..self.shape.len()).collect();
        if self.strides.is_sorted_by(|outer, inner| outer.abs() >= inner.abs()) {
            return order;
        }
        let places: Shape = order.iter().copied().filter(|&d| self.shape[d] > 1 && self.strides[d] != 0).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&dim| -self.strides[dim].abs());
        for (place, dim) in places.into_iter().zip(sorted) {
            order[place] = dim;
        }
        order
    }

    /// The places from its first element in memory to its last.
    pub fn span(&self) -> std::ops::Range<usize> {
        if self.size() == 0 {
            return 0..0;
        }
        let reaches = || self.shape.iter().zip(&self.strides).map(|(&size, &stride)| (size as isize - 1) * stride);
        let [back, on] = [isize::min, isize::max].map(|pick| reaches().map(|reach| pick(reach, 0)).sum());
        self.offset.wrapping_add_signed(back)..self.offset.wrapping_add_signed(on) + 1
    }

    /// Whether two elements may share a place, as in a broadcast or in sliding windows.
    pub fn overlaps_itself(&self) -> bool {
        if self.is_contiguous() {
            return false;
        }
        let dims = self.shape.iter().zip(&self.strides).filter(|(size, _)| **size > 1);
        let mut steps: SmallVec<[_; INLINE_DIMS]> = dims.map(|(&size, stride)| (stride.unsigned_abs(), size)).collect();
        steps.sort_unstable();
        // Each dim must step past all that the shorter steps reach.
        steps.iter().try_fold(0, |reach, &(step, size)| (step > reach).then(|| reach + step * (size - 1))).is_none()
    }

    /// The stride along `dim` of a result with `dims` dims that this layout is broadcast to.
    #[inline]
    pub fn broadcast_stride(&self, dim: usize, dims: usize) -> isize {
        match (dim + self.shape.len()).checked_sub(dims) {
            Some(own) if self.shape[own] != 1 => self.strides[own],
            _ => 0,
        }
    }

    /// `shape` must be one that this layout [`broadcasts_to`].
    pub fn expand(&self, shape: &[usize]) -> Layout {
        let strides = (0..shape.len()).map(|dim| self.broadcast_stride(dim, shape.len())).collect();
        Layout { shape: shape.into(), strides, offset: self.offset }
    }

    pub fn permute(&self, order: &[usize]) -> Layout {
        Layout {
            shape: order.iter().map(|&dim| self.shape[dim]).collect(),
            strides: order.iter().map(|&dim| self.strides[dim]).collect(),
            offset: self.offset,
        }
    }

    pub fn transpose(&self, a: usize, b: usize) -> Layout {
        let mut view = self.clone();
        view.shape.swap(a, b);
        view.strides.swap(a, b);
        view
    }

    /// `length` elements along `dim`, `step` apart, from `start`. All must lie inside the dim.
    pub fn slice(&self, dim: usize, start: usize, length: usize, step: isize) -> Layout {
        let mut view = self.clone();
        view.shape[dim] = length;
        if view.size() > 0 {
            view.offset = self.offset.wrapping_add_signed(start as isize * self.strides[dim]);
        }
        if length > 1 {
            view.strides[dim] *= step;
        }
        view
    }

    /// The lines along `dim`, turned to lie along the last dim, without those that a broadcast repeats.
    pub fn distinct_lines(&self, dim: usize) -> Layout {
        let repeated = (0..self.shape.len()).filter(|&other| other != dim && self.strides[other] == 0);
        repeated.fold(self.clone(), |layout, other| layout.slice(other, 0, 1, 1)).transpose(dim, self.shape.len() - 1)
    }

    pub fn select(&self, dim: usize, index: usize) -> Layout {
        let mut view = self.slice(dim, index, 1, 1);
        view.shape.remove(dim);
        view.strides.remove(dim);
        view
    }

    /// The same elements under `shape`, which must hold as many, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let mut view = Layout { offset: self.offset, ..Layout::contiguous(shape) };
        if self.is_contiguous() {
            return Some(view);
        }
        // From the inside out, each new dim takes its elements from a run of evenly spaced old ones.
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        let (mut left, mut stride) = (1, 1);
        for (dim, &size) in shape.iter().enumerate().rev() {
            while left % size != 0 {
                let (&outer_size, &outer_stride) = old.next()?;
                if left == 1 {
                    stride = outer_stride;
                } else if outer_stride != stride * left as isize {
                    return None;
                }
                left *= outer_size;
            }
            view.strides[dim] = stride;
            left /= size;
            stride *= size as isize;
        }
        Some(view)
    }
}
