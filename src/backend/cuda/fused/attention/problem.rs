//! One attention's operands, as kernels/fused/heads.cuh takes them.

use crate::backend::cuda::{Argument, Arguments, Define, Gpu, address, steps};
use crate::backend::{Array, Attention, Input};
use crate::error::Result;
use crate::tensor::DType;

/// The kernels' `Heads`, which are null for `None`.
pub struct Heads<'a>(pub Option<&'a Array>);

impl<'a> Heads<'a> {
    pub fn of(x: &'a Array) -> Self {
        Heads(Some(x))
    }
}

impl Argument for Heads<'_> {
    fn append_to(&self, arguments: &mut Arguments) {
        let Some(x) = self.0 else { return arguments.push([0usize; 7]) };
        arguments.push(x);
        arguments.push(&x.shape()[2..]);
        arguments.push(x.strides());
    }
}

/// The kernels' `AttentionParams`.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub options: Attention,
    pub qkv: [&'a Array; 3],
    pub mask: Option<&'a Array>,
    /// If k and v are a cache: each row's lane and end.
    pub places: Option<&'a Array>,
    pub window: usize,
    key: [u64; 2],
}

impl<'a> Problem<'a> {
    /// The inputs are q, k, v and the mask.
    pub fn new(gpu: &Gpu, options: &Attention, inputs: &[Input<'a>]) -> Self {
        let key = options.dropout.map_or([0; 2], |(_, stream)| gpu.key(stream));
        let (qkv, mask) = ([0, 1, 2].map(|index| inputs[index].array()), inputs[3].as_array());
        Problem { options: *options, qkv, mask, places: None, window: usize::MAX, key }
    }

    /// The same problem on other copies of q, k and v.
    pub fn on<'b>(&'b self, qkv: [&'b Array; 3]) -> Problem<'b> {
        Problem { qkv, ..*self }
    }

    /// Of the queries, and of the keys and values.
    pub fn dtypes(&self) -> [DType; 2] {
        [self.qkv[0].dtype(), self.qkv[1].dtype()]
    }

    /// The size of a head, if that of the values is the same.
    pub fn features(&self) -> Option<usize> {
        Some(self.qkv[0].shape()[3]).filter(|&features| features == self.qkv[2].shape()[3])
    }

    /// How many query heads share a key head.
    pub fn group(&self) -> usize {
        self.qkv[0].shape()[1] / self.qkv[1].shape()[1]
    }
}

impl Argument for Problem<'_> {
    fn append_to(&self, arguments: &mut Arguments) {
        let rate = self.options.dropout.map_or(0.0, |(rate, _)| rate);
        arguments.push(self.qkv.map(Heads::of));
        arguments.push(Heads(self.mask));
        arguments.push([self.qkv[0].shape()[1], self.group()]);
        arguments.push([self.options.causal, self.mask.is_some_and(|mask| mask.dtype() == DType::Bool)]);
        arguments.push([self.options.scale as f32, rate as f32]);
        arguments.push(self.key);
        arguments.push(self.places);
        // As good as no window, and far from overflowing.
        arguments.push(self.window.min(1 << 48));
    }
}

/// What backward reads beside the problem, and what it writes.
pub struct Backward<'a> {
    pub dy: &'a Array,
    /// The kernels' `Query` for each query.
    pub queries: &'a Array,
    pub gradients: [&'a Array; 3],
}

/// What heads.cuh and rows.cuh need defined. A pack is 16 bytes of 16-bit floats.
pub fn common_defines([queries, keys]: [DType; 2]) -> [(&'static str, Define); 3] {
    [("T", queries.into()), ("K", keys.into()), ("PACK", 8.into())]
}

/// Over the whole batch.
pub fn head_count(x: &Array) -> usize {
    x.shape()[0] * x.shape()[1]
}

/// Whether each row starts at a multiple of 16 bytes.
pub fn is_aligned(x: &Array) -> bool {
    let steps_well = |dim: usize| x.shape()[dim] == 1 || (x.strides()[dim] * x.dtype().bytes() as isize) % 16 == 0;
    address(x).is_multiple_of(16) && (0..3).all(steps_well)
}

/// `x`, or a copy of it whose rows are aligned. They must be a multiple of 16 bytes long.
pub fn aligned(x: &Array) -> Result<Array> {
    if is_aligned(x) {
        return Ok(x.clone());
    }
    let copy = Array::empty(x.shape(), x.dtype(), x.device())?;
    steps::store(x.into(), &copy).map(|()| copy)
}
