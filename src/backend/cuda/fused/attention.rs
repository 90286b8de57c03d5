//! Attention: on cuDNN where it is supported, else on attention.cu. Both save the same log-sum-exp, so either one's backward
//! can follow the other's forward.

use super::{Module, last_size, tile_grid, wanted};
use crate::backend::cuda::cudnn::attention as cudnn;
use crate::backend::cuda::{Argument, Arguments, Gpu, KernelSource, source};
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/tile.cuh", "fused/attention.cu");

/// The kernels' `Heads`.
struct Heads<'a>(&'a Array);

impl Argument for Heads<'_> {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.push(self.0);
        arguments.push(&self.0.shape()[2..]);
        arguments.push(self.0.strides());
    }
}

/// The kernels' `AttentionParams`.
struct AttentionParams<'a> {
    options: &'a Attention,
    qkv: [&'a Array; 3],
    mask: Option<&'a Array>,
    key: [u64; 2],
}

impl<'a> AttentionParams<'a> {
    fn new(gpu: &Gpu, options: &'a Attention, inputs: &[Input<'a>]) -> Self {
        let key = options.dropout.map_or([0; 2], |(_, stream)| gpu.key(stream));
        AttentionParams { options, key, qkv: [0, 1, 2].map(|index| inputs[index].array()), mask: inputs[3].as_array() }
    }
}

impl Argument for AttentionParams<'_> {
    fn append_to(&self, arguments: &mut Arguments) {
        let [heads, key_heads, _] = self.qkv.map(|x| x.shape()[1]);
        let rate = self.options.dropout.map_or(0.0, |(rate, _)| rate);
        arguments.push(self.qkv.map(Heads));
        match self.mask {
            Some(mask) => arguments.push(Heads(mask)),
            None => arguments.push([0usize; 7]),
        }
        arguments.push([heads, heads / key_heads]);
        arguments.push([self.options.causal, self.mask.is_some_and(|mask| mask.dtype() == DType::Bool)]);
        arguments.push([self.options.scale as f32, rate as f32]);
        arguments.push(self.key);
    }
}

pub fn forward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (problem, y, log_sums) = (AttentionParams::new(gpu, options, inputs), wanted(outputs, 0), wanted(outputs, 1));
    if problem.mask.is_none() && cudnn::forward(gpu, options, problem.qkv, y, log_sums)? {
        return Ok(());
    }
    let grid = tile_grid(head_count(y), y.shape()[2], last_size(y));
    Module::plain(gpu, &SOURCE, y.dtype()).launch("attention", grid, &[&problem, &Heads(y), log_sums])
}

pub fn backward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (problem, [dy, y, log_sums]) =
        (AttentionParams::new(gpu, options, &inputs[1..]), [0, 5, 6].map(|i| inputs[i].array()));
    let gradients @ [dq, dk, dv] = [0, 1, 2].map(|index| wanted(outputs, index));
    if problem.mask.is_none() && cudnn::backward(gpu, options, problem.qkv, [dy, y, log_sums], gradients)? {
        return Ok(());
    }
    let (module, heads, length) = (Module::plain(gpu, &SOURCE, y.dtype()), head_count(y), y.shape()[2]);
    // The kernels' `Query` has three fields.
    let queries = Array::empty(&[heads, length, 3], DType::F32, y.device())?;
    let grid = tile_grid(heads, length, 1);
    module.launch("attention_queries", grid, &[&problem, &Heads(dy), &Heads(y), log_sums, &queries])?;
    let grid = tile_grid(heads, length, last_size(dq));
    module.launch("attention_backward_query", grid, &[&problem, &Heads(dy), &queries, &Heads(dq)])?;
    let grid = tile_grid(head_count(dk), dk.shape()[2], last_size(dk).max(last_size(dv)));
    module.launch("attention_backward_key", grid, &[&problem, &Heads(dy), &queries, &Heads(dk), &Heads(dv)])
}

/// Over the whole batch.
fn head_count(x: &Array) -> usize {
    x.shape()[0] * x.shape()[1]
}
