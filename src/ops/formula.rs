//! Runs an elementwise expression as an op. Its gradient is another formula, so it differentiates to any order.

use super::check::{fits, needs_float, needs_number};
use crate::autograd::copy::convert;
use crate::autograd::{Backward, Gradients, Record, Tensor};
use crate::backend::{Array, Device, Input, Kernel, Map, Stream, dispatch};
use crate::error::Result;
use crate::expr::{Expr, Node, Program};
use crate::tensor::layout::{broadcast_shapes, broadcasts_to};
use crate::tensor::{DType, Layout, Scalar, Shape};
use smallvec::SmallVec;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Tensor(&'a Tensor),
    Scalar(Scalar),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Operand::Tensor(tensor)
    }
}

impl From<f64> for Operand<'_> {
    fn from(number: f64) -> Self {
        Operand::Scalar(Scalar::Number(number))
    }
}

/// Unlike a number from the user, this leaves a uint8 tensor uint8.
impl From<i64> for Operand<'_> {
    fn from(number: i64) -> Self {
        Operand::Scalar(Scalar::Int(number))
    }
}

impl<'a> Operand<'a> {
    pub fn tensor(&self) -> Option<&'a Tensor> {
        if let Operand::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn scalar(&self) -> Option<Scalar> {
        if let Operand::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    pub fn input(&self) -> Input<'a> {
        match *self {
            Operand::Tensor(tensor) => Input::Array(tensor),
            Operand::Scalar(scalar) => Input::Scalar(scalar),
        }
    }
}

/// How the dtype of a result follows from the promoted dtype of the operands.
#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    Promoted,
    /// Promoted, and bool is refused.
    Numeric,
    /// Integers become float32.
    Float,
    /// The first operand must be a float tensor.
    FloatOnly,
    /// Computes in the promoted dtype and gives bool.
    Predicate,
    Exactly(DType),
}

/// PyTorch's rule: a 0-d tensor counts only if it is of a higher category than those with dims, and a scalar likewise.
#[inline]
pub fn promote(operands: &[Operand]) -> DType {
    let mut tiers: [Option<DType>; 3] = [None; 3];
    let mut has_number = false;
    for operand in operands {
        let (tier, dtype) = match operand {
            Operand::Tensor(tensor) => (usize::from(tensor.dims() == 0), tensor.dtype()),
            Operand::Scalar(scalar) => (2, scalar.dtype()),
        };
        tiers[tier] = Some(tiers[tier].map_or(dtype, |known| known.promote(dtype)));
        has_number |= matches!(operand, Operand::Scalar(Scalar::Number(_)));
    }
    let outrank = |higher: DType, lower: DType| if lower.category() > higher.category() { lower } else { higher };
    match tiers.into_iter().flatten().reduce(outrank) {
        // So that `pixels.sub(128)` does not wrap.
        Some(DType::U8) if has_number => DType::F32,
        dtype => dtype.unwrap_or(DType::F32),
    }
}

impl Typing {
    /// The dtype to compute in, and that of the result.
    #[inline]
    pub fn resolve(self, operands: &[Operand]) -> Result<(DType, DType)> {
        let promoted = promote(operands);
        let dtype = match self {
            Typing::Predicate => return Ok((promoted.compute(), DType::Bool)),
            Typing::Promoted => promoted,
            Typing::Numeric => needs_number(promoted).map(|()| promoted)?,
            Typing::Float => promoted.or_float(),
            Typing::FloatOnly => {
                operands[0].tensor().map_or(Ok(()), |x| needs_float(x)).map(|()| promoted.or_float())?
            }
            Typing::Exactly(dtype) => dtype,
        };
        if dtype == DType::I32 {
            operands.iter().filter_map(Operand::scalar).try_for_each(|scalar| fits(scalar, dtype))?;
        }
        Ok((dtype.compute(), dtype))
    }
}

pub struct Formula {
    pub program: &'static Program,
    arity: usize,
    /// The gradient for each operand, or `None` where that is zero.
    partials: OnceLock<Vec<Option<Partial>>>,
}

struct Partial {
    formula: Formula,
    /// What each of its operands is: a number below the parent's arity is that operand of the parent,
    /// and the next two are the parent's output and the output's gradient.
    sources: Vec<usize>,
}

/// A `&'static Formula` from a closure over expressions. It may go on to give the operands' gradients by hand,
/// in terms of the output and its gradient.
macro_rules! formula {
    (|$($operand:ident),*| $value:expr $(, gradient: |$y:tt, $g:ident| $gradients:expr)?) => {{
        use $crate::{expr::Expr, ops::formula::Formula};
        static FORMULA: std::sync::LazyLock<Formula> = std::sync::LazyLock::new(|| {
            let operands = std::array::from_fn(Expr::input);
            let [$($operand),*] = &operands;
            let formula = Formula::new($value, operands.len());
            $(
                let [$y, $g] = &[0, 1].map(|extra| Expr::input(operands.len() + extra));
                let formula = formula.with_gradients(&$gradients);
            )?
            formula
        });
        &*FORMULA
    }};
}

/// Applies a formula, in place of a chain of ops: one pass over memory forward, and one for each gradient.
macro_rules! compute {
    ($typing:expr, [$($operand:expr),* $(,)?], $($formula:tt)+) => {
        formula!($($formula)+).apply($typing, &[$($crate::ops::formula::Operand::from($operand)),*])
    };
}

/// Like `compute!`, for the sum of the values over some dims. They are never stored.
macro_rules! total {
    ($over:expr, $typing:expr, [$($operand:expr),* $(,)?], $($formula:tt)+) => {
        $over.sum_of(formula!($($formula)+), $typing, &[$($crate::ops::formula::Operand::from($operand)),*])
    };
}

impl Formula {
    pub fn new(value: impl Into<Expr>, arity: usize) -> Formula {
        Formula { program: Program::intern(&[value.into()]), arity, partials: OnceLock::new() }
    }

    /// Operands past the end of `gradients` get none.
    pub fn with_gradients(self, gradients: &[Expr]) -> Formula {
        let partials = (0..self.arity).map(|operand| gradients.get(operand).cloned().map(Partial::new));
        Formula { partials: partials.collect::<Vec<_>>().into(), ..self }
    }

    fn partials(&self) -> &[Option<Partial>] {
        self.partials.get_or_init(|| {
            let mut values = self.program.expressions(Expr::input);
            // Where a derivative uses the result, as exp's does, it reads the saved output.
            values[self.program.outputs[0]] = Expr::input(self.arity);
            let seed = Expr::input(self.arity + 1);
            (0..self.arity).map(|operand| self.program.derivative(operand, &values, &seed).map(Partial::new)).collect()
        })
    }

    #[inline]
    pub fn apply(&'static self, typing: Typing, operands: &[Operand]) -> Result<Tensor> {
        self.apply_with(None, typing, operands)
    }

    /// With a stream for the formula's random nodes. Its gradient draws the same numbers again.
    pub fn apply_with(&'static self, stream: Option<Stream>, typing: Typing, operands: &[Operand]) -> Result<Tensor> {
        if let Some(moved) = move_cpu_scalars(operands)? {
            let operand = |(moved, given): (_, &_)| Option::as_ref(moved).map_or(*given, Operand::Tensor);
            return self.apply_with(stream, typing, &moved.iter().zip(operands).map(operand).collect::<Vec<_>>());
        }
        let (compute, dtype) = typing.resolve(operands)?;
        let map = Map { stream, ..Map::new(self.program, compute) };
        let output = allocate_result(operands, dtype)?;
        let mut inputs = SmallVec::<[Input; 4]>::new();
        operands.iter().for_each(|operand| inputs.push(operand.input()));
        dispatch(&Kernel::Map(map), &inputs, &[Some(&output)])?;
        let has_gradient = operands.iter().filter_map(Operand::tensor).any(Tensor::requires_grad);
        Ok(if has_gradient && dtype.is_float() { self.record(stream, operands, output) } else { output.into() })
    }

    /// Whether a gradient is worked out from the result, which must then be stored.
    pub fn reads_output(&self) -> bool {
        self.partials().iter().flatten().any(|partial| partial.sources.contains(&self.arity))
    }

    pub fn record(&'static self, stream: Option<Stream>, operands: &[Operand], output: Array) -> Tensor {
        let tensors: SmallVec<[_; 4]> = operands.iter().map(Operand::tensor).collect();
        let mut record = Record::new(&tensors);
        if !record.is_active() {
            return output.into();
        }
        let is_read = |source: &usize| {
            let wanted = self.partials().iter().zip(&tensors).filter(|(_, x)| x.is_some_and(Tensor::requires_grad));
            wanted.flat_map(|(partial, _)| partial).any(|partial| partial.sources.contains(source))
        };
        record = record.save_inputs((0..self.arity).filter(is_read));
        if is_read(&self.arity) {
            record = record.save_output(&output);
        }
        let scalars: SmallVec<[_; 4]> = operands.iter().map(Operand::scalar).collect();
        record.joint_rule(output, move |pass| self.gradients(pass, &scalars, stream))
    }

    fn gradients(
        &'static self,
        pass: &Backward,
        scalars: &[Option<Scalar>],
        stream: Option<Stream>,
    ) -> Result<Gradients> {
        let grad = pass.grad();
        let gradient = |partial: &'static Option<Partial>| -> Result<Tensor> {
            let Some(Partial { formula, sources }) = partial else { return super::create::zeros_like(grad) };
            if formula.program.nodes == [Node::Input(0)] && sources[0] > self.arity {
                return Ok(grad.clone());
            }
            let fetch = |&source: &usize| match scalars.get(source) {
                Some(Some(_)) => Ok(None),
                Some(None) => pass.input(source).map(Some),
                None if source == self.arity => pass.output().map(Some),
                None => Ok(Some(grad.clone())),
            };
            let tensors = sources.iter().map(fetch).collect::<Result<SmallVec<[_; 4]>>>()?;
            let operand = |i: usize| {
                tensors[i].as_ref().map(Operand::Tensor).or_else(|| scalars[sources[i]].map(Operand::Scalar))
            };
            let operands: SmallVec<[_; 4]> = (0..sources.len()).filter_map(operand).collect();
            formula.apply_with(stream, Typing::Exactly(grad.dtype()), &operands)
        };
        self.partials()
            .iter()
            .zip(pass.needed())
            .map(|(partial, needed)| needed.then(|| gradient(partial)).transpose())
            .collect()
    }
}

impl Partial {
    /// Renumbers the inputs, so that only those that are read need be saved.
    fn new(gradient: Expr) -> Partial {
        let program = Program::intern(&[gradient]);
        let mut sources: Vec<usize> = program.inputs().collect();
        sources.sort_unstable();
        let mut values = program.expressions(|input| Expr::input(sources.partition_point(|&source| source < input)));
        Partial { formula: Formula::new(values.swap_remove(program.outputs[0]), sources.len()), sources }
    }
}

/// As in PyTorch, a 0-d tensor on the CPU may meet tensors on another device. Gives a copy there of each such operand.
#[inline]
pub fn move_cpu_scalars(operands: &[Operand]) -> Result<Option<Vec<Option<Tensor>>>> {
    let devices = || operands.iter().filter_map(Operand::tensor).map(|x| x.device());
    if devices().zip(devices().skip(1)).all(|(one, next)| one == next) {
        return Ok(None);
    }
    let cpu = Device::cpu();
    let Some(device) = devices().find(|device| **device != cpu) else { return Ok(None) };
    let strays = operands.iter().map(|operand| operand.tensor().filter(|x| x.dims() == 0 && *x.device() == cpu));
    let moved = strays.map(|x| x.map(|x| convert(x, device, x.dtype())).transpose());
    Ok(Some(moved.collect::<Result<Vec<_>>>()?).filter(|moved| moved.iter().any(Option::is_some)))
}

pub fn broadcast_shape(operands: &[Operand]) -> Result<Shape> {
    operands.iter().filter_map(Operand::tensor).try_fold(Shape::new(), |shape, x| broadcast_shapes(&shape, x.shape()))
}

/// An array of the operands' broadcast shape. It keeps their order in memory, so channels-last survives a network.
#[inline(always)]
fn allocate_result(operands: &[Operand], dtype: DType) -> Result<Array> {
    let tensors = || operands.iter().filter_map(Operand::tensor);
    let Some(first) = tensors().next() else { return Array::empty(&[], dtype, &Device::current()) };
    if first.layout().is_contiguous() && tensors().skip(1).all(|other| broadcasts_to(other.shape(), first.shape())) {
        return Array::empty(first.shape(), dtype, first.device());
    }
    let shape = broadcast_shape(operands)?;
    let layout = match tensors().find(|tensor| tensor.shape() == &shape[..]) {
        Some(leader) if !leader.layout().is_contiguous() => {
            Layout::dense(&shape, leader.layout().memory_order().into_iter())
        }
        _ => Layout::contiguous(&shape),
    };
    Array::with_layout(layout, dtype, first.device())
}

/// Defines an op for each line, and `TABLE` to list them.
macro_rules! elementwise {
    ($($(#[autocast($rule:ident)])? $name:ident($($operand:ident),+) -> $typing:ident = $value:expr
        $(, gradient($y:tt, $g:ident) = $gradients:expr)?;)+) => {
        $(pub fn $name<'a>($($operand: impl Into<Operand<'a>>),+) -> Result<Tensor> {
            compute!(Typing::$typing, [$($operand.into()),+], |$($operand),+| $value $(, gradient: |$y, $g| $gradients)?)
        })+

        pub const TABLE: &[Op] = &[$(ops!(@op $name, [$($rule)?], $($operand: Operand),+)),+];
    };
}
