//! The types that programs compute in, and the vector loops that their nodes are made of.

use crate::backend::Stream;
use crate::backend::cpu::simd::vectorized;
use crate::expr::{Binary, Unary};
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
    /// Elements in a tile: enough to hide the cost of interpreting, and few enough to stay in the first-level cache.
    const TILE: usize = 4096 / size_of::<Self>();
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
pub(super) fn each_pair<T: Copy>(a: Side<T>, b: Side<T>, out: &mut [T], function: impl Fn(T, T) -> T) {
    match (a, b) {
        (Side::Uniform(a), Side::Uniform(b)) => out.fill(function(a, b)),
        (Side::Tile(a), Side::Uniform(b)) => each(
            a,
            out,
            #[inline(always)]
            move |a| function(a, b),
        ),
        (Side::Uniform(a), Side::Tile(b)) => each(
            b,
            out,
            #[inline(always)]
            move |b| function(a, b),
        ),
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
pub(super) use loops;

/// The binary nodes that read the same for every type.
pub(super) fn common_binary<T: Lane>(op: Binary, a: Side<T>, b: Side<T>, out: &mut [T]) {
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
pub(in crate::backend::cpu) use with_lane;
