//! Arithmetic, comparisons and activations. Each is an expression, from which its gradients follow.
//!
//! A gradient is given by hand where the expression's own would be slower, or differ from PyTorch's at a kink.

use super::argument::choice;
use super::formula::{Formula, promote};
use super::prelude::*;
use crate::autograd::recomputable;
use crate::tensor::Element;
use crate::with_element;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

elementwise! {
    add(input, other) -> Promoted = input + other;
    sub(input, other) -> Numeric = input - other;
    mul(input, other) -> Promoted = input * other;
    div(input, other) -> Float = input / other;
    floor_divide(input, other) -> Numeric = input.floor_div(other);
    remainder(input, other) -> Numeric = input.remainder(other);
    atan2(input, other) -> Float = input.atan2(other);
    maximum(input, other) -> Promoted = input.max(other);
    minimum(input, other) -> Promoted = input.min(other);

    abs(x) -> Numeric = x.abs();
    neg(x) -> Numeric = -x;
    sign(x) -> Promoted = x.sign();
    #[autocast(Float32)] reciprocal(x) -> Float = 1.0 / x, gradient(y, g) = [-g * y.square()];
    sqrt(x) -> Float = x.sqrt();
    #[autocast(Float32)] rsqrt(x) -> Float = 1.0 / x.sqrt(), gradient(y, g) = [-0.5 * g * (y.square() * y)];
    #[autocast(Float32)] exp(x) -> Float = x.exp();
    exp2(x) -> Float = x.exp2();
    #[autocast(Float32)] expm1(x) -> Float = x.expm1();
    #[autocast(Float32)] log(x) -> Float = x.log();
    #[autocast(Float32)] log1p(x) -> Float = x.log1p();
    #[autocast(Float32)] log2(x) -> Float = x.log2();
    #[autocast(Float32)] log10(x) -> Float = x.log10();
    sin(x) -> Float = x.sin();
    cos(x) -> Float = x.cos();
    tan(x) -> Float = x.tan();
    asin(x) -> Float = x.asin();
    acos(x) -> Float = x.acos();
    atan(x) -> Float = x.atan();
    sinh(x) -> Float = x.sinh();
    cosh(x) -> Float = x.cosh();
    erf(x) -> Float = x.erf();
    floor(x) -> Numeric = x.floor();
    ceil(x) -> Numeric = x.ceil();
    round(x) -> Numeric = x.round();
    trunc(x) -> Numeric = x.trunc();

    is_nan(x) -> Predicate = x.is_nan();
    is_inf(x) -> Predicate = (x * 0.0).is_nan() * x.eq(x);
    is_finite(x) -> Predicate = (x * 0.0).eq(0.0);
    logical_not(x) -> Predicate = x.eq(0.0);
    logical_and(input, other) -> Predicate = input.ne(0.0) * other.ne(0.0);
    logical_or(input, other) -> Predicate = input.ne(0.0).max(other.ne(0.0));

    tanh(x) -> Float = x.tanh();
    sigmoid(x) -> Float = x.sigmoid();
    relu(x) -> Numeric = x.max(0.0), gradient(y, g) = [select(y.le(0.0), 0.0, g)];
    leaky_relu(x, negative_slope) -> FloatOnly = select(x.gt(0.0), x, x * negative_slope);
    elu(x, alpha) -> FloatOnly = select(x.le(0.0), alpha * x.expm1(), x),
        gradient(_, g) = [select(x.le(0.0), g * alpha * x.exp(), g)];
    silu(x) -> FloatOnly = x * x.sigmoid();
    mish(x) -> FloatOnly = x * x.exp().log1p().tanh(), gradient(_, g) = {
        // This form of softplus has a finite derivative where exp(x) overflows.
        let gate = &select(x.gt(30.0), x, x.min(30.0).exp().log1p()).tanh();
        [g * (gate + x * x.sigmoid() * (1.0 - gate.square()))]
    };
    #[autocast(Float32)] softplus(x, beta, threshold) -> FloatOnly = select((x * beta).gt(threshold), x, (x * beta).exp().log1p() / beta),
        gradient(_, g) = [select((x * beta).gt(threshold), g, g * (x * beta).sigmoid())];
}

choice!(Approximation { None = "none", Tanh = "tanh" });

const SLOPE: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = SLOPE * 0.044715;

/// What the tanh form of GELU multiplies `x` by.
/// (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer steps and keeps its accuracy in the left tail.
fn gelu_gate(x: &Expr) -> Expr {
    (x * (SLOPE + CUBIC * x.square())).sigmoid()
}

fn gelu_slope(x: &Expr) -> Expr {
    gelu_gate(x) * (1.0 + x * (1.0 - gelu_gate(x)) * (SLOPE + 3.0 * CUBIC * x.square()))
}

fn gelu(x: &Tensor, approximate: Approximation) -> Result<Tensor> {
    const DENSITY_AT_ZERO: f64 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    fn normal_cdf(x: &Expr) -> Expr {
        0.5 + 0.5 * (x * FRAC_1_SQRT_2).erf()
    }
    match approximate {
        Approximation::None => compute!(Typing::FloatOnly, [x], |x| x * normal_cdf(x), gradient: |_, g| {
            [g * (normal_cdf(x) + x * (DENSITY_AT_ZERO * (-0.5 * x.square()).exp()))]
        }),
        Approximation::Tanh => {
            compute!(Typing::FloatOnly, [x], |x| x * gelu_gate(x), gradient: |_, g| [g * gelu_slope(x)])
        }
    }
}

/// `silu(gate) * value`. As one op it keeps only its inputs for backward.
fn swiglu(gate: &Tensor, value: &Tensor) -> Result<Tensor> {
    gated(gate, value, formula!(|gate, value| gate * gate.sigmoid() * value))
}

/// The same with the tanh form of GELU.
fn geglu(gate: &Tensor, value: &Tensor) -> Result<Tensor> {
    let formula = formula!(|gate, value| gate * gelu_gate(gate) * value, gradient: |_, g| {
        [g * value * gelu_slope(gate), g * (gate * gelu_gate(gate))]
    });
    gated(gate, value, formula)
}

fn gated(gate: &Tensor, value: &Tensor, formula: &'static Formula) -> Result<Tensor> {
    recomputable(&[gate, value], |inputs| formula.apply(Typing::FloatOnly, &[(&inputs[0]).into(), (&inputs[1]).into()]))
}

pub fn lerp<'a>(start: Operand<'a>, end: Operand<'a>, weight: Operand<'a>) -> Result<Tensor> {
    lerp_formula(weight).apply(Typing::FloatOnly, &[start, end, weight])
}

/// Counts from the nearer end, so that both ends are exact.
pub fn lerp_formula(weight: Operand) -> &'static Formula {
    match weight.scalar().map(|weight| weight.to::<f64>().abs() < 0.5) {
        Some(true) => formula!(|start, end, weight| start + weight * (end - start)),
        Some(false) => formula!(|start, end, weight| end - (end - start) * (1.0 - weight)),
        None => formula!(|start, end, weight| {
            select(weight.abs().lt(0.5), start + weight * (end - start), end - (end - start) * (1.0 - weight))
        }),
    }
}

pub fn square(x: &Tensor) -> Result<Tensor> {
    pow(x, 2.into())
}

pub fn pow(x: &Tensor, exponent: Operand) -> Result<Tensor> {
    let (_, dtype) = Typing::Numeric.resolve(&[x.into(), exponent])?;
    let typing = Typing::Exactly(dtype);
    // Common powers have cheaper forms, which PyTorch uses too.
    match exponent.scalar().map(Scalar::to::<f64>) {
        Some(2.0) => compute!(typing, [x], |x| x.square(), gradient: |_, g| [g * (2.0 * x)]),
        Some(3.0) => compute!(typing, [x], |x| x.square() * x, gradient: |_, g| [g * (3.0 * x.square())]),
        Some(0.5) => compute!(typing, [x], |x| x.sqrt()),
        Some(power) if power < 0.0 && !dtype.is_float() => {
            bail!("integers need a power of 0 or more, got {power}. Convert them with to('float32')")
        }
        Some(-0.5) => rsqrt(x),
        Some(-1.0) => reciprocal(x),
        Some(-2.0) => compute!(typing, [x], |x| 1.0 / x.square(), gradient: |y, g| [g * (-2.0 * y / x)]),
        _ => compute!(typing, [x, exponent], |x, exponent| x.pow(exponent)),
    }
}

/// On a bound, PyTorch gives no gradient if the bound is a number, and shares it if that is a tensor.
pub fn clamp(x: &Tensor, min: Option<Operand>, max: Option<Operand>) -> Result<Tensor> {
    let typing = Typing::Numeric;
    let has_tensor_bound = min.iter().chain(&max).any(|bound| bound.tensor().is_some());
    match (min, max, has_tensor_bound) {
        (None, None, _) => bail!("needs a min or a max, got neither"),
        (Some(min), None, true) => maximum(x, min),
        (None, Some(max), true) => minimum(x, max),
        (Some(min), Some(max), true) => {
            compute!(typing, [x, min, max], |x, min, max| x.max(min).min(max), gradient: |_, g| {
                let half = |bound: &Expr| select(x.eq(bound) * min.lt(max), 0.5 * g, 0.0);
                [
                    select(x.lt(min) + x.gt(max), 0.0, g - half(min) - half(max)),
                    select(x.lt(min) * min.le(max), g, half(min)),
                    select(x.gt(max) + max.lt(min), g, half(max)),
                ]
            })
        }
        (Some(min), None, false) => compute!(typing, [x, min], |x, min| x.max(min),
            gradient: |_, g| [select(x.gt(min), g, 0.0)]),
        (None, Some(max), false) => compute!(typing, [x, max], |x, max| x.min(max),
            gradient: |_, g| [select(x.lt(max), g, 0.0)]),
        (Some(min), Some(max), false) => compute!(typing, [x, min, max], |x, min, max| x.max(min).min(max),
            gradient: |_, g| [select(x.gt(min) * x.lt(max), g, 0.0)]),
    }
}

macro_rules! comparisons {
    ($($name:ident),+) => {$(
        pub fn $name<'a>(x: &'a Tensor, other: Operand<'a>) -> Result<Tensor> {
            compare(x, other, formula!(|x, other| x.$name(other)))
        }
    )+};
}

comparisons!(eq, ne, lt, le, gt, ge);

/// Both sides are rounded to a 16-bit promoted dtype first, so that a tensor made from 0.1 equals 0.1.
fn compare(x: &Tensor, other: Operand, formula: &'static Formula) -> Result<Tensor> {
    let dtype = promote(&[x.into(), other]);
    let apply = |x: &Tensor, other: Operand| formula.apply(Typing::Predicate, &[x.into(), other]);
    match other {
        _ if !dtype.is_half() => apply(x, other),
        Operand::Scalar(value) => apply(x, with_element!(dtype, T => value.to::<T>().cast::<f64>().into())),
        Operand::Tensor(other) => apply(&cast(x, dtype)?, (&cast(other, dtype)?).into()),
    }
}

fn is_close(x: &Tensor, other: Operand, atol: f64, rtol: f64) -> Result<Tensor> {
    ensure!(atol >= 0.0 && rtol >= 0.0, "tolerances must be 0 or more, got atol {atol} and rtol {rtol}");
    let x = cast(x, if x.dtype().is_float() { x.dtype() } else { x.device().backend().widest_float() })?;
    compute!(Typing::Predicate, [&x, other, atol, rtol], |x, other, atol, rtol| {
        let gap = (x - other).abs();
        x.eq(other) + gap.le(atol + rtol * other.abs()) * gap.lt(f64::INFINITY)
    })
}

pub fn r#where<'a>(x: Operand<'a>, condition: &'a Tensor, other: Operand<'a>) -> Result<Tensor> {
    needs_bool("condition", condition)?;
    let typing = Typing::Exactly(promote(&[x, other]));
    compute!(typing, [x, condition, other], |x, condition, other| select(condition, x, other))
}

/// Checks the arguments of a masked fill, and gives the value as `x` would hold it.
pub fn fill_value<'a>(x: &Tensor, mask: &Tensor, value: Operand<'a>) -> Result<Operand<'a>> {
    needs_bool("mask", mask)?;
    match value {
        Operand::Tensor(value) => has_shape("a tensor value", value, &[])?,
        Operand::Scalar(value) => fits(value, x.dtype())?,
    }
    Ok(if x.dtype() == DType::Bool {
        value.scalar().map_or(value, |v| i64::from(v.to::<f64>() != 0.0).into())
    } else {
        value
    })
}

pub fn masked_fill<'a>(x: &'a Tensor, mask: &'a Tensor, value: Operand<'a>) -> Result<Tensor> {
    let value = fill_value(x, mask, value)?;
    compute!(Typing::Exactly(x.dtype()), [x, mask, value], |x, mask, value| select(mask, value, x))
}

fn nan_to_num(x: &Tensor, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Result<Tensor> {
    if !x.dtype().is_float() {
        return clone(x);
    }
    let (lowest, highest) = x.dtype().range();
    compute!(Typing::FloatOnly, [x, nan, posinf.unwrap_or(highest), neginf.unwrap_or(lowest)], |x, nan, high, low| {
        select(x.is_nan(), nan, select(x.eq(f64::INFINITY), high, select(x.eq(f64::NEG_INFINITY), low, x)))
    })
}

pub const OPS: &[Op] = ops![
    gelu(input, approximate),
    swiglu(gate, value),
    geglu(gate, value),
    lerp(input, end, weight),
    square(input),
    #[autocast(Float32)]
    pow(input, exponent),
    clamp(input, min, max),
    eq(input, other),
    ne(input, other),
    lt(input, other),
    le(input, other),
    gt(input, other),
    ge(input, other),
    is_close(input, other, atol, rtol),
    r#where(input, condition, other),
    masked_fill(input, mask, value),
    nan_to_num(input, nan, posinf, neginf),
];
