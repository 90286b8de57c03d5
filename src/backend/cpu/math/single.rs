//! The float32 functions.

#[path = "common.rs"]
mod common;

use super::double;
use common::{at_least, polynomial, power_of_two, split_exp, split_log, with_log_limits, with_power_sign};
use std::f32::consts;
use std::f64::consts::{FRAC_1_PI, LN_2, LOG2_E, LOG10_2, LOG10_E, PI};

pub use common::{
    acos, asin, atan, atan2, cosh, erf, erfc, erfinv, exp, exp2, expm1, hardsigmoid, hardswish, lgamma, log1p, logit,
    sigmoid, sinh, tanh,
};

type Float = f32;
type Bits = u32;
type SignedBits = i32;

/// What `LN_2` lost when it was rounded.
const LN_2_REST: f32 = -1.904_654_2e-9;
/// `(e^r - 1 - r) / r²` for `|r| ≤ ln 2 / 2`.
const EXP: [f32; 5] = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_272, 0.001_387_069_6];
/// `(ln(1 + f) - f) / f²` for `√½ ≤ 1 + f < √2`.
const LOG: [f32; 8] =
    [-0.499_999_9, 0.333_339_48, -0.250_017_85, 0.199_621_57, -0.165_700_3, 0.149_167_63, -0.143_098_68, 0.087_405_376];
const ERF_SATURATES: f32 = 4.25;
/// `ln(1 - erf x) / x + 1` for `0 ≤ x ≤ 4`.
const ERF: [f32; 8] = [
    -0.128_379_21,
    -0.636_616_35,
    -0.102_815_69,
    0.019_326_03,
    -0.000_212_623_55,
    -0.001_246_167_8,
    0.000_378_815_86,
    -4.037_972_8e-5,
];
const ERFC_VANISHES: f32 = 10.5;
/// These four are the polynomials of src/expr/special.rs, with as many terms as float32 needs.
const ERFC: [f32; 10] = [
    1.0740069,
    -0.8833945,
    0.59022844,
    -0.31046653,
    0.11952708,
    -0.026837425,
    -0.0012172093,
    0.003079632,
    -0.00049714226,
    -0.00033315035,
];
const ERFINV: [f32; 13] = [
    0.6783682,
    -0.303808,
    -0.08326098,
    0.024511093,
    0.062491346,
    0.036848437,
    -0.034130104,
    -0.0524729,
    0.014920896,
    0.045246657,
    -0.011198908,
    -0.021810753,
    0.009918098,
];
const LGAMMA: [f32; 11] = [
    0.42278433,
    0.32246703,
    -0.0673523,
    0.020580808,
    -0.007385551,
    0.0028905103,
    -0.0011927539,
    0.00050966954,
    -0.00022315497,
    9.945762e-05,
    -4.4923727e-05,
];
const STIRLING: [f32; 2] = [1.0 / 12.0, -1.0 / 360.0];
/// `(sin r / r - 1) / r²`, in powers of `r²`, for `|r| ≤ π / 2`.
const SIN: [f32; 4] = [-0.166_666_6, 0.008_333_069, -0.000_198_097_78, 2.606_102_7e-6];
/// `(atan t / t - 1) / t²`, in powers of `t²`, for `|t| ≤ 1`.
const ATAN: [f32; 8] = [
    -0.333_331_67,
    0.199_941_32,
    -0.142_141_58,
    0.106_787_19,
    -0.075_800_8,
    0.043_547_444,
    -0.016_577_337,
    0.002_973_609_6,
];

/// A quicker [`exp`] for `x ≤ 88` that may give 0 in place of a denormal: what a softmax needs.
#[inline(always)]
pub fn exp_flushed(x: f32) -> f32 {
    let (n, q) = split_exp(at_least(x, -88.0));
    let scale = power_of_two(n);
    q.mul_add(scale, scale)
}

#[inline(always)]
pub fn log(x: f32) -> f32 {
    let (n, f) = split_log(x);
    with_log_limits(x, n.mul_add(consts::LN_2, polynomial(f, LOG).mul_add(f * f, n.mul_add(LN_2_REST, f))))
}

#[inline(always)]
pub fn log2(x: f32) -> f32 {
    let (n, f) = split_log(x);
    with_log_limits(x, polynomial(f, LOG).mul_add(f * f, f).mul_add(consts::LOG2_E, n))
}

/// The last step is in float64, so that a power of ten gives a whole number.
#[inline(always)]
pub fn log10(x: f32) -> f32 {
    let (n, f) = split_log(x);
    let rest = f64::from(polynomial(f, LOG).mul_add(f * f, f));
    with_log_limits(x, rest.mul_add(LOG10_E, f64::from(n) * LOG10_2) as f32)
}

/// The exponential turns the logarithm's absolute error into a relative one, so both are short series in float64.
#[inline(always)]
pub fn pow(x: f32, y: f32) -> f32 {
    const ATANH: [f64; 6] = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0];
    const EXP: [f64; 8] = [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    let (n, f) = split_log(x.abs());
    let s = f64::from(f) / (2.0 + f64::from(f));
    let log2 = (s * LOG2_E).mul_add(double::polynomial(s * s, ATANH), with_log_limits(x.abs(), n).into());
    let power = (f64::from(y) * log2).clamp(-200.0, 200.0);
    let rounded = power + double::ROUNDER;
    let fraction = double::polynomial((power - (rounded - double::ROUNDER)) * LN_2, EXP);
    let scale = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    with_power_sign(x, y, (fraction * scale) as f32)
}

/// `sin(x + turn * π)`. Taking off the nearest multiple of π cancels many digits, so this works in float64.
#[inline(always)]
fn turned_sine(x: f32, turn: f64) -> f32 {
    const PI_REST: f64 = 1.224_646_799_147_353_2e-16;
    let rounded = (x as f64).mul_add(FRAC_1_PI, turn) + double::ROUNDER;
    let multiple = rounded - double::ROUNDER - turn;
    let r = multiple.mul_add(-PI_REST, multiple.mul_add(-PI, x as f64));
    let [a, b, c, d] = [SIN[0] as f64, SIN[1] as f64, SIN[2] as f64, SIN[3] as f64];
    let square = r * r;
    let sine = r * square.mul_add(d, c).mul_add(square, b).mul_add(square, a).mul_add(square, 1.0);
    // An odd multiple flips the sign.
    f64::from_bits(sine.to_bits() ^ (rounded.to_bits() << 63)) as f32
}

#[inline(always)]
pub fn sin(x: f32) -> f32 {
    turned_sine(x, 0.0)
}

#[inline(always)]
pub fn cos(x: f32) -> f32 {
    turned_sine(x, 0.5)
}

#[inline(always)]
pub fn tan(x: f32) -> f32 {
    sin(x) / cos(x)
}
