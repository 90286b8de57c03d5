//! The fused kernels. Each file here plans the launches of the file of the same name in kernels/fused/.
//!
//! They store float32, float16 or bfloat16, and accumulate in float32. No sum uses atomics, so results repeat exactly.

mod attention;
mod conv;
mod norm;
mod pool;
mod quantized;
mod residual;
mod softmax;

use super::{Argument, Gpu, Grid, KernelSource, address};
use crate::backend::{Array, Input, Kernel, Output};
use crate::error::Result;
use crate::tensor::DType;

const WARP: usize = 32;
/// The side of the product that a block of tile.cuh makes, and its number of threads.
const TILE: usize = 64;
const TILE_THREADS: usize = 256;

pub fn supports(kernel: &Kernel, dtype: DType) -> bool {
    use Kernel::*;
    let is_listed = matches!(kernel, Softmax { .. } | CrossEntropy { .. } | Attention(_) | CachedAttention { .. })
        || matches!(kernel, Norm { .. } | AddNorm { .. } | AddNormBackward { .. })
        || matches!(kernel, QuantizedMatmul { .. } | Unpack { .. })
        || matches!(kernel, Conv { .. } | ConvBackwardInput { .. } | MaxPool { .. } | AvgPool { .. });
    is_listed && dtype.compute() == DType::F32
}

pub fn run(gpu: &Gpu, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let input = |index: usize| inputs[index].array();
    let output = || wanted(outputs, 0);
    match *kernel {
        Kernel::Softmax { log } => softmax::forward(gpu, log, input(0), output()),
        Kernel::SoftmaxBackward { log } => softmax::backward(gpu, log, input(0), input(1), output()),
        Kernel::CrossEntropy { ignore_index } => softmax::cross_entropy(gpu, ignore_index, inputs, outputs),
        Kernel::CrossEntropyBackward { ignore_index } => {
            softmax::cross_entropy_backward(gpu, ignore_index, inputs, output())
        }
        Kernel::Norm { norm, eps } => norm::forward(gpu, norm, eps as f32, inputs, outputs),
        Kernel::NormBackward { norm } => norm::backward(gpu, norm, inputs, outputs),
        Kernel::AddNorm { norm, eps } => residual::forward(gpu, norm, eps as f32, inputs, outputs),
        Kernel::AddNormBackward { norm } => residual::backward(gpu, norm, inputs, outputs),
        Kernel::Conv { window, groups } => conv::forward(gpu, &window, groups, inputs, output()),
        Kernel::ConvBackwardInput { window, groups } => conv::backward_input(gpu, &window, groups, inputs, output()),
        Kernel::ConvBackwardWeight { window, groups } => conv::backward_weight(gpu, &window, groups, inputs, outputs),
        Kernel::MaxPool { window } => pool::max(gpu, &window, input(0), output(), outputs[1]),
        Kernel::MaxPoolBackward { window } => pool::max_backward(gpu, &window, input(0), input(1), output()),
        Kernel::AvgPool { window, count_padding } => pool::average(gpu, &window, count_padding, input(0), output()),
        Kernel::AvgPoolBackward { window, count_padding } => {
            pool::average_backward(gpu, &window, count_padding, input(0), output())
        }
        Kernel::QuantizedMatmul { format } => quantized::matmul(gpu, format, inputs, output()),
        Kernel::Unpack { format, rows } => quantized::unpack(gpu, format, rows, inputs, output()),
        Kernel::Attention(options) => attention::forward(gpu, &options, inputs, outputs),
        Kernel::AttentionBackward(options) => attention::backward(gpu, &options, inputs, outputs),
        Kernel::CachedAttention { scale, window } => attention::cached::run(gpu, scale, window, inputs, outputs),
        _ => crate::backend::unsupported(kernel),
    }
}

fn wanted<'a>(outputs: &[Output<'a>], index: usize) -> &'a Array {
    outputs[index].expect("the kernel's contract needs this output")
}

fn last_size(x: &Array) -> usize {
    x.shape()[x.dims() - 1]
}

/// The kernels of one source, for one dtype and one width of access.
struct Module<'a> {
    gpu: &'a Gpu,
    source: &'static KernelSource,
    dtype: DType,
    /// How many elements one access moves.
    pack: usize,
}

impl<'a> Module<'a> {
    /// With 16-byte accesses if every row of `x`, and of the others with that row length, is aligned for them.
    fn packed(gpu: &'a Gpu, source: &'static KernelSource, x: &Array, others: &[Option<&Array>]) -> Self {
        let pack = 16 / x.dtype().bytes();
        let starts_aligned = others.iter().flatten().chain([&x]).all(|array| address(array).is_multiple_of(16));
        let pack = if starts_aligned && last_size(x).is_multiple_of(pack) { pack } else { 1 };
        Module { gpu, source, dtype: x.dtype(), pack }
    }

    fn launch(&self, entry: &'static str, grid: Grid, arguments: &[&dyn Argument]) -> Result<()> {
        let function =
            self.gpu.function(self.source, entry, &[("T", self.dtype.into()), ("PACK", self.pack.into())])?;
        self.gpu.launch(function, grid, arguments)
    }

    /// Launches a kernel on a matrix like `x`. Its rows and its width follow `pointers` and precede `settings`.
    fn on_rows(
        &self,
        entry: &'static str,
        x: &Array,
        pointers: &[Option<&Array>],
        settings: &[&dyn Argument],
    ) -> Result<()> {
        let (rows, width) = (x.shape()[0], x.shape()[1]);
        self.launch(entry, row_grid(rows, width / self.pack), &[&pointers, &rows, &width, &settings])
    }
}

/// Threads for rows that each take `accesses` reads, about eight to a thread. See `this_row` in rows.cuh.
pub(super) fn row_grid(rows: usize, accesses: usize) -> Grid {
    let lanes = (accesses / 8).next_power_of_two().clamp(WARP, 1024);
    let rows_in_block = if lanes == WARP { 4 } else { 1 };
    Grid { threads: [lanes, rows_in_block, 1], ..Grid::new(rows.div_ceil(rows_in_block), 0) }
}

/// A block for each tile of `products` matrices. See `Corner` in tile.cuh.
pub(super) fn tile_grid(products: usize, rows: usize, columns: usize) -> Grid {
    Grid::new(products * rows.div_ceil(TILE) * columns.div_ceil(TILE), TILE_THREADS)
}

#[cfg(test)]
mod tests;
