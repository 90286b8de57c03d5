//! What each expression node does to a tile of floats.

use super::lane::{Lane, Side, common_binary, each, each_pair, loops};
use crate::backend::Stream;
use crate::backend::cpu::math::{LARGEST_ANGLE, double, single};
use crate::backend::cpu::simd::{inlined, vectorized};
use crate::expr::{Binary, Unary, random};

macro_rules! float_lane {
    ($T:ident, $math:ident, $random:path) => {
        impl Lane for $T {
            type Wide = f64;
            const ZERO: Self = 0.0;
            const LOWEST: Self = $T::NEG_INFINITY;
            const HIGHEST: Self = $T::INFINITY;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn random(stream: Stream, counter: u64) -> Self {
                $random(stream, counter)
            }

            fn unary(op: Unary, x: &[Self], out: &mut [Self]) {
                use $math::*;
                loops!(op, Unary, each(x, out) {
                    Neg => |x| -x, Abs => $T::abs, Sqrt => $T::sqrt,
                    Floor => $T::floor, Ceil => $T::ceil, Round => $T::round_ties_even, Trunc => $T::trunc,
                    Exp => inlined!(exp(x)), Exp2 => inlined!(exp2(x)), Expm1 => inlined!(expm1(x)),
                    Log => inlined!(log(x)), Log1p => inlined!(log1p(x)), Log2 => inlined!(log2(x)),
                    Log10 => inlined!(log10(x)), Sin => inlined!(sin(x)), Cos => inlined!(cos(x)),
                    Tan => inlined!(tan(x)), Asin => inlined!(asin(x)), Acos => inlined!(acos(x)),
                    Atan => inlined!(atan(x)), Sinh => inlined!(sinh(x)), Cosh => inlined!(cosh(x)),
                    Tanh => inlined!(tanh(x)), Sigmoid => inlined!(sigmoid(x)), Erf => inlined!(erf(x)),
                    Erfc => inlined!(erfc(x)), Erfinv => inlined!(erfinv(x)), Lgamma => inlined!(lgamma(x)),
                    Frac => |x| x - x.trunc(), Logit => inlined!(logit(x)),
                    Hardsigmoid => inlined!(hardsigmoid(x)), Hardswish => inlined!(hardswish(x)),
                });
                match op {
                    Unary::Sin => mend_huge_angles(x, out, $T::sin),
                    Unary::Cos => mend_huge_angles(x, out, $T::cos),
                    Unary::Tan => mend_huge_angles(x, out, $T::tan),
                    _ => {}
                }
            }

            fn binary(op: Binary, a: Side<Self>, b: Side<Self>, out: &mut [Self]) -> bool {
                /// `a % b` without the library's loop, or NaN where the quotient has too many digits for that.
                #[inline(always)]
                fn quick_rest(a: $T, b: $T) -> $T {
                    let quotient = (a.abs() / b.abs()).trunc();
                    // The product is not rounded, so this is exact. The quotient can be one too high.
                    let rest = (-quotient).mul_add(b.abs(), a.abs());
                    let rest = (if rest < 0.0 { rest + b.abs() } else { rest }).copysign(a);
                    if quotient < 1.0 / $T::EPSILON { rest } else { $T::NAN }
                }
                #[inline(always)]
                fn remainder(b: $T, rest: $T) -> $T {
                    if (rest != 0.0) & ((rest < 0.0) != (b < 0.0)) { rest + b } else { rest }
                }
                /// Taking the remainder off first makes the division exact; floor(a / b) can be one too high.
                #[inline(always)]
                fn floor_div(a: $T, b: $T, rest: $T) -> $T {
                    let overshoots = (rest != 0.0) & ((rest < 0.0) != (b < 0.0));
                    let quotient = ((a - rest) / b).round_ties_even() - if overshoots { 1.0 } else { 0.0 };
                    if b == 0.0 { a / b } else { quotient.copysign(a / b) }
                }
                loops!(op, Binary, each_pair(a, b, out) {
                    Sub => |a, b| a - b,
                    Div => |a, b| a / b,
                    FloorDiv => #[inline(always)] |a, b| floor_div(a, b, quick_rest(a, b)),
                    Remainder => #[inline(always)] |a, b| remainder(b, quick_rest(a, b)),
                    Pow => inlined!($math::pow(a, b)),
                    Atan2 => inlined!($math::atan2(a, b)),
                    Copysign => $T::copysign,
                } else common_binary(op, a, b, out));
                match op {
                    Binary::FloorDiv if has_any(out, $T::is_nan) => each_pair(a, b, out, |a, b| floor_div(a, b, a % b)),
                    Binary::Remainder if has_any(out, $T::is_nan) => each_pair(a, b, out, |a, b| remainder(b, a % b)),
                    _ => {}
                }
                true
            }
        }
    };
}

float_lane!(f32, single, random::uniform_f32);
float_lane!(f64, double, random::uniform_f64);

#[inline(always)]
fn has_any<T: Lane>(values: &[T], holds: impl Fn(T) -> bool) -> bool {
    vectorized(
        #[inline(always)]
        || values.iter().fold(false, |found, &x| found | holds(x)),
    )
}

fn mend_huge_angles<T: Lane>(x: &[T], out: &mut [T], exact: fn(T) -> T) {
    let is_huge = |x: T| (x > T::from_f64(LARGEST_ANGLE)) | (x < T::from_f64(-LARGEST_ANGLE));
    if has_any(x, is_huge) {
        out.iter_mut().zip(x).filter(|(_, x)| is_huge(**x)).for_each(|(out, &x)| *out = exact(x));
    }
}
