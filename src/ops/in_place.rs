//! Writing to an existing tensor.
//!
//! A write that needs no gradient really writes, and bumps the storage's version. One that needs a gradient
//! computes a new tensor to take the old one's place, so nothing that the tape has saved changes.

use super::argument::Value;
use super::definition::Written;
use super::elementwise;
use super::formula::{Formula, move_cpu_scalars};
use super::prelude::*;
use super::view::{Region, region, splice};
use crate::autograd::apart_from;
use crate::backend::Map;
use crate::tensor::layout::broadcasts_to;
use smallvec::SmallVec;
use std::rc::Rc;

pub fn needs_distinct_elements(target: &Array) -> Result<()> {
    ensure!(
        !target.layout().overlaps_itself(),
        "needs a destination whose elements do not overlap, got an expanded view {:?}. Write to a clone()",
        target.shape()
    );
    Ok(())
}

/// Checks a write of `sources` to `destination`, a part of `x`, and says whether it needs a gradient.
fn needs_gradient(x: &Tensor, destination: &Array, sources: &[Operand]) -> Result<bool> {
    needs_distinct_elements(destination)?;
    let mut tensors: SmallVec<[_; 4]> = sources.iter().map(Operand::tensor).collect();
    if let Some(source) = tensors.iter().flatten().find(|source| !broadcasts_to(source.shape(), destination.shape())) {
        bail!(
            "the value must broadcast to the destination's shape {:?}, got {:?}",
            destination.shape(),
            source.shape()
        );
    }
    tensors.push(Some(x));
    if !Record::new(&tensors).is_active() || !x.dtype().is_float() {
        return Ok(false);
    }
    ensure!(
        !(x.is_leaf() && x.requires_grad()),
        "cannot write in place to a leaf that requires a gradient. To update a parameter, do it inside noGrad()"
    );
    ensure!(
        !x.is_view(),
        "cannot write in place through a view when that needs a gradient. \
         Use set() on the whole tensor, an op that is not in place, or noGrad()"
    );
    Ok(true)
}

fn replace(x: &Tensor, result: &Tensor) -> Result<Written> {
    let result = cast(result, x.dtype())?;
    if x.retains_grad() {
        result.retain_grad()?;
    }
    x.storage().supersede();
    Ok(Written(result))
}

/// Writes `value` to a region of `x`.
fn assign(x: &Tensor, region: Region, value: Operand) -> Result<Written> {
    let destination = x.view(region(x.layout()));
    value.scalar().map_or(Ok(()), |value| fits(value, x.dtype()))?;
    // As in PyTorch, leading dims of size 1 that the destination lacks are dropped.
    let fitted = |value: &Tensor| {
        let spare =
            value.shape().iter().take(value.dims().saturating_sub(destination.dims())).take_while(|&&size| size == 1);
        convert(&reshaped(value, &value.shape()[spare.count()..])?, x.device(), value.dtype())
    };
    let tensor = value.tensor().map(fitted).transpose()?;
    let value = tensor.as_ref().map_or(value, Operand::Tensor);
    if needs_gradient(x, &destination, &[value])? {
        return replace(
            x,
            &splice(Array::with_layout(dense_like(x), x.dtype(), x.device())?, x.into(), value, region)?,
        );
    }
    let separate = tensor.as_ref().map(|value| apart_from(&destination, value)).transpose()?;
    x.storage().bump_version();
    store(separate.as_ref().map_or(value, Operand::Tensor).input(), &destination)?;
    Ok(Written(x.clone()))
}

fn set(x: &Tensor, index: &[&Value], value: Operand) -> Result<Written> {
    assign(x, region(x.shape(), index)?, value)
}

pub fn copy_(x: &Tensor, source: &Tensor) -> Result<Written> {
    assign(x, Rc::new(Layout::clone), source.into())
}

fn fill_(x: &Tensor, value: Operand) -> Result<Written> {
    value.tensor().map_or(Ok(()), |value| has_shape("a tensor value", value, &[]))?;
    assign(x, Rc::new(Layout::clone), value)
}

/// Whole numbers stay integers here: the destination's dtype is fixed, so uint8 cannot become float32.
fn keeping_integers<'a>(x: &Tensor, operand: Operand<'a>) -> Operand<'a> {
    let whole = operand.scalar().filter(|value| x.dtype() == DType::U8 && value.dtype() == DType::I64);
    whole.map_or(operand, |value| value.to::<i64>().into())
}

fn can_hold(x: &Tensor, result: DType) -> Result<()> {
    let dtype = x.dtype();
    ensure!(
        result.category() <= dtype.category(),
        "the result is {result}, which a destination of {dtype} cannot hold"
    );
    Ok(())
}

/// `x = formula(x, other)`.
fn update(x: &Tensor, other: Operand, typing: Typing, formula: &'static Formula) -> Result<Written> {
    let moved = move_cpu_scalars(&[x.into(), other])?.and_then(|mut moved| moved.pop().flatten());
    let other = keeping_integers(x, moved.as_ref().map_or(other, Operand::Tensor));
    let (compute, dtype) = typing.resolve(&[x.into(), other])?;
    can_hold(x, dtype)?;
    if needs_gradient(x, x, &[other])? {
        return replace(x, &formula.apply(typing, &[x.into(), other])?);
    }
    let separate = other.tensor().map(|other| apart_from(x, other)).transpose()?;
    let inputs = [Input::Array(x), separate.as_ref().map_or(other, Operand::Tensor).input()];
    x.storage().bump_version();
    dispatch(&Kernel::Map(Map::new(formula.program, compute)), &inputs, &[Some(x)])?;
    Ok(Written(x.clone()))
}

/// Makes any elementwise op an in-place one, at the price of a temporary.
fn update_through(x: &Tensor, others: &[Operand], op: impl FnOnce() -> Result<Tensor>) -> Result<Written> {
    let (replaces, result) = (needs_gradient(x, x, others)?, op()?);
    can_hold(x, result.dtype())?;
    if replaces { replace(x, &result) } else { copy_(x, &result) }
}

fn add_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, other, Typing::Promoted, formula!(|x, other| x + other))
}

fn sub_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, other, Typing::Numeric, formula!(|x, other| x - other))
}

pub fn mul_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, other, Typing::Promoted, formula!(|x, other| x * other))
}

fn div_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, other, Typing::Float, formula!(|x, other| x / other))
}

fn clamp_(x: &Tensor, min: Option<Operand>, max: Option<Operand>) -> Result<Written> {
    let bounds = [min, max].map(|bound| bound.map(|bound| keeping_integers(x, bound)));
    let given: Vec<_> = bounds.into_iter().flatten().collect();
    update_through(x, &given, || elementwise::clamp(x, bounds[0], bounds[1]))
}

fn relu_(x: &Tensor) -> Result<Written> {
    update_through(x, &[], || elementwise::relu(x))
}

fn leaky_relu_(x: &Tensor, negative_slope: f64) -> Result<Written> {
    update_through(x, &[], || elementwise::leaky_relu(x, negative_slope))
}

fn uniform_(x: &Tensor, low: f64, high: f64) -> Result<Written> {
    copy_(x, &super::random::uniform(x.shape(), low, high, x.dtype(), x.device().clone())?)
}

fn normal_(x: &Tensor, mean: f64, std: f64) -> Result<Written> {
    copy_(x, &super::random::normal(x.shape(), mean, std, x.dtype(), x.device().clone())?)
}

pub const OPS: &[Op] = ops![
    set(input, &index, value),
    copy_(input, src),
    fill_(input, value),
    add_(input, other),
    sub_(input, other),
    mul_(input, other),
    div_(input, other),
    clamp_(input, min, max),
    relu_(input),
    leaky_relu_(input, negative_slope),
    uniform_(input, low, high),
    normal_(input, mean, std),
];
