//! Matrix products. From the outside in:
//!
//! - This file picks a way by dtype and size: [`floats`] for most, [`tiny`] for small ones, [`plain`] for the rest.
//! - [`split`] shares the output among the threads.
//! - [`product`] cuts one thread's part into blocks that fit the caches, and [`panels`], [`words`] and [`pack`] lay
//!   those out.
//! - [`tile`] and [`dots`] do the arithmetic in registers, on the vectors of [`vector`], as compiled by [`kernels`].
//! - Where the processor has AMX, `squares` takes the place of those for bfloat16.
//! - On macOS, `accelerate` takes the large float32 ones.

#[cfg(any(target_os = "macos", test))]
mod accelerate;
pub(super) mod dots;
mod floats;
mod kernels;
pub(super) mod matrix;
pub(super) mod pack;
pub(super) mod panels;
mod plain;
pub(super) mod prefetch;
pub(super) mod product;
mod split;
#[cfg(target_arch = "x86_64")]
mod squares;
#[cfg(test)]
mod tests;
pub(super) mod tile;
mod tiny;
pub(super) mod vector;
pub(super) mod words;

pub(super) use floats::{Epilogue, Runs};
pub(super) use matrix::Batch;
pub(super) use split::for_tasks;

use super::memory::{Pointer, elements};
use super::simd::FlushDenormals;
use crate::backend::{Array, Input, Output};
use crate::error::Result;
use crate::tensor::{DType, Element};
use floats::Floats;
use half::{bf16, f16};
use matrix::Matrix;
use std::borrow::Cow;
use vector::Stored;

pub fn run(accumulate: bool, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    run_with_epilogue(accumulate, inputs, outputs, None).map(drop)
}

/// Where that pays, it calls `epilogue` once for each element of the output, a block at a time, and gives true.
pub fn run_with_epilogue(
    accumulate: bool,
    inputs: &[Input],
    outputs: &[Output],
    epilogue: Option<Epilogue>,
) -> Result<bool> {
    let (a, b, bias) = (inputs[0].array(), inputs[1].array(), inputs.get(2).and_then(Input::as_array));
    let operands = Operands { a, b, bias, c: outputs[0].expect("matmul has an output"), accumulate };
    #[cfg(target_os = "macos")]
    if a.dtype() == DType::F32
        && let Some(outcome) = accelerate::multiply(accelerate::cblas_sgemm, &operands)
    {
        return outcome.map(|()| false);
    }
    match a.dtype() {
        DType::F32 => return Ok(operands.sum_in_float32::<f32>(epilogue)),
        DType::BF16 => return Ok(operands.sum_in_float32::<bf16>(epilogue)),
        DType::F16 => return Ok(operands.sum_in_float32::<f16>(epilogue)),
        DType::F64 if operands.are_tiny() => {
            // SAFETY: the kernel's contract, and the sizes suit.
            unsafe { tiny::run::<f64, f64>(operands.batches(), operands.bias::<f64, f64>().as_deref(), accumulate) }
        }
        DType::F64 => operands.add_products(plain::add_float64_product),
        DType::I64 => operands.add_products(plain::add_integer_product::<i64>),
        DType::I32 => operands.add_products(plain::add_integer_product::<i32>),
        DType::U8 => operands.add_products(plain::add_integer_product::<u8>),
        DType::Bool => bail!("needs numbers, got bool"),
    }
    Ok(false)
}

/// What the Matmul kernel's contract promises: matching shapes, and a contiguous output that overlaps no input.
struct Operands<'a> {
    a: &'a Array,
    b: &'a Array,
    bias: Option<&'a Array>,
    c: &'a Array,
    accumulate: bool,
}

impl Operands<'_> {
    fn batches<T: Element>(&self) -> [Batch<'_, T>; 3] {
        [self.a, self.b, self.c].map(Batch::of)
    }

    fn depth(&self) -> usize {
        self.a.shape()[self.a.dims() - 1]
    }

    fn are_tiny(&self) -> bool {
        let [batch @ .., m, n] = self.c.shape() else { unreachable!("a matrix has two dims") };
        tiny::suits(batch.iter().product(), [*m, self.depth(), *n])
    }

    /// The bias as adjacent values of type `S`.
    fn bias<T: Element, S: Element>(&self) -> Option<Cow<'_, [S]>> {
        let bias = self.bias?;
        if T::DTYPE == S::DTYPE && bias.layout().is_contiguous() {
            return Some(elements(bias).into());
        }
        let (start, step) = (Pointer::<T>::of(bias), bias.strides()[0]);
        // SAFETY: these are the offsets of its elements.
        Some((0..bias.size() as isize).map(|j| unsafe { *start.at(j * step) }.cast()).collect())
    }

    fn sum_in_float32<T: Stored>(&self, epilogue: Option<Epilogue>) -> bool {
        let _flush = FlushDenormals::begin();
        let ([a, b, c], bias, accumulate) = (self.batches::<T>(), self.bias::<T, f32>(), self.accumulate);
        if self.depth() == 0 {
            self.start_sums::<T>();
        } else if self.are_tiny() {
            // SAFETY: the kernel's contract, and the sizes suit.
            unsafe { tiny::run([a, b, c], bias.as_deref(), accumulate) };
        } else {
            // SAFETY: the kernel's contract.
            return unsafe { Floats { a, b, c, bias: bias.as_deref(), accumulate, epilogue }.run() };
        }
        false
    }

    fn add_products<T: Element>(&self, add_product: unsafe fn(Matrix<T>, Matrix<T>, Matrix<T>)) {
        self.start_sums::<T>();
        if self.depth() > 0 {
            // SAFETY: the kernel's contract.
            unsafe { plain::add_products(self.batches(), add_product) };
        }
    }

    /// Sets the output to what the products are to be added to.
    fn start_sums<T: Element>(&self) {
        // SAFETY: the output is contiguous, and no task has started.
        let values = unsafe { Pointer::<T>::of(self.c).slice_mut(0, self.c.size()) };
        if !self.accumulate {
            values.fill(T::zeroed());
        }
        let Some(bias) = self.bias::<T, T>() else { return };
        for (value, term) in values.iter_mut().zip(bias.iter().cycle()) {
            *value = match T::DTYPE.is_float() {
                true => T::from_f64(value.cast::<f64>() + term.cast::<f64>()),
                false => T::from_i64(value.cast::<i64>().wrapping_add(term.cast())),
            };
        }
    }
}
