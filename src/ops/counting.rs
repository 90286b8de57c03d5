//! Counting values: distinct ones, and those in each bin.

use super::create::{full, positions};
use super::elementwise::{ne, sub};
use super::indexing::{gathered, scattered, select_along};
use super::nonzero::nonzero;
use super::ordering::{cumsum, sorted_positions};
use super::prelude::*;
use super::rearrange::padded;
use super::reduce::{ReducedDims, any, max, min, require};
use super::running::diff;
use super::scatter::tally;
use super::transfer::item;
use super::view::{flatten, moved, narrowed};
use crate::backend::recording::with_index_error;

/// The positions that put the rows of a matrix in dictionary order: a stable sort by each column, from the last.
fn dictionary_order(rows: &Tensor) -> Result<Tensor> {
    let count = rows.shape()[0];
    (0..rows.shape()[1]).rev().try_fold(positions(&[count], rows.device())?, |order, column| {
        let keys = gathered(&reshaped(&narrowed(rows, 1, column, 1), &[count])?, 0, &order)?;
        gathered(&order, 0, &sorted_positions(&keys, 0, false, count)?)
    })
}

/// The distinct values, or slices along `dim`, in order. Then, if asked for, the place of each input among them,
/// and how often each occurs.
fn unique(x: &Tensor, dim: Option<i64>, with_inverse: bool, with_counts: bool) -> Result<Vec<Option<Tensor>>> {
    let (table, along) = match dim {
        Some(dim) => (x.detach(), existing_axis(dim, x)?),
        None => (flatten(&x.detach(), 0, -1)?, 0),
    };
    let turned = moved(&table, along, 0);
    let count = turned.shape()[0];
    let rows = reshaped(&turned, &[count, turned.shape()[1..].iter().product()])?;
    let order = dictionary_order(&rows)?;
    let (sorted, step) = (select_along(&rows, 0, &order)?, count.min(1));
    let [later, earlier] = &[step, 0].map(|start| narrowed(&sorted, 0, start, count - step));
    let is_new = padded(&any(&ne(later, earlier.into())?, Some(vec![1]), false)?, vec![(0, step, 0)], Scalar::Int(1))?;
    let starts = flatten(&nonzero(&cast(&is_new, DType::Bool)?)?, 0, -1)?;
    let values = select_along(&table, along, &gathered(&order, 0, &starts)?)?;
    let values = Record::new(&[Some(x)])
        .rule(values.array().clone(), |_, _| bail!("unique has no gradient. detach() its input"));
    let inverse = || {
        let places = scattered(&[count], 0.into(), 0, &order, &sub(&cumsum(&is_new, 0)?, 1)?, false)?;
        if dim.is_some() { Ok(places) } else { reshaped(&places, x.shape()) }
    };
    let counts = || diff(&padded(&starts, vec![(0, 0, 1)], Scalar::Int(count as i64))?, 1, 0, None, None);
    Ok(vec![Some(values), with_inverse.then(inverse).transpose()?, with_counts.then(counts).transpose()?])
}

fn bincount(x: &Tensor, weights: Option<&Tensor>, minlength: usize) -> Result<Tensor> {
    ensure!(
        x.dims() == 1 && x.dtype().category() == 1,
        "needs a 1-d tensor of integers, got {} {:?}",
        x.dtype(),
        x.shape()
    );
    let bins = &cast(x, DType::I64)?;
    let needed = if x.size() > 0 { (item(&max(bins, None, false)?)? as usize).saturating_add(1) } else { 0 };
    let shape = [needed.max(minlength)];
    let count = || {
        let Some(weights) = weights else { return tally(&shape, 0, bins) };
        has_shape("weights", weights, x.shape())?;
        let dtype = if weights.dtype() == DType::F32 { DType::F32 } else { DType::F64 };
        scattered(&shape, 0.into(), 0, bins, &cast(weights, dtype)?, true)
    };
    with_index_error(|value, _| invalid!("values must be 0 or more, got {value}"), count)
}

/// Equal bounds stand for the least and the largest value.
fn histc(x: &Tensor, bins: usize, low: f64, high: f64) -> Result<Tensor> {
    needs_float(x)?;
    ensure!(bins > 0, "bins must be 1 or more, got 0");
    ensure!(low <= high && (high - low).is_finite(), "min and max must be finite and in order, got {low} and {high}");
    let (values, dtype) = (&flatten(&x.detach(), 0, -1)?, x.dtype().compute());
    let [low, high] = if low == high && x.size() > 0 {
        let bounds = [min(values, None, false)?, max(values, None, false)?];
        let is_finite =
            compute!(Typing::Predicate, [&bounds[0], &bounds[1]], |low, high| (high - low).lt(f64::INFINITY))?;
        require(&is_finite, "needs finite values to find a range from, got NaN or an infinity. Give min and max")?;
        bounds
    } else {
        let [low, high] = [low, high].map(|bound| full(&[], Scalar::Number(bound), dtype, x.device().clone()));
        [low?, high?]
    };
    // Values out of range go to a spare bin past the end.
    let places = compute!(Typing::Exactly(dtype), [values, &low, &high, bins as i64], |x, low, high, bins| {
        let margin = &low.eq(high);
        let (low, high) = (&(low - margin), &(high + margin));
        select(x.ge(low) * x.le(high), ((x - low) * bins / (high - low)).min(bins - 1.0), bins)
    })?;
    let counts = tally(&[bins.saturating_add(1)], 0, &cast(&places, DType::I64)?)?;
    cast(&narrowed(&counts, 0, 0, bins), x.dtype())
}

fn count_nonzero(x: &Tensor, dims: Option<Vec<i64>>) -> Result<Tensor> {
    ReducedDims::new(x, dims, false)?.sum(&cast(x, DType::Bool)?)
}

pub const OPS: &[Op] = ops![
    unique(input, dim, return_inverse, return_counts),
    bincount(input, weights, minlength),
    histc(input, bins, min, max),
    count_nonzero(input, dim),
];
