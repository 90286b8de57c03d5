//! What each expression node does to a tile of integers. narrow.rs says when a lane below int64 will do.

use super::lane::{Lane, Side, common_binary, each, each_pair, loops};
use crate::backend::Stream;
use crate::expr::{Binary, Unary, random};

macro_rules! integer_lane {
    ($T:ident, $abs:expr, $other_binary:expr) => {
        impl Lane for $T {
            type Wide = i64;
            const ZERO: Self = 0;
            const LOWEST: Self = $T::MIN;
            const HIGHEST: Self = $T::MAX;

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
                random::uniform_i64(stream, counter) as $T
            }

            fn unary(op: Unary, x: &[Self], out: &mut [Self]) {
                match op {
                    Unary::Neg => each(x, out, $T::wrapping_neg),
                    Unary::Abs => each(x, out, $abs),
                    Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => out.copy_from_slice(x),
                    _ => unreachable!("{op:?} is not defined for integers"),
                }
            }

            fn binary(op: Binary, a: Side<Self>, b: Side<Self>, out: &mut [Self]) -> bool {
                match op {
                    Binary::Sub => each_pair(a, b, out, $T::wrapping_sub),
                    Binary::BitAnd => each_pair(a, b, out, |a, b| a & b),
                    Binary::BitOr => each_pair(a, b, out, |a, b| a | b),
                    Binary::BitXor => each_pair(a, b, out, |a, b| a ^ b),
                    Binary::FloorDiv | Binary::Remainder | Binary::Pow => return $other_binary(op, a, b, out),
                    _ => common_binary(op, a, b, out),
                }
                true
            }
        }
    };
}

integer_lane!(u8, |x| x, only_in_int64);
integer_lane!(i32, i32::wrapping_abs, only_in_int64);
integer_lane!(i64, i64::wrapping_abs, divide_or_raise);

fn only_in_int64<T>(op: Binary, _: Side<T>, _: Side<T>, _: &mut [T]) -> bool {
    unreachable!("{op:?} runs in int64")
}

fn divide_or_raise(op: Binary, a: Side<i64>, b: Side<i64>, out: &mut [i64]) -> bool {
    let has_zero = || match b {
        Side::Uniform(b) => b == 0,
        Side::Tile(b) => b.contains(&0),
    };
    if op != Binary::Pow && has_zero() {
        return false;
    }
    let overshoots = |a: i64, b: i64| i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0));
    loops!(op, Binary, each_pair(a, b, out) {
        FloorDiv => |a, b| a.wrapping_div(b) - overshoots(a, b),
        Remainder => |a, b| a.wrapping_rem(b) + b * overshoots(a, b),
    } else each_pair(a, b, out, integer_power));
    true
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
