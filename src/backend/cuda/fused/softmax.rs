//! Softmax and cross entropy: one launch each.

use super::{row_grid, wanted};
use crate::backend::cuda::{Argument, Define, Gpu, KernelSource, address, source, steps};
use crate::backend::trial::Trials;
use crate::backend::{Array, Input, Output};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/softmax.cu");

/// In a narrower row, the ends that overhang would be much of the work.
const NARROWEST_RAGGED: usize = 256;
/// Enough for a row to start at every offset within a pack.
const TRIAL_ROWS: usize = 8;
/// Enough for a row to take several warps.
const WIDEST_TRIAL: usize = 4099;

/// How a kernel moves its rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Single,
    Packed,
    /// In packs, though rows start and end within one.
    Ragged,
}

fn pack(dtype: DType, access: Access) -> usize {
    if access == Access::Single { 1 } else { 16 / dtype.bytes() }
}

pub fn defines(dtype: DType, access: Access) -> [(&'static str, Define); 3] {
    [("T", dtype.into()), ("PACK", pack(dtype, access).into()), ("RAGGED", (access == Access::Ragged).into())]
}

/// A kernel that takes its inputs, its outputs, the matrix's shape and then its settings. Each array has a row, or a
/// number, for each row of the matrix.
struct RowKernel<'a> {
    entry: &'static str,
    /// What messages call it.
    title: &'static str,
    settings: &'a [&'a dyn Argument],
}

impl RowKernel<'_> {
    fn run(&self, gpu: &Gpu, inputs: &[&Array], outputs: &[&Array]) -> Result<()> {
        let x = matrix_among(inputs);
        let mut matrices = inputs.iter().chain(outputs).filter(|array| array.dims() == 2);
        let access = match x.shape()[1] {
            _ if !matrices.all(|matrix| address(matrix).is_multiple_of(16)) => Access::Single,
            width if width.is_multiple_of(pack(x.dtype(), Access::Packed)) => Access::Packed,
            NARROWEST_RAGGED.. if self.trusts_ragged(gpu, inputs, outputs)? => Access::Ragged,
            _ => Access::Single,
        };
        self.launch(gpu, access, inputs, outputs)
    }

    /// Logits may be too large to copy, and their first rows may all be ignored, so the trial is on noise.
    fn trusts_ragged(&self, gpu: &Gpu, inputs: &[&Array], outputs: &[&Array]) -> Result<bool> {
        let name = format!("CUDA's {} {} for rows of odd length", matrix_among(inputs).dtype(), self.title);
        gpu.trusts(&name, |trials: &Trials| {
            let shape = [TRIAL_ROWS, matrix_among(inputs).shape()[1].min(WIDEST_TRIAL)];
            let stand_in = |(x, seed): (&&Array, u32)| match x.dtype() {
                DType::I64 => Array::from_slice(&Vec::from_iter(0..TRIAL_ROWS as i64), &shape[..1], x.device()),
                dtype => steps::noise(seed, &shape[..x.dims()], dtype, x.device()),
            };
            let inputs: Vec<_> = inputs.iter().zip(0..).map(stand_in).collect::<Result<_>>()?;
            let outputs: Vec<_> = outputs.iter().zip(8..).map(stand_in).collect::<Result<_>>()?;
            let [inputs, outputs] = [&inputs, &outputs].map(|arrays| arrays.iter().collect::<Vec<_>>());
            let launch = |access| self.launch(gpu, access, &inputs, &outputs);
            let compared: Vec<_> = outputs.iter().copied().map(Some).collect();
            trials.run(&name, &compared, &|| launch(Access::Ragged), &|| launch(Access::Single))
        })
    }

    fn launch(&self, gpu: &Gpu, access: Access, inputs: &[&Array], outputs: &[&Array]) -> Result<()> {
        let x = matrix_among(inputs);
        let grid = row_grid(x.shape()[0], x.shape()[1] / pack(x.dtype(), access));
        let function = gpu.function(&SOURCE, self.entry, &defines(x.dtype(), access))?;
        gpu.launch(function, grid, &[&inputs, &outputs, &x.shape(), &self.settings])
    }
}

fn matrix_among<'a>(inputs: &[&'a Array]) -> &'a Array {
    inputs.iter().find(|input| input.dims() == 2).expect("each of these kernels reads a matrix")
}

pub fn forward(gpu: &Gpu, log: bool, x: &Array, y: &Array) -> Result<()> {
    RowKernel { entry: "softmax", title: "softmax", settings: &[&log] }.run(gpu, &[x], &[y])
}

pub fn backward(gpu: &Gpu, log: bool, dy: &Array, y: &Array, dx: &Array) -> Result<()> {
    RowKernel { entry: "softmax_backward", title: "gradient of softmax", settings: &[&log] }.run(gpu, &[dy, y], &[dx])
}

pub fn cross_entropy(gpu: &Gpu, ignore_index: i64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let kernel = RowKernel { entry: "cross_entropy", title: "cross entropy", settings: &[&ignore_index, &gpu.fault()] };
    kernel.run(gpu, &[0, 1].map(|index| inputs[index].array()), &[0, 1].map(|index| wanted(outputs, index)))?;
    // A trial reads, and so has checked for a fault before this kernel could report one.
    gpu.fault();
    Ok(())
}

pub fn cross_entropy_backward(gpu: &Gpu, ignore_index: i64, inputs: &[Input], dlogits: &Array) -> Result<()> {
    let (entry, title) = ("cross_entropy_backward", "gradient of cross entropy");
    let inputs = [0, 1, 2, 3].map(|index| inputs[index].array());
    RowKernel { entry, title, settings: &[&ignore_index] }.run(gpu, &inputs, &[dlogits])
}
