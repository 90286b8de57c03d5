//! Reading and writing by a tensor of indices. Gather and scatter-add are each other's gradients.

use super::create::zeros;
use super::elementwise::{eq, masked_fill};
use super::prelude::*;
use super::reduce::{max, min};
use super::transfer::{item, widened};
use super::view::{expanded, flatten, narrowed, regrouped, unsqueeze};
use crate::autograd::add_into;
use crate::backend::recording;
use crate::error::Error;

pub fn as_index(index: &Tensor) -> Result<Tensor> {
    ensure!(
        index.dtype().is_index(),
        "indices must be int32 or int64, got {}. Convert them with to('int64')",
        index.dtype()
    );
    cast(index, DType::I64)
}

/// Indexing treats a 0-d tensor as one of shape [1].
pub fn with_a_dim(x: &Tensor) -> Result<Tensor> {
    if x.dims() == 0 { reshaped(x, &[1]) } else { Ok(x.clone()) }
}

/// Checks that `index` has the dims of `x`, and is no larger in any but `except`.
fn lies_within(index: &Array, name: &str, x: &Array, except: Option<usize>) -> Result<()> {
    let fits = |dim| Some(dim) == except || index.shape()[dim] <= x.shape()[dim];
    ensure!(
        index.dims() == x.dims() && (0..x.dims()).all(fits),
        "index must have as many dims as {name} and be no larger{}, got {:?} and {:?}",
        except.map_or(String::new(), |dim| format!(" outside dim {dim}")),
        index.shape(),
        x.shape()
    );
    Ok(())
}

pub fn gathered(x: &Tensor, dim: usize, index: &Tensor) -> Result<Tensor> {
    let output = Array::empty(index.shape(), x.dtype(), x.device())?;
    dispatch(&Kernel::Gather { dim }, &[Input::Array(x), Input::Array(index)], &[Some(&output)])?;
    Ok(Record::new(&[Some(x), Some(index)]).save_inputs([1]).rule(output, move |pass, _| {
        let (grad, index) = (pass.grad(), &pass.input(1)?);
        match if grad.dtype().is_half() { None } else { pass.take_gradient_so_far(0)? } {
            Some(sum) => add_at(dim, index, grad, &sum).map(|()| sum),
            None => scattered(pass.input_shape(0), 0.into(), dim, index, grad, true),
        }
    }))
}

/// Where this many terms may fall on one element, a running float32 sum drifts, and at 2^24 it stalls.
const LONG_SUM: usize = 1 << 16;

/// Adds `source` to `output` at `index`. A long sum goes in bands, which are added up in the widest float.
fn add_at(dim: usize, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let (length, band) = (index.shape()[dim], LONG_SUM.max(output.shape()[dim]));
    if source.dtype() != DType::F32 || length <= band {
        return dispatch(&Kernel::Scatter { dim, add: true }, &[index.into(), source.into()], &[Some(output)]);
    }
    let like_output = |dtype| Array::empty(output.shape(), dtype, output.device());
    let (totals, sums) = (like_output(output.device().backend().widest_float())?, like_output(DType::F32)?);
    store(output.into(), &totals)?;
    for start in (0..length).step_by(band) {
        let [index, source] =
            [index, source].map(|x| x.view(x.layout().slice(dim, start, band.min(length - start), 1)));
        store(Input::Scalar(Scalar::Int(0)), &sums)?;
        dispatch(&Kernel::Scatter { dim, add: true }, &[(&index).into(), (&source).into()], &[Some(&sums)])?;
        add_into(&totals, &sums.clone().into())?;
    }
    store((&totals).into(), output)
}

fn write_at(dim: usize, index: &Array, source: &Array, output: &Array, add: bool) -> Result<()> {
    let shape = output.shape();
    ensure!(shape[dim] > 0 || index.size() == 0, "needs a dim with room for the indices, got dim {dim} of {shape:?}");
    match add {
        true => add_at(dim, index, source, output),
        false => dispatch(&Kernel::Scatter { dim, add }, &[index.into(), source.into()], &[Some(output)]),
    }
}

/// `base`, broadcast to `shape`, with `source` written or added at `index`.
pub fn scattered(
    shape: &[usize],
    base: Operand,
    dim: usize,
    index: &Tensor,
    source: &Tensor,
    add: bool,
) -> Result<Tensor> {
    if add && source.dtype().is_half() {
        // A running sum of ones stalls at 256 in bfloat16.
        return widened(source, |source| scattered(shape, base, dim, index, source, add));
    }
    let output = Array::empty(shape, source.dtype(), source.device())?;
    store(base.input(), &output)?;
    write_at(dim, index, source, &output, add)?;
    Ok(Record::new(&[base.tensor(), Some(index), Some(source)]).save_inputs([1]).rule(output, move |pass, input| {
        let (grad, index) = (pass.grad(), &pass.input(1)?);
        match input {
            0 if add => Ok(grad.clone()),
            0 => scattered(grad.shape(), grad.into(), dim, index, &zeros(index.shape(), grad)?, false),
            _ => gathered(grad, dim, index),
        }
    }))
}

pub fn gather(x: &Tensor, dim: i64, index: &Tensor) -> Result<Tensor> {
    let (dim, x, places) = (axis(dim, x.dims())?, with_a_dim(x)?, with_a_dim(&as_index(index)?)?);
    if index.size() > 0 {
        lies_within(&places, "input", &x, Some(dim))?;
    }
    reshaped(&gathered(&x, dim, &places)?, index.shape())
}

/// A checked scatter: `source` goes to `index` along `dim` of `base`. The first two have one shape.
#[derive(Clone)]
pub struct Placement {
    pub base: Tensor,
    pub dim: usize,
    pub index: Tensor,
    pub source: Tensor,
}

impl Placement {
    /// With an index for each element, as `scatter` takes.
    pub fn of_elements(x: &Tensor, dim: i64, index: &Tensor, source: Operand) -> Result<Placement> {
        let (dim, base, index) = (axis(dim, x.dims())?, with_a_dim(x)?, with_a_dim(&as_index(index)?)?);
        let source = match source {
            Operand::Tensor(source) => with_a_dim(source)?,
            Operand::Scalar(value) => {
                expanded(&super::create::full(&[], value, x.dtype(), x.device().clone())?, index.shape())?
            }
        };
        same_dtype(x, &source)?;
        if index.size() == 0 {
            // PyTorch lets an empty index have any shape.
            let shape = resized(base.shape(), dim, 0);
            let source = reshaped(&narrowed(&source, 0, 0, 0), &shape)?;
            return Ok(Placement { base, dim, index: reshaped(&index, &shape)?, source });
        }
        lies_within(&index, "input", &base, Some(dim))?;
        lies_within(&index, "src", &source, None)?;
        let larger = (0..index.dims()).filter(|&dim| source.shape()[dim] > index.shape()[dim]);
        let source = larger.fold(source.clone(), |source, dim| narrowed(&source, dim, 0, index.shape()[dim]));
        Ok(Placement { base, dim, index, source })
    }

    /// With an index for each slice, as `indexAdd` takes.
    pub fn of_slices(x: &Tensor, dim: i64, index: &Tensor, source: &Tensor) -> Result<Placement> {
        let (dim, base, source) = (axis(dim, x.dims())?, with_a_dim(x)?, with_a_dim(source)?);
        let index = spread_index(index, dim, base.shape())?;
        same_dtype(x, &source)?;
        has_shape("source", &source, index.shape())?;
        Ok(Placement { base, dim, index, source })
    }

    /// A copy of the base with the source written or added.
    pub fn copy(&self, add: bool) -> Result<Tensor> {
        scattered(self.base.shape(), (&self.base).into(), self.dim, &self.index, &self.source, add)
    }

    /// Writes or adds to the base itself, off the tape.
    pub fn write(&self, add: bool) -> Result<()> {
        let apart = |x: &Tensor| if x.shares_storage(&self.base) { clone(&x.detach()) } else { Ok(x.clone()) };
        write_at(self.dim, apart(&self.index)?.array(), apart(&self.source)?.array(), &self.base, add)
    }
}

fn scatter(x: &Tensor, dim: i64, index: &Tensor, source: Operand) -> Result<Tensor> {
    reshaped(&Placement::of_elements(x, dim, index, source)?.copy(false)?, x.shape())
}

fn scatter_add(x: &Tensor, dim: i64, index: &Tensor, source: Operand) -> Result<Tensor> {
    reshaped(&Placement::of_elements(x, dim, index, source)?.copy(true)?, x.shape())
}

/// A list of indices, laid along `dim` and broadcast over the rest of `shape`.
fn spread_index(index: &Tensor, dim: usize, shape: &[usize]) -> Result<Tensor> {
    ensure!(index.dims() <= 1, "index must have at most 1 dim, got shape {:?}", index.shape());
    let line = reshaped(&as_index(index)?, &resized(&vec![1; shape.len()], dim, index.size()))?;
    expanded(&line, &resized(shape, dim, index.size()))
}

/// The slices of `x` along `dim` that `index` names. That dim is replaced by those of `index`.
pub fn select_along(x: &Tensor, dim: usize, index: &Tensor) -> Result<Tensor> {
    let picked = gathered(x, dim, &spread_index(&flatten(index, 0, -1)?, dim, x.shape())?)?;
    reshaped(&picked, &regrouped(x.shape(), dim..dim + 1, index.shape()))
}

fn index_select(x: &Tensor, dim: i64, index: &Tensor) -> Result<Tensor> {
    let (dim, table) = (axis(dim, x.dims())?, with_a_dim(x)?);
    ensure!(x.dims() > 0 || index.size() == 1, "a 0-d tensor takes one index, got {}", index.size());
    let picked = gathered(&table, dim, &spread_index(index, dim, table.shape())?)?;
    if x.dims() == 0 { reshaped(&picked, &[]) } else { Ok(picked) }
}

pub fn index_add(x: &Tensor, dim: i64, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    reshaped(&Placement::of_slices(x, dim, index, source)?.copy(true)?, x.shape())
}

fn embedding(ids: &Tensor, weight: &Tensor, padding_idx: Option<i64>) -> Result<Tensor> {
    ensure!(weight.dims() == 2, "weight must be [count, dim], got shape {:?}", weight.shape());
    let rows = select_along(weight, 0, ids)?;
    let Some(padding) = padding_idx else { return Ok(rows) };
    let is_padding = eq(&unsqueeze(ids, -1)?, (position(padding, weight.shape()[0], 0)? as i64).into())?;
    Ok(Record::new(&[Some(&rows)])
        .rule(rows.array().clone(), move |pass, _| masked_fill(pass.grad(), &is_padding, 0.into())))
}

pub fn label_error(label: i64, classes: usize) -> Error {
    invalid!("label {label} is out of range: with {classes} classes, labels must be at least 0 and below {classes}")
}

fn one_hot(labels: &Tensor, classes: i64) -> Result<Tensor> {
    let labels = &as_index(labels)?;
    ensure!(classes >= -1, "numClasses must be 0 or more, or -1 to infer it, got {classes}");
    ensure!(classes > 0 || labels.size() > 0, "needs numClasses, since it cannot be inferred from no labels");
    let mut classes = classes;
    // A replay reads nothing back, so there the scatter checks the labels.
    if labels.size() > 0 && !(classes > 0 && recording::is_on()) {
        let [lowest, highest] = [item(&min(labels, None, false)?)? as i64, item(&max(labels, None, false)?)? as i64];
        classes = if classes == -1 { highest.saturating_add(1).max(1) } else { classes };
        if let Some(index) = [lowest, highest].into_iter().find(|label| !(0..classes).contains(label)) {
            return Err(label_error(index, classes as usize));
        }
    }
    let (index, last) = (&unsqueeze(labels, -1)?, labels.dims());
    let ones =
        expanded(&super::create::full(&[], Scalar::Int(1), DType::I64, labels.device().clone())?, index.shape())?;
    let shape = resized(index.shape(), last, classes as usize);
    recording::with_index_error(label_error, || scattered(&shape, 0.into(), last, index, &ones, false))
}

pub const OPS: &[Op] = ops![
    gather(input, dim, index),
    scatter(input, dim, index, src),
    scatter_add(input, dim, index, src),
    index_select(input, dim, index),
    index_add(input, dim, index, source),
    embedding(input, weight, padding_idx),
    one_hot(input, num_classes),
];
