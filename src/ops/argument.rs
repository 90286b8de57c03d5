//! The loosely typed values that ops are called with, and their checked conversion to what each op takes.

use super::definition::camel_case;
use super::formula::Operand;
use crate::autograd::{Tensor, copy::to_vec};
use crate::backend::{Device, builtin};
use crate::error::Result;
use crate::tensor::{DType, Scalar};
use std::fmt;
use std::rc::Rc;

/// A function in the host's language.
pub type Callback = Rc<dyn Fn(Vec<Tensor>) -> Result<Value>>;

pub enum Value {
    Absent,
    Tensor(Tensor),
    Scalar(Scalar),
    Text(String),
    List(Vec<Value>),
    Callback(Callback),
    /// A description of something that no op takes.
    Other(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Absent => f.write_str("nothing"),
            Value::Tensor(tensor) => write!(f, "a tensor ({} {:?})", tensor.dtype(), tensor.shape()),
            Value::Scalar(scalar) => scalar.fmt(f),
            Value::Text(text) => write!(f, "'{text}'"),
            Value::List(items) => {
                let shown: Vec<_> = items.iter().take(8).map(Value::to_string).collect();
                write!(f, "[{}{}]", shown.join(", "), if items.len() > 8 { ", ..." } else { "" })
            }
            Value::Callback(_) => f.write_str("a function"),
            Value::Other(description) => f.write_str(description),
        }
    }
}

pub trait Argument<'a>: Sized {
    /// Completes "x must be ...".
    fn expected() -> String;
    /// The TypeScript type of the values that it takes.
    fn typescript() -> String;
    /// `None` if the value is of the wrong kind.
    fn from_value(value: &'a Value) -> Option<Self>;
}

#[inline]
pub fn parse<'a, T: Argument<'a>>(value: Option<&'a Value>, name: &str) -> Result<T> {
    let value = value.unwrap_or(&Value::Absent);
    T::from_value(value).ok_or_else(|| mismatch(name, T::expected, value))
}

#[cold]
fn mismatch(name: &str, expected: fn() -> String, value: &Value) -> crate::error::Error {
    let absence = if let (Value::Text(text), "device") = (value, name) { builtin::absence(text) } else { None };
    let cause = absence.map(|cause| format!(": {cause}")).unwrap_or_default();
    invalid!("{} must be {}, got {value}{cause}", camel_case(name), expected())
}

macro_rules! argument {
    ($($type:ty, $typescript:expr, $expected:expr, { $($pattern:pat $(if $guard:expr)? => $result:expr),+ })+) => {$(
        impl<'a> Argument<'a> for $type {
            fn expected() -> String {
                $expected.into()
            }
            fn typescript() -> String {
                $typescript.into()
            }
            #[inline]
            fn from_value(value: &'a Value) -> Option<Self> {
                match value {
                    $($pattern $(if $guard)? => $result,)+
                    _ => None,
                }
            }
        }
    )+};
}

argument! {
    &'a Tensor, "Tensor", "a tensor", { Value::Tensor(tensor) => Some(tensor) }
    &'a str, "string", "a string", { Value::Text(text) => Some(text) }
    &'a Callback, "Callback<Tensor>", "a function", { Value::Callback(callback) => Some(callback) }
    bool, "boolean", "true or false", { Value::Scalar(Scalar::Bool(flag)) => Some(*flag) }
    Scalar, "Scalar", "a number", { Value::Scalar(scalar) => Some(*scalar) }
    f64, "number | bigint", "a number", { Value::Scalar(scalar) if scalar.dtype() != DType::Bool => Some(scalar.to()) }
    Operand<'a>, "Tensor | Scalar", "a tensor or a number", {
        Value::Tensor(tensor) => Some(Operand::Tensor(tensor)),
        Value::Scalar(scalar) => Some(Operand::Scalar(*scalar))
    }
    i64, "Whole<Tensor>", "a whole number", {
        Value::Scalar(scalar) if scalar.dtype() == DType::I64 => Some(scalar.to()),
        Value::Tensor(tensor) if tensor.dims() == 0 && tensor.dtype().is_index() => to_vec(tensor).ok()?.pop()
    }
    usize, "Whole<Tensor>", "a whole number of 0 or more", {
        value @ (Value::Scalar(_) | Value::Tensor(_)) => i64::from_value(value)?.try_into().ok()
    }
    DType, "DType", one_of(&DType::ALL.map(DType::name)), {
        Value::Text(name) => DType::ALL.into_iter().find(|dtype| dtype.name() == name)
    }
    Device, "string | Absent", format!("{}, the devices that can be used", one_of(&Device::names())), {
        Value::Absent => Some(Device::current()),
        Value::Text(name) => Device::named(name)
    }
}

pub fn one_of(names: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("'{}'", name.as_ref())).collect();
    format!("one of {}", quoted.join(", "))
}

impl<'a> Argument<'a> for &'a Value {
    fn expected() -> String {
        "anything".into()
    }

    fn typescript() -> String {
        "unknown".into()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        Some(value)
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn typescript() -> String {
        format!("{} | Absent", T::typescript().trim_end_matches(" | Absent"))
    }

    #[inline]
    fn from_value(value: &'a Value) -> Option<Self> {
        if let Value::Absent = value { Some(None) } else { T::from_value(value).map(Some) }
    }
}

/// A single value stands for a list of one.
impl<'a, T: Argument<'a>> Argument<'a> for Vec<T> {
    fn expected() -> String {
        format!("{}, or an array of them", T::expected())
    }

    fn typescript() -> String {
        format!("Many<{}>", T::typescript())
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::List(items) => items.iter().map(T::from_value).collect(),
            _ => T::from_value(value).map(|item| vec![item]),
        }
    }
}

/// An enum that is passed by the names of its variants.
macro_rules! choice {
    ($name:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum $name { $($variant),+ }

        impl<'a> $crate::ops::argument::Argument<'a> for $name {
            fn expected() -> String {
                $crate::ops::argument::one_of(&[$($text),+])
            }

            fn typescript() -> String {
                [$(concat!("'", $text, "'")),+].join(" | ")
            }

            fn from_value(value: &'a $crate::ops::argument::Value) -> Option<Self> {
                match <&str as $crate::ops::argument::Argument>::from_value(value)? {
                    $($text => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use choice;
