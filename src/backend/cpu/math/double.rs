//! The float64 functions.

#[path = "common.rs"]
mod common;

use crate::expr::special::{ERFC, ERFINV, LGAMMA, STIRLING};
pub(super) use common::{ROUNDER, polynomial};
use common::{power_of_two, split_log, whole_part, with_log_limits, with_power_sign, within_exp_range};
use std::f64::consts::{self, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

pub use common::{
    acos, asin, atan, atan2, cosh, erf, erfc, erfinv, exp, exp2, expm1, hardsigmoid, hardswish, lgamma, log1p, logit,
    sigmoid, sinh, tanh,
};

type Float = f64;
type Bits = u64;
type SignedBits = i64;

// What each constant lost when it was rounded.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const LOG2_E_REST: f64 = 2.0355273740931033e-17;
const LOG10_E_REST: f64 = 1.098319650216765e-17;
const FRAC_PI_2_REST: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];

/// `(e^r - 1 - r) / r²` for `|r| ≤ ln 2 / 2`.
#[rustfmt::skip]
const EXP: [f64; 10] = [
    0.5000000000000006, 0.16666666666666682, 0.04166666666657246, 0.008333333333316435, 0.001388888893273327,
    0.00019841269898945418, 2.48015040316407e-5, 2.7557231646650864e-6, 2.7626489758928123e-7, 2.511329702198021e-8,
];
/// `(2 atanh s / s - 2) / s²`, in powers of `s²`, for `|s| ≤ 0.172`.
#[rustfmt::skip]
const ATANH: [f64; 8] = [
    0.6666666666666666, 0.4000000000000624, 0.28571428569087676, 0.2222222264652894, 0.18181775686763874,
    0.1538708983337661, 0.13250138901698597, 0.13251140565161076,
];
/// `(sin r / r - 1) / r²`, in powers of `r²`, for `|r| ≤ π / 4`.
#[rustfmt::skip]
const SIN: [f64; 6] = [
    -0.16666666666666632, 0.008333333333322316, -0.0001984126982972449, 2.7557313661802374e-6,
    -2.5050753244864547e-8, 1.589650531981084e-10,
];
/// `(cos r - 1) / r²`, likewise.
#[rustfmt::skip]
const COS: [f64; 7] = [
    -0.5, 0.041666666666666484, -0.0013888888888863667, 2.4801587284879543e-5, -2.7557313304502796e-7,
    2.0875604108463598e-9, -1.1354290959785894e-11,
];
/// `(atan t / t - 1) / t²`, in powers of `t²`, for `|t| ≤ 1`.
#[rustfmt::skip]
const ATAN: [f64; 20] = [
    -0.3333333333333309, 0.19999999999954987, -0.14285714282777617, 0.11111111012949115, -0.09090907107113026,
    0.07692281047289169, -0.06666413871758285, 0.05880585918893164, -0.052537762151231716, 0.04723194260929811,
    -0.04221458999066842, 0.03668826708231341, -0.02997724205342145, 0.02207492450446183, -0.01398535609286523,
    0.0072565376192585745, -0.002915829809878796, 0.0008422435662719293, -0.0001545280430800128, 1.3462315945896328e-5,
];
const ERFC_VANISHES: f64 = 28.0;
const ERF_SATURATES: f64 = 6.0;
/// `ln(1 - erf x) / x + 1` for `0 ≤ x ≤ 6`.
#[rustfmt::skip]
const ERF: [f64; 22] = [
    -0.12837916709551236, -0.6366197723676537, -0.10277260329763784, 0.019128446908455173, 0.00020919587408047927,
    -0.001696215120635517, 0.0005901684185032581, -2.602627145043613e-5, -6.412004167138294e-5, 2.9019443422158398e-5,
    -2.380506193434187e-6, -4.004110068170572e-6, 2.7933831260960656e-6, -1.090309033488923e-6, 2.953744761273767e-7,
    -5.722765908434991e-8, 7.574626375281552e-9, -5.645976747174431e-10, -2.7128026166646478e-12,
    5.381907396520301e-12, -5.121982195196446e-13, 1.7309040705420248e-14,
];

/// `a + b` rounded, and what the rounding lost. `a` must be 0 or the larger.
#[inline(always)]
fn exact_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    (sum, a - sum + b)
}

/// `a * b` rounded, and what the rounding lost.
#[inline(always)]
fn exact_product(a: f64, b: f64) -> (f64, f64) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}

/// `ln x`, and some more of its digits. It uses `ln(1 + f) = 2 atanh s` with `s = f / (2 + f)`.
#[inline(always)]
fn precise_log(x: f64) -> (f64, f64) {
    let (n, f) = split_log(x);
    let (divisor, divisor_rest) = exact_sum(2.0, f);
    let inverse = 1.0 / divisor;
    let s = f * inverse;
    let (s_rest, square) = (s.mul_add(-divisor_rest, s.mul_add(-divisor, f)) * inverse, s * s);
    let tail = (s * square).mul_add(polynomial(square, ATANH), 2.0 * s_rest.mul_add(square, s_rest));
    let (octaves, octaves_rest) = exact_product(n, LN_2);
    let (head, head_rest) = exact_sum(octaves, 2.0 * s);
    exact_sum(head, tail + (head_rest + n.mul_add(LN_2_REST, octaves_rest)))
}

#[inline(always)]
pub fn log(x: f64) -> f64 {
    let (n, f) = split_log(x);
    let s = f / (2.0 + f);
    // `2 s` is `f - s f`. Starting from `f`, which is exact, leaves the division's error to the smaller terms.
    let rest = s.mul_add((s * s).mul_add(polynomial(s * s, ATANH), -f), n * LN_2_REST);
    with_log_limits(x, n.mul_add(LN_2, f + rest))
}

/// `ln x` times a constant, rounded once, so that a power of the base gives a whole number.
#[inline(always)]
fn scaled_log(x: f64, factor: f64, factor_rest: f64) -> f64 {
    let (log, rest) = precise_log(x);
    with_log_limits(x, log.mul_add(factor, rest.mul_add(factor, log * factor_rest)))
}

#[inline(always)]
pub fn log2(x: f64) -> f64 {
    scaled_log(x, LOG2_E, LOG2_E_REST)
}

#[inline(always)]
pub fn log10(x: f64) -> f64 {
    scaled_log(x, LOG10_E, LOG10_E_REST)
}

/// Every step carries what it rounded away, so that a power such as 10³ comes out exactly.
#[inline(always)]
pub fn pow(x: f64, y: f64) -> f64 {
    let (log, log_rest) = precise_log(x.abs());
    let (unbounded, rest) = exact_product(y, with_log_limits(x.abs(), log));
    let exponent = within_exp_range(unbounded);
    let rest = if exponent == unbounded { y.mul_add(log_rest, rest) } else { 0.0 };

    let rounded = exponent.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let (r, r_rest) = exact_sum(n.mul_add(-LN_2, exponent), n.mul_add(-LN_2_REST, rest));
    let (head, head_rest) = exact_sum(1.0, r);
    let fraction = head + polynomial(r, EXP).mul_add(r * r, r_rest.mul_add(head, head_rest));
    let n = whole_part(rounded);
    with_power_sign(x, y, fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1)))
}

/// `(sin x, cos x)`, from those of what is left once the nearest multiple of `π / 2` is taken off.
#[inline(always)]
fn sine_and_cosine(x: f64) -> (f64, f64) {
    let rounded = x.mul_add(FRAC_2_PI, ROUNDER);
    let (turns, quadrant) = (rounded - ROUNDER, rounded.to_bits());
    let r = turns.mul_add(-FRAC_PI_2_REST[1], turns.mul_add(-FRAC_PI_2_REST[0], turns.mul_add(-FRAC_PI_2, x)));
    let square = r * r;
    let sine = if x == 0.0 { x } else { (r * square).mul_add(polynomial(square, SIN), r) };
    let cosine = square.mul_add(polynomial(square, COS), 1.0);
    let (sine, cosine) = if quadrant & 1 == 0 { (sine, cosine) } else { (cosine, -sine) };
    let sign = (quadrant & 2) << 62;
    (f64::from_bits(sine.to_bits() ^ sign), f64::from_bits(cosine.to_bits() ^ sign))
}

#[inline(always)]
pub fn sin(x: f64) -> f64 {
    sine_and_cosine(x).0
}

#[inline(always)]
pub fn cos(x: f64) -> f64 {
    sine_and_cosine(x).1
}

#[inline(always)]
pub fn tan(x: f64) -> f64 {
    let (sine, cosine) = sine_and_cosine(x);
    sine / cosine
}
