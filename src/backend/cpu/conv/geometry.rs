//! Which pixels meet which taps of the filter.
//!
//! Padding is never stored or multiplied. Instead each axis is cut into [`Span`]s, whose pixels all use the same taps:
//! for a padded 3 by 3 window, the first pixel, the middle ones and the last.

use crate::backend::cpu::matmul::matrix::{blocks, even_size};
use crate::backend::cpu::memory::Pointer;
use crate::backend::{Array, Window};
use std::ops::Range;

/// `count` evenly spaced positions.
#[derive(Clone, Copy)]
pub struct Steps {
    pub first: isize,
    pub step: isize,
    pub count: usize,
}

impl Steps {
    fn upto(count: usize) -> Steps {
        Steps { first: 0, step: 1, count }
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> isize {
        self.first + index as isize * self.step
    }

    fn part(self, range: &Range<usize>) -> Steps {
        Steps { first: self.at(range.start), step: self.step, count: range.len() }
    }

    /// The indices of the positions that lie in `range`, for a positive step.
    fn inside(self, range: &Range<usize>) -> Range<usize> {
        let index = |at: usize| ((at as isize - self.first).max(0) as usize).div_ceil(self.step as usize);
        let indices = index(range.start)..index(range.end).min(self.count);
        if indices.is_empty() { 0..0 } else { indices }
    }
}

/// Along one axis, target number `i` meets tap number `t` at source position `sources.at(i) + t * reach`.
#[derive(Clone, Copy)]
pub struct Span {
    pub targets: Steps,
    pub sources: Steps,
    pub taps: Steps,
    pub reach: isize,
}

impl Span {
    fn part(self, targets: &Range<usize>, taps: &Range<usize>) -> Span {
        let sources = Steps { first: self.sources.first + taps.start as isize * self.reach, ..self.sources };
        Span { targets: self.targets.part(targets), sources: sources.part(targets), taps: self.taps.part(taps), ..self }
    }

    /// Cuts it into spans that keep only the taps that fall inside a source of `length`.
    fn without_padding(self, length: usize) -> impl Iterator<Item = Span> {
        let window = move |i| Steps { first: self.sources.at(i), step: self.reach, count: self.taps.count };
        let mut targets = (0..self.targets.count).map(move |i| (i, window(i).inside(&(0..length)))).peekable();
        std::iter::from_fn(move || {
            let (first, taps) = targets.next()?;
            let alike = std::iter::from_fn(|| targets.next_if(|(_, next)| *next == taps)).count();
            Some(self.part(&(first..first + alike + 1), &taps))
        })
    }
}

/// The spans down and across the target of a convolution.
pub struct Geometry {
    axes: [Vec<Span>; 2],
    window_width: isize,
}

impl Geometry {
    /// Output `o` reads input `o * stride - padding + tap * dilation`.
    pub fn forward(window: &Window, x: Images, y: Images) -> Geometry {
        let axes = [0, 1].map(|axis| {
            let (targets, taps) = (Steps::upto(y.size[axis]), Steps::upto(window.size[axis]));
            let sources =
                Steps { first: -(window.padding[axis] as isize), step: window.stride[axis] as isize, ..targets };
            let span = Span { targets, sources, taps, reach: window.dilation[axis] as isize };
            span.without_padding(x.size[axis]).collect()
        });
        Geometry { axes, window_width: window.size[1] as isize }
    }

    /// The same relation, solved for `o`. Inputs a stride apart meet the same taps, at neighbouring outputs.
    pub fn backward(window: &Window, dy: Images, dx: Images) -> Geometry {
        let axes = [0, 1].map(|axis| {
            let (stride, dilation) = (window.stride[axis] as isize, window.dilation[axis] as isize);
            let phase = |first: isize| {
                let targets = Steps { first, step: stride, count: dx.size[axis] };
                let targets = targets.part(&targets.inside(&(0..dx.size[axis])));
                let distance = |tap: isize| first + window.padding[axis] as isize - tap * dilation;
                let met: Vec<_> =
                    (0..window.size[axis] as isize).rev().filter(|&t| distance(t) % stride == 0).collect();
                let period = if let [last, before, ..] = met[..] { last - before } else { stride };
                let taps = Steps { first: met.first().copied().unwrap_or(0), step: -period, count: met.len() };
                let sources = Steps { first: distance(taps.first) / stride, step: 1, count: targets.count };
                let reach = if taps.count > 1 { period * dilation / stride } else { 1 };
                Span { targets, sources, taps, reach }.without_padding(dy.size[axis])
            };
            (0..stride.min(dx.size[axis] as isize)).flat_map(phase).collect()
        });
        Geometry { axes, window_width: window.size[1] as isize }
    }

    /// The most taps that any one pixel meets.
    pub fn most_taps(&self) -> usize {
        self.axes.iter().map(|spans| spans.iter().map(|span| span.taps.count).max().unwrap_or(0)).product()
    }

    /// Covers a region with patches.
    pub fn patches<'a>(&'a self, region: &'a Region) -> impl Iterator<Item = Patch> + 'a {
        let spans = move |axis: usize, range: &'a Range<usize>| {
            let clipped =
                self.axes[axis].iter().map(|span| span.part(&span.targets.inside(range), &(0..span.taps.count)));
            clipped.filter(|span| span.targets.count > 0)
        };
        spans(0, &region.rows).flat_map(move |down| {
            let patch =
                move |across| Patch { images: region.images.clone(), down, across, window_width: self.window_width };
            spans(1, &region.columns).map(patch)
        })
    }
}

/// Target pixels that all use the same taps.
pub struct Patch {
    images: Range<usize>,
    down: Span,
    pub across: Span,
    window_width: isize,
}

impl Patch {
    /// Calls `visit` for each row, with the offsets of its first pixel in `source`, at the first tap, and in `target`.
    #[inline(always)]
    pub fn for_rows(&self, source: Images, target: Images, mut visit: impl FnMut(isize, isize)) {
        let (down, across) = (self.down, self.across);
        for image in self.images.clone() {
            for row in 0..down.targets.count {
                let from = source.offset(image, down.sources.at(row), across.sources.first);
                visit(from, target.offset(image, down.targets.at(row), across.targets.first));
            }
        }
    }

    /// Calls `visit` with each tap's offset from the first in `source`, and its row-major place in the window.
    /// It takes the taps of a row `together` at a time.
    #[inline(always)]
    pub fn for_taps(&self, source: Images, together: usize, mut visit: impl FnMut(isize, usize)) {
        let (down, across) = (self.down, self.across);
        for i in 0..down.taps.count {
            for j in (0..across.taps.count).step_by(together) {
                let offset = source.offset(0, i as isize * down.reach, j as isize * across.reach);
                visit(offset, (down.taps.at(i) * self.window_width + across.taps.at(j)) as usize);
            }
        }
    }
}

/// A contiguous `[count, height, width, channels]` array.
#[derive(Clone, Copy)]
pub struct Images {
    pub start: Pointer<f32>,
    pub count: usize,
    pub size: [usize; 2],
    pub channels: usize,
}

/// Pixels that lie side by side in memory: whole images, whole rows of one image, or part of one row.
pub struct Region {
    pub images: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Region {
    pub fn pixels(&self) -> usize {
        self.images.len() * self.rows.len() * self.columns.len()
    }
}

impl Images {
    pub fn of(array: &Array) -> Images {
        let &[count, height, width, channels] = array.shape() else { unreachable!("images have four dims") };
        assert!(array.layout().is_contiguous());
        Images { start: Pointer::of(array), count, size: [height, width], channels }
    }

    pub fn pixels(&self) -> usize {
        self.count * self.size[0] * self.size[1]
    }

    #[inline(always)]
    pub fn offset(&self, image: usize, row: isize, column: isize) -> isize {
        (((image * self.size[0]) as isize + row) * self.size[1] as isize + column) * self.channels as isize
    }

    /// Covers the images with regions of at most `pixels`.
    pub fn regions(&self, pixels: usize) -> Vec<Region> {
        let [height, width] = self.size;
        let cut = |length: usize, each: usize| blocks(0..length, even_size(length, (pixels / each).max(1)));
        let mut regions = Vec::new();
        for images in cut(self.count, height * width) {
            for rows in cut(height, width) {
                regions.extend(cut(width, 1).map(|columns| Region {
                    images: images.clone(),
                    rows: rows.clone(),
                    columns,
                }));
            }
        }
        regions
    }
}
