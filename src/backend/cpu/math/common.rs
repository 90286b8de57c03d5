//! The functions that read the same in both precisions. single.rs and double.rs each supply `Float` and its constants.

use super::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E, PI};
use super::{
    ATAN, Bits, ERF, ERF_SATURATES, ERFC, ERFC_VANISHES, ERFINV, EXP, Float, LGAMMA, LN_2_REST, STIRLING, SignedBits,
    log, sin,
};

const FRACTION_BITS: u32 = Float::MANTISSA_DIGITS - 1;
/// Floats this large have no fraction: adding it rounds to an integer, which lands in the sum's low bits.
pub const ROUNDER: Float = 1.5 * (1u64 << FRACTION_BITS) as Float;
/// Past these, half of `e^x` is infinite, and both halves of its power of two are exactly 0.
const EXP_RANGE: (Float, Float) = ((2 - 2 * Float::MAX_EXP) as Float * LN_2, (Float::MAX_EXP + 2) as Float * LN_2);
/// From here on, `e^-x` is lost beside `e^x`.
const ONE_SIDED: Float = 20.0;

#[inline(always)]
pub fn polynomial<const N: usize>(x: Float, coefficients: [Float; N]) -> Float {
    // A long one runs as two chains, of the even and the odd powers, which the processor can overlap.
    let (chains, step) = if N > 8 { (2, x * x) } else { (1, x) };
    let mut sums = [0.0; 2];
    for power in (0..N).rev() {
        let (sum, coefficient) = (&mut sums[power % chains], coefficients[power]);
        *sum = if power + chains >= N { coefficient } else { sum.mul_add(step, coefficient) };
    }
    if chains == 1 { sums[0] } else { sums[1].mul_add(x, sums[0]) }
}

/// Unlike `min`, this keeps a NaN, and is one instruction.
#[inline(always)]
fn at_most(x: Float, limit: Float) -> Float {
    if x > limit { limit } else { x }
}

#[inline(always)]
pub(super) fn at_least(x: Float, limit: Float) -> Float {
    if x < limit { limit } else { x }
}

#[inline(always)]
pub(super) fn within_exp_range(x: Float) -> Float {
    at_most(at_least(x, EXP_RANGE.0), EXP_RANGE.1)
}

/// `2^n` in the normal range, and 0 for the exponent just below it.
#[inline(always)]
pub(super) fn power_of_two(n: i32) -> Float {
    Float::from_bits((n.wrapping_add(Float::MAX_EXP - 1) as Bits) << FRACTION_BITS)
}

/// The whole number that `rounded` holds above [`ROUNDER`].
#[inline(always)]
pub(super) fn whole_part(rounded: Float) -> i32 {
    rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// `(n, q)` such that `e^x = 2^n (1 + q)`.
#[inline(always)]
pub(super) fn split_exp(x: Float) -> (i32, Float) {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    (whole_part(rounded), polynomial(r, EXP).mul_add(r * r, r))
}

/// `2^n (1 + q)`. Two half-sized powers reach the denormals and infinity.
#[inline(always)]
fn scaled(n: i32, q: Float) -> Float {
    let half = power_of_two(n >> 1);
    q.mul_add(half, half) * power_of_two(n - (n >> 1))
}

/// `2^n (1 + q) - 1` for a power in the normal range, accurate near 0.
#[inline(always)]
fn scaled_minus_one((n, q): (i32, Float)) -> Float {
    let scale = power_of_two(n);
    q.mul_add(scale, scale - 1.0)
}

#[inline(always)]
pub fn exp(x: Float) -> Float {
    let (n, q) = split_exp(within_exp_range(x));
    scaled(n, q)
}

#[inline(always)]
pub fn exp2(x: Float) -> Float {
    let x = at_most(at_least(x, (2 - 2 * Float::MAX_EXP) as Float), Float::MAX_EXP as Float);
    let rounded = x + ROUNDER;
    let r = (x - (rounded - ROUNDER)) * LN_2;
    scaled(whole_part(rounded), polynomial(r, EXP).mul_add(r * r, r))
}

#[inline(always)]
pub fn expm1(x: Float) -> Float {
    // Halving and doubling keeps the power of two finite for as long as the result is.
    let (n, q) = split_exp(at_most(at_least(x, -80.0), Float::MAX_EXP as Float * LN_2 + 0.25));
    let half = power_of_two(n.wrapping_sub(1));
    (if n == 0 { q } else { 2.0 * q.mul_add(half, half - 0.5) }).copysign(x)
}

/// `(n, f)` such that `x = 2^n (1 + f)` and `√½ ≤ 1 + f < √2`, for a finite `x` above 0.
#[inline(always)]
pub(super) fn split_log(x: Float) -> (Float, Float) {
    let is_denormal = x < Float::MIN_POSITIVE;
    let bits = (if is_denormal { x * (1u64 << FRACTION_BITS) as Float } else { x }).to_bits();
    let n = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as SignedBits >> FRACTION_BITS;
    let f = Float::from_bits(bits.wrapping_sub((n << FRACTION_BITS) as Bits)) - 1.0;
    let n = Float::from_bits(ROUNDER.to_bits().wrapping_add(n as Bits)) - ROUNDER;
    (if is_denormal { n - FRACTION_BITS as Float } else { n }, f)
}

/// `result` where `x` is finite and above 0, and elsewhere what any logarithm gives.
#[inline(always)]
pub(super) fn with_log_limits(x: Float, result: Float) -> Float {
    let beyond = if x == 0.0 { Float::NEG_INFINITY } else { Float::NAN };
    let result = if x > 0.0 { result } else { beyond };
    if x == Float::INFINITY { x } else { result }
}

#[inline(always)]
pub fn log1p(x: Float) -> Float {
    let sum = 1.0 + x;
    let lost = (x - (sum - 1.0)) / sum;
    (log(sum) + if lost.is_nan() { 0.0 } else { lost }).copysign(x)
}

/// `x^y` from `size`, which is `|x|^y` as `e^(y ln |x|)` gives it.
#[inline(always)]
pub(super) fn with_power_sign(x: Float, y: Float, size: Float) -> Float {
    let size = if (y == 0.0) | (x == 1.0) | ((x == -1.0) & !y.is_nan()) { 1.0 } else { size };
    let is_whole = y.trunc() == y;
    let is_odd = is_whole & ((0.5 * y).trunc() != 0.5 * y);
    let signed = if is_odd { size.copysign(x) } else { size };
    if (x < 0.0) & (x > Float::NEG_INFINITY) & !is_whole { Float::NAN } else { signed }
}

#[inline(always)]
pub fn sinh(x: Float) -> Float {
    let (n, q) = split_exp(within_exp_range(x.abs()));
    let t = scaled_minus_one((n, q));
    (if x.abs() < ONE_SIDED { 0.5 * (t + t / (t + 1.0)) } else { scaled(n.wrapping_sub(1), q) }).copysign(x)
}

#[inline(always)]
pub fn cosh(x: Float) -> Float {
    let (n, q) = split_exp(within_exp_range(x.abs()));
    let half = scaled(n.wrapping_sub(1), q);
    half + 0.25 / half
}

#[inline(always)]
pub fn tanh(x: Float) -> Float {
    let t = scaled_minus_one(split_exp(2.0 * at_most(x.abs(), ONE_SIDED)));
    (t / (t + 2.0)).copysign(x)
}

#[inline(always)]
pub fn sigmoid(x: Float) -> Float {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub fn logit(x: Float) -> Float {
    log(x / (1.0 - x))
}

#[inline(always)]
pub fn hardsigmoid(x: Float) -> Float {
    at_most(at_least(x + 3.0, 0.0), 6.0) * (1.0 / 6.0)
}

#[inline(always)]
pub fn hardswish(x: Float) -> Float {
    x * hardsigmoid(x)
}

#[inline(always)]
pub fn erf(x: Float) -> Float {
    let size = at_most(x.abs(), ERF_SATURATES);
    scaled_minus_one(split_exp(polynomial(size, ERF).mul_add(size, -size))).copysign(x)
}

/// This and the next two follow their expansions in src/expr/special.rs, which explains them.
#[inline(always)]
pub fn erfc(x: Float) -> Float {
    let a = at_most(x.abs(), ERFC_VANISHES);
    let (scale, square) = (1.0 / (a + 3.0), a * a);
    let rest = polynomial(Float::mul_add(-2.0, 3.0 * scale, 1.0), ERFC) * scale;
    let tail = rest.mul_add(a.mul_add(-a, square), rest) * exp(-square);
    if x == 0.0 {
        1.0
    } else if x < 0.0 {
        2.0 - tail
    } else {
        tail
    }
}

#[inline(always)]
pub fn erfinv(x: Float) -> Float {
    let s = (6.0 - log(x.mul_add(-x, 1.0))).sqrt();
    x * s * if x.abs() == 1.0 { 1.0 } else { polynomial(8.0 / s - 2.25, ERFINV) }
}

#[inline(always)]
pub fn lgamma(x: Float) -> Float {
    let a = if x < -0.5 { -x } else { x };
    let n = a.round_ties_even();
    let z = a - n;
    let mut product = if n == 0.0 {
        a.abs() * (a + 1.0)
    } else if n == 1.0 || n > 8.0 {
        a
    } else {
        1.0
    };
    for k in [2.0, 3.0, 4.0, 5.0, 6.0, 7.0] {
        product *= if (n > k) & (n <= 8.0) { z + k } else { 1.0 };
    }
    let (logarithm, r) = (log(product), 1.0 / a);
    let small = z.mul_add(polynomial(z, LGAMMA), if n < 2.0 { -logarithm } else { logarithm });
    let large = (a - 0.5).mul_add(logarithm - 1.0, polynomial(r * r, STIRLING).mul_add(r, 0.5 * (2.0 * PI).ln() - 0.5));
    let direct = if n <= 8.0 { small } else { large };
    let reflected = -log((a * (1.0 / PI) * sin(PI * z)).abs()) - direct;
    if (x < -0.5) & (a < Float::INFINITY) { reflected } else { direct }
}

/// The polynomial covers the first eighth of the circle, and reflections give the rest.
#[inline(always)]
pub fn atan2(y: Float, x: Float) -> Float {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise > run;
    let ratio = (if is_steep { run } else { rise }) / (if is_steep { rise } else { run });
    // Two zeros or two infinities have no ratio.
    let ratio = if rise == run { if rise == 0.0 { 0.0 } else { 1.0 } } else { ratio };
    let square = ratio * ratio;
    let angle = (polynomial(square, ATAN) * square).mul_add(ratio, ratio);
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    (if x.is_sign_negative() { PI - angle } else { angle }).copysign(y)
}

#[inline(always)]
pub fn atan(x: Float) -> Float {
    atan2(x, 1.0)
}

#[inline(always)]
pub fn asin(x: Float) -> Float {
    atan2(x, x.mul_add(-x, 1.0).sqrt())
}

#[inline(always)]
pub fn acos(x: Float) -> Float {
    atan2(x.mul_add(-x, 1.0).sqrt(), x)
}
