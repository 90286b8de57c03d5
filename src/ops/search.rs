//! Finding values in sorted rows, by bisection.

use super::create::full;
use super::elementwise::{eq, logical_not, minimum};
use super::formula::promote;
use super::indexing::{as_index, gather, gathered, select_along};
use super::ordering::{kernel_input, sorted_positions};
use super::prelude::*;
use super::view::flatten;

/// For each of `values`, `[rows, m]`, how many of its row of `sorted`, `[rows, n]`, are below it, or with `right`
/// not above it. NaN is past them all.
pub fn search(sorted: &Tensor, values: &Tensor, right: bool) -> Result<Tensor> {
    let (sorted, values, kernel) = (&kernel_input(sorted)?, &kernel_input(values)?, Kernel::Search { right });
    let (device, mut left) = (values.device(), sorted.shape()[1]);
    if left > 0 && device.backend().supports(&kernel, values.dtype()) {
        let output = Array::empty(values.shape(), DType::I64, device)?;
        dispatch(&kernel, &[Input::Array(sorted), Input::Array(values)], &[Some(&output)])?;
        return Ok(output.into());
    }
    let precedes = if right { formula!(|a, x| a.le(x) + x.is_nan()) } else { formula!(|a, x| a.lt(x) + x.is_nan()) };
    let mut found = full(values.shape(), Scalar::Int(0), DType::I64, device.clone())?;
    // The answer lies from `found` to `found + left`.
    while left > 0 {
        let step = (left / 2).max(1);
        let probe = compute!(Typing::Promoted, [&found, step as i64 - 1], |found, offset| found + offset)?;
        let passes = precedes.apply(Typing::Predicate, &[(&gathered(sorted, 1, &probe)?).into(), values.into()])?;
        found =
            compute!(Typing::Promoted, [&found, &passes, step as i64], |found, passes, step| found + passes * step)?;
        left -= step;
    }
    Ok(found)
}

/// Both as tensors of their promoted dtype.
fn comparable(operands: [Operand; 2]) -> Result<[Tensor; 2]> {
    let Some(device) = operands.iter().find_map(Operand::tensor).map(|x| x.device()) else {
        bail!("needs a tensor, got two numbers");
    };
    let dtype = promote(&operands);
    needs_number(dtype)?;
    let [a, b] = operands.map(|operand| match operand {
        Operand::Tensor(x) => cast(&x.detach(), dtype),
        Operand::Scalar(value) => full(&[], value, dtype, device.clone()),
    });
    Ok([a?, b?])
}

fn searchsorted(sequence: &Tensor, values: Operand, right: bool, sorter: Option<&Tensor>) -> Result<Tensor> {
    at_least_dims(sequence, 1)?;
    let [mut sequence, values] = comparable([sequence.into(), values])?;
    if let Some(sorter) = sorter {
        has_shape("sorter", sorter, sequence.shape())?;
        sequence = gather(&sequence, -1, &as_index(sorter)?)?;
    }
    let (&length, batch) = sequence.shape().split_last().expect("it has a dim");
    ensure!(
        batch.is_empty() || values.shape().split_last().is_some_and(|(_, own)| own == batch),
        "needs a 1-d sequence, or shapes that match but for the last dim, got {:?} and {:?}",
        sequence.shape(),
        values.shape()
    );
    let (rows, each) = (batch.iter().product(), values.shape()[batch.len()..].iter().product());
    let found = search(&reshaped(&sequence, &[rows, length])?, &reshaped(&values, &[rows, each])?, right)?;
    reshaped(&found, values.shape())
}

fn bucketize(values: Operand, boundaries: &Tensor, right: bool) -> Result<Tensor> {
    ensure!(boundaries.dims() == 1, "boundaries must have 1 dim, got shape {:?}", boundaries.shape());
    searchsorted(boundaries, values, right, None)
}

fn isin<'a>(elements: Operand<'a>, tests: Operand<'a>, invert: bool) -> Result<Tensor> {
    let [elements, tests] = comparable([elements, tests])?;
    let (count, tests) = (tests.size(), flatten(&tests, 0, -1)?);
    if count == 0 {
        return full(elements.shape(), Scalar::Bool(invert), DType::Bool, elements.device().clone());
    }
    let sorted = gathered(&tests, 0, &sorted_positions(&tests, 0, false, count)?)?;
    let places = minimum(&searchsorted(&sorted, (&elements).into(), false, None)?, count as i64 - 1)?;
    let found = eq(&select_along(&sorted, 0, &places)?, (&elements).into())?;
    if invert { logical_not(&found) } else { Ok(found) }
}

pub const OPS: &[Op] = ops![
    searchsorted(sorted_sequence, input, right, sorter),
    bucketize(input, boundaries, right),
    isin(elements, test_elements, invert),
];
