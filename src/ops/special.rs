//! Inverse hyperbolic and special functions, and forms that stay accurate where the plain formula would not.

use super::prelude::*;
use crate::expr::special::{self, polynomial};
use std::f64::consts::{LN_2, PI};

/// From here on 1 is lost beside x², which may overflow.
const LARGE: f64 = 1e9;

elementwise! {
    asinh(x) -> Float = {
        let a = &x.abs();
        log_of_sum(a, a + a.square() / (1.0 + (1.0 + a.square()).sqrt())).copysign(x)
    }, gradient(_, g) = [g / (x.square() + 1.0).sqrt()];
    acosh(x) -> Float = log_of_sum(x, x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()),
        gradient(_, g) = [g / ((x - 1.0) * (x + 1.0)).sqrt()];
    atanh(x) -> Float = (0.5 * (2.0 * x.abs() / (1.0 - x.abs())).log1p()).copysign(x),
        gradient(_, g) = [g / (1.0 - x.square())];
    erfc(x) -> Float = x.erfc();
    #[autocast(Float32)] erfinv(x) -> Float = x.erfinv();
    lgamma(x) -> Float = x.lgamma();
    digamma(x) -> Float = special::digamma(x);
    sinc(x) -> Float = select(x.eq(0.0), 1.0, (PI * x).sin() / (PI * x)),
        gradient(y, g) = [g * select(x.abs().lt(0.125), sinc_slope_near_zero(x), ((PI * x).cos() - y) / x)];

    hypot(input, other) -> Float = {
        let (long, short) = (&input.abs().max(other.abs()), input.abs().min(other.abs()));
        let length = select(long.eq(0.0), 0.0, long * (1.0 + (short / long).square()).sqrt());
        select(input.abs().eq(f64::INFINITY) + other.abs().eq(f64::INFINITY), f64::INFINITY, length)
    }, gradient(y, g) = [g * input / y, g * other / y];
    logaddexp(input, other) -> Float = input.max(other) + (-gap(input, other).abs()).exp().log1p(),
        gradient(_, g) = [g * gap(input, other).sigmoid(), g * gap(other, input).sigmoid()];
    xlogy(input, other) -> Float = select(input.eq(0.0) * other.eq(other), 0.0, input * other.log()),
        gradient(_, g) = [select((input.eq(0.0) + g.eq(0.0)) * other.le(0.0), 0.0, g * other.log()), g * input / other];
}

/// `ln(1 + excess)`, where that sum is about `2 x` for a large `x`.
fn log_of_sum(x: &Expr, excess: Expr) -> Expr {
    select(x.gt(LARGE), x, excess).log1p() + x.gt(LARGE) * LN_2
}

/// `a - b`, but 0 for equal infinities.
fn gap(a: &Expr, b: &Expr) -> Expr {
    select(a.eq(b) * (a - b).is_nan(), 0.0, a - b)
}

/// The Taylor series, since the closed form cancels there.
fn sinc_slope_near_zero(x: &Expr) -> Expr {
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let series: Vec<_> = (1..8).map(|k| (-PI * PI).powi(k) * f64::from(2 * k) / factorial(2 * k + 1)).collect();
    x * polynomial(&x.square(), &series)
}

/// As in PyTorch, a negative `eps` counts as none.
fn logit(x: &Tensor, eps: Option<f64>) -> Result<Tensor> {
    match eps.filter(|&eps| eps >= 0.0) {
        None => compute!(Typing::Float, [x], |x| x.logit(),
            gradient: |_, g| [select(x.lt(0.0) + x.gt(1.0), f64::NAN, g / (x * (1.0 - x)))]),
        Some(eps) => compute!(Typing::Float, [x, eps], |x, eps| select(x.lt(eps), eps, x.min(1.0 - eps)).logit(),
            gradient: |_, g| [select(x.lt(eps) + x.gt(1.0 - eps), 0.0, g / (x * (1.0 - x)))]),
    }
}

pub const OPS: &[Op] = ops![logit(input, eps)];
