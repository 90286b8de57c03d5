//! NumPy's indexing, in which numbers, ranges and tensors mix.
//!
//! Numbers and ranges make a view. The dims that tensors index are then joined into one, and the tensors into one
//! list of positions in it, so a single gather or scatter does the rest.

use super::argument::Value;
use super::create::full;
use super::definition::Written;
use super::elementwise::{add, masked_fill};
use super::in_place::{assign, place, without_spare_dims};
use super::indexing::{Placement, as_index, gathered, select_along};
use super::nonzero::nonzero;
use super::prelude::*;
use super::view::{Region, expanded, flatten, inverse, part, permuted, region, regrouped};
use crate::backend::recording::with_index_error;
use crate::tensor::layout::broadcast_shapes;
use std::ops::Range;

/// A tensor among the indices.
struct Key {
    tensor: Tensor,
    /// The dims of the view that it indexes: one, or as many as a mask has.
    dims: Range<usize>,
    /// The first of them as the caller counts, for errors.
    named_dim: usize,
}

fn is_mask(x: &Tensor) -> bool {
    x.dtype() == DType::Bool
}

/// The region that the numbers and ranges name, and the tensors that index it.
fn parse(x: &Tensor, indices: &[&Value]) -> Result<(Region, Vec<Key>)> {
    let is_ellipsis = |index: &Value| matches!(index, Value::Text(text) if text == "...");
    let width = |index: &Value| match index {
        Value::Tensor(mask) if is_mask(mask) => mask.dims(),
        _ => usize::from(!is_ellipsis(index)),
    };
    let named: usize = indices.iter().map(|index| width(index)).sum();
    ensure!(named <= x.dims(), "needs at most one index for each dim of {:?}, got {named}", x.shape());
    ensure!(indices.iter().filter(|index| is_ellipsis(index)).count() <= 1, "takes one '...' at most, got more");
    let (mut basic, mut keys, mut kept) = (Vec::new(), Vec::new(), 0);
    for &index in indices {
        let (named_dim, count) = (basic.len(), if is_ellipsis(index) { x.dims() - named } else { width(index) });
        if let Value::Tensor(tensor) = index {
            let tensor = if is_mask(tensor) {
                has_shape("a mask", tensor, &x.shape()[named_dim..named_dim + count])?;
                tensor.clone()
            } else {
                as_index(tensor)?
            };
            let tensor = convert(&tensor, x.device(), tensor.dtype())?;
            keys.push(Key { tensor, dims: kept..kept + count, named_dim });
        }
        let is_basic = !is_ellipsis(index) && !matches!(index, Value::Tensor(_));
        basic.extend(std::iter::repeat_n(if is_basic { index } else { &Value::Absent }, count));
        kept += if matches!(index, Value::Scalar(_)) { 0 } else { count };
    }
    Ok((region(x.shape(), &basic)?, keys))
}

/// Positions in a dim of `size`, where negative ones count from the end. Those out of range stay as they are.
pub fn from_start(index: &Tensor, size: usize) -> Result<Tensor> {
    compute!(Typing::Exactly(DType::I64), [&as_index(index)?, size as i64], |at, size| {
        select(at.lt(0.0) * at.ge(-size), at + size, at)
    })
}

impl Key {
    /// Runs `work`, in which an index out of range is this key's.
    fn blamed<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let dim = self.named_dim;
        with_index_error(move |index, size| out_of_range(index, size, dim), work)
    }

    fn positions(&self, size: usize, checks: bool) -> Result<Tensor> {
        if is_mask(&self.tensor) {
            return flatten(&nonzero(&flatten(&self.tensor, 0, -1)?)?, 0, -1);
        }
        let positions = from_start(&self.tensor, size)?;
        if checks {
            // A kernel that can fail checks them on any device, and in a replay.
            let table = expanded(&full(&[], Scalar::Int(0), DType::U8, positions.device().clone())?, &[size])?;
            self.blamed(|| gathered(&table, 0, &flatten(&positions, 0, -1)?))?;
        }
        Ok(positions)
    }
}

/// A view as a table with the indexed dims joined at `dim`, and the positions that the keys name there.
struct Lookup {
    order: Shape,
    table: Tensor,
    dim: usize,
    positions: Tensor,
}

impl Lookup {
    fn new(view: &Tensor, keys: &[Key]) -> Result<Lookup> {
        let indexed: Shape = keys.iter().flat_map(|key| key.dims.clone()).collect();
        let others: Shape = (0..view.dims()).filter(|dim| !indexed.contains(dim)).collect();
        // Keys side by side leave their dims in place, and keys apart put them first. A 0-d one counts as a number.
        let shaping = keys.iter().filter(|key| key.tensor.dims() > 0 || is_mask(&key.tensor));
        let places: Shape = shaping.map(|key| others.partition_point(|&dim| dim < key.dims.start)).collect();
        let dim = places.first().copied().filter(|first| places.last() == Some(first)).unwrap_or(0);

        let size_of = |key: &Key| view.shape()[key.dims.clone()].iter().product::<usize>();
        // Joined with others, an index out of range could name a wrong element.
        let checks = keys.len() > 1 || view.size() == 0;
        let mut positions = keys[0].positions(size_of(&keys[0]), checks)?;
        for key in &keys[1..] {
            let inner = key.positions(size_of(key), checks)?;
            let [a, b] = [positions.shape(), inner.shape()];
            ensure!(broadcast_shapes(a, b).is_ok(), "index tensors must broadcast together, got {a:?} and {b:?}");
            positions = compute!(Typing::Promoted, [&positions, size_of(key) as i64, &inner], |outer, size, inner| {
                outer * size + inner
            })?;
        }
        let order = regrouped(&others, dim..dim, &indexed);
        let ordered = permuted(view, &order);
        let shape = regrouped(ordered.shape(), dim..dim + indexed.len(), &[keys.iter().map(size_of).product()]);
        Ok(Lookup { table: reshaped(&ordered, &shape)?, order, dim, positions })
    }

    fn shape_with(&self, sizes: &[usize]) -> Shape {
        regrouped(self.table.shape(), self.dim..self.dim + 1, sizes)
    }
}

fn index(x: &Tensor, indices: &[&Value]) -> Result<Tensor> {
    let (region, keys) = parse(x, indices)?;
    let view = part(x, region);
    let Some(first) = keys.first() else { return Ok(view) };
    let Lookup { table, dim, positions, .. } = Lookup::new(&view, &keys)?;
    first.blamed(|| select_along(&table, dim, &positions))
}

fn index_put_(x: &Tensor, indices: &[&Value], value: Operand, accumulate: bool) -> Result<Written> {
    let (region, keys) = parse(x, indices)?;
    let view = part(x, region.clone());
    let value = match value {
        Operand::Scalar(value) => full(&[], value, x.dtype(), x.device().clone())?,
        Operand::Tensor(value) if value.dims() == 0 => convert(value, x.device(), x.dtype())?,
        Operand::Tensor(value) => same_dtype(x, value).map(|()| value.clone())?,
    };
    let spread = |shape: &[usize]| expanded(&without_spare_dims(&value, shape.len())?, shape);
    match &keys[..] {
        [] if accumulate => assign(x, region, (&add(&view, &spread(view.shape())?)?).into()),
        [] => assign(x, region, (&value).into()),
        // This needs no count of the mask, so it compiles.
        [Key { tensor: mask, dims, .. }] if is_mask(mask) && value.size() == 1 && !accumulate => {
            let mask = reshaped(mask, &regrouped(&vec![1; view.dims()], dims.clone(), mask.shape()))?;
            assign(x, region, (&masked_fill(&view, &mask, (&reshaped(&value, &[])?).into())?).into())
        }
        [first, ..] => {
            let lookup = Lookup::new(&view, &keys)?;
            let list = flatten(&lookup.positions, 0, -1)?;
            let rows =
                reshaped(&spread(&lookup.shape_with(lookup.positions.shape()))?, &lookup.shape_with(list.shape()))?;
            let placement = Placement::of_slices(&lookup.table, lookup.dim as i64, &list, &rows)?;
            let ordered = view.layout().permute(&lookup.order).shape;
            let as_view = |table: &Tensor| Ok(permuted(&reshaped(table, &ordered)?, &inverse(&lookup.order)));
            first.blamed(|| place(x, region, &placement, accumulate, as_view))
        }
    }
}

pub const OPS: &[Op] = ops![index(input, &indices), index_put_(input, &indices, values, accumulate)];
