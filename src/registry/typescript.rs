//! Prints the TypeScript side of the ops, dtypes and expression nodes. scripts/generate.mjs saves it.

use crate::expr::{Binary, Unary};
use crate::ops::definition::{Autocast, Op, camel_case};
use crate::tensor::DType;
use std::fmt::Debug;

const TYPES: &str = "
type Absent = null | undefined;
type Scalar = number | bigint | boolean;
/** A 0-d integer tensor stands for its value. */
type Whole<Tensor> = number | bigint | Tensor;
type Many<T> = T | readonly T[];
type Callback<Tensor> = (...tensors: Tensor[]) => unknown;
";

pub fn declarations() -> String {
    let member = |dtype: DType| format!("{}: '{dtype}',\n", dtype.name().to_uppercase());
    let dtypes = DType::ALL.map(member).concat();
    let unary = names(Unary::ALL.iter().filter(|op| op.is_core()));
    let (binary, ops) =
        (names(Binary::ALL.iter().filter(|op| op.is_core())), super::all().iter().map(method).collect::<String>());
    format!(
        "/** The element types, in the order of their native numbers. Each is also a plain string, such as `'float32'`. */
        export const DType = Object.freeze({{\n{dtypes}}} as const);\n
        export type DType = (typeof DType)[keyof typeof DType];\n
        export const UNARY_OPS = [{unary}] as const;\n
        export const BINARY_OPS = [{binary}] as const;\n{TYPES}
        /** The addon's ops. */
        export interface NativeOps<Tensor> {{\n{ops}}}\n"
    )
}

fn names(variants: impl Iterator<Item = impl Debug>) -> String {
    let quoted = |name: String| format!("'{}{}', ", name[..1].to_lowercase(), &name[1..]);
    variants.map(|variant| quoted(format!("{variant:?}"))).collect()
}

fn method(op: &Op) -> String {
    let signature = (op.signature)();
    let required =
        signature.parameters.iter().rposition(|(_, kind)| !kind.ends_with("Absent")).map_or(0, |last| last + 1);
    let parameter = |(index, (name, kind)): (usize, &(&str, String))| {
        format!("{}{}: {kind}, ", camel_case(name), if index < required { "" } else { "?" })
    };
    let note = match op.autocast {
        Autocast::Unchanged => "",
        Autocast::Lower => "/** Under autocast, in 16 bits. */\n",
        Autocast::Float32 => "/** Under autocast, in float32. */\n",
    };
    let parameters: String = signature.parameters.iter().enumerate().map(parameter).collect();
    format!("{note}{}({parameters}): {};\n", op.name, signature.result)
}
