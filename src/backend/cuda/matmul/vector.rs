//! A few vectors times a linear layer's weight, as in decoding. See kernels/matmul_vector.cu.

use crate::backend::cuda::blas::{Matrices, Product};
use crate::backend::cuda::fused::row_grid;
use crate::backend::cuda::{Argument, Define, Gpu, KernelSource, source};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "matmul_vector.cu");

/// With more, arithmetic takes longer than reading the weight, and tensor cores win.
const MOST_ROWS: usize = 4;
/// A smaller weight takes either kernel as long as its launch.
const FEWEST_WEIGHTS: usize = 1 << 14;
/// A shorter row of the weight would leave most of its warp idle.
const LEAST_DEPTH: usize = 128;

pub fn defines(dtype: DType, rows: usize) -> [(&'static str, Define); 3] {
    [("T", dtype.into()), ("PACK", (16 / dtype.bytes()).into()), ("ROWS", rows.next_power_of_two().into())]
}

pub fn takes(&Product { a, b, .. }: &Product) -> bool {
    let is_packed_along =
        |x, dim| Matrices::of(x).is_some_and(|matrices| matrices.inner_dim() == dim && matrices.is_aligned(a.dtype()));
    let is_thin =
        a.shape()[0] == 1 && a.shape()[1] <= MOST_ROWS && a.shape()[2] >= LEAST_DEPTH && b.size() >= FEWEST_WEIGHTS;
    is_thin && a.dtype().compute() == DType::F32 && is_packed_along(a, 2) && is_packed_along(b, 1)
}

pub fn run(gpu: &Gpu, product: &Product, plain: &dyn Fn() -> Result<()>) -> Result<()> {
    let &Product { a, b, bias, output, accumulate } = product;
    let (dtype, [rows, depth, columns]) = (a.dtype(), [a.shape()[1], a.shape()[2], b.shape()[2]]);
    let fast = || {
        let arguments: [&dyn Argument; 8] =
            [a, &a.strides()[1], b, &b.strides()[2], &bias, output, &[rows, depth, columns], &accumulate];
        let function = gpu.function(&SOURCE, "multiply_vectors", &defines(dtype, rows))?;
        gpu.launch(function, row_grid(columns, depth * dtype.bytes() / 16), &arguments)
    };
    gpu.trials.run(&format!("CUDA's {dtype} matrix-vector product of {rows} by {depth}"), &[Some(output)], &fast, plain)
}
