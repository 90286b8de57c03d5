//! The one definition of an op: its name, its typed parameters and result, its autocast rule, and its function.
//! The binding calls ops through it, and lib/core/generated.ts is printed from it.

use super::argument::{Argument, Value};
use crate::autograd::copy::cast;
use crate::autograd::{Tensor, has_nan, mode};
use crate::error::Result;
use crate::tensor::{DType, Scalar};
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub struct Op {
    pub name: &'static str,
    pub run: fn(&[Value]) -> Result<Returned>,
    pub autocast: Autocast,
    pub signature: fn() -> Signature,
}

/// What an op's float arguments are cast to under `autocast`. float64 is left alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Autocast {
    Unchanged,
    /// The 16-bit dtype. Products gain speed and lose little, since they accumulate in float32.
    Lower,
    /// For ops that need range or precision.
    Float32,
}

/// An op's types, in TypeScript.
#[derive(Default)]
pub struct Signature {
    pub parameters: Vec<(&'static str, String)>,
    pub result: &'static str,
}

/// Stands for an argument in a call that is never made. The compiler infers `T` from the function's parameter.
pub struct Inferred<T>(PhantomData<T>);

impl<T> Inferred<T> {
    pub fn value(&self) -> T {
        unreachable!("the call is only there for its types")
    }
}

impl Signature {
    pub fn parameter<'a, T: Argument<'a>>(&mut self, name: &'static str) -> Inferred<T> {
        self.parameters.push((name, T::typescript()));
        Inferred(PhantomData)
    }

    pub fn result_of<R: Outcome>(self, _call: impl FnOnce() -> Result<R>) -> Signature {
        Signature { result: R::TYPESCRIPT, ..self }
    }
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

/// What an op's function may give.
pub trait Outcome {
    const TYPESCRIPT: &'static str;
    fn returned(self) -> Returned;
}

macro_rules! outcomes {
    ($($type:ty as $typescript:literal: $convert:expr;)+) => {$(
        impl Outcome for $type {
            const TYPESCRIPT: &'static str = $typescript;
            #[inline]
            fn returned(self) -> Returned {
                ($convert)(self)
            }
        }
    )+};
}

outcomes! {
    () as "void": |()| Returned::Nothing;
    f64 as "number": Returned::Number;
    Tensor as "Tensor": Returned::Tensor;
    Option<Tensor> as "Tensor | null": |tensor: Option<Tensor>| tensor.map_or(Returned::Nothing, Returned::Tensor);
    Vec<Tensor> as "Tensor[]": |tensors: Vec<Tensor>| Returned::Tensors(tensors.into_iter().map(Some).collect());
    Vec<Option<Tensor>> as "(Tensor | null)[]": Returned::Tensors;
    Written as "Tensor": Returned::Written;
}

/// Lists functions as ops. Each argument is converted to the type that the function takes, and the names here are
/// those that errors and TypeScript show. Write `&name` where it takes a slice, and `#[autocast(Rule)]` before an op.
macro_rules! ops {
    ($($(#[autocast($rule:ident)])? $name:ident($($arguments:tt)*)),+ $(,)?) => {
        &[$(ops!(@op $name, [$($rule)?], $($arguments)*)),+]
    };
    (@op $name:ident, [$($rule:ident)?], $($arguments:tt)*) => {{
        use $crate::ops::definition::{Autocast, Op, Outcome, Signature};
        #[allow(unused_mut, unused_variables, reason = "an op may take no arguments")]
        let op = Op {
            name: stringify!($name),
            autocast: [$(Autocast::$rule,)? Autocast::Unchanged][0],
            run: |values| {
                let mut values = values.iter();
                ops!(@call $name, values [] $($arguments)*).map(Outcome::returned)
            },
            signature: || {
                let mut signature = Signature::default();
                ops!(@describe $name, signature [] $($arguments)*)
            },
        };
        op
    }};
    (@call $function:ident, $values:ident [$($done:expr,)*]) => { $function($($done),*) };
    (@call $function:ident, $values:ident [$($done:expr,)*] &$argument:ident $(, $($rest:tt)*)?) => {
        ops!(@call $function, $values [
            $($done,)* &$crate::ops::argument::parse::<Vec<_>>($values.next(), stringify!($argument))?,
        ] $($($rest)*)?)
    };
    (@call $function:ident, $values:ident [$($done:expr,)*] $argument:ident $(: $type:ty)? $(, $($rest:tt)*)?) => {
        ops!(@call $function, $values [
            $($done,)* $crate::ops::argument::parse$(::<$type>)?($values.next(), stringify!($argument))?,
        ] $($($rest)*)?)
    };
    (@describe $function:ident, $signature:ident [$($done:expr,)*]) => {{
        let call = || $function($($done),*);
        $signature.result_of(call)
    }};
    (@describe $function:ident, $signature:ident [$($done:expr,)*] &$argument:ident $(, $($rest:tt)*)?) => {{
        let inferred = $signature.parameter::<Vec<_>>(stringify!($argument));
        ops!(@describe $function, $signature [$($done,)* &inferred.value(),] $($($rest)*)?)
    }};
    (@describe $function:ident, $signature:ident [$($done:expr,)*] $argument:ident $(: $type:ty)? $(, $($rest:tt)*)?) => {{
        let inferred = $signature.parameter$(::<$type>)?(stringify!($argument));
        ops!(@describe $function, $signature [$($done,)* inferred.value(),] $($($rest)*)?)
    }};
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
        match (mode.autocast, self.autocast) {
            (Some(dtype), Autocast::Lower) => cast_floats(arguments, dtype)?,
            (Some(_), Autocast::Float32) => cast_floats(arguments, DType::F32)?,
            _ => {}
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

/// The casts are recorded, so gradients reach each input in its own dtype.
fn cast_floats(values: &mut [Value], dtype: DType) -> Result<()> {
    for value in values {
        match value {
            Value::Tensor(x) if x.dtype().compute() == DType::F32 => *x = cast(x, dtype)?,
            Value::List(items) => cast_floats(items, dtype)?,
            _ => {}
        }
    }
    Ok(())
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
