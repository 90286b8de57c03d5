//! Picking by rank: extremes with their positions, medians and quantiles. Each finds positions and then gathers,
//! so the gradient goes to the elements that were picked.

use super::argument::choice;
use super::create::full;
use super::elementwise::{div, lerp, mul};
use super::indexing::{gather, gathered, with_a_dim};
use super::join::{cat, chunk};
use super::ordering::{kernel_input, sorted_positions};
use super::prelude::*;
use super::reduce::{ReducedDims, arg_extreme, require};
use super::view::{flatten, moved};
use crate::backend::ReduceOp;

/// The gradient goes to the first of equal extremes, whereas `max` and `min` share it.
fn extreme_with_indices(op: ReduceOp, x: &Tensor, dim: i64, keepdim: bool) -> Result<Vec<Tensor>> {
    let comparable = if x.dtype() == DType::Bool { cast(x, DType::U8)? } else { x.clone() };
    let indices = arg_extreme(op, &comparable, Some(dim), true)?;
    let shape = ReducedDims::new(x, Some(vec![dim]), keepdim)?.result_shape(x.shape());
    [gather(x, dim, &indices)?, indices].iter().map(|result| reshaped(result, &shape)).collect()
}

fn max_with_indices(x: &Tensor, dim: i64, keepdim: bool) -> Result<Vec<Tensor>> {
    extreme_with_indices(ReduceOp::ArgMax, x, dim, keepdim)
}

fn min_with_indices(x: &Tensor, dim: i64, keepdim: bool) -> Result<Vec<Tensor>> {
    extreme_with_indices(ReduceOp::ArgMin, x, dim, keepdim)
}

/// `x` with a row for each result of a reduction over `dim`, or over all of it, and the shape of those results.
fn as_rows(x: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<(Tensor, Shape)> {
    let over = ReducedDims::new(x, dim.map(|dim| vec![dim]), keepdim)?;
    over.needs_elements(x)?;
    let (shape, x) = (over.result_shape(x.shape()), with_a_dim(x)?);
    let last = x.dims() - 1;
    let turned = moved(&x, dim.map_or(Ok(last), |dim| axis(dim, x.dims()))?, last);
    Ok((reshaped(&turned, &[shape.iter().product(), over.count(x.shape())])?, shape))
}

/// For more ranks than this, one sort is quicker than a selection for each.
const FEW_RANKS: usize = 4;

/// The positions in each row of the elements that a stable sort would put at `ranks`.
fn positions_at(rows: &Tensor, ranks: &Tensor) -> Result<Tensor> {
    let is_few = ranks.shape()[1] <= FEW_RANKS;
    if !is_few || !rows.device().backend().supports(&Kernel::Select, rows.dtype().compute()) {
        return gathered(&sorted_positions(rows, 1, false, rows.shape()[1])?, 1, ranks);
    }
    let output = Array::empty(ranks.shape(), DType::I64, rows.device())?;
    let inputs = [kernel_input(rows)?, contiguous(ranks)?];
    dispatch(&Kernel::Select, &inputs.each_ref().map(|x| Input::Array(x)), &[Some(&output)])?;
    Ok(output.into())
}

/// As `[rows, 1]`.
fn nan_counts(rows: &Tensor) -> Result<Tensor> {
    let over = ReducedDims::new(rows, Some(vec![1]), true)?;
    Ok(over.run(ReduceOp::Sum, crate::program!(|x| [x.is_nan()]), rows, DType::I64)?.into())
}

/// The lower of the two middle values, or the first NaN.
fn medians(x: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Vec<Tensor>> {
    needs_number(x.dtype())?;
    let (rows, shape) = as_rows(x, dim, keepdim)?;
    let width = rows.shape()[1] as i64;
    let ranks = compute!(Typing::Promoted, [&nan_counts(&rows)?, width, (width - 1) / 2], |nans, width, middle| {
        select(nans, width - nans, middle)
    })?;
    let indices = positions_at(&rows, &ranks)?;
    [gathered(&rows, 1, &indices)?, indices].iter().map(|result| reshaped(result, &shape)).collect()
}

fn median_with_indices(x: &Tensor, dim: i64, keepdim: bool) -> Result<Vec<Tensor>> {
    medians(x, Some(dim), keepdim)
}

/// With no dim, the elements that equal the median share its gradient.
fn median(x: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
    if dim.is_some() {
        return Ok(medians(x, dim, keepdim)?.remove(0));
    }
    let value = match x.size() == 0 && x.dtype().is_float() {
        true => {
            full(&vec![1; if keepdim { x.dims() } else { 0 }], Scalar::Number(f64::NAN), x.dtype(), x.device().clone())?
        }
        false => medians(&x.detach(), None, keepdim)?.remove(0),
    };
    Ok(Record::new(&[Some(x)]).save_inputs([0]).save_output(&value).rule(value.array().clone(), |pass, _| {
        let is_median =
            compute!(Typing::Predicate, [&pass.input(0)?, &pass.output()?], |x, median| { x.eq(median) + x.is_nan() })?;
        mul(&div(pass.grad(), &ReducedDims::ALL.sum(&is_median)?)?, &is_median)
    }))
}

choice!(Interpolation { Linear = "linear", Lower = "lower", Higher = "higher", Midpoint = "midpoint", Nearest = "nearest" });

/// The fractions as a list.
fn fractions(q: Operand, dtype: DType, device: &Device) -> Result<Tensor> {
    let q = match q {
        Operand::Tensor(q) => q,
        Operand::Scalar(q) => return probability("q", q.to()).and_then(|()| full(&[1], q, dtype, device.clone())),
    };
    needs_float(q)?;
    ensure!(q.dims() <= 1, "q must have at most 1 dim, got shape {:?}", q.shape());
    require(
        &compute!(Typing::Predicate, [q], |q| q.ge(0.0) * q.le(1.0))?,
        "q must be from 0 to 1, got one that is not",
    )?;
    flatten(&convert(q, device, dtype)?, 0, -1)
}

fn quantile(x: &Tensor, q: Operand, dim: Option<i64>, keepdim: bool, interpolation: Interpolation) -> Result<Tensor> {
    needs_float(x)?;
    let (rows, mut shape) = as_rows(x, dim, keepdim)?;
    let last = rows.shape()[1] as i64 - 1;
    let dtype = if last >> f32::MANTISSA_DIGITS > 0 { DType::F64 } else { x.dtype().compute() };
    let (q_shape, q) = (q.tensor().map_or(&[][..], |q| q.shape()), fractions(q, dtype, x.device())?);
    // NaN sorts last, and is every quantile of its row.
    let ranks = &compute!(Typing::Exactly(dtype), [&q, last, &nan_counts(&rows)?], |q, last, nans| {
        select(nans, last, q * last)
    })?;
    let [floor, ceil, round] = [formula!(|x| x.floor()), formula!(|x| x.ceil()), formula!(|x| x.round())]
        .map(|formula| move || cast(&formula.apply(Typing::FloatOnly, &[(&ranks.detach()).into()])?, DType::I64));
    let values_at = |ranks: Tensor| gathered(&rows, 1, &positions_at(&rows, &ranks)?);
    let between = |weight: Operand| {
        let ends = chunk(&values_at(cat(&[&floor()?, &ceil()?], 1)?)?, 2, 1)?;
        cast(&lerp((&ends[0]).into(), (&ends[1]).into(), weight)?, x.dtype())
    };
    let values = match interpolation {
        Interpolation::Lower => values_at(floor()?),
        Interpolation::Higher => values_at(ceil()?),
        Interpolation::Nearest => values_at(round()?),
        Interpolation::Midpoint => between(0.5.into()),
        Interpolation::Linear => between((&super::arithmetic::frac(ranks)?).into()),
    }?;
    shape.insert_from_slice(0, q_shape);
    reshaped(&contiguous(&transposed(&values, 0, 1))?, &shape)
}

pub const OPS: &[Op] = ops![
    max_with_indices(input, dim, keepdim),
    min_with_indices(input, dim, keepdim),
    median_with_indices(input, dim, keepdim),
    median(input, dim, keepdim),
    quantile(input, q, dim, keepdim, interpolation),
];
