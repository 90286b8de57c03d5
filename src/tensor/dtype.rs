//! Element types, their promotion, and conversions between them.

use super::casts::{narrow_f16, truncated, widen_f16};
use half::{bf16, f16};
use std::fmt;

/// Ordered so that promotion is the larger of two, apart from the two 16-bit floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    Bool,
    U8,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    pub const ALL: [DType; 8] =
        [Self::Bool, Self::U8, Self::I32, Self::I64, Self::F16, Self::BF16, Self::F32, Self::F64];

    pub fn name(self) -> &'static str {
        ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"][self as usize]
    }

    pub fn bytes(self) -> usize {
        [1, 1, 4, 8, 2, 2, 4, 8][self as usize]
    }

    pub fn is_float(self) -> bool {
        self >= Self::F16
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    pub fn is_index(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    /// 0 for bool, 1 for integers, 2 for floats.
    pub fn category(self) -> u8 {
        u8::from(self != Self::Bool) + u8::from(self.is_float())
    }

    pub fn promote(self, other: DType) -> DType {
        if self.is_half() && other.is_half() && self != other { Self::F32 } else { self.max(other) }
    }

    /// The result type of an op, such as `exp`, that only has float results.
    pub fn or_float(self) -> DType {
        if self.is_float() { self } else { Self::F32 }
    }

    /// The type that arithmetic on this one is done in.
    pub fn compute(self) -> DType {
        match self {
            Self::F64 => Self::F64,
            Self::F16 | Self::BF16 | Self::F32 => Self::F32,
            _ => Self::I64,
        }
    }

    /// The lowest and highest finite values.
    pub fn range(self) -> (f64, f64) {
        match self {
            Self::Bool => (0.0, 1.0),
            Self::U8 => (0.0, 255.0),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 => (i64::MIN as f64, (i64::MAX as f64).next_down()),
            Self::F16 => (f16::MIN.into(), f16::MAX.into()),
            Self::BF16 => (bf16::MIN.into(), bf16::MAX.into()),
            Self::F32 => (f32::MIN.into(), f32::MAX.into()),
            Self::F64 => (f64::MIN, f64::MAX),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A number from the host. It has no dtype of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
// A word-sized tag keeps every payload aligned. Moving one in odd pieces stalls the processor on each op.
#[repr(u64)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Number(f64),
}

impl Scalar {
    /// The dtype that stands for its category in promotion. A whole number counts as an integer.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Number(v) if (v as i64) as f64 != v => DType::F32,
            _ => DType::I64,
        }
    }

    /// Whether storing it as `dtype` loses no more than a fraction or precision.
    pub fn fits(self, dtype: DType) -> bool {
        let (low, high) = dtype.range();
        match (self, dtype) {
            (Self::Int(_), DType::I64) | (_, DType::Bool) => true,
            _ => dtype.is_float() || (low..=high).contains(&self.to::<f64>().trunc()),
        }
    }

    /// Its bits in a compute dtype, the low word first.
    pub fn words(self, compute: DType) -> [u32; 2] {
        let bits = match compute {
            DType::F32 => self.to::<f32>().to_bits().into(),
            DType::F64 => self.to::<f64>().to_bits(),
            _ => self.to::<i64>() as u64,
        };
        [bits as u32, (bits >> 32) as u32]
    }

    #[inline]
    pub fn to<T: Element>(self) -> T {
        match self {
            Self::Bool(v) => T::from_i64(v.into()),
            Self::Int(v) => T::from_i64(v),
            Self::Number(v) => T::from_f64(v),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(v) => v.fmt(f),
            Self::Int(v) => v.fmt(f),
            Self::Number(v) if v.is_infinite() => f.write_str(if *v > 0.0 { "Infinity" } else { "-Infinity" }),
            Self::Number(v) if v.abs() >= 1e21 => write!(f, "{v:e}"),
            Self::Number(v) => v.fmt(f),
        }
    }
}

/// A stored boolean. Arrays hold only 0 and 1, but unlike `bool`, it may be read from any byte.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Bool(pub u8);

// SAFETY: a transparent wrapper of u8, for which zero is valid.
unsafe impl bytemuck::Zeroable for Bool {}
// SAFETY: a transparent wrapper of u8, with no padding and no invalid bit pattern.
unsafe impl bytemuck::Pod for Bool {}

/// The Rust type that stores one element of a dtype.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
    fn from_i64(value: i64) -> Self;
    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn cast<T: Element>(self) -> T;
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$v:ident| $int:expr, $single:expr, $double:expr, $via:ident($widened:expr)) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_i64($v: i64) -> Self {
                $int
            }
            #[inline(always)]
            fn from_f32($v: f32) -> Self {
                $single
            }
            #[inline(always)]
            fn from_f64($v: f64) -> Self {
                $double
            }
            #[inline(always)]
            fn cast<T: Element>(self) -> T {
                let $v = self;
                T::$via($widened)
            }
        }
    };
}

element!(
    Bool,
    Bool,
    |v| Bool((v != 0).into()),
    Bool((v != 0.0).into()),
    Bool((v != 0.0).into()),
    from_i64((v.0 != 0).into())
);
element!(u8, U8, |v| v as u8, i64::from_f32(v) as u8, i64::from_f64(v) as u8, from_i64(v.into()));
element!(i32, I32, |v| v as i32, truncated!(v, f32, i32), truncated!(v, f64, i32), from_i64(v.into()));
element!(i64, I64, |v| v, truncated!(v, f32, i64), truncated!(v, f64, i64), from_i64(v));
element!(f16, F16, |v| narrow_f16(v as f32), narrow_f16(v), narrow_f16(v as f32), from_f32(widen_f16(v)));
element!(bf16, BF16, |v| bf16::from_f32(v as f32), bf16::from_f32(v), bf16::from_f32(v as f32), from_f32(v.to_f32()));
element!(f32, F32, |v| v as f32, v, v as f32, from_f32(v));
element!(f64, F64, |v| v as f64, v.into(), v, from_f64(v));

/// Evaluates `$body` with `$T` naming the [`Element`] type of `$dtype`.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body, Bool: $crate::tensor::Bool, U8: u8, I32: i32, I64: i64,
            F16: half::f16, BF16: half::bf16, F32: f32, F64: f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($name:ident: $type:ty),+) => {
        match $dtype {
            $($crate::tensor::DType::$name => {
                type $T = $type;
                $body
            })+
        }
    };
}
