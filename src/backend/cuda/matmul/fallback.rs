//! Our own kernels, for integers, for an empty inner dim, and for floats that cuBLASLt declines. They add no bias.

use crate::backend::cuda::blas::Product;
use crate::backend::cuda::fused::tile_grid;
use crate::backend::cuda::{Argument, Define, Function, Gpu, Grid, KernelSource, source};
use crate::backend::warning;
use crate::error::Result;
use crate::tensor::DType;

pub static PLAIN: KernelSource = source!("nodes.cuh", "matmul.cu");
pub static TILED: KernelSource = source!("nodes.cuh", "matmul.cu", "fused/tile.cuh", "matmul_tiled.cu");

/// `along_inner` says of a and of b whether its elements are neighbours along the dim that is summed over.
pub fn tiled_defines(dtype: DType, along_inner: [bool; 2]) -> [(&'static str, Define); 3] {
    let [a, b] = along_inner.map(|is_inner| Define::Word(if is_inner { "INNER" } else { "OUTER" }));
    [("T", dtype.into()), ("A_ADJACENT", a), ("B_ADJACENT", b)]
}

pub fn run(gpu: &Gpu, product: Product) -> Result<()> {
    let dtype = product.a.dtype();
    if !dtype.is_float() || product.a.size() == 0 {
        return plain(gpu, product);
    }
    warning::once(&format!("cuBLASLt {dtype}"), || {
        let lacks_dtype = dtype == DType::BF16 && gpu.properties.capability < 80;
        let remedy = if lacks_dtype { "Use float16 on this GPU" } else { "A newer cuBLASLt may have one" };
        let (name, a, b) = (&gpu.properties.name, product.a.shape(), product.b.shape());
        format!(
            "cuBLASLt has no kernel for {dtype} {a:?} times {b:?} on the {name}, so a much slower one runs. {remedy}"
        )
    });
    let (name, fast, slow) = (
        format!("CUDA's tiled {dtype} matrix product"),
        |part: Product| tiled(gpu, part),
        |part: Product| plain(gpu, part),
    );
    let hold_trial = |trials: &_| super::try_on_first_rows(trials, &name, product, &fast, &slow);
    if dtype != DType::F64 && gpu.trusts(&name, hold_trial)? { fast(product) } else { slow(product) }
}

fn plain(gpu: &Gpu, product: Product) -> Result<()> {
    let function = gpu.function(&PLAIN, "matmul", &[("T", product.a.dtype().into())])?;
    launch(gpu, function, Grid::covering(product.output.size()), product)
}

fn tiled(gpu: &Gpu, product @ Product { a, b, output, .. }: Product) -> Result<()> {
    let defines = tiled_defines(a.dtype(), [a.strides()[2] == 1, b.strides()[1] == 1]);
    let grid = tile_grid(output.shape()[0], output.shape()[1], output.shape()[2]);
    launch(gpu, gpu.function(&TILED, "matmul_tiled", &defines)?, grid, product)
}

fn launch(gpu: &Gpu, function: Function, grid: Grid, Product { a, b, output, accumulate, .. }: Product) -> Result<()> {
    let arguments: [&dyn Argument; 8] =
        [a, &a.strides(), b, &b.strides(), output, &a.shape(), &b.shape()[2], &accumulate];
    gpu.launch(function, grid, &arguments)
}
