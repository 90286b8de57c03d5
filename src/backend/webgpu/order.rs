//! The Scan and Sort kernels. See shaders/order.wgsl.

use super::launch::{Launch, VISIT};
use super::spec::{Access, source};
use super::{Gpu, last_size};
use crate::backend::{Array, ReduceOp};
use crate::error::Result;
use crate::tensor::DType;

/// How many elements one thread scans, and how long the runs are that are sorted by counting.
const RUN: usize = 64;

fn on_runs<'a>(gpu: &'a Gpu, entry: &'static str, x: &Array, run: usize) -> Launch<'a> {
    let mut launch = Launch::new(gpu, source!("order.wgsl"), entry, x.dtype());
    launch.read("x", x).count("width", last_size(x)).count("run", run).work(RUN * VISIT);
    launch
}

pub fn scan(gpu: &Gpu, op: ReduceOp, x: &Array, output: &Array) -> Result<()> {
    let (rows, segments) = (x.size() / last_size(x), last_size(x).div_ceil(RUN));
    let pass = |carries: Option<&Array>, output: Option<&Array>, totals: Option<&Array>| {
        let mut launch = on_runs(gpu, "scan", x, RUN);
        launch.flag("MULTIPLIES", op == ReduceOp::Product).count("segments", segments);
        launch.read("carries", carries).write("out", output).write("totals", totals).run_each(rows * segments)
    };
    if segments == 1 {
        return pass(None, Some(output), None);
    }
    let per_segment = || Array::empty(&[rows, segments], x.dtype(), x.device());
    let (totals, carries) = (per_segment()?, per_segment()?);
    pass(None, None, Some(&totals))?;
    scan(gpu, op, &totals, &carries)?;
    pass(Some(&carries), Some(output), None)
}

pub fn sort(gpu: &Gpu, descending: bool, x: &Array, output: &Array) -> Result<()> {
    let (mut runs, mut length) = (None, RUN);
    loop {
        let is_last = length >= last_size(x);
        let sorted = if is_last { output.clone() } else { Array::empty(x.shape(), DType::I32, x.device())? };
        let mut launch =
            if runs.is_some() { on_runs(gpu, "merge_runs", x, length / 2) } else { on_runs(gpu, "sort_runs", x, RUN) };
        launch.indices("runs", runs.as_ref(), Access::Read).indices("sorted", &sorted, Access::Write);
        launch.count("descending", descending.into()).count("kept", last_size(&sorted)).run_each(x.size())?;
        if is_last {
            return Ok(());
        }
        (runs, length) = (Some(sorted), 2 * length);
    }
}
