//! What each expression node does to a tile of numbers, for the three compute types.

use super::math;
use super::simd::vectorized;
use crate::backend::Stream;
use crate::expr::{Binary, Unary, random};
use crate::tensor::Element;

/// An operand of a binary node. One number that stands for a whole tile needs no memory traffic.
#[derive(Clone, Copy)]
pub enum Side<'a, T> {
    Uniform(T),
    Tile(&'a [T]),
}

pub trait Lane: Element + PartialOrd {
    /// What sums and products accumulate in.
    type Wide: Lane;
    const ZERO: Self;
    const LOWEST: Self;
    const HIGHEST: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn random(stream: Stream, counter: u64) -> Self;
    fn unary(op: Unary, x: &[Self], out: &mut [Self]);
    /// False if an integer was divided by zero.
    fn binary(op: Binary, a: Side<Self>, b: Side<Self>, out: &mut [Self]) -> bool;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if (self > other) | self.is_nan() { self } else { other }
    }

    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if (self < other) | self.is_nan() { self } else { other }
    }
}

#[inline(always)]
pub fn each<S: Copy, T>(x: &[S], out: &mut [T], function: impl Fn(S) -> T) {
    vectorized(
        #[inline(always)]
        move || {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = function(x);
            }
        },
    );
}

#[inline(always)]
fn each_pair<T: Copy>(a: Side<T>, b: Side<T>, out: &mut [T], function: impl Fn(T, T) -> T) {
    match (a, b) {
        (Side::Uniform(a), Side::Uniform(b)) => out.fill(function(a, b)),
        (Side::Tile(a), Side::Uniform(b)) => each(a, out, move |a| function(a, b)),
        (Side::Uniform(a), Side::Tile(b)) => each(b, out, move |b| function(a, b)),
        (Side::Tile(a), Side::Tile(b)) => vectorized(
            #[inline(always)]
            move || {
                for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                    *out = function(a, b);
                }
            },
        ),
    }
}

/// A `match` on `$op` with one loop for each listed variant.
macro_rules! loops {
    ($op:expr, $kind:ident, $each:ident $arguments:tt { $($name:ident => $function:expr,)+ } $(else $other:expr)?) => {
        match $op {
            $($kind::$name => loops!(@call $each $arguments $function),)+
            $(_ => $other,)?
        }
    };
    (@call $each:ident ($($argument:expr),+) $function:expr) => { $each($($argument),+, $function) };
}

/// The binary nodes that read the same for every type.
fn common_binary<T: Lane>(op: Binary, a: Side<T>, b: Side<T>, out: &mut [T]) {
    let truth = |holds: bool| if holds { T::from_i64(1) } else { T::ZERO };
    loops!(op, Binary, each_pair(a, b, out) {
        Add => T::plus,
        Mul => T::times,
        Max => T::larger,
        Min => T::smaller,
        Eq => |a, b| truth(a == b),
        Ne => |a, b| truth(a != b),
        Lt => |a, b| truth(a < b),
        Le => |a, b| truth(a <= b),
    } else unreachable!("{op:?} is not defined for {}", T::DTYPE));
}

macro_rules! float_lane {
    ($T:ident, $random:path, $after:expr, { $($name:ident => $function:expr,)+ }) => {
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
                loops!(op, Unary, each(x, out) {
                    Neg => |x| -x, Abs => $T::abs, Sqrt => $T::sqrt,
                    Floor => $T::floor, Ceil => $T::ceil, Round => $T::round_ties_even, Trunc => $T::trunc,
                    Log2 => $T::log2, Log10 => $T::log10, Sinh => $T::sinh, Cosh => $T::cosh,
                    Tan => $T::tan, Asin => $T::asin, Acos => $T::acos, Atan => $T::atan, Exp2 => $T::exp2,
                    $($name => $function,)+
                });
                $after(op, x, out)
            }

            fn binary(op: Binary, a: Side<Self>, b: Side<Self>, out: &mut [Self]) -> bool {
                let overshoots = |rest: $T, b: $T| rest != 0.0 && (rest < 0.0) != (b < 0.0);
                // Taking the remainder off first makes the division exact; floor(a / b) can be one too high.
                let floor_div = |a: $T, b: $T| {
                    let quotient = ((a - a % b) / b).round() - $T::from(u8::from(overshoots(a % b, b)));
                    if b == 0.0 { a / b } else { quotient.copysign(a / b) }
                };
                loops!(op, Binary, each_pair(a, b, out) {
                    Sub => |a, b| a - b,
                    Div => |a, b| a / b,
                    FloorDiv => floor_div,
                    Remainder => |a, b| if overshoots(a % b, b) { a % b + b } else { a % b },
                    Pow => $T::powf,
                    Atan2 => $T::atan2,
                } else common_binary(op, a, b, out));
                true
            }
        }
    };
}

// The functions that networks lean on have vector forms in float32.
float_lane!(f32, random::uniform_f32, mend_huge_angles, {
    Exp => math::exp, Expm1 => math::expm1, Log => math::log, Log1p => math::log1p,
    Sin => math::sin, Cos => math::cos, Tanh => math::tanh, Sigmoid => math::sigmoid, Erf => math::erf,
});
float_lane!(f64, random::uniform_f64, |_, _, _| (), {
    Exp => f64::exp, Expm1 => f64::exp_m1, Log => f64::ln, Log1p => f64::ln_1p,
    Sin => f64::sin, Cos => f64::cos, Tanh => f64::tanh, Sigmoid => |x| 1.0 / (1.0 + (-x).exp()), Erf => libm::erf,
});

fn mend_huge_angles(op: Unary, x: &[f32], out: &mut [f32]) {
    let is_huge = |x: &f32| x.abs() > math::LARGEST_ANGLE;
    if matches!(op, Unary::Sin | Unary::Cos) && x.iter().fold(false, |found, x| found | is_huge(x)) {
        for (out, x) in out.iter_mut().zip(x).filter(|(_, x)| is_huge(x)) {
            *out = if op == Unary::Sin { x.sin() } else { x.cos() };
        }
    }
}

impl Lane for i64 {
    type Wide = i64;
    const ZERO: Self = 0;
    const LOWEST: Self = i64::MIN;
    const HIGHEST: Self = i64::MAX;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    #[inline(always)]
    fn random(stream: Stream, counter: u64) -> Self {
        random::uniform_i64(stream, counter)
    }

    fn unary(op: Unary, x: &[Self], out: &mut [Self]) {
        match op {
            Unary::Neg => each(x, out, i64::wrapping_neg),
            Unary::Abs => each(x, out, i64::wrapping_abs),
            Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => out.copy_from_slice(x),
            _ => unreachable!("{op:?} is not defined for int64"),
        }
    }

    fn binary(op: Binary, a: Side<Self>, b: Side<Self>, out: &mut [Self]) -> bool {
        let has_zero = || match b {
            Side::Uniform(b) => b == 0,
            Side::Tile(b) => b.contains(&0),
        };
        if matches!(op, Binary::FloorDiv | Binary::Remainder) && has_zero() {
            return false;
        }
        let overshoots = |a: i64, b: i64| i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0));
        loops!(op, Binary, each_pair(a, b, out) {
            Sub => i64::wrapping_sub,
            FloorDiv => |a, b| a.wrapping_div(b) - overshoots(a, b),
            Remainder => |a, b| a.wrapping_rem(b) + b * overshoots(a, b),
            Pow => integer_power,
        } else common_binary(op, a, b, out));
        true
    }
}

/// Wraps on overflow. A negative power is rounded towards 0.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent.unsigned_abs());
    while bits > 0 {
        result = if bits % 2 == 1 { result.wrapping_mul(base) } else { result };
        (base, bits) = (base.wrapping_mul(base), bits / 2);
    }
    result
}

/// Evaluates `$body` with `$T` naming the [`Lane`] type of a compute dtype.
macro_rules! with_lane {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::tensor::DType::F32 => with_lane!(@as f32, $T, $body),
            $crate::tensor::DType::F64 => with_lane!(@as f64, $T, $body),
            _ => with_lane!(@as i64, $T, $body),
        }
    };
    (@as $type:ty, $T:ident, $body:expr) => {{
        type $T = $type;
        $body
    }};
}
pub(super) use with_lane;
