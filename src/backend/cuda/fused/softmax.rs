//! Softmax and cross entropy: one launch each.

use super::{Module, wanted};
use crate::backend::cuda::{Gpu, KernelSource, source};
use crate::backend::{Array, Input, Output};
use crate::error::Result;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/softmax.cu");

pub fn forward(gpu: &Gpu, log: bool, x: &Array, y: &Array) -> Result<()> {
    let arrays = [x, y].map(Some);
    Module::packed(gpu, &SOURCE, x, &arrays).on_rows("softmax", x, &arrays, &[&log])
}

pub fn backward(gpu: &Gpu, log: bool, dy: &Array, y: &Array, dx: &Array) -> Result<()> {
    let arrays = [dy, y, dx].map(Some);
    Module::packed(gpu, &SOURCE, y, &arrays).on_rows("softmax_backward", y, &arrays, &[&log])
}

pub fn cross_entropy(gpu: &Gpu, ignore_index: i64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let logits = inputs[0].array();
    let arrays = [logits, inputs[1].array(), wanted(outputs, 0), wanted(outputs, 1)].map(Some);
    Module::packed(gpu, &SOURCE, logits, &[]).on_rows("cross_entropy", logits, &arrays, &[&ignore_index, &gpu.fault()])
}

pub fn cross_entropy_backward(gpu: &Gpu, ignore_index: i64, inputs: &[Input], dlogits: &Array) -> Result<()> {
    let [dlosses, logits, labels, log_sums] = [0, 1, 2, 3].map(|index| inputs[index].array());
    let arrays = [dlosses, logits, labels, log_sums, dlogits].map(Some);
    let module = Module::packed(gpu, &SOURCE, logits, &[Some(dlogits)]);
    module.on_rows("cross_entropy_backward", logits, &arrays, &[&ignore_index])
}
