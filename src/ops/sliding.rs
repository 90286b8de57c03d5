//! The windows along a dim as a view, and adding windows back into place. Each is the other's gradient.

use super::prelude::*;
use super::transfer::widened;
use super::view::narrowed;
use crate::autograd::add_into;
use crate::tensor::layout::checked_size;

#[derive(Clone, Copy)]
pub struct Slide {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
}

impl Slide {
    fn layout(self, layout: &Layout, dim: usize) -> Layout {
        let span = (self.size * self.dilation + 1).saturating_sub(self.dilation);
        let mut windows = layout.slice(dim, 0, (layout.shape[dim] - span) / self.stride + 1, self.stride as isize);
        windows.shape.push(self.size);
        windows.strides.push(layout.strides[dim] * if self.size > 1 { self.dilation as isize } else { 1 });
        windows
    }

    /// `dim` counts the window's places, of which there must be one at least, and a new last dim its taps.
    /// Windows may share elements, so nothing may write to them.
    pub fn windows(self, x: &Tensor, dim: usize) -> Result<Tensor> {
        let layout = self.layout(x.layout(), dim);
        checked_size(&layout.shape)?;
        Ok(Record::new(&[Some(x)])
            .rule(x.view(layout), move |pass, _| self.overlap_add(pass.grad(), dim, pass.input_shape(0)[dim])))
    }

    /// Sums windows into a `dim` of `length`, which they must fit. They lie from its start.
    pub fn overlap_add(self, windows: &Tensor, dim: usize, length: usize) -> Result<Tensor> {
        widened(windows, |windows| {
            let taps = windows.dims() - 1;
            let order = windows.layout().memory_order().into_iter().filter(|&other| other != taps);
            let layout = Layout::dense(&resized(&windows.shape()[..taps], dim, length), order);
            let sum = Array::with_layout(layout, windows.dtype(), windows.device())?;
            store(Input::Scalar(Scalar::Int(0)), &sum)?;
            // One launch must not meet an element twice. It takes the taps within a stride, or else one window.
            let (places, apart) = (windows.shape()[dim], self.stride.div_ceil(self.dilation));
            let (along, count) = if self.size.div_ceil(apart) <= places { (taps, apart) } else { (dim, 1) };
            let (targets, total) = (self.layout(sum.layout(), dim).slice(dim, 0, places, 1), windows.shape()[along]);
            for first in (0..total).step_by(count).filter(|_| sum.size() > 0) {
                let band = |layout: &Layout| layout.slice(along, first, count.min(total - first), 1);
                add_into(&sum.view(band(&targets)), &windows.view(band(windows.layout())).into())?;
            }
            Ok(Record::new(&[Some(windows)]).rule(sum, move |pass, _| {
                let all = self.windows(pass.grad(), dim)?;
                Ok(if all.shape()[dim] == places { all } else { narrowed(&all, dim, 0, places) })
            }))
        })
    }
}
