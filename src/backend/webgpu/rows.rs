//! The kernels that work along rows: softmax, cross entropy, and layer and RMS norm.

use super::elementwise::{reduce, sum_columns};
use super::launch::{Launch, THREADS, VISIT};
use super::spec::{Access, ShaderSource, source};
use super::{Gpu, reshaped, wanted};
use crate::backend::{Array, Input, Map, Norm, Output, ReduceOp};
use crate::error::Result;
use crate::program;
use crate::tensor::{DType, Scalar};

/// Each without and with subgroups.
const SOFTMAX: [ShaderSource; 2] =
    [source!("softmax.wgsl", "rows.wgsl"), source!("subgroups.wgsl", "softmax.wgsl", "rows.wgsl")];
const NORM: [ShaderSource; 2] =
    [source!("norm.wgsl", "rows.wgsl"), source!("subgroups.wgsl", "norm.wgsl", "rows.wgsl")];

/// Runs an entry that writes `output`, on rows like those of `like`.
fn on_rows(
    gpu: &Gpu,
    (sources, entry): ([ShaderSource; 2], &'static str),
    [like, output]: [&Array; 2],
    operands: impl FnOnce(&mut Launch),
) -> Result<()> {
    let (rows, width) = (like.shape()[0], like.shape()[1]);
    let lanes = (width / 4).next_power_of_two().min(THREADS);
    let has_subgroups = lanes == THREADS && gpu.choice.features.contains(wgpu::Features::SUBGROUP);
    let mut launch = Launch::new(gpu, sources[usize::from(has_subgroups)], entry, DType::F32);
    operands(launch.write("out", output).count("rows", rows).count("width", width).count("lanes", lanes));
    // An entry passes over its row three times.
    launch.work(4 * VISIT * width.div_ceil(lanes)).run_groups(rows.div_ceil(THREADS / lanes))
}

pub fn softmax(gpu: &Gpu, log: bool, x: &Array, y: &Array) -> Result<()> {
    on_rows(gpu, (SOFTMAX, "softmax"), [x, y], |launch| _ = launch.flag("TAKES_LOG", log).read("x", x))
}

pub fn softmax_backward(gpu: &Gpu, log: bool, dy: &Array, y: &Array, dx: &Array) -> Result<()> {
    on_rows(gpu, (SOFTMAX, "softmax_backward"), [y, dx], |launch| {
        launch.flag("TAKES_LOG", log).read("dy", dy).read("y", y);
    })
}

fn cross_entropy_launch(launch: &mut Launch, ignore_index: i64, logits: &Array, labels: &Array) {
    launch.read("x", logits).indices("labels", labels, Access::Read);
    launch.words("ignored", &Scalar::Int(ignore_index).words(DType::I64));
}

pub fn cross_entropy(gpu: &Gpu, ignore_index: i64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (logits, labels) = (inputs[0].array(), inputs[1].array());
    on_rows(gpu, (SOFTMAX, "cross_entropy"), [logits, wanted(outputs, 0)], |launch| {
        cross_entropy_launch(launch.write("log_sums", outputs[1]).may_fail(), ignore_index, logits, labels);
    })
}

pub fn cross_entropy_backward(gpu: &Gpu, ignore_index: i64, inputs: &[Input], dlogits: &Array) -> Result<()> {
    let [dlosses, logits, labels] = [0, 1, 2].map(|index| inputs[index].array());
    on_rows(gpu, (SOFTMAX, "cross_entropy_backward"), [logits, dlogits], |launch| {
        cross_entropy_launch(launch.read("dy", dlosses), ignore_index, logits, labels);
    })
}

pub fn norm(gpu: &Gpu, norm: Norm, eps: f64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let x = inputs[0].array();
    on_rows(gpu, (NORM, "layer_norm"), [x, wanted(outputs, 0)], |launch| {
        launch.flag("IS_CENTRED", norm == Norm::Layer).real("eps", eps).read("x", x);
        launch.read("weight", inputs[1].as_array()).read("bias", inputs[2].as_array());
        launch.write("means", outputs[1]).write("inverse_stds", outputs[2]);
    })
}

pub fn norm_backward(gpu: &Gpu, norm: Norm, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [dy, x, means, inverse_stds] = [0, 1, 3, 4].map(|index| inputs[index].array());
    if let Some(dx) = outputs[0] {
        on_rows(gpu, (NORM, "layer_norm_backward"), [x, dx], |launch| {
            launch.flag("IS_CENTRED", norm == Norm::Layer).read("dy", dy).read("x", x);
            launch.read("weight", inputs[2].as_array()).read("means", means).read("inverse_stds", inverse_stds);
        })?;
    }
    if let Some(dweight) = outputs[1] {
        let map = Map::new(program!(|dy, x, mean, inverse_std| [dy * ((x - mean) * inverse_std)]), DType::F32);
        let [means, inverse_stds] = [means, inverse_stds].map(|statistic| reshaped(statistic, &[statistic.size(), 1]));
        reduce(gpu, &map, ReduceOp::Sum, 0b01, &[dy, x, &means, &inverse_stds].map(Input::Array), dweight)?;
    }
    outputs[2].map_or(Ok(()), |dbias| sum_columns(gpu, dy, dbias))
}
