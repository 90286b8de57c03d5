//! Attention over a cache: cache.cu stores the new keys and values, and the usual kernels then read them where they lie.

use super::problem::{Heads, Problem, common_defines};
use crate::backend::cuda::fused::wanted;
use crate::backend::cuda::{Argument, Gpu, Grid, KernelSource, source};
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/heads.cuh", "fused/cache.cu");

pub fn run(gpu: &Gpu, scale: f64, window: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let ([q, k, v], [y, keys, values]) = ([0, 1, 2].map(|i| inputs[i].array()), [0, 1, 2].map(|i| wanted(outputs, i)));
    let (numbers, bias) = ([3, 4, 5, 6, 7].map(|i| inputs[i].as_array()), inputs[8].as_array());
    let capacity = keys.shape()[2].min(bias.map_or(usize::MAX, |bias| bias.shape()[3]));
    let sizes = [q.shape()[0], q.shape()[1], k.shape()[1], keys.shape()[0], capacity];
    let step: [&dyn Argument; 3] = [&[q, k, v, keys, values].map(Heads::of), &numbers, &sizes];
    let turned = Array::empty(q.shape(), q.dtype(), q.device())?;
    let places = Array::empty(&[q.shape()[0], 2], DType::I64, q.device())?;
    let function = gpu.function(&SOURCE, "append_to_cache", &common_defines([q.dtype(), keys.dtype()]))?;
    gpu.launch(function, Grid::covering(q.size() + k.size()), &[&step, &turned, &places, &gpu.fault()])?;

    let options = Attention { scale, causal: true, dropout: None };
    let mut problem = Problem::new(gpu, &options, &[(&turned).into(), keys.into(), values.into(), bias.into()]);
    (problem.places, problem.window) = (Some(&places), window);
    super::on_own_kernels(gpu, &problem, y, None)
}
