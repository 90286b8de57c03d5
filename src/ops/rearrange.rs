//! Ops that copy elements to new places: repeating, reversing, shifting, padding and masking.

use super::argument::choice;
use super::create::{positions, zeros};
use super::elementwise::masked_fill;
use super::indexing::{index_add, select_along};
use super::join::cat;
use super::ordering::cumsum;
use super::prelude::*;
use super::reduce::{require, sum};
use super::transfer::item;
use super::view::{expanded, flatten, narrowed, regrouped, reversed, splice};
use std::rc::Rc;

pub fn tile(x: &Tensor, repeats: &[usize]) -> Result<Tensor> {
    let dims = x.dims().max(repeats.len());
    let padded = |sizes: &[usize]| regrouped(sizes, 0..0, &vec![1; dims - sizes.len()]);
    let pairs = || padded(repeats).into_iter().zip(padded(x.shape()));
    let spaced = reshaped(x, &pairs().flat_map(|(_, size)| [1, size]).collect::<Shape>())?;
    let repeated = expanded(&spaced, &pairs().flat_map(<[usize; 2]>::from).collect::<Shape>())?;
    reshaped(&contiguous_copy(&repeated)?, &pairs().map(|(count, size)| count * size).collect::<Shape>())
}

/// Each element along `dim`, `count` times over.
pub fn repeat_each(x: &Tensor, dim: usize, count: usize) -> Result<Tensor> {
    let after = dim + 1..dim + 1;
    let spaced = reshaped(x, &regrouped(x.shape(), after.clone(), &[1]))?;
    let repeated = contiguous_copy(&expanded(&spaced, &regrouped(x.shape(), after, &[count]))?)?;
    reshaped(&repeated, &resized(x.shape(), dim, x.shape()[dim] * count))
}

fn repeat_interleave(x: &Tensor, repeats: Operand, dim: Option<i64>) -> Result<Tensor> {
    let x = &if dim.is_none() { flatten(x, 0, -1)? } else { x.clone() };
    let dim = existing_axis(dim.unwrap_or(0), x)?;
    let counts = match repeats {
        Operand::Tensor(counts) => counts,
        Operand::Scalar(count) => {
            ensure!(
                count.dtype() == DType::I64 && count.to::<i64>() >= 0,
                "repeats must be a whole number of 0 or more, got {count}"
            );
            return repeat_each(x, dim, count.to::<i64>() as usize);
        }
    };
    let size = x.shape()[dim];
    ensure!(
        counts.dtype().is_index() && counts.dims() <= 1 && (counts.size() == 1 || counts.size() == size),
        "repeats must hold 1 or {size} integers, got {} {:?}",
        counts.dtype(),
        counts.shape()
    );
    let counts = &expanded(counts, &[size])?;
    let in_range =
        compute!(Typing::Predicate, [counts, (i64::MAX / 2) / size.max(1) as i64], |n, most| n.ge(0.0) * n.le(most))?;
    require(&in_range, "repeats must be 0 or more, and fit in memory, got one that does not")?;
    let total = item(&sum(counts, None, false)?)? as usize;
    // Mark where each element's run ends; the running count of marks is then the element to read.
    let ends = cumsum(counts, 0)?;
    let marks =
        index_add(&zeros(&[total + 1], &ends)?, 0, &ends, &compute!(Typing::Promoted, [&ends], |end| end.eq(end))?)?;
    select_along(x, dim, &narrowed(&cumsum(&marks, 0)?, 0, 0, total))
}

fn flip(x: &Tensor, dims: &[i64]) -> Result<Tensor> {
    let dims = distinct_axes(dims, x.dims())?;
    contiguous_copy(&dims.into_iter().filter(|&dim| dim < x.dims()).fold(x.clone(), |x, dim| reversed(&x, dim)))
}

fn roll(x: &Tensor, shifts: &[i64], dims: Option<Vec<i64>>) -> Result<Tensor> {
    let Some(dims) = dims.filter(|dims| !dims.is_empty()) else {
        return reshaped(&roll(&flatten(x, 0, -1)?, shifts, Some(vec![0]))?, x.shape());
    };
    ensure!(shifts.len() == dims.len(), "needs a shift for each dim, got shifts {shifts:?} and dims {dims:?}");
    shifts.iter().zip(dims).try_fold(x.clone(), |x, (shift, dim)| {
        let along = existing_axis(dim, &x)?;
        let size = x.shape()[along];
        let shift = shift.rem_euclid(size.max(1) as i64) as usize;
        cat(&[&narrowed(&x, along, size - shift, shift), &narrowed(&x, along, 0, size - shift)], dim)
    })
}

/// True above `diagonal`, as a `[rows, columns]` mask.
pub fn above_diagonal(rows: usize, columns: usize, diagonal: i64, device: &Device) -> Result<Tensor> {
    let (row, column) = (positions(&[rows, 1], device)?, positions(&[columns], device)?);
    compute!(Typing::Predicate, [&row, &column, diagonal], |row, column, diagonal| (column - row).gt(diagonal))
}

fn triangle(x: &Tensor, diagonal: i64, upper: bool) -> Result<Tensor> {
    at_least_dims(x, 2)?;
    let (rows, columns) = (x.shape()[x.dims() - 2], x.shape()[x.dims() - 1]);
    let diagonal = diagonal.clamp(-(rows as i64), columns as i64);
    let kernel = Kernel::Triangle { diagonal, upper };
    // Short rows are quicker as one Map.
    if columns < 32 || !x.device().backend().supports(&kernel, x.dtype()) {
        let above = &above_diagonal(rows, columns, diagonal - i64::from(upper), x.device())?;
        return masked_fill(x, &if upper { super::elementwise::logical_not(above)? } else { above.clone() }, 0.into());
    }
    let output = Array::empty(x.shape(), x.dtype(), x.device())?;
    dispatch(&kernel, &[contiguous(&x.detach())?.array().into()], &[Some(&output)])?;
    Ok(Record::new(&[Some(x)]).rule(output, move |pass, _| triangle(pass.grad(), diagonal, upper)))
}

pub fn tril(x: &Tensor, diagonal: i64) -> Result<Tensor> {
    triangle(x, diagonal, false)
}

pub fn triu(x: &Tensor, diagonal: i64) -> Result<Tensor> {
    triangle(x, diagonal, true)
}

choice!(PadMode { Constant = "constant", Reflect = "reflect", Replicate = "replicate", Circular = "circular" });

/// Adds `(dim, before, after)` elements of `value`.
pub fn padded(x: &Tensor, margins: Vec<(usize, usize, usize)>, value: Scalar) -> Result<Tensor> {
    let (inner, mut shape) = (Shape::from_slice(x.shape()), Shape::from_slice(x.shape()));
    margins
        .iter()
        .for_each(|&(dim, before, after)| shape[dim] = shape[dim].saturating_add(before).saturating_add(after));
    let output =
        Array::with_layout(Layout::dense(&shape, x.layout().memory_order().into_iter()), x.dtype(), x.device())?;
    let centre = move |layout: &Layout| {
        margins.iter().fold(layout.clone(), |layout, &(dim, before, _)| layout.slice(dim, before, inner[dim], 1))
    };
    splice(output, Operand::Scalar(value), x.into(), Rc::new(centre))
}

/// `x` between two margins that are views of itself.
fn extended(x: &Tensor, dim: usize, [before, after]: [usize; 2], mode: PadMode) -> Result<Tensor> {
    let (size, slice) = (x.shape()[dim], |start, length| narrowed(x, dim, start, length));
    let repeated = |start, length| expanded(&slice(start, 1), &resized(x.shape(), dim, length));
    let (first, last) = match mode {
        PadMode::Reflect => (reversed(&slice(1, before), dim), reversed(&slice(size - 1 - after, after), dim)),
        PadMode::Circular => (slice(size - before, before), slice(0, after)),
        _ => (repeated(0, before)?, repeated(size - 1, after)?),
    };
    cat(&[&first, x, &last], dim as i64)
}

/// `amounts` holds a before and an after for each dim, from the last. A negative one crops.
pub fn pad(x: &Tensor, amounts: &[i64], mode: PadMode, value: Option<Scalar>) -> Result<Tensor> {
    let (pairs, odd) = amounts.as_chunks::<2>();
    ensure!(
        odd.is_empty() && pairs.len() <= x.dims(),
        "needs two amounts for each of up to {} dims, got {amounts:?}",
        x.dims()
    );
    let value = value.unwrap_or(Scalar::Int(0));
    fits(value, x.dtype())?;
    ensure!(mode == PadMode::Constant || value.to::<f64>() == 0.0, "only mode 'constant' takes a value, got {value}");
    let (mut x, mut margins) = (x.clone(), Vec::new());
    for (&[before, after], dim) in pairs.iter().zip((0..x.dims()).rev()) {
        let size = x.shape()[dim] as i64;
        let kept = size.saturating_add(before.min(0)).saturating_add(after.min(0));
        // As in PyTorch, a circular margin wraps around what the crop has left. The others see the whole input.
        let crops_first = matches!(mode, PadMode::Constant | PadMode::Circular);
        let length = if crops_first { kept } else { size.saturating_add(before).saturating_add(after) };
        ensure!(length >= 0, "cannot crop more than the size {size} of dim {dim}, got {before} and {after}");
        if crops_first {
            x = narrowed(&x, dim, -before.min(0) as usize, kept as usize);
        }
        let most = match mode {
            PadMode::Constant => {
                margins.push((dim, before.max(0) as usize, after.max(0) as usize));
                continue;
            }
            PadMode::Reflect => size - 1,
            PadMode::Replicate => i64::MAX,
            PadMode::Circular => kept,
        };
        ensure!(
            size > 0 && before.max(after) <= most,
            "dim {dim} of size {size} is too short to pad by {before} and {after} in this mode"
        );
        x = extended(&x, dim, [before.max(0) as usize, after.max(0) as usize], mode)?;
        if !crops_first && before.min(after) < 0 {
            x = clone(&narrowed(&x, dim, before.min(0).unsigned_abs() as usize, length as usize))?;
        }
    }
    if mode == PadMode::Constant || pairs.is_empty() { padded(&x, margins, value) } else { Ok(x) }
}

pub const OPS: &[Op] = ops![
    tile(input, &dims),
    repeat_interleave(input, repeats, dim),
    flip(input, &dims),
    roll(input, &shifts, dims),
    tril(input, diagonal),
    triu(input, diagonal),
    pad(input, &pad, mode, value),
];
