//! Bags of embeddings: the sum, mean or maximum of the rows that each run of ids names.

use super::argument::choice;
use super::create::{full, positions, zeros};
use super::elementwise::{eq, lt, masked_fill, maximum, mul};
use super::indexing::{Placement, as_index, gathered, index_add, select_along};
use super::prelude::*;
use super::rearrange::padded;
use super::reduce::{require, sum};
use super::running::diff;
use super::scatter::tally;
use super::search::search;
use super::view::{flatten, narrowed, unsqueeze};
use crate::backend::ReduceOp;

choice!(BagMode { Sum = "sum", Mean = "mean", Max = "max" });

/// Bag `b` holds `ids[bounds[b]..bounds[b + 1]]`, without those that are `padding`.
struct Bags {
    ids: Tensor,
    bounds: Tensor,
    padding: Option<i64>,
}

impl Bags {
    fn new(ids: &Tensor, offsets: Option<&Tensor>, has_last_offset: bool, padding: Option<i64>) -> Result<Bags> {
        let bounds = match (ids.shape(), offsets) {
            (&[bags, each], None) => mul(&positions(&[bags + 1], ids.device())?, each as i64)?,
            (&[count], Some(offsets)) if offsets.dims() == 1 && offsets.size() >= usize::from(has_last_offset) => {
                let edges = padded(&as_index(offsets)?, vec![(0, 1, 1)], Scalar::Int(count as i64))?;
                let [own, next] = [1, 2].map(|start| narrowed(&edges, 0, start, offsets.size()));
                let is_in_order = compute!(Typing::Predicate, [&own, &next], |own, next| {
                    own.le(next) * (Expr::position() + own.eq(0.0)).gt(0.0)
                })?;
                require(&is_in_order, &format!("offsets must rise from 0 to at most {count}, got some that do not"))?;
                narrowed(&edges, 0, 1, offsets.size() + usize::from(!has_last_offset))
            }
            (shape, _) => bail!(
                "needs a 2-d input, or a 1-d one and a list of offsets, got shape {shape:?} and {}",
                offsets.map_or("no offsets".into(), |offsets| format!("offsets of shape {:?}", offsets.shape()))
            ),
        };
        Ok(Bags { ids: contiguous(&flatten(&as_index(ids)?, 0, -1)?)?, bounds, padding })
    }

    fn count(&self) -> usize {
        self.bounds.size() - 1
    }

    /// The bag of each id. Those in none go to a spare bag past the end.
    fn owners(&self) -> Result<Tensor> {
        let ends = unsqueeze(&narrowed(&self.bounds, 0, 1, self.count()), 0)?;
        let owners = flatten(&search(&ends, &positions(&[1, self.ids.size()], self.ids.device())?, true)?, 0, -1)?;
        let Some(padding) = self.padding else { return Ok(owners) };
        masked_fill(&owners, &eq(&self.ids, padding.into())?, (self.count() as i64).into())
    }

    fn sizes(&self) -> Result<Tensor> {
        match self.padding {
            None => diff(&self.bounds, 1, 0, None, None),
            Some(_) => Ok(narrowed(&tally(&[self.count() + 1], 0, &self.owners()?)?, 0, 0, self.count())),
        }
    }

    /// `None` where the device has no such kernel.
    fn launch(&self, kernel: Kernel, weight: &Tensor, scales: Option<&Tensor>, dtype: DType) -> Result<Option<Array>> {
        if weight.size() == 0 || self.ids.size() == 0 || !weight.device().backend().supports(&kernel, weight.dtype()) {
            return Ok(None);
        }
        let (table, output) =
            (contiguous(weight)?, Array::empty(&[self.count(), weight.shape()[1]], dtype, weight.device())?);
        let arrays = [&table, &self.ids, &self.bounds].into_iter().chain(scales);
        dispatch(&kernel, &arrays.map(|x| Input::Array(x)).collect::<Vec<_>>(), &[Some(&output)])?;
        Ok(Some(output))
    }

    /// `scales` is a contiguous column, with a factor for each id.
    fn sums(&self, weight: &Tensor, scales: Option<&Tensor>) -> Result<Tensor> {
        let scaled =
            |rows: Tensor, scales: Option<&Tensor>| scales.map_or(Ok(rows.clone()), |scales| mul(&rows, scales));
        let padding = self.padding;
        let Some(output) = self.launch(Kernel::BagSums { padding }, weight, scales, weight.dtype())? else {
            let rows = scaled(select_along(weight, 0, &self.ids)?, scales)?;
            let sums = index_add(&zeros(&[self.count() + 1, weight.shape()[1]], weight)?, 0, &self.owners()?, &rows)?;
            return Ok(narrowed(&sums, 0, 0, self.count()));
        };
        let inputs = [Some(weight), scales, Some(&self.ids), Some(&self.bounds)];
        let reads_weight = scales.is_some_and(Tensor::requires_grad);
        Ok(Record::new(&inputs).save_inputs(usize::from(!reads_weight)..4).rule(output, move |pass, input| {
            let bags = Bags { ids: pass.input(2)?, bounds: pass.input(3)?, padding };
            let grads = select_along(&padded(pass.grad(), vec![(0, 0, 1)], Scalar::Int(0))?, 0, &bags.owners()?)?;
            match input {
                0 => index_add(
                    &zeros(pass.input_shape(0), &grads)?,
                    0,
                    &bags.ids,
                    &scaled(grads, pass.inputs()?[1].as_ref())?,
                ),
                _ => sum(&mul(&grads, &select_along(&pass.input(0)?, 0, &bags.ids)?)?, Some(vec![1]), true),
            }
        }))
    }

    /// For each bag and feature, the first id with the largest value, or -1 in an empty bag.
    fn winners(&self, weight: &Tensor) -> Result<Tensor> {
        if let Some(output) = self.launch(Kernel::BagWinners { padding: self.padding }, weight, None, DType::I64)? {
            return Ok(output.into());
        }
        let (rows, owners, none) = (select_along(weight, 0, &self.ids)?, self.owners()?, self.ids.size() as i64);
        let extremes = |op, values: &Tensor| {
            let base = full(
                &[self.count() + 1, weight.shape()[1]],
                Scalar::Int(none),
                values.dtype(),
                values.device().clone(),
            )?;
            Placement::of_slices(&base, 0, &owners, values)?.extremes(op, false)
        };
        let best = select_along(&extremes(ReduceOp::Max, &cast(&rows, rows.dtype().compute())?)?, 0, &owners)?;
        let loses = compute!(Typing::Predicate, [&rows, &best], |x, best| x.ne(best) * x.eq(x))?;
        let places = masked_fill(&positions(&[self.ids.size(), 1], weight.device())?, &loses, none.into())?;
        let firsts = narrowed(&extremes(ReduceOp::Min, &places)?, 0, 0, self.count());
        select_along(&padded(&self.ids, vec![(0, 0, 1)], Scalar::Int(-1))?, 0, &firsts)
    }

    fn maxima(&self, weight: &Tensor) -> Result<Tensor> {
        let winners = &self.winners(&weight.detach())?;
        masked_fill(&gathered(weight, 0, &maximum(winners, 0)?)?, &lt(winners, 0.into())?, 0.into())
    }
}

fn embedding_bag(
    ids: &Tensor,
    weight: &Tensor,
    offsets: Option<&Tensor>,
    mode: BagMode,
    scales: Option<&Tensor>,
    has_last_offset: bool,
    padding_idx: Option<i64>,
) -> Result<Tensor> {
    needs_float(weight)?;
    ensure!(weight.dims() == 2, "weight must be [count, dim], got shape {:?}", weight.shape());
    let padding = padding_idx.map(|index| position(index, weight.shape()[0], 0)).transpose()?;
    let bags = Bags::new(ids, offsets, has_last_offset, padding.map(|row| row as i64))?;
    let as_column = |scales: &Tensor| {
        ensure!(mode == BagMode::Sum, "only mode 'sum' takes perSampleWeights");
        has_shape("perSampleWeights", scales, ids.shape())?;
        same_dtype(weight, scales)?;
        contiguous(&reshaped(scales, &[ids.size(), 1])?)
    };
    let scales = scales.map(as_column).transpose()?;
    match mode {
        BagMode::Max => bags.maxima(weight),
        BagMode::Sum => bags.sums(weight, scales.as_ref()),
        BagMode::Mean => {
            let (sums, sizes) = (bags.sums(weight, None)?, unsqueeze(&bags.sizes()?, 1)?);
            compute!(Typing::FloatOnly, [&sums, &sizes], |sum, size| sum / size.max(1.0))
        }
    }
}

pub const OPS: &[Op] =
    ops![embedding_bag(input, weight, offsets, mode, per_sample_weights, include_last_offset, padding_idx)];
