//! Running extremes and log-sums, and differences. ordering.rs has running sums and products.

use super::create::positions;
use super::elementwise::{ne, sub, r#where};
use super::indexing::{scattered, with_a_dim};
use super::join::cat;
use super::ordering::{along, kernel_input};
use super::prelude::*;
use super::special::logaddexp;
use super::transfer::widened;
use super::view::{Region, expanded, narrowed, part};
use std::rc::Rc;

/// Combines earlier elements with later ones, and must be associative. An element has a part in each tensor.
type Combine<'a> = dyn Fn(&[Tensor], &[Tensor]) -> Result<Vec<Tensor>> + 'a;

/// A scan along the last dim, made of ops. Scanning the pairs gives the odd places, and each even one follows from
/// its neighbour, so `combine` sees twice the elements in all.
pub fn scan_by(rows: &[Tensor], combine: &Combine) -> Result<Vec<Tensor>> {
    let last = rows[0].dims() - 1;
    let length = rows[0].shape()[last];
    if length < 2 {
        return rows.iter().map(clone).collect();
    }
    let every = |start, count, step| -> Region { Rc::new(move |layout| layout.slice(last, start, count, step)) };
    let of = |rows: &[Tensor], region: Region| rows.iter().map(|x| part(x, region.clone())).collect::<Vec<_>>();
    let (pairs, rest) = (length / 2, (length - 1) / 2);
    let regions = [every(0, 1, 1), every(1, pairs, 2), every(2, rest, 2)];
    let odd = scan_by(&combine(&of(rows, every(0, pairs, 2)), &of(rows, regions[1].clone()))?, combine)?;
    let even = combine(&of(&odd, every(0, rest, 1)), &of(rows, regions[2].clone()))?;
    let interleave = |((first, odd), even): ((&Tensor, &Tensor), &Tensor)| {
        let (output, regions) = (Array::empty(rows[0].shape(), first.dtype(), first.device())?, regions.clone());
        for (piece, region) in [first, odd, even].into_iter().zip(&regions) {
            store(Input::Array(piece), &output.view(region(output.layout())))?;
        }
        Ok(Record::new(&[Some(first), Some(odd), Some(even)])
            .rule(output, move |pass, piece| Ok(part(pass.grad(), regions[piece].clone()))))
    };
    of(rows, regions[0].clone()).iter().zip(&odd).zip(&even).map(interleave).collect()
}

fn logcumsumexp(x: &Tensor, dim: i64) -> Result<Tensor> {
    needs_float(x)?;
    along(x, axis(dim, x.dims())?, |rows| {
        widened(rows, |rows| {
            Ok(scan_by(std::slice::from_ref(rows), &|a, b| Ok(vec![logaddexp(&a[0], &b[0])?]))?.remove(0))
        })
    })
}

/// The running extremes of each row, off the tape, and if `finds_places` their positions.
fn extremes_of_rows(rows: &Tensor, largest: bool, finds_places: bool) -> Result<(Tensor, Option<Tensor>)> {
    let (input, kernel) = (kernel_input(rows)?, Kernel::RunningExtreme { largest });
    let empty = |dtype| Array::empty(rows.shape(), dtype, rows.device());
    if rows.device().backend().supports(&kernel, input.dtype()) {
        let (values, places) = (empty(input.dtype())?, finds_places.then(|| empty(DType::I64)).transpose()?);
        dispatch(&kernel, &[Input::Array(&input)], &[Some(&values), places.as_ref()])?;
        return Ok((values.into(), places.map(Tensor::from)));
    }
    let places = expanded(&positions(&rows.shape()[rows.dims() - 1..], rows.device())?, rows.shape())?;
    let parts: Vec<_> = [input].into_iter().chain(finds_places.then_some(places)).collect();
    let overtakes = if largest { formula!(|a, b| b.ge(a) + b.is_nan()) } else { formula!(|a, b| b.le(a) + b.is_nan()) };
    let mut found = scan_by(&parts, &|earlier, later| {
        let is_later = overtakes.apply(Typing::Predicate, &[(&earlier[0]).into(), (&later[0]).into()])?;
        earlier.iter().zip(later).map(|(earlier, later)| r#where(later.into(), &is_later, earlier.into())).collect()
    })?;
    Ok((found.remove(0), found.pop()))
}

/// The values, and with `with_indices` where each is from. The last of equal values counts, and NaN beats all.
fn running_extreme(x: &Tensor, dim: i64, largest: bool, with_indices: bool) -> Result<Vec<Tensor>> {
    let (dim, last) = (axis(dim, x.dims())?, x.dims().saturating_sub(1));
    let rows = transposed(&with_a_dim(x)?, dim, last);
    let (values, places) = extremes_of_rows(&rows, largest, with_indices || Record::new(&[Some(x)]).is_active())?;
    let values = Record::new(&[Some(&rows), places.as_ref()])
        .save_inputs([1])
        .rule(cast(&values, x.dtype())?.array().clone(), move |pass, _| {
            scattered(pass.input_shape(0), 0.into(), last, &pass.input(1)?, pass.grad(), true)
        });
    let results = [values].into_iter().chain(places.filter(|_| with_indices));
    results.map(|rows| reshaped(&contiguous(&transposed(&rows, dim, last))?, x.shape())).collect()
}

fn cummax(x: &Tensor, dim: i64, with_indices: bool) -> Result<Vec<Tensor>> {
    running_extreme(x, dim, true, with_indices)
}

fn cummin(x: &Tensor, dim: i64, with_indices: bool) -> Result<Vec<Tensor>> {
    running_extreme(x, dim, false, with_indices)
}

pub fn diff(x: &Tensor, n: usize, dim: i64, prepend: Option<&Tensor>, append: Option<&Tensor>) -> Result<Tensor> {
    let along = existing_axis(dim, x)?;
    if n == 0 {
        return clone(x);
    }
    let pieces: Vec<_> = [prepend, Some(x), append].into_iter().flatten().collect();
    let whole = if pieces.len() > 1 { cat(&pieces, dim)? } else { x.clone() };
    (0..n.min(whole.shape()[along].max(1))).try_fold(whole, |x, _| {
        let (size, step) = (x.shape()[along], x.shape()[along].min(1));
        let [later, earlier] = &[step, 0].map(|start| narrowed(&x, along, start, size - step));
        if x.dtype() == DType::Bool { ne(later, earlier.into()) } else { sub(later, earlier) }
    })
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    logcumsumexp(input, dim),
    cummax(input, dim, with_indices),
    cummin(input, dim, with_indices),
    diff(input, n, dim, prepend, append),
];
