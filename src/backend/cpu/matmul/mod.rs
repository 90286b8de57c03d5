//! Matrix products: this file handles dtypes, batches and threads, [`product`] the caches, and [`tile`] the registers.

pub(super) mod matrix;
pub(super) mod pack;
pub(super) mod product;
#[cfg(test)]
mod tests;
pub(super) mod tile;
mod vector;

use super::memory::Pointer;
use super::simd::FlushDenormals;
use super::threads;
use crate::backend::{Array, Input, Kernel, Map, Output, dispatch};
use crate::error::Result;
use crate::program;
use crate::tensor::{DType, Element, Layout};
use matrix::{Matrix, share};
use product::Product;
use std::ops::Range;
use tile::Base;

/// Multiply-adds that are worth handing to another thread: a few microseconds' worth.
const TASK_WORK: usize = 1 << 18;

pub fn run(accumulate: bool, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (a, b, bias) = (inputs[0].array(), inputs[1].array(), inputs.get(2).and_then(Input::as_array));
    let c = outputs[0].expect("matmul has an output");
    match c.dtype() {
        DType::F32 => float32(a, b, bias, c, accumulate)?,
        DType::F64 => add_products(a, b, bias, c, accumulate, add_float64_product),
        DType::I64 => add_products(a, b, bias, c, accumulate, add_integer_product::<i64>),
        DType::I32 => add_products(a, b, bias, c, accumulate, add_integer_product::<i32>),
        DType::U8 => add_products(a, b, bias, c, accumulate, add_integer_product::<u8>),
        DType::F16 | DType::BF16 => {
            let bias = bias.map(widened).transpose()?;
            let sums = if accumulate { widened(c)? } else { Array::empty(c.shape(), DType::F32, c.device())? };
            float32(&widened(a)?, &widened(b)?, bias.as_ref(), &sums, accumulate)?;
            convert(&sums, c)?;
        }
        DType::Bool => bail!("needs numbers, got bool"),
    }
    Ok(())
}

fn convert(from: &Array, to: &Array) -> Result<()> {
    dispatch(&Kernel::Map(Map::new(program!(|x| [x.into()]), DType::F32)), &[from.into()], &[Some(to)])
}

/// A float32 copy that keeps the order of dims in memory, and holds what is broadcast only once.
fn widened(array: &Array) -> Result<Array> {
    let mut distinct = array.layout().clone();
    for (size, _) in distinct.shape.iter_mut().zip(array.strides()).filter(|(_, stride)| **stride == 0) {
        *size = 1.min(*size);
    }
    let layout = Layout::dense(&distinct.shape, distinct.memory_order().into_iter());
    let copy = Array::with_layout(layout, DType::F32, array.device())?;
    convert(&array.view(distinct), &copy)?;
    Ok(copy.view(copy.layout().expand(array.shape())))
}

fn float32(left: &Array, right: &Array, bias: Option<&Array>, output: &Array, accumulate: bool) -> Result<()> {
    let whole = Batch::<f32>::of(output);
    let (a, b, c) = match (Batch::of(left), Batch::of(right)) {
        // A single column would leave all lanes but one idle, so its transpose is computed instead.
        (a, b) if whole.first.columns == 1 => (b.transposed(), a.transposed(), whole.transposed()),
        (a, b) => (a, b, whole),
    };
    let product = |index, base| Product { a: a.matrix(index), b: b.matrix(index), c: c.matrix(index), base };
    // `compile` folds additions into products. That must change no bit, since a resumed run starts with eager steps.
    if accumulate && (bias.is_some() || !product(0, Base::Output).sums_at_once()) {
        let term = Array::empty(output.shape(), DType::F32, output.device())?;
        float32(left, right, bias, &term, false)?;
        let add = Kernel::Map(Map::new(program!(|a, b| [a + b]), DType::F32));
        return dispatch(&add, &[output.into(), (&term).into()], &[Some(output)]);
    }
    let _flush = FlushDenormals::begin();
    let depth = a.first.columns;
    let base = match bias {
        None if !accumulate && depth > 0 => Base::Zero,
        Some(bias) if depth > 0 && bias.strides() == [1] && bias.size() > 1 => Base::Bias(Pointer::of(bias)),
        _ => {
            whole.start_from(bias, accumulate);
            Base::Output
        }
    };
    // SAFETY: the matrices lie inside their arrays, and each part of the output has one task.
    for_parts(&c, depth, |index, rows, columns| unsafe { product(index, base).compute_part(rows, columns) });
    Ok(())
}

/// The dtypes whose speed matters less. `add_product` does `c += a b` on one thread.
fn add_products<T: Element>(
    a: &Array,
    b: &Array,
    bias: Option<&Array>,
    c: &Array,
    accumulate: bool,
    add_product: unsafe fn(Matrix<T>, Matrix<T>, Matrix<T>),
) {
    // `gemm` orders its sums by the shape that it is given, so the blocks do not follow the thread count.
    const BLOCK: usize = 256;
    let (a, b, c) = (Batch::of(a), Batch::of(b), Batch::of(c));
    c.start_from(bias, accumulate);
    let (m, k, n) = (a.first.rows, a.first.columns, b.first.columns);
    if k == 0 {
        return;
    }
    let (down, across) = (m.div_ceil(BLOCK), n.div_ceil(BLOCK));
    threads::for_ranges(c.count() * down * across, TASK_WORK / (m.min(BLOCK) * n.min(BLOCK)) / k, |tasks| {
        for task in tasks {
            let index = task / (down * across);
            let (rows, columns) = (share(m, 8, task / across % down, down), share(n, 8, task % across, across));
            let (a, b) = (a.matrix(index).with_rows(&rows), b.matrix(index).part(&(0..k), &columns));
            // SAFETY: the blocks lie inside their arrays, and each block of the output has one task.
            unsafe { add_product(a, b, c.matrix(index).part(&rows, &columns)) };
        }
    });
}

#[rustfmt::skip]
unsafe fn add_float64_product(a: Matrix<f64>, b: Matrix<f64>, c: Matrix<f64>) {
    // SAFETY: the caller gives valid matrices whose shapes match.
    unsafe {
        gemm::gemm(
            c.rows, c.columns, a.columns,
            c.start.0, c.column_step, c.row_step, true,
            a.start.0, a.column_step, a.row_step,
            b.start.0, b.column_step, b.row_step,
            1.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    }
}

unsafe fn add_integer_product<T: Element>(a: Matrix<T>, b: Matrix<T>, c: Matrix<T>) {
    for i in 0..c.rows {
        for p in 0..a.columns {
            // SAFETY: the caller gives valid matrices whose shapes match.
            unsafe {
                let factor: i64 = (*a.at(i, p)).cast();
                for j in 0..c.columns {
                    let term = factor.wrapping_mul((*b.at(p, j)).cast());
                    *c.at(i, j) = T::from_i64(term.wrapping_add((*c.at(i, j)).cast()));
                }
            }
        }
    }
}

/// Runs `count` tasks that do about `work` multiply-adds between them: on the caller, if that is little.
pub(super) fn for_tasks(count: usize, work: usize, task: &(dyn Fn(usize) + Sync)) {
    if work < 2 * TASK_WORK { (0..count).for_each(task) } else { threads::for_each(count, task) }
}

/// Cuts the output into parts for the threads, and calls `task` with each one's matrix, rows and columns.
fn for_parts(c: &Batch<f32>, depth: usize, task: impl Fn(usize, Range<usize>, Range<usize>) + Sync) {
    /// Every part packs its own operands, so spare ones, which even out the threads' loads, must be this large.
    const LARGE_PART: usize = 384 * 384;
    let (count, m, n) = (c.count(), c.first.rows, c.first.columns);
    if depth == 0 {
        return;
    }
    // With few rows, the time goes into reading `b`.
    let work = (m.max(4) * n).saturating_mul(depth);
    let threads = threads::count();
    if work < 2 * TASK_WORK || count >= 4 * threads || count % threads == 0 {
        return threads::for_ranges(count, TASK_WORK / work, |batch| batch.for_each(|index| task(index, 0..m, 0..n)));
    }
    let parts = (threads * (m * n / LARGE_PART / threads).clamp(1, 4)).min(work / TASK_WORK);
    let divisors = (1..=parts).filter(|down| parts.is_multiple_of(*down));
    // A cut between rows packs `b` again. One between columns reads `a` again, and sets two cores' prefetchers
    // fighting over every row of the output, which matters most where there is little else to do.
    let row_cost = 2 * (512 / depth).max(1);
    let down = divisors.min_by_key(|down| down * n + parts / down * m * row_cost).unwrap_or(1);
    let across = parts / down;
    threads::for_each(count * parts, &|i| {
        let (rows, columns) = (share(m, 1, i % parts / across, down), share(n, pack::LINE, i % across, across));
        if !rows.is_empty() && !columns.is_empty() {
            task(i / parts, rows, columns);
        }
    });
}

/// The matrices in an array's last two dims.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a, T> {
    pub first: Matrix<T>,
    shape: &'a [usize],
    strides: &'a [isize],
}

impl<'a, T: Element> Batch<'a, T> {
    #[inline]
    pub fn of(array: &'a Array) -> Self {
        let dims = array.dims() - 2;
        Batch { first: Matrix::of(array), shape: &array.shape()[..dims], strides: &array.strides()[..dims] }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Matrix number `index`, counted in row-major order.
    #[inline]
    pub fn matrix(&self, mut index: usize) -> Matrix<T> {
        let mut offset = 0;
        for (size, stride) in self.shape.iter().zip(self.strides).rev() {
            offset += (index % size) as isize * stride;
            index /= size;
        }
        self.first.shifted(offset)
    }

    fn transposed(self) -> Self {
        Batch { first: self.first.transposed(), ..self }
    }

    /// Sets a contiguous output to what its products are to be added to.
    fn start_from(&self, bias: Option<&Array>, accumulate: bool) {
        // SAFETY: the output is contiguous, and no task has started.
        let values = unsafe { self.first.start.slice_mut(0, self.count() * self.first.rows * self.first.columns) };
        if !accumulate {
            values.fill(T::zeroed());
        }
        let Some(bias) = bias else { return };
        let (start, step) = (Pointer::<T>::of(bias), bias.strides()[0]);
        for row in values.chunks_mut(self.first.columns) {
            for (j, value) in row.iter_mut().enumerate() {
                // SAFETY: the bias has an element for each column.
                let term = unsafe { *start.at(j as isize * step) };
                *value = match T::DTYPE.is_float() {
                    true => T::from_f64(value.cast::<f64>() + term.cast::<f64>()),
                    false => T::from_i64(value.cast::<i64>().wrapping_add(term.cast())),
                };
            }
        }
    }
}
