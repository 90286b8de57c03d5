//! Attention. See shaders/attention.wgsl. No launch binds more than seven arrays, so backward takes four.

use super::launch::{Access, Launch, source};
use super::product::SIDE;
use super::{Gpu, last_size, wanted};
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::DType;

/// The arrays that one launch may have besides q, k, v and the mask.
#[derive(Default)]
struct Pass<'a> {
    /// For a gradient: 0, 1 or 2 for that of q, k or v.
    wanted: Option<usize>,
    out: Option<&'a Array>,
    dy: Option<&'a Array>,
    y: Option<&'a Array>,
    log_sums: Option<&'a Array>,
    notes: Option<&'a Array>,
}

fn run(gpu: &Gpu, options: &Attention, inputs: &[Input], pass: Pass) -> Result<()> {
    let ([q, k, v], mask) = ([0, 1, 2].map(|index| inputs[index].array()), inputs[3].as_array());
    let entry = if pass.wanted.is_some() { "attend_backward" } else { "attend" };
    let mut launch = Launch::new(gpu, source!("attention.wgsl", "tile.wgsl"), entry, DType::F32);
    for (name, array) in
        [("q", Some(q)), ("k", Some(k)), ("v", Some(v)), ("mask", mask), ("dy", pass.dy), ("y", pass.y)]
    {
        launch.read(name, array).strides(name, array);
    }
    launch.write("out", pass.out).strides("out", pass.out).write("log_sums", pass.log_sums);
    launch.array("notes", pass.notes, if pass.wanted.is_some() { Access::Read } else { Access::Write });
    launch.flag("IS_WIDE", false).flag("OWNS_KEYS", pass.wanted > Some(0)).constant("WANTED", pass.wanted.unwrap_or(0));
    launch.flag("MASK_IS_BOOL", mask.is_some_and(|mask| mask.dtype() == DType::Bool));
    launch.flag("DROPS", options.dropout.is_some()).key(options.dropout.map(|(_, stream)| stream));
    launch.real("rate", options.dropout.map_or(0.0, |(rate, _)| rate)).real("scale", options.scale);
    launch
        .count("is_causal", options.causal.into())
        .count("heads", q.shape()[1])
        .count("sharing", q.shape()[1] / k.shape()[1]);
    launch
        .count("queries", q.shape()[2])
        .count("keys", k.shape()[2])
        .count("depth", last_size(q))
        .count("width", last_size(v));
    let [batch, heads, rows] = [0, 1, 2].map(|dim| pass.out.unwrap_or(q).shape()[dim]);
    let features = pass.out.map_or(1, last_size);
    launch.counts("out_shape", [batch, heads, rows, features]);
    launch.run_groups(batch * heads * rows.div_ceil(SIDE) * features.div_ceil(SIDE))
}

pub fn forward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    run(gpu, options, inputs, Pass { out: outputs[0], log_sums: outputs[1], ..Pass::default() })
}

pub fn backward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (dy, y, log_sums) = (inputs[0].as_array(), inputs[5].as_array(), inputs[6].array());
    let notes = Array::empty(&[log_sums.size(), 3], DType::F32, log_sums.device())?;
    let notes = Some(&notes);
    run(gpu, options, &inputs[1..], Pass { dy, y, notes, ..Pass::default() })?;
    (0..3).try_for_each(|index| {
        let pass = Pass { wanted: Some(index), out: Some(wanted(outputs, index)), dy, notes, ..Pass::default() };
        run(gpu, options, &inputs[1..], pass)
    })
}
