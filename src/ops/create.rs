//! Tensors made from nothing.

use super::prelude::*;
use crate::backend::Map;
use crate::expr::Program;
use crate::program;

pub fn full(shape: &[usize], value: Scalar, dtype: DType, device: Device) -> Result<Tensor> {
    fits(value, dtype)?;
    let output = Array::empty(shape, dtype, &device)?;
    store(Input::Scalar(value), &output)?;
    Ok(output.into())
}

pub fn zeros(shape: &[usize], like: &Array) -> Result<Tensor> {
    full(shape, Scalar::Int(0), like.dtype(), like.device().clone())
}

pub fn zeros_like(x: &Array) -> Result<Tensor> {
    let output = Array::with_layout(dense_like(x), x.dtype(), x.device())?;
    store(Input::Scalar(Scalar::Int(0)), &output)?;
    Ok(output.into())
}

/// Fills a new tensor from a map that reads only scalars and each element's position.
pub fn generate(map: Map, scalars: &[Scalar], shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    let output = Array::empty(shape, dtype, device)?;
    let inputs: Vec<_> = scalars.iter().copied().map(Input::Scalar).collect();
    dispatch(&Kernel::Map(map), &inputs, &[Some(&output)])?;
    Ok(output.into())
}

fn ramp() -> &'static Program {
    program!(|start, step| [start + Expr::position() * step])
}

/// The int64 tensor of `shape` that counts from 0.
pub fn positions(shape: &[usize], device: &Device) -> Result<Tensor> {
    generate(Map::new(ramp(), DType::I64), &[Scalar::Int(0), Scalar::Int(1)], shape, DType::I64, device)
}

fn arange(start: Scalar, end: Scalar, step: Scalar, dtype: Option<DType>, device: Device) -> Result<Tensor> {
    let whole = [start, end, step].iter().all(|value| value.dtype() == DType::I64);
    let [from, to, by] = [start, end, step].map(Scalar::to::<f64>);
    let mut count = ((to - from) / by).ceil();
    ensure!(
        count.is_finite() && by.is_finite() && (to - from) * by.signum() >= 0.0,
        "needs finite bounds and a step that leads from start to end, got start {start}, end {end}, step {step}"
    );
    if whole {
        count = end.to::<i64>().abs_diff(start.to()).div_ceil(step.to::<i64>().unsigned_abs()) as f64;
    }
    let dtype = dtype.unwrap_or(if whole { DType::I64 } else { DType::F32 });
    needs_number(dtype)?;
    if count > 0.0 && dtype != DType::I64 {
        [from, from + (count - 1.0) * by].into_iter().try_for_each(|value| fits(Scalar::Number(value), dtype))?;
    }
    let map = Map::new(ramp(), if whole { DType::I64 } else { device.backend().widest_float() });
    generate(map, &[start, step], &[count as usize], dtype, &device)
}

fn linspace(start: f64, end: f64, steps: usize, dtype: DType, device: Device) -> Result<Tensor> {
    let last = steps.max(2) as f64 - 1.0;
    // Each half counts from its own end, so both ends are exact.
    let program = program!(|start, end, step, last| {
        let i = &Expr::position();
        [select((2.0 * i).lt(last), start + i * step, end - (last - i) * step)]
    });
    let scalars = [start, end, (end - start) / last, last].map(Scalar::Number);
    scalars[..2].iter().try_for_each(|&bound| fits(bound, dtype))?;
    generate(Map::new(program, device.backend().widest_float()), &scalars, &[steps], dtype, &device)
}

pub fn eye(rows: usize, columns: usize, dtype: DType, device: Device) -> Result<Tensor> {
    let output = full(&[rows, columns], Scalar::Int(0), dtype, device)?;
    store(Input::Scalar(Scalar::Int(1)), super::view::diagonal(&output, 0, 0, 1)?.array())?;
    Ok(output)
}

pub const OPS: &[Op] = ops![
    full(&shape, value, dtype, device),
    arange(start, end, step, dtype, device),
    linspace(start, end, steps, dtype, device),
    eye(rows, columns, dtype, device),
];
