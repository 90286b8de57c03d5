//! What a kernel needs of its operands, and the checked mode that verifies it at each dispatch.
//!
//! Kernels trust their contracts, and use raw pointers. `WEFT_CHECK_KERNELS=1` turns a breach into an error.

use super::{Input, Kernel, Output};
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use crate::tensor::layout::{broadcast_shapes, broadcasts_to};
use smallvec::SmallVec;
use std::sync::LazyLock;

pub struct Contract {
    /// Both are empty for Map and Reduce, whose operands are their program's.
    pub inputs: SmallVec<[Operand; 8]>,
    pub outputs: SmallVec<[Operand; 8]>,
    pub updates_outputs: bool,
    pub can_fail: bool,
}

impl Contract {
    pub(super) fn new(inputs: &[Operand], outputs: &[Operand]) -> Contract {
        Contract { inputs: inputs.into(), outputs: outputs.into(), updates_outputs: false, can_fail: false }
    }

    pub(super) fn updating(self, updates_outputs: bool) -> Contract {
        Contract { updates_outputs, ..self }
    }

    pub(super) fn failing(self, can_fail: bool) -> Contract {
        Contract { can_fail, ..self }
    }
}

/// Required and contiguous, unless a method says otherwise.
#[derive(Clone, Copy)]
pub struct Operand {
    pub name: &'static str,
    /// Its dtype, from the one that the kernel's `same` operands share. `None` allows any.
    dtype: fn(DType) -> Option<DType>,
    is_same: bool,
    /// A name for each dim, which has one size in all operands. `..` stands for any leading dims, and `*` for any shape.
    shape: &'static str,
    has_layout: fn(&Array) -> bool,
    is_optional: bool,
}

fn operand(name: &'static str, shape: &'static str, dtype: fn(DType) -> Option<DType>) -> Operand {
    Operand { name, dtype, is_same: false, shape, has_layout: |x| x.layout().is_contiguous(), is_optional: false }
}

/// Of the kernel's own dtype.
pub(super) fn same(name: &'static str, shape: &'static str) -> Operand {
    Operand { is_same: true, ..operand(name, shape, Some) }
}

/// Of the kernel's own dtype, or float32 where that has 16 bits.
pub(super) fn wide(name: &'static str, shape: &'static str) -> Operand {
    operand(name, shape, |dtype| Some(dtype.compute()))
}

pub(super) fn int64(name: &'static str, shape: &'static str) -> Operand {
    operand(name, shape, |_| Some(DType::I64))
}

pub(super) fn int32(name: &'static str, shape: &'static str) -> Operand {
    operand(name, shape, |_| Some(DType::I32))
}

pub(super) fn any(name: &'static str, shape: &'static str) -> Operand {
    operand(name, shape, |_| None)
}

impl Operand {
    pub(super) fn optional(self) -> Operand {
        Operand { is_optional: true, ..self }
    }

    pub(super) fn strided(self) -> Operand {
        Operand { has_layout: |_| true, ..self }
    }

    /// With stride 1 in the last dim, and any others.
    pub(super) fn with_dense_rows(self) -> Operand {
        Operand { has_layout: |x| x.strides().last() == Some(&1) || x.shape().last() == Some(&1), ..self }
    }

    /// Whether `x` has its shape. `known` gathers the sizes of the names.
    fn has_shape<'a>(&self, x: &'a Array, known: &mut Vec<(&'static str, &'a [usize])>) -> bool {
        let mut rest = x.shape();
        let agrees = self.shape.split(' ').rev().all(|name| {
            let count = if matches!(name, ".." | "*") { rest.len() } else { 1 };
            let Some(sizes) = rest.len().checked_sub(count).and_then(|start| rest.split_off(start..)) else {
                return false;
            };
            known.push((name, sizes));
            name == "*" || known.iter().all(|&(other, other_sizes)| other != name || other_sizes == sizes)
        });
        agrees && rest.is_empty()
    }
}

#[inline]
pub fn is_checking() -> bool {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| cfg!(test) || std::env::var_os("WEFT_CHECK_KERNELS").is_some_and(|value| value == "1"));
    *IS_ON
}

#[cold]
pub fn check(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    check_kernel(kernel, inputs, outputs)
        .map_err(|breach| invalid!("internal error in Weft: the {} kernel {breach}", kernel.name()))
}

fn check_kernel(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    if let Kernel::MatmulMap { product, map } = *kernel {
        let (matmul, (operands, map_inputs)) = (product.kernel(), inputs.split_at(product.inputs()));
        check_kernel(&matmul, operands, &outputs[..1])?;
        check_kernel(&Kernel::Map(map), map_inputs, &outputs[1..])?;
        let is_like_product = |x: &&Array| x.layout().is_contiguous() && Some(x.size()) == outputs[0].map(Array::size);
        ensure!(outputs.iter().flatten().all(is_like_product), "got an output that is not laid out like the product");
        return check_memory(&matmul, operands, outputs);
    }
    check_memory(kernel, inputs, outputs)?;
    match kernel {
        Kernel::Map(_) | Kernel::Reduce { .. } => check_program(kernel, inputs, outputs),
        _ => check_operands(&kernel.contract(), inputs, outputs),
    }
}

fn check_memory(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (read, written) = (inputs.iter().filter_map(Input::as_array), outputs.iter().copied().flatten());
    for x in read.clone().chain(written.clone()) {
        let (span, room) = (x.layout().span(), x.storage().buffer().bytes / x.dtype().bytes());
        ensure!(span.start <= span.end && span.end <= room, "got {:?} in a buffer of {room} elements", x.layout());
    }
    let works_in_place = matches!(kernel, Kernel::Map(_) | Kernel::CrossEntropyBackward { .. });
    for output in written.filter(|output| output.size() > 0) {
        ensure!(!output.layout().overlaps_itself(), "got an output that overlaps itself: {:?}", output.layout());
        let clashes = |input: &Array| {
            let [own, other] = [output, input].map(|x| x.layout().span());
            let is_same_view = input.layout().expand(output.shape()) == output.layout().expand(output.shape());
            input.storage().buffer().address == output.storage().buffer().address
                && own.start.max(other.start) < own.end.min(other.end)
                && !(works_in_place && is_same_view)
        };
        ensure!(!read.clone().any(clashes), "got an output that overlaps an input: {:?}", output.layout());
    }
    Ok(())
}

fn check_program(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (Kernel::Map(map) | Kernel::Reduce { map, .. }) = kernel else { return Ok(()) };
    ensure!(map.program.inputs().all(|index| index < inputs.len()), "got only {} inputs", inputs.len());
    ensure!(outputs.iter().flatten().count() == map.program.outputs.len(), "got {} outputs", outputs.len());
    let mut shapes = inputs.iter().filter_map(Input::as_array).map(Array::shape);
    let first = outputs.iter().flatten().next().expect("a program has an output");
    let fits = if let Kernel::Reduce { dims, .. } = kernel {
        let whole = shapes.try_fold(Default::default(), |whole: SmallVec<_>, shape| broadcast_shapes(&whole, shape))?;
        let reduced = (0..).zip(whole).map(|(dim, size)| if dims >> dim & 1 == 1 { 1 } else { size });
        first.layout().is_contiguous() && reduced.eq(first.shape().iter().copied())
    } else {
        shapes.all(|shape| broadcasts_to(shape, first.shape()))
            && outputs.iter().flatten().all(|x| x.shape() == first.shape())
    };
    ensure!(fits, "got operands that do not fit the output {:?}", first.layout());
    Ok(())
}

fn check_operands(contract: &Contract, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    ensure!(inputs.len() <= contract.inputs.len() && outputs.len() <= contract.outputs.len(), "got too many operands");
    let read = contract.inputs.iter().zip(inputs.iter().map(Input::as_array).chain(std::iter::repeat(None)));
    let operands = read.chain(contract.outputs.iter().zip(outputs.iter().copied().chain(std::iter::repeat(None))));
    let dtype =
        operands.clone().find_map(|(operand, x)| x.filter(|_| operand.is_same)).map_or(DType::F32, Array::dtype);
    let mut sizes = Vec::new();
    for (operand @ Operand { name, shape, .. }, x) in operands {
        ensure!(x.is_some() || operand.is_optional, "needs {name}, got none");
        let Some(x) = x else { continue };
        let needed = (operand.dtype)(dtype).unwrap_or(x.dtype());
        ensure!(x.dtype() == needed, "needs {name} in {needed}, got {}", x.dtype());
        ensure!(operand.has_shape(x, &mut sizes), "needs {name} as [{shape}], got {:?} beside {sizes:?}", x.shape());
        ensure!((operand.has_layout)(x), "cannot take {name} with the layout {:?}", x.layout());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::backend::{Array, Device, Input, Kernel, dispatch};
    use crate::tensor::{DType, Layout};

    #[test]
    fn each_kind_of_breach_is_named() {
        let array = |shape: &[usize], dtype| Array::empty(shape, dtype, &Device::cpu()).unwrap();
        let [x, y, small] = [[4, 4], [4, 4], [4, 3]].map(|shape| array(&shape, DType::F32));
        let beyond = x.view(Layout { offset: 1, ..x.layout().clone() });
        let (double, transposed) = (array(&[4, 4], DType::F64), x.view(x.layout().transpose(0, 1)));
        for (input, expected) in [
            (Input::Array(&beyond), "in a buffer of 16 elements"),
            (Input::Array(&y), "overlaps an input"),
            (Input::Array(&small), "needs y as [rows width]"),
            (Input::Array(&double), "needs y in float64"),
            (Input::Array(&transposed), "cannot take x with the layout"),
            (Input::Absent, "needs x, got none"),
        ] {
            let error = dispatch(&Kernel::Softmax { log: false }, &[input], &[Some(&y)]).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
