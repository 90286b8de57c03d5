//! Pads a large product whose rows are not aligned, as those of logits over 50,257 tokens are not.
//!
//! cuBLASLt's fastest tensor-core kernels need every row to be a multiple of 16 bytes long, and to start at one.
//! Copying the operands costs far less than doing without them.

use crate::backend::cuda::blas::{Matrices, Product};
use crate::backend::cuda::{Gpu, steps};
use crate::backend::{Array, Input, Settings};
use crate::error::{Error, Result};
use crate::tensor::{DType, Layout, Scalar};

/// Below this size in any dim, reading the operands takes longer than the arithmetic does.
const LEAST_SIZE: usize = 128;
/// Multiplications that take about as long as the copies' launches.
const LEAST_WORK: usize = 1 << 27;

/// Queues a product as it is.
pub type Multiply<'a> = &'a dyn Fn(Product) -> Result<()>;

fn matrices(x: &Array) -> Matrices {
    Matrices::of(x).expect("a product's operands lie in lines")
}

pub fn takes(&Product { a, b, output, .. }: &Product) -> bool {
    let (dtype, sizes) = (a.dtype(), [a.shape()[1], a.shape()[2], b.shape()[2]]);
    let is_large = sizes.iter().all(|&size| size >= LEAST_SIZE) && sizes.iter().product::<usize>() >= LEAST_WORK;
    let uses_tensor_cores = dtype.is_half() || (dtype == DType::F32 && Settings::current().allow_tf32);
    is_large && uses_tensor_cores && a.shape()[0] == 1 && ![a, b, output].iter().all(|x| matrices(x).is_aligned(dtype))
}

pub fn run(gpu: &Gpu, product: Product, multiply: Multiply) -> Result<()> {
    let name = format!("CUDA's padded {} matrix product", product.a.dtype());
    let is_trusted = || {
        gpu.trusts(&name, |trials| {
            super::try_on_first_rows(trials, &name, product, &|part| pad(part, multiply), multiply)
        })
    };
    match is_trusted().and_then(|is_trusted| is_trusted.then(|| pad(product, multiply)).transpose()) {
        // The copies are made before the output is touched.
        Ok(None) | Err(Error::OutOfMemory { .. }) => multiply(product),
        done => done.map(drop),
    }
}

fn pad(Product { a, b, bias, output, accumulate }: Product, multiply: Multiply) -> Result<()> {
    // A size grows if lines run along it in any operand. The output's always run along its columns.
    let grown =
        |size: usize, is_along: bool| if is_along { size.next_multiple_of(16 / a.dtype().bytes()) } else { size };
    let [of_a, of_b] = [a, b].map(|x| matrices(x).inner_dim());
    let (rows, depth, columns) =
        (grown(a.shape()[1], of_a == 1), grown(a.shape()[2], of_a == 2 || of_b == 1), grown(b.shape()[2], true));
    let (wide_a, wide_b) = (widened(a, [rows, depth], true)?, widened(b, [depth, columns], true)?);
    let wide_output = widened(output, [rows, columns], accumulate)?;
    let as_row =
        |bias: &Array| bias.view(Layout { offset: bias.layout().offset, ..Layout::contiguous(&[1, 1, bias.size()]) });
    let wide_bias = bias.map(|bias| widened(&as_row(bias), [1, columns], true)).transpose()?;
    multiply(Product { a: &wide_a, b: &wide_b, bias: wide_bias.as_ref(), output: &wide_output, accumulate })?;
    if wide_output.shares_storage(output) {
        Ok(())
    } else {
        steps::store((&corner(&wide_output, output)).into(), output)
    }
}

/// `x` if it has this shape and is aligned, or else a new matrix that does. With `is_read`, that holds `x` and zeros.
fn widened(x: &Array, [rows, columns]: [usize; 2], is_read: bool) -> Result<Array> {
    let (shape, inner) = ([1, rows, columns], matrices(x).inner_dim());
    if x.shape() == shape && matrices(x).is_aligned(x.dtype()) {
        return Ok(x.clone());
    }
    let wide = Array::with_layout(Layout::dense(&shape, [0, 3 - inner, inner].into_iter()), x.dtype(), x.device())?;
    if is_read {
        steps::store(x.into(), &corner(&wide, x))?;
        for dim in (1..3).filter(|&dim| shape[dim] > x.shape()[dim]) {
            let margin = wide.layout().slice(dim, x.shape()[dim], shape[dim] - x.shape()[dim], 1);
            steps::store(Input::Scalar(Scalar::Int(0)), &wide.view(margin))?;
        }
    }
    Ok(wide)
}

fn corner(wide: &Array, like: &Array) -> Array {
    wide.view(wide.layout().slice(1, 0, like.shape()[1], 1).slice(2, 0, like.shape()[2], 1))
}
