//! Sums, products, extremes and their positions, over any set of dims.

use super::elementwise::{div, eq, mul};
use super::formula::{Formula, broadcast_shape};
use super::ordering::products_before;
use super::prelude::*;
use super::transfer::{item, widened};
use super::view::{expanded, flatten, permuted, regrouped, reversed};
use crate::backend::{Map, ReduceOp, recording, watch};
use crate::expr::Program;
use crate::program;

/// The dims that a reduction takes, as a bit mask, and whether they stay in the result with size 1.
#[derive(Clone, Copy)]
pub struct ReducedDims {
    mask: u64,
    keepdim: bool,
}

impl ReducedDims {
    pub const ALL: ReducedDims = ReducedDims { mask: u64::MAX, keepdim: false };

    /// No list, or an empty one, means every dim.
    pub fn new(x: &Array, dims: Option<Vec<i64>>, keepdim: bool) -> Result<ReducedDims> {
        let axes = distinct_axes(&dims.unwrap_or_default(), x.dims())?;
        let mask = if axes.is_empty() { u64::MAX } else { axes.iter().map(|dim| 1 << dim).sum() };
        Ok(ReducedDims { mask, keepdim })
    }

    pub fn keeping(self) -> ReducedDims {
        ReducedDims { keepdim: true, ..self }
    }

    fn takes(self, dim: usize) -> bool {
        self.mask >> dim & 1 == 1
    }

    /// How many elements go into each result.
    pub fn count(self, shape: &[usize]) -> usize {
        (0..shape.len()).filter(|&dim| self.takes(dim)).map(|dim| shape[dim]).product()
    }

    pub fn result_shape(self, shape: &[usize]) -> Shape {
        let size = |dim| if self.takes(dim) { self.keepdim.then_some(1) } else { Some(shape[dim]) };
        (0..shape.len()).filter_map(size).collect()
    }

    /// Reduces `program` of `x`, off the tape.
    pub fn run(self, op: ReduceOp, program: &'static Program, x: &Array, dtype: DType) -> Result<Array> {
        let output = Array::empty(&self.keeping().result_shape(x.shape()), dtype, x.device())?;
        let kernel = Kernel::Reduce { map: Map::new(program, x.dtype().compute()), op, dims: self.mask };
        dispatch(&kernel, &[Input::Array(x)], &[Some(&output)])?;
        Ok(output.view(Layout::contiguous(&self.result_shape(x.shape()))))
    }

    /// A result, or its gradient, shaped to broadcast against the input of `shape`.
    fn restore(self, result: &Tensor, shape: &[usize]) -> Result<Tensor> {
        reshaped(result, &self.keeping().result_shape(shape))
    }

    pub fn sum(self, x: &Tensor) -> Result<Tensor> {
        Ok(self.record_sum(x, self.run(ReduceOp::Sum, identity(), x, accumulated(x.dtype()))?))
    }

    fn record_sum(self, terms: &Tensor, sums: Array) -> Tensor {
        Record::new(&[Some(terms)])
            .rule(sums, move |pass, _| expanded(&self.restore(pass.grad(), pass.input_shape(0))?, pass.input_shape(0)))
    }

    /// The sum of a formula's values, in one pass that never stores them.
    pub fn sum_of(self, formula: &'static Formula, typing: Typing, operands: &[Operand]) -> Result<Tensor> {
        let tensors = || operands.iter().filter_map(Operand::tensor);
        let device = tensors().next().expect("one operand at least is a tensor").device();
        let (compute, dtype) = typing.resolve(operands)?;
        if formula.reads_output() || !dtype.is_float() || tensors().any(|x| x.device() != device) {
            return self.sum(&formula.apply(typing, operands)?);
        }
        let shape = broadcast_shape(operands)?;
        let sums = Array::empty(&self.keeping().result_shape(&shape), dtype, device)?;
        let kernel = Kernel::Reduce { map: Map::new(formula.program, compute), op: ReduceOp::Sum, dims: self.mask };
        dispatch(&kernel, &operands.iter().map(Operand::input).collect::<Vec<_>>(), &[Some(&sums)])?;
        // The tape needs only the values' shape, so a view that is never read stands for them.
        let terms = formula.record(None, operands, sums.view(sums.layout().expand(&shape)));
        Ok(self.record_sum(&terms, sums.view(Layout::contiguous(&self.result_shape(&shape)))))
    }

    /// The largest of a program's values for two arrays that broadcast, off the tape.
    pub fn largest_of(self, program: &'static Program, [a, b]: [&Tensor; 2]) -> Result<Tensor> {
        let shape = broadcast_shape(&[a.into(), b.into()])?;
        let output = Array::empty(&self.keeping().result_shape(&shape), a.dtype(), a.device())?;
        let kernel = Kernel::Reduce { map: Map::new(program, a.dtype().compute()), op: ReduceOp::Max, dims: self.mask };
        dispatch(&kernel, &[Input::Array(a), Input::Array(b)], &[Some(&output)])?;
        reshaped(&output.into(), &self.result_shape(&shape))
    }

    pub fn mean(self, x: &Tensor) -> Result<Tensor> {
        needs_float(x)?;
        widened(x, |x| div(&self.sum(x)?, self.count(x.shape()) as f64))
    }

    /// `op` is Max or Min. Equal extremes share the gradient.
    pub fn extreme(self, op: ReduceOp, x: &Tensor) -> Result<Tensor> {
        self.needs_elements(x)?;
        let output = self.run(op, identity(), x, x.dtype())?;
        Ok(Record::new(&[Some(x)]).save_inputs([0]).save_output(&output).rule(output, move |pass, _| {
            let (x, shape) = (pass.input(0)?, pass.input_shape(0));
            let is_extreme = eq(&x, (&self.restore(&pass.output()?, shape)?).into())?;
            mul(&div(&self.restore(pass.grad(), shape)?, &self.keeping().sum(&is_extreme)?)?, &is_extreme)
        }))
    }

    pub fn needs_elements(self, x: &Array) -> Result<()> {
        ensure!(
            self.count(x.shape()) > 0,
            "needs at least one element to choose from, got an empty dim in {:?}",
            x.shape()
        );
        Ok(())
    }
}

fn identity() -> &'static Program {
    program!(|x| [x.into()])
}

/// Sums and products of integers and bools are int64.
pub fn accumulated(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::I64 }
}

pub fn sum(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    ReducedDims::new(x, dims, keepdim)?.sum(x)
}

pub fn mean(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    ReducedDims::new(x, dims, keepdim)?.mean(x)
}

pub fn max(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    ReducedDims::new(x, dims, keepdim)?.extreme(ReduceOp::Max, x)
}

pub fn min(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    ReducedDims::new(x, dims, keepdim)?.extreme(ReduceOp::Min, x)
}

pub fn prod(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    let over = ReducedDims::new(x, dims, keepdim)?;
    // With the reduced dims joined as the last, each element's gradient is the product of those before it
    // and those after. Dividing the whole product by it would fail at zeros.
    let mut order: Shape = (0..x.dims()).collect();
    order.sort_by_key(|&dim| over.takes(dim));
    let kept = ReducedDims { keepdim: false, ..over }.result_shape(x.shape());
    let last = kept.len();
    let rows = reshaped(&permuted(x, &order), &regrouped(&kept, last..last, &[over.count(x.shape())]))?;
    let output = ReducedDims { mask: 1 << last, keepdim: true }.run(
        ReduceOp::Product,
        identity(),
        &rows,
        accumulated(x.dtype()),
    )?;
    let product = Record::new(&[Some(&rows)]).save_inputs([0]).rule(output, move |pass, _| {
        let rows = pass.input(0)?;
        let after = reversed(&products_before(&reversed(&rows, last))?, last);
        mul(&mul(&products_before(&rows)?, &after)?, pass.grad())
    });
    reshaped(&product, &over.result_shape(x.shape()))
}

pub fn arg_extreme(op: ReduceOp, x: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
    needs_number(x.dtype())?;
    let over = ReducedDims::new(x, dim.map(|dim| vec![dim]), keepdim)?;
    over.needs_elements(x)?;
    let source = if dim.is_none() { flatten(&x.detach(), 0, -1)? } else { x.clone() };
    reshaped(&over.run(op, identity(), &source, DType::I64)?.into(), &over.result_shape(x.shape()))
}

pub fn argmax(x: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
    arg_extreme(ReduceOp::ArgMax, x, dim, keepdim)
}

fn argmin(x: &Tensor, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
    arg_extreme(ReduceOp::ArgMin, x, dim, keepdim)
}

/// `op` is Sum for "any" and Product for "all". Unlike Max and Min, they have the right value for no elements.
fn logical(op: ReduceOp, x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    let over = if dims.as_ref().is_some_and(Vec::is_empty) {
        ReducedDims { mask: 0, keepdim }
    } else {
        ReducedDims::new(x, dims, keepdim)?
    };
    let quicker = if op == ReduceOp::Sum { ReduceOp::Max } else { ReduceOp::Min };
    let op = if over.count(x.shape()) > 0 { quicker } else { op };
    let truth = over.run(op, program!(|x| [x.ne(0.0)]), x, DType::Bool)?.into();
    if x.dtype() == DType::U8 { cast(&truth, DType::U8) } else { Ok(truth) }
}

pub fn any(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    logical(ReduceOp::Sum, x, dims, keepdim)
}

fn all(x: &Tensor, dims: Option<Vec<i64>>, keepdim: bool) -> Result<Tensor> {
    logical(ReduceOp::Product, x, dims, keepdim)
}

/// Throws `message` unless `condition` holds everywhere. It reads the answer back from the device.
pub fn require(condition: &Tensor, message: &str) -> Result<()> {
    let holds = all(condition, None, false)?;
    ensure!(watch::unwatched(|| item(&holds))? != 0.0, "{message}");
    if !recording::is_on() {
        return Ok(());
    }
    // A replay reads nothing back. It checks by indexing a table of one, out of range where the condition fails.
    let (index, message) = (compute!(Typing::Exactly(DType::I64), [&holds], |holds| 1.0 - holds)?, message.to_owned());
    recording::with_index_error(
        move |_, _| invalid!("{message}"),
        || super::indexing::gather(&index, 0, &index).map(drop),
    )
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    sum(input, dim, keepdim),
    mean(input, dim, keepdim),
    #[autocast(Float32)]
    prod(input, dim, keepdim),
    max(input, dim, keepdim),
    min(input, dim, keepdim),
    argmax(input, dim, keepdim),
    argmin(input, dim, keepdim),
    any(input, dim, keepdim),
    all(input, dim, keepdim),
    require(condition, message),
];
