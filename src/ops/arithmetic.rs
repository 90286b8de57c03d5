//! The rarer arithmetic: signs and rests, multiply-adds, and bits.

use super::formula::{Formula, promote};
use super::prelude::*;

elementwise! {
    frac(x) -> FloatOnly = x.frac();
    copysign(input, other) -> Float = input.copysign(other);
    logical_xor(input, other) -> Predicate = input.ne(0.0).ne(other.ne(0.0));
}

/// The rest that has the sign of the dividend.
fn fmod<'a>(x: &'a Tensor, other: Operand<'a>) -> Result<Tensor> {
    if promote(&[x.into(), other]).is_float() {
        return compute!(Typing::Numeric, [x, other], |a, b| a.abs().remainder(b.abs()).copysign(a),
            gradient: |_, g| [g.into(), -g * (a / b).trunc()]);
    }
    compute!(Typing::Numeric, [x, other], |a, b| {
        let rest = &a.remainder(b);
        select(rest.ne(0.0) * a.lt(0.0).ne(b.lt(0.0)), rest - b, rest)
    })
}

/// The typing and the formula of `x + value * a * b`, or with `divides` of `x + value * a / b`.
pub fn multiply_add([x, a, b]: [&Tensor; 3], value: Scalar, divides: bool) -> Result<(Typing, &'static Formula)> {
    let (_, dtype) = Typing::Numeric.resolve(&[x.into(), a.into(), b.into()])?;
    ensure!(dtype.is_float() || !value.dtype().is_float(), "value must be whole for {dtype} tensors, got {value}");
    if !divides {
        return Ok((Typing::Exactly(dtype), formula!(|x, a, b, value| x + value * a * b)));
    }
    ensure!(
        a.dtype().is_float() || b.dtype().is_float(),
        "needs a float tensor to divide, got {} and {}. Convert one with to('float32')",
        a.dtype(),
        b.dtype()
    );
    Ok((Typing::Exactly(dtype), formula!(|x, a, b, value| x + value * a / b)))
}

fn add_scaled(tensors @ [x, a, b]: [&Tensor; 3], value: Scalar, divides: bool) -> Result<Tensor> {
    let (typing, formula) = multiply_add(tensors, value, divides)?;
    formula.apply(typing, &[x.into(), a.into(), b.into(), Operand::Scalar(value)])
}

fn addcmul(x: &Tensor, a: &Tensor, b: &Tensor, value: Scalar) -> Result<Tensor> {
    add_scaled([x, a, b], value, false)
}

fn addcdiv(x: &Tensor, a: &Tensor, b: &Tensor, value: Scalar) -> Result<Tensor> {
    add_scaled([x, a, b], value, true)
}

/// A whole number leaves uint8 as it is here: floats have no bits to combine.
fn bitwise(x: &Tensor, other: Operand, formula: &'static Formula) -> Result<Tensor> {
    let whole = other.scalar().filter(|value| value.dtype() == DType::I64);
    let operands = [x.into(), whole.map_or(other, |value| value.to::<i64>().into())];
    let dtype = promote(&operands);
    ensure!(!dtype.is_float(), "needs integers or bools, got {dtype}. Convert them with to('int64')");
    formula.apply(Typing::Promoted, &operands)
}

fn bitwise_and(x: &Tensor, other: Operand) -> Result<Tensor> {
    bitwise(x, other, formula!(|a, b| a.bit_and(b)))
}

fn bitwise_or(x: &Tensor, other: Operand) -> Result<Tensor> {
    bitwise(x, other, formula!(|a, b| a.bit_or(b)))
}

fn bitwise_xor(x: &Tensor, other: Operand) -> Result<Tensor> {
    bitwise(x, other, formula!(|a, b| a.bit_xor(b)))
}

fn bitwise_not(x: &Tensor) -> Result<Tensor> {
    let all_ones = match x.dtype() {
        DType::Bool => Scalar::Bool(true),
        DType::U8 => Scalar::Int(255),
        _ => Scalar::Int(-1),
    };
    bitwise_xor(x, Operand::Scalar(all_ones))
}

pub const OPS: &[Op] = ops![
    fmod(input, other),
    addcmul(input, tensor1, tensor2, value),
    addcdiv(input, tensor1, tensor2, value),
    bitwise_and(input, other),
    bitwise_or(input, other),
    bitwise_xor(input, other),
    bitwise_not(input),
];
