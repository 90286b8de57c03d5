//! Float32 functions without branches or table look-ups, so that a loop over one compiles to vector code
//! inside [`super::simd::vectorized`]. Every instruction set gives the same bits.
//!
//! Each shrinks its argument to a short interval, where a minimax polynomial (lowest power first) is enough.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::f64::consts::{FRAC_1_PI, PI};

/// What `LN_2` lost when it was rounded to a float32.
const LN_2_REST: f32 = -1.904_654_2e-9;
/// Floats this large have no fraction: adding it rounds to an integer, which lands in the sum's low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// `(e^r - 1 - r) / r²` for `|r| ≤ ln 2 / 2`.
const EXP: [f32; 5] = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_272, 0.001_387_069_6];
/// `(ln(1 + f) - f) / f²` for `√½ ≤ 1 + f < √2`.
const LOG: [f32; 8] =
    [-0.499_999_9, 0.333_339_48, -0.250_017_85, 0.199_621_57, -0.165_700_3, 0.149_167_63, -0.143_098_68, 0.087_405_376];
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
/// `(sin r / r - 1) / r²`, in powers of `r²`, for `|r| ≤ π / 2`.
const SIN: [f32; 4] = [-0.166_666_6, 0.008_333_069, -0.000_198_097_78, 2.606_102_7e-6];

/// [`sin`] and [`cos`] hold up to here. Larger angles need more digits of π than two float64s have.
pub const LARGEST_ANGLE: f32 = 1e9;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// Unlike `f32::min`, this keeps a NaN, and is one instruction.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

#[inline(always)]
fn at_least(x: f32, limit: f32) -> f32 {
    if x < limit { limit } else { x }
}

/// `2^n` for `-126 ≤ n ≤ 127`, and 0 for -127.
#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `(n, q)` such that `e^x = 2^n (1 + q)`.
#[inline(always)]
fn split_exp(x: f32) -> (i32, f32) {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    (rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, polynomial(r, EXP).mul_add(r * r, r))
}

/// `e^x - 1` for `|x| < 87`, accurate near 0.
#[inline(always)]
fn exp_minus_one(x: f32) -> f32 {
    let (n, q) = split_exp(x);
    let scale = power_of_two(n);
    q.mul_add(scale, scale - 1.0)
}

/// Within 1.5 ulp.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Two half-sized powers reach the denormals and infinity. At the lower limit both are exactly 0.
    let (n, q) = split_exp(at_most(at_least(x, -176.0), 89.0));
    let half = power_of_two(n >> 1);
    q.mul_add(half, half) * power_of_two(n - (n >> 1))
}

/// A quicker [`exp`] for `x ≤ 88` that may give 0 in place of a denormal: what a softmax needs.
#[inline(always)]
pub fn exp_flushed(x: f32) -> f32 {
    let (n, q) = split_exp(at_least(x, -88.0));
    let scale = power_of_two(n);
    q.mul_add(scale, scale)
}

/// Within 1.5 ulp.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * (1 << 23) as f32, 23) } else { (x, 0) };
    // normal = 2^n (1 + f)
    let n = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(normal.to_bits().wrapping_sub((n << 23) as u32)) - 1.0;
    let n = (n - shift) as f32;
    let result = n.mul_add(LN_2, polynomial(f, LOG).mul_add(f * f, n.mul_add(LN_2_REST, f)));
    let beyond = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    let result = if x > 0.0 { result } else { beyond };
    if x == f32::INFINITY { x } else { result }
}

/// Within 2 ulp.
#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    // Halving and doubling keeps the power of two finite for as long as the result is.
    let (n, q) = split_exp(at_most(at_least(x, -80.0), 89.0));
    let half = power_of_two(n.wrapping_sub(1));
    (if n == 0 { q } else { 2.0 * q.mul_add(half, half - 0.5) }).copysign(x)
}

/// Within 2 ulp.
#[inline(always)]
pub fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let lost = (x - (sum - 1.0)) / sum;
    (log(sum) + if lost.is_nan() { 0.0 } else { lost }).copysign(x)
}

/// `sin(x + turn * π)`. Taking off the nearest multiple of π cancels many digits, so this works in float64.
#[inline(always)]
fn turned_sine(x: f32, turn: f64) -> f32 {
    const PI_REST: f64 = 1.224_646_799_147_353_2e-16;
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
    let rounded = (x as f64).mul_add(FRAC_1_PI, turn) + ROUNDER;
    let multiple = rounded - ROUNDER - turn;
    let r = multiple.mul_add(-PI_REST, multiple.mul_add(-PI, x as f64));
    let [a, b, c, d] = [SIN[0] as f64, SIN[1] as f64, SIN[2] as f64, SIN[3] as f64];
    let square = r * r;
    let sine = r * square.mul_add(d, c).mul_add(square, b).mul_add(square, a).mul_add(square, 1.0);
    // An odd multiple flips the sign.
    f64::from_bits(sine.to_bits() ^ (rounded.to_bits() << 63)) as f32
}

/// Within 1 ulp, up to [`LARGEST_ANGLE`].
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    turned_sine(x, 0.0)
}

/// Within 1 ulp, up to [`LARGEST_ANGLE`].
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    turned_sine(x, 0.5)
}

/// Within 3 ulp.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let t = exp_minus_one(2.0 * at_most(x.abs(), 10.0));
    (t / (t + 2.0)).copysign(x)
}

/// Within 2.5 ulp.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let size = at_most(x.abs(), 4.25);
    exp_minus_one(polynomial(size, ERF).mul_add(size, -size)).copysign(x)
}

/// Within 3 ulp.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[cfg(test)]
mod tests {
    use super::super::{simd, testing::with_each_level};
    use super::*;

    /// The distance in units of the last place. NaN, infinity and the sign must match exactly.
    fn ulps(got: f32, exact: f64) -> f64 {
        let nearest = exact as f32;
        if nearest.is_nan() || got.is_nan() {
            return if nearest.is_nan() == got.is_nan() { 0.0 } else { f64::INFINITY };
        }
        if nearest.is_infinite() || nearest.is_sign_negative() != got.is_sign_negative() {
            return if nearest == got { 0.0 } else { f64::INFINITY };
        }
        (got as f64 - exact).abs() / (nearest.abs().next_up() - nearest.abs()) as f64
    }

    fn sweep() -> Vec<f32> {
        let edges = [0.0, f32::from_bits(1), f32::MIN_POSITIVE, 1.0, 88.722_83, 88.722_84, 1e30, f32::INFINITY];
        let edges = edges.into_iter().flat_map(|x| [x, -x]);
        (0..=u32::MAX).step_by(2003).map(f32::from_bits).chain(edges).collect()
    }

    fn check(inputs: &[f32], function: impl Fn(f32) -> f32, exact: impl Fn(f64) -> f64, bound: f64) {
        with_each_level(|level| {
            let mut results = inputs.to_vec();
            simd::vectorized(
                #[inline(always)]
                || results.iter_mut().for_each(|x| *x = function(*x)),
            );
            for (&x, got) in inputs.iter().zip(results) {
                let error = ulps(got, exact(x as f64));
                assert!(error <= bound, "{level:?}: {x:e} gives {got:e}, which is {error} ulp out");
            }
        });
    }

    #[test]
    fn functions_keep_their_stated_bounds() {
        let inputs = sweep();
        check(&inputs, exp, libm::exp, 1.5);
        check(&inputs, log, libm::log, 1.5);
        check(&inputs, expm1, libm::expm1, 2.0);
        check(&inputs, log1p, libm::log1p, 2.0);
        let angles: Vec<_> = inputs.iter().copied().filter(|x| x.abs() <= LARGEST_ANGLE || !x.is_finite()).collect();
        check(&angles, sin, libm::sin, 1.0);
        check(&angles, cos, libm::cos, 1.0);
        check(&inputs, tanh, libm::tanh, 3.0);
        check(&inputs, erf, libm::erf, 2.5);
        check(&inputs, sigmoid, |x| 1.0 / (1.0 + libm::exp(-x)), 3.0);
    }

    #[test]
    fn exp_flushed_differs_from_exp_only_below_the_normal_range() {
        for x in sweep().into_iter().filter(|&x| x <= 88.0) {
            assert!(exp_flushed(x) == exp(x) || exp(x).max(exp_flushed(x)) < f32::MIN_POSITIVE, "{x}");
        }
        assert!(exp_flushed(f32::NAN).is_nan() && exp_flushed(f32::NEG_INFINITY) == 0.0);
    }

    #[test]
    fn functions_saturate_exactly() {
        assert_eq!([exp(0.0), tanh(20.0), erf(6.0), sigmoid(20.0), cos(0.0), log(1.0)], [1.0, 1.0, 1.0, 1.0, 1.0, 0.0]);
    }
}
