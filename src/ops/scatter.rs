//! More ways to write by an index, and to combine what falls on one element.

use super::argument::choice;
use super::create::{full, zeros};
use super::elementwise::{div, eq, floor_divide, masked_fill, maximum, minimum, mul, ne, r#where};
use super::indexing::{Placement, as_index, gather, gathered, scattered, select_along, with_a_dim};
use super::ordering::{cumsum, sorted_positions};
use super::prelude::*;
use super::rearrange::padded;
use super::running::scan_by;
use super::subscript::from_start;
use super::view::{expanded, flatten, narrowed};
use crate::backend::ReduceOp;
use crate::backend::recording::with_index_error;
use crate::tensor::layout::broadcast_shapes;

choice!(Combine { Sum = "sum", Product = "prod", Mean = "mean", Max = "amax", Min = "amin" });

/// How often `index` names each element of a tensor of `shape`.
pub fn tally(shape: &[usize], dim: usize, index: &Tensor) -> Result<Tensor> {
    let ones = expanded(&full(&[], Scalar::Int(1), DType::I64, index.device().clone())?, index.shape())?;
    scattered(shape, 0.into(), dim, index, &ones, true)
}

impl Placement {
    /// How many values fall on each element. Where the index repeats along a whole dim, that has size 1.
    fn counts(&self) -> Result<Tensor> {
        let (mut shape, mut index) = (Shape::from_slice(self.base.shape()), self.index.clone());
        for dim in (0..shape.len()).filter(|&dim| dim != self.dim) {
            if index.strides()[dim] == 0 && index.shape()[dim] == shape[dim] && shape[dim] > 0 {
                (shape[dim], index) = (1, narrowed(&index, dim, 0, 1));
            }
        }
        tally(&shape, self.dim, &index)
    }

    /// With a base of its own. Given `counts`, that has `value` in every element that something falls on.
    fn fresh(&self, value: i64, counts: Option<&Tensor>) -> Result<Placement> {
        let base = match counts {
            Some(counts) => masked_fill(&self.base, &ne(counts, 0.into())?, value.into())?,
            None => clone(&self.base)?,
        };
        Ok(Placement { base, ..self.clone() })
    }

    /// Combines the source into a base that nothing else holds. Only a sum or a product keeps its gradient.
    fn combined(self, op: ReduceOp) -> Result<Tensor> {
        let (kernel, base) = (Kernel::ScatterReduce { dim: self.dim, op }, &self.base);
        let is_recorded = Record::new(&[Some(base), Some(&self.source)]).is_active();
        match op {
            ReduceOp::Sum if is_recorded => return self.copy(true),
            ReduceOp::Sum => self.write(true)?,
            _ if self.index.size() == 0 => {}
            _ if is_recorded || !base.device().backend().supports(&kernel, base.dtype()) => {
                return self.combined_in_order(op);
            }
            _ => dispatch(&kernel, &[Input::Array(&self.index), Input::Array(&self.source)], &[Some(base)])?,
        }
        Ok(self.base)
    }

    /// Sorting brings equal indices together, and a scan that restarts at each new index combines their values.
    fn combined_in_order(&self, op: ReduceOp) -> Result<Tensor> {
        let join = |a: &Tensor, b: &Tensor| match op {
            ReduceOp::Max => maximum(a, b),
            ReduceOp::Min => minimum(a, b),
            _ => mul(a, b),
        };
        let last = self.base.dims() - 1;
        let [base, index, source] = [&self.base, &self.index, &self.source].map(|x| transposed(x, self.dim, last));
        let (size, length) = (base.shape()[last], index.shape()[last]);
        let order = sorted_positions(&index, last, false, length)?;
        let index = gathered(&index, last, &order)?;
        let running = scan_by(&[index.clone(), gathered(&source, last, &order)?], &|earlier, later| {
            let (joined, is_same) = (join(&earlier[1], &later[1])?, eq(&earlier[0], (&later[0]).into())?);
            Ok(vec![later[0].clone(), r#where((&joined).into(), &is_same, (&later[1]).into())?])
        })?;
        let values = join(&gathered(&base, last, &index)?, &running[1])?;
        // The last of each run holds its result. The others go to a spare place past the end.
        let next = padded(&narrowed(&index, last, 1, length - 1), vec![(last, 0, 1)], Scalar::Int(-1))?;
        let places = masked_fill(&index, &eq(&index, (&next).into())?, (size as i64).into())?;
        let roomy = padded(&base, vec![(last, 0, 1)], Scalar::Int(0))?;
        let written = scattered(roomy.shape(), (&roomy).into(), last, &places, &values, false)?;
        contiguous_copy(&transposed(&narrowed(&written, last, 0, size), self.dim, last))
    }

    /// Equal extremes share the gradient. As in PyTorch, a base that equals one counts even without `include_self`.
    pub fn extremes(&self, op: ReduceOp, include_self: bool) -> Result<Tensor> {
        let plain = Placement { base: self.base.detach(), source: self.source.detach(), ..self.clone() };
        let start = if include_self { clone(&plain.base)? } else { plain.copy(false)? };
        let (output, dim) = (Placement { base: start, ..plain }.combined(op)?.array().clone(), self.dim);
        let inputs = [Some(&self.base), Some(&self.index), Some(&self.source)];
        Ok(Record::new(&inputs).save_inputs(0..3).save_output(&output).joint_rule(output, move |pass| {
            let (index, result, typing) = (&pass.input(1)?, &pass.output()?.detach(), Typing::FloatOnly);
            let wins = |x: Tensor, best: &Tensor| compute!(typing, [&x.detach(), best], |x, best| x.eq(best));
            let (base_wins, source_wins) =
                (wins(pass.input(0)?, result)?, wins(pass.input(2)?, &gathered(result, dim, index)?)?);
            let winners = scattered(result.shape(), (&base_wins).into(), dim, index, &source_wins, true)?;
            let share = compute!(typing, [pass.grad(), &winners], |g, winners| g / winners.max(1.0))?;
            let of_base = || {
                let own = mul(&share, &base_wins)?;
                if include_self {
                    return Ok(own);
                }
                scattered(own.shape(), (&own).into(), dim, index, &expanded(&zeros(&[], &own)?, index.shape())?, false)
            };
            let of_source = || mul(&gathered(&share, dim, index)?, &source_wins);
            let [base, source] = [pass.needed()[0].then(of_base), pass.needed()[2].then(of_source)];
            Ok([base.transpose()?, None, source.transpose()?].into_iter().collect())
        }))
    }
}

fn scatter_reduce(
    x: &Tensor,
    dim: i64,
    index: &Tensor,
    source: &Tensor,
    reduce: Combine,
    include_self: bool,
) -> Result<Tensor> {
    let given = Placement::of_elements(x, dim, index, source.into())?;
    let dtype = x.dtype().compute();
    let placement = Placement { base: cast(&given.base, dtype)?, source: cast(&given.source, dtype)?, ..given };
    let result = match reduce {
        Combine::Max => placement.extremes(ReduceOp::Max, include_self)?,
        Combine::Min => placement.extremes(ReduceOp::Min, include_self)?,
        Combine::Sum if include_self => placement.copy(true)?,
        Combine::Sum => placement.fresh(0, Some(&placement.counts()?))?.combined(ReduceOp::Sum)?,
        Combine::Product => {
            let counts = (!include_self).then(|| placement.counts()).transpose()?;
            placement.fresh(1, counts.as_ref())?.combined(ReduceOp::Product)?
        }
        Combine::Mean => {
            needs_number(x.dtype())?;
            let counts = &placement.counts()?;
            let sums = match include_self {
                true => placement.copy(true)?,
                false => placement.fresh(0, Some(counts))?.combined(ReduceOp::Sum)?,
            };
            let terms = compute!(Typing::Exactly(dtype), [counts, i64::from(include_self)], |count, own| (count
                + own)
                .max(1.0))?;
            if dtype.is_float() { div(&sums, &terms)? } else { floor_divide(&sums, &terms)? }
        }
    };
    reshaped(&cast(&result, x.dtype())?, x.shape())
}

fn index_copy(x: &Tensor, dim: i64, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    reshaped(&Placement::of_slices(x, dim, index, source)?.copy(false)?, x.shape())
}

fn index_fill(x: &Tensor, dim: i64, index: &Tensor, value: Operand) -> Result<Tensor> {
    let (dim, base) = (axis(dim, x.dims())?, with_a_dim(x)?);
    ensure!(index.dims() <= 1, "index must have at most 1 dim, got shape {:?}", index.shape());
    let size = base.shape()[dim];
    let is_named = ne(&tally(&[size], 0, &from_start(&with_a_dim(index)?, size)?)?, 0.into())?;
    reshaped(&masked_fill(&base, &reshaped(&is_named, &resized(&vec![1; base.dims()], dim, size))?, value)?, x.shape())
}

/// The nth true element of the mask reads the nth of the source. Nothing is counted on the host, so it compiles.
fn masked_scatter(x: &Tensor, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
    needs_bool("mask", mask)?;
    same_dtype(x, source)?;
    let shape = broadcast_shapes(x.shape(), mask.shape())?;
    let counts = reshaped(&cumsum(&flatten(&expanded(mask, &shape)?, 0, -1)?, 0)?, &shape)?;
    let values = padded(&flatten(source, 0, -1)?, vec![(0, 1, 0)], Scalar::Int(0))?;
    let given = source.size();
    let picked = with_index_error(
        move |_, _| invalid!("source needs an element for each true one of the mask, got only {given}"),
        || select_along(&values, 0, &counts),
    )?;
    r#where((&picked).into(), mask, x.into())
}

fn take_along_dim(x: &Tensor, index: &Tensor, dim: Option<i64>) -> Result<Tensor> {
    let Some(dim) = dim else { return take_along_dim(&flatten(x, 0, -1)?, &flatten(index, 0, -1)?, Some(0)) };
    let (along, shapes) = (existing_axis(dim, x)?, [x.shape(), index.shape()]);
    ensure!(x.dims() == index.dims(), "indices must have as many dims as {:?}, got {:?}", shapes[0], shapes[1]);
    let shape = broadcast_shapes(&resized(shapes[0], along, 1), &resized(shapes[1], along, 1))
        .map_err(|_| invalid!("shapes must broadcast outside dim {along}, got {:?} and {:?}", shapes[0], shapes[1]))?;
    let spread = |x: &Tensor| expanded(x, &resized(&shape, along, x.shape()[along]));
    gather(&spread(x)?, dim, &spread(&from_start(&as_index(index)?, x.shape()[along])?)?)
}

pub const OPS: &[Op] = ops![
    scatter_reduce(input, dim, index, src, reduce, include_self),
    index_copy(input, dim, index, source),
    index_fill(input, dim, index, value),
    masked_scatter(input, mask, source),
    take_along_dim(input, indices, dim),
];
