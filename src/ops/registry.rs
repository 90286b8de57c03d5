//! Ops by name, called with loosely typed values. This is all that the binding knows of them.

use super::argument::Value;
use super::{autocast, has_nan};
use crate::autograd::{Tensor, mode};
use crate::error::Result;
use crate::tensor::Scalar;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub struct Op {
    pub name: &'static str,
    pub run: fn(&[Value]) -> Result<Returned>,
}

pub enum Returned {
    Nothing,
    Number(f64),
    Tensor(Tensor),
    Tensors(Vec<Option<Tensor>>),
    Written(Written),
}

/// What the first argument of an in-place op stands for afterwards: itself, or a tensor that takes its place.
pub struct Written(pub Tensor);

macro_rules! returns {
    ($($type:ty: $convert:expr;)+) => {$(
        impl From<$type> for Returned {
            #[inline]
            fn from(value: $type) -> Returned {
                ($convert)(value)
            }
        }
    )+};
}

returns! {
    (): |()| Returned::Nothing;
    f64: Returned::Number;
    Tensor: Returned::Tensor;
    Option<Tensor>: |tensor: Option<Tensor>| tensor.map_or(Returned::Nothing, Returned::Tensor);
    Vec<Tensor>: |tensors: Vec<Tensor>| Returned::Tensors(tensors.into_iter().map(Some).collect());
    Vec<Option<Tensor>>: Returned::Tensors;
    Written: Returned::Written;
}

/// Lists functions as ops. Each argument is converted to the type that the function takes;
/// the names are for error messages. Write `&name` where it takes a slice.
macro_rules! ops {
    ($($name:ident($($arguments:tt)*)),+ $(,)?) => {
        &[$($crate::ops::registry::Op {
            name: stringify!($name),
            run: |values| {
                #[allow(unused_mut, unused_variables, reason = "an op may take no arguments")]
                let mut values = values.iter();
                ops!(@call $name values [] $($arguments)*).map(Into::into)
            },
        }),+]
    };
    (@call $name:ident $values:ident [$($done:expr,)*]) => { $name($($done),*) };
    (@call $name:ident $values:ident [$($done:expr,)*] &$argument:ident $(, $($rest:tt)*)?) => {
        ops!(@call $name $values [
            $($done,)* &$crate::ops::argument::parse::<Vec<_>>($values.next(), stringify!($argument))?,
        ] $($($rest)*)?)
    };
    (@call $name:ident $values:ident [$($done:expr,)*] $argument:ident $(, $($rest:tt)*)?) => {
        ops!(@call $name $values [
            $($done,)* $crate::ops::argument::parse($values.next(), stringify!($argument))?,
        ] $($($rest)*)?)
    };
}

/// Every op, under its TypeScript name.
pub fn all() -> &'static [Op] {
    static ALL: LazyLock<Vec<Op>> = LazyLock::new(|| {
        let renamed = |op: &Op| Op { name: camel_case(op.name).leak(), run: op.run };
        super::FAMILIES.iter().copied().flatten().map(renamed).collect()
    });
    &ALL
}

/// `leaky_relu_` becomes `leakyRelu_`.
pub fn camel_case(name: &str) -> String {
    let mut words = name.trim_start_matches("r#").split('_');
    let first = words.next().unwrap_or_default().to_string();
    words.fold(first, |name, word| match word {
        "" => name + "_",
        "nan" => name + "NaN",
        _ => name + &word[..1].to_uppercase() + &word[1..],
    })
}

impl Op {
    /// Runs the op as the user's own call. Ops that it calls in turn do not come through here,
    /// which keeps autocast and anomaly detection out of decompositions and of backward.
    #[inline]
    pub fn call(&self, arguments: &mut [Value]) -> Result<Returned> {
        let mode = mode::change(|mode| mode.op = self.name);
        if let Some(dtype) = mode.autocast {
            autocast::cast_arguments(self.name, arguments, dtype)?;
        }
        let watches = mode.detect_anomaly && !any_nan(arguments)?;
        let returned = (self.run)(arguments)?;
        if let Returned::Tensor(result) | Returned::Written(Written(result)) = &returned {
            ensure!(
                !(watches && has_nan(result)?),
                "detectAnomaly found that this op made a NaN from inputs with none"
            );
        }
        match &returned {
            Returned::Tensor(result) => mark_if_view(result, arguments),
            Returned::Tensors(results) => results.iter().flatten().for_each(|result| mark_if_view(result, arguments)),
            _ => {}
        }
        Ok(returned)
    }
}

#[inline]
fn mark_if_view(result: &Tensor, arguments: &[Value]) {
    for argument in arguments {
        match argument {
            Value::Tensor(input) if input.shares_storage(result) && !input.is(result) => result.mark_as_view(),
            Value::List(items) if !result.is_view() => mark_if_view(result, items),
            _ => {}
        }
    }
}

fn any_nan(values: &[Value]) -> Result<bool> {
    values.iter().try_fold(false, |found, value| match value {
        Value::Tensor(tensor) if !found => has_nan(tensor),
        Value::List(items) if !found => any_nan(items),
        Value::Scalar(Scalar::Number(number)) => Ok(found || number.is_nan()),
        _ => Ok(found),
    })
}
