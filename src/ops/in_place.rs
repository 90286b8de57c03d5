//! Writing to an existing tensor.
//!
//! A write that needs no gradient really writes, and bumps the storage's version. One that needs a gradient
//! computes a new tensor to take the old one's place, so nothing that the tape has saved changes.

use super::argument::Value;
use super::arithmetic::multiply_add;
use super::definition::Written;
use super::elementwise;
use super::formula::{Formula, move_cpu_scalars};
use super::indexing::Placement;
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
    if let Some(source) =
        sources.iter().filter_map(Operand::tensor).find(|source| !broadcasts_to(source.shape(), destination.shape()))
    {
        bail!(
            "the value must broadcast to the destination's shape {:?}, got {:?}",
            destination.shape(),
            source.shape()
        );
    }
    is_recorded(x, sources)
}

fn is_recorded(x: &Tensor, sources: &[Operand]) -> Result<bool> {
    let tensors: SmallVec<[_; 4]> = sources.iter().map(Operand::tensor).chain([Some(x)]).collect();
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

/// As in PyTorch, a value drops the leading dims of size 1 that its destination of `dims` dims lacks.
pub fn without_spare_dims(value: &Tensor, dims: usize) -> Result<Tensor> {
    let spare = value.shape().iter().take(value.dims().saturating_sub(dims)).take_while(|&&size| size == 1);
    reshaped(value, &value.shape()[spare.count()..])
}

/// Writes `value` to a region of `x`.
pub fn assign(x: &Tensor, region: Region, value: Operand) -> Result<Written> {
    let destination = x.view(region(x.layout()));
    value.scalar().map_or(Ok(()), |value| fits(value, x.dtype()))?;
    let fitted = |value: &Tensor| convert(&without_spare_dims(value, destination.dims())?, x.device(), value.dtype());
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

/// Scatters into a region of `x`, which the placement's base holds in some shape. `as_region` undoes that.
pub fn place(
    x: &Tensor,
    region: Region,
    placement: &Placement,
    add: bool,
    as_region: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Written> {
    // The base is a copy where strides could not express it, and 16-bit sums are taken in float32.
    let is_direct = placement.base.shares_storage(x) && !(add && x.dtype().is_half());
    if is_recorded(x, &[(&placement.source).into()])? || !is_direct {
        return assign(x, region, (&as_region(&placement.copy(add)?)?).into());
    }
    needs_distinct_elements(&placement.base)?;
    x.storage().bump_version();
    placement.write(add).map(|()| Written(x.clone()))
}

fn scatter_(x: &Tensor, dim: i64, index: &Tensor, source: Operand, add: bool) -> Result<Written> {
    let placement = Placement::of_elements(x, dim, index, source)?;
    place(x, Rc::new(Layout::clone), &placement, add, |result| reshaped(result, x.shape()))
}

fn index_add_(x: &Tensor, dim: i64, index: &Tensor, source: &Tensor) -> Result<Written> {
    let placement = Placement::of_slices(x, dim, index, source)?;
    place(x, Rc::new(Layout::clone), &placement, true, |result| reshaped(result, x.shape()))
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

/// `x = formula(x, others...)`.
fn update<const N: usize>(
    x: &Tensor,
    others: [Operand; N],
    typing: Typing,
    formula: &'static Formula,
) -> Result<Written> {
    let operands: SmallVec<[_; 4]> =
        [x.into()].into_iter().chain(others.map(|other| keeping_integers(x, other))).collect();
    if let Some(moved) = move_cpu_scalars(&operands)?.filter(|moved| moved[0].is_none()) {
        let others = std::array::from_fn::<_, N, _>(|i| moved[i + 1].as_ref().map_or(others[i], Operand::Tensor));
        return update(x, others, typing, formula);
    }
    let (compute, dtype) = typing.resolve(&operands)?;
    can_hold(x, dtype)?;
    if needs_gradient(x, x, &operands[1..])? {
        return replace(x, &formula.apply(typing, &operands)?);
    }
    let mut separate = [const { None }; N];
    let mut inputs = SmallVec::<[Input; 4]>::from_slice(&[Input::Array(x)]);
    for (other, separate) in operands[1..].iter().zip(&mut separate) {
        inputs.push(match other {
            Operand::Tensor(other) => Input::Array(Option::insert(separate, apart_from(x, other)?).array()),
            Operand::Scalar(value) => Input::Scalar(*value),
        });
    }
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
    update(x, [other], Typing::Promoted, formula!(|x, other| x + other))
}

fn sub_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, [other], Typing::Numeric, formula!(|x, other| x - other))
}

pub fn mul_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, [other], Typing::Promoted, formula!(|x, other| x * other))
}

fn div_(x: &Tensor, other: Operand) -> Result<Written> {
    update(x, [other], Typing::Float, formula!(|x, other| x / other))
}

fn lerp_<'a>(x: &'a Tensor, end: Operand<'a>, weight: Operand<'a>) -> Result<Written> {
    update(x, [end, weight], Typing::FloatOnly, elementwise::lerp_formula(weight))
}

fn addcmul_(x: &Tensor, a: &Tensor, b: &Tensor, value: Scalar) -> Result<Written> {
    let (typing, formula) = multiply_add([x, a, b], value, false)?;
    update(x, [a.into(), b.into(), Operand::Scalar(value)], typing, formula)
}

fn addcdiv_(x: &Tensor, a: &Tensor, b: &Tensor, value: Scalar) -> Result<Written> {
    let (typing, formula) = multiply_add([x, a, b], value, true)?;
    update(x, [a.into(), b.into(), Operand::Scalar(value)], typing, formula)
}

fn masked_fill_<'a>(x: &'a Tensor, mask: &'a Tensor, value: Operand<'a>) -> Result<Written> {
    let value = elementwise::fill_value(x, mask, value)?;
    update(x, [mask.into(), value], Typing::Exactly(x.dtype()), formula!(|x, mask, value| select(mask, value, x)))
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
    lerp_(input, end, weight),
    addcmul_(input, tensor1, tensor2, value),
    addcdiv_(input, tensor1, tensor2, value),
    masked_fill_(input, mask, value),
    scatter_(input, dim, index, src, add),
    index_add_(input, dim, index, source),
    clamp_(input, min, max),
    relu_(input),
    leaky_relu_(input, negative_slope),
    uniform_(input, low, high),
    normal_(input, mean, std),
];
