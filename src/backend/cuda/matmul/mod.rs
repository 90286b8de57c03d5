//! The Matmul kernel: puts operands in a form that cuBLASLt takes, and picks out the products that do better without it.

pub mod fallback;
mod padded;
pub mod vector;

use super::Gpu;
use super::blas::{Blas, Matrices, Product};
use super::map::{self, contiguous};
use crate::backend::trial::Trials;
use crate::backend::{Array, Input, Map, Settings};
use crate::error::Result;
use crate::program;
use padded::Multiply;

/// A batch is one dim of a grid in some of cuBLASLt's kernels, which limits it to 65,535.
const MOST_BATCHES: usize = 1 << 15;

/// Trying algorithms takes some milliseconds each, and cuBLASLt's own choice is good for large products.
const MOST_TUNED_WORK: usize = 1 << 33;

pub fn run(gpu: &Gpu, accumulate: bool, inputs: &[Input], output: &Array) -> Result<()> {
    for_each_product(gpu, accumulate, inputs, output, |product| {
        if vector::takes(&product) {
            vector::run(gpu, &product, &|| multiply(gpu, product))
        } else if padded::takes(&product) {
            padded::run(gpu, product, &|product| multiply(gpu, product))
        } else {
            multiply(gpu, product)
        }
    })
}

/// Finds the fastest algorithm for a product that is about to be replayed many times. `like` is left as it is.
pub fn tune(gpu: &Gpu, inputs: &[Input], like: &Array) -> Result<()> {
    let a = inputs[0].array();
    let work = like.size() * a.shape()[a.dims() - 1];
    if !like.dtype().is_float() || !(1..=MOST_TUNED_WORK).contains(&work) || Settings::current().deterministic {
        return Ok(());
    }
    let Ok(output) = Array::empty(like.shape(), like.dtype(), like.device()) else { return Ok(()) };
    for_each_product(gpu, false, inputs, &output, |product| {
        let is_rerouted = vector::takes(&product) || padded::takes(&product);
        if is_rerouted { Ok(()) } else { gpu.state(|| Blas::new(gpu))?.tune(gpu, &product) }
    })
}

fn for_each_product(
    gpu: &Gpu,
    accumulate: bool,
    inputs: &[Input],
    output: &Array,
    visit: impl Fn(Product) -> Result<()>,
) -> Result<()> {
    let (a, b) = (stacked(gpu, inputs[0].array())?, stacked(gpu, inputs[1].array())?);
    let bias = inputs.get(2).and_then(Input::as_array).map(|bias| contiguous(gpu, bias)).transpose()?;
    let output = stacked(gpu, output)?;
    let batches = output.shape()[0];
    (0..batches).step_by(MOST_BATCHES).try_for_each(|start| {
        let part = |x: &Array| x.view(x.layout().slice(0, start, MOST_BATCHES.min(batches - start), 1));
        visit(Product { a: &part(&a), b: &part(&b), bias: bias.as_ref(), output: &part(&output), accumulate })
    })
}

/// `x` as `[batches, rows, columns]`, copied if cuBLASLt could not read it where it is.
fn stacked(gpu: &Gpu, x: &Array) -> Result<Array> {
    let (batch, matrix) = x.shape().split_at(x.dims() - 2);
    let shape = [batch.iter().product(), matrix[0], matrix[1]];
    let view = |x: &Array| x.layout().reshape(&shape).map(|layout| x.view(layout));
    match view(x).filter(|view| Matrices::of(view).is_some()) {
        Some(view) => Ok(view),
        None => Ok(view(&contiguous(gpu, x)?).expect("a contiguous array takes any shape")),
    }
}

fn multiply(gpu: &Gpu, product: Product) -> Result<()> {
    let Product { a, bias, output, accumulate, .. } = product;
    if output.dtype().is_float() && a.size() > 0 && gpu.state(|| Blas::new(gpu))?.try_run(gpu, &product)? {
        return Ok(());
    }
    if let Some(bias) = bias {
        let add = Map::new(program!(|total, bias| [total + bias]), bias.dtype().compute());
        match accumulate {
            true => map::run(gpu, &add, &[output.into(), bias.into()], &[Some(output)])?,
            false => map::copy(gpu, bias, output)?,
        }
        return multiply(gpu, Product { bias: None, accumulate: true, ..product });
    }
    fallback::run(gpu, product)
}

/// Holds a trial on the first rows of the first matrix, since the whole output may be too large to copy.
fn try_on_first_rows(trials: &Trials, name: &str, product: Product, fast: Multiply, plain: Multiply) -> Result<()> {
    // More than a tile, and odd like the sizes that need padding.
    const ROWS: usize = 67;
    let [a, b] = [product.a, product.b].map(|x| x.view(x.layout().slice(0, 0, 1, 1)));
    let a = &a.view(a.layout().slice(1, 0, a.shape()[1].min(ROWS), 1));
    let output = &Array::empty(&[1, a.shape()[1], b.shape()[2]], a.dtype(), a.device())?;
    let part = Product { a, b: &b, output, accumulate: false, ..product };
    trials.run(name, &[Some(output)], &|| fast(part), &|| plain(part))
}
