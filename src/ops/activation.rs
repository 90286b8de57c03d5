//! The rarer activations. elementwise.rs has the common ones.

use super::elementwise::clamp;
use super::join::chunk;
use super::prelude::*;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_DEPTH: f64 = SELU_SCALE * 1.673_263_242_354_377_2;

elementwise! {
    hardsigmoid(x) -> FloatOnly = x.hardsigmoid();
    hardswish(x) -> FloatOnly = x.hardswish();
    selu(x) -> FloatOnly = select(x.le(0.0), SELU_DEPTH * x.expm1(), SELU_SCALE * x),
        gradient(_, g) = [g * select(x.le(0.0), SELU_DEPTH * x.exp(), SELU_SCALE)];
    log_sigmoid(x) -> FloatOnly = x.min(0.0) - (-x.abs()).exp().log1p(), gradient(_, g) = [g * (-x).sigmoid()];
    softsign(x) -> Float = x / (1.0 + x.abs()), gradient(_, g) = [g / (1.0 + x.abs()).square()];
}

/// Unlike `clamp`, it keeps an integer dtype by truncating the bounds.
fn hardtanh(x: &Tensor, low: f64, high: f64) -> Result<Tensor> {
    ensure!(low <= high, "minVal must be at most maxVal, got {low} and {high}");
    needs_number(x.dtype())?;
    let (least, most) = x.dtype().range();
    let bound = |value: f64| if x.dtype().is_float() { value.into() } else { (value.clamp(least, most) as i64).into() };
    clamp(x, Some(bound(low)), Some(bound(high)))
}

fn glu(x: &Tensor, dim: i64) -> Result<Tensor> {
    let size = x.shape()[existing_axis(dim, x)?];
    ensure!(size.is_multiple_of(2), "needs an even size to halve, got {size} in dim {dim} of {:?}", x.shape());
    let halves = chunk(x, 2, dim)?;
    compute!(Typing::FloatOnly, [&halves[0], &halves[1]], |value, gate| value * gate.sigmoid())
}

fn prelu(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    same_dtype(x, weight)?;
    let channels = x.shape().get(1).copied().unwrap_or(1);
    ensure!(
        weight.dims() <= 1 && [1, channels].contains(&weight.size()),
        "weight must hold one slope, or one for each of the {channels} channels of {:?}, got shape {:?}",
        x.shape(),
        weight.shape()
    );
    let shape: Shape = (0..x.dims()).map(|dim| if dim == 1 { weight.size() } else { 1 }).collect();
    compute!(Typing::FloatOnly, [x, &reshaped(weight, &shape)?], |x, slope| select(x.gt(0.0), x, slope * x))
}

pub const OPS: &[Op] = ops![
    hardtanh(input, min_val, max_val),
    glu(input, dim),
    #[autocast(Lower)]
    prelu(input, weight),
];
