//! Attention. See shaders/attention.wgsl, and for a few queries shaders/decoding.wgsl.
//! No launch binds more than seven arrays, so backward takes four.

use super::launch::{Launch, THREADS, VISIT, lies_in_fours};
use super::product::SIDE;
use super::spec::{Access, ShaderSource, source};
use super::{Gpu, last_size, wanted};
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::DType;

const TILED: ShaderSource = source!("attention.wgsl", "scores.wgsl", "tile.wgsl", "product.wgsl");
/// Without and with subgroups.
const DECODING: [ShaderSource; 2] = [
    source!("decoding.wgsl", "scores.wgsl", "rows.wgsl"),
    source!("subgroups.wgsl", "decoding.wgsl", "scores.wgsl", "rows.wgsl"),
];

/// Up to so many queries each read the keys by themselves.
const FEW_QUERIES: usize = 4;
/// A head's keys are shared among this many workgroups at most. The batch has no say, so it changes no result.
const MOST_CHUNKS: usize = 16;

/// What decides the weights, and the values that they weigh.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub options: &'a Attention,
    pub qkv: [&'a Array; 3],
    pub mask: Option<&'a Array>,
    /// If k and v are a cache: each row's `Text`, and how many keys a query sees at most.
    pub texts: Option<(&'a Array, usize)>,
}

/// The arrays that one tiled launch may have besides the operands.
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

impl<'a> Operands<'a> {
    fn of(options: &'a Attention, inputs: &[Input<'a>]) -> Self {
        Operands { options, qkv: [0, 1, 2].map(|index| inputs[index].array()), mask: inputs[3].as_array(), texts: None }
    }

    /// A launch with what shaders/scores.wgsl needs.
    fn launch<'g>(&self, gpu: &'g Gpu, source: ShaderSource, entry: &'static str) -> Launch<'g> {
        let (Operands { options, qkv: [q, k, v], mask, texts }, mut launch) =
            (*self, Launch::new(gpu, source, entry, DType::F32));
        launch.read("mask", mask).strides("mask", mask).real("scale", options.scale);
        launch.flag("MASK_IS_BOOL", mask.is_some_and(|mask| mask.dtype() == DType::Bool));
        launch.indices("texts", texts.map(|(texts, _)| texts), Access::Read).count("window", self.most_keys());
        launch.count("is_causal", options.causal.into()).count("queries", q.shape()[2]).count("keys", k.shape()[2]);
        launch.count("heads", q.shape()[1]).count("sharing", q.shape()[1] / k.shape()[1]);
        launch.count("depth", last_size(q)).count("width", last_size(v));
        launch.strides("q", Some(q)).strides("k", Some(k)).strides("v", Some(v));
        launch
    }

    fn most_keys(&self) -> usize {
        self.texts.map_or(usize::MAX, |(_, window)| window).min(self.qkv[1].shape()[2])
    }

    fn run_tiled(&self, gpu: &Gpu, pass: Pass) -> Result<()> {
        let ([q, k, v], dropout, owns_keys) = (self.qkv, self.options.dropout, pass.wanted > Some(0));
        let mut launch = self.launch(gpu, TILED, if pass.wanted.is_some() { "attend_backward" } else { "attend" });
        launch.read("q", q).read("k", k).read("v", v);
        launch.read("dy", pass.dy).strides("dy", pass.dy).read("y", pass.y).strides("y", pass.y);
        launch.write("out", pass.out).strides("out", pass.out).write("log_sums", pass.log_sums);
        launch.array("notes", pass.notes, if pass.wanted.is_some() { Access::Read } else { Access::Write });
        launch.flag("IS_WIDE", false).flag("OWNS_KEYS", owns_keys).constant("WANTED", pass.wanted.unwrap_or(0));
        launch.flag("DROPS", dropout.is_some()).key(dropout.map(|(_, stream)| stream));
        launch.real("rate", dropout.map_or(0.0, |(rate, _)| rate));

        let [batch, heads, rows] = [0, 1, 2].map(|dim| pass.out.unwrap_or(q).shape()[dim]);
        let features = pass.out.map_or(1, last_size);
        let others = if owns_keys { q.shape()[1] / heads * q.shape()[2] } else { self.most_keys() };
        let pair_work = last_size(q) + last_size(v) + SIDE + VISIT;
        launch.counts("out_shape", [batch, heads, rows, features]).work(SIDE * others * pair_work / THREADS);
        launch.run_groups(batch * heads * rows.div_ceil(SIDE) * features.div_ceil(SIDE))
    }

    fn run_by_query(&self, gpu: &Gpu, y: &Array, log_sums: Output) -> Result<()> {
        let ([q, k, v], width) = (self.qkv, last_size(y));
        let (queries, chunks) = (y.size() / width, self.most_keys().div_ceil(THREADS).min(MOST_CHUNKS));
        let partials =
            (chunks > 1).then(|| Array::empty(&[queries, chunks, width + 2], DType::F32, y.device())).transpose()?;
        let source = DECODING[usize::from(gpu.choice.features.contains(wgpu::Features::SUBGROUP))];
        let launch = |entry, is_last: bool| {
            let mut launch = self.launch(gpu, source, entry);
            launch.write("out", is_last.then_some(y)).strides("out", Some(y));
            launch.write("log_sums", log_sums.filter(|_| is_last));
            launch.write("partials", partials.as_ref()).count("chunks", chunks);
            launch
        };
        let mut attend = launch("attend_one", chunks == 1);
        attend.read_fours("q", q, 3).read_fours("k", k, 3).read_fours("v", v, 3);
        attend.count("lanes", THREADS).count("across", width.div_ceil(4).next_power_of_two());
        attend.work(self.most_keys().div_ceil(chunks * THREADS) * (last_size(q) + width) * VISIT / 2);
        attend.run_groups(queries * chunks)?;
        if chunks > 1 { launch("merge_chunks", true).work(chunks * VISIT).run_each(y.size()) } else { Ok(()) }
    }

    pub fn attend(&self, gpu: &Gpu, y: &Array, log_sums: Output) -> Result<()> {
        let tiled = || self.run_tiled(gpu, Pass { out: Some(y), log_sums, ..Pass::default() });
        if y.shape()[2] > FEW_QUERIES || last_size(y) > THREADS || self.options.dropout.is_some() {
            return tiled();
        }
        let name = format!(
            "WebGPU's {} attention for one query ({}{} keys{})",
            self.qkv[1].dtype(),
            if self.texts.is_some() { "cached, " } else { "" },
            if self.most_keys() > THREADS { "many" } else { "few" },
            if self.qkv.iter().all(|x| lies_in_fours(x, 3)) { "" } else { ", unaligned" },
        );
        gpu.run_checked(&name, &[Some(y), log_sums], &|| self.run_by_query(gpu, y, log_sums), &tiled)
    }
}

pub fn forward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    Operands::of(options, inputs).attend(gpu, wanted(outputs, 0), outputs[1])
}

pub fn backward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (dy, y, log_sums) = (inputs[0].as_array(), inputs[5].as_array(), inputs[6].array());
    let notes = Array::empty(&[log_sums.size(), 3], DType::F32, log_sums.device())?;
    let (operands, notes) = (Operands::of(options, &inputs[1..]), Some(&notes));
    operands.run_tiled(gpu, Pass { dy, y, notes, ..Pass::default() })?;
    (0..3).try_for_each(|index| {
        let out = Some(wanted(outputs, index));
        operands.run_tiled(gpu, Pass { wanted: Some(index), out, dy, notes, ..Pass::default() })
    })
}
