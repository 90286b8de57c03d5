//! The WebGPU back end, on Vulkan, Metal or DirectX 12. Every kernel is a shader, compiled when it is first needed.
//! Dispatches are gathered, and submitted some dozens at a time.

mod attention;
mod budget;
mod cache;
mod channels;
mod codegen;
pub mod discovery;
mod download;
mod elementwise;
mod gpu;
mod indexing;
mod launch;
mod link;
mod matmul;
mod memory;
mod order;
mod pipelines;
mod product;
mod quantized;
mod receipt;
mod rows;
mod spatial;
mod spec;
#[cfg(test)]
mod tests;

use super::{Backend, Buffer, Download, Input, Kernel, MemoryBudget, Norm, Output};
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use discovery::Choice;
use gpu::Gpu;
use spatial::ConvPass;
use std::cell::OnceCell;

pub struct WebGpu {
    choice: &'static Choice,
    /// Opened on first use, since a device takes time and memory.
    gpu: OnceCell<Result<Gpu>>,
}

impl WebGpu {
    fn new(choice: &'static Choice) -> WebGpu {
        WebGpu { choice, gpu: OnceCell::new() }
    }

    fn gpu(&self) -> Result<&Gpu> {
        self.gpu.get_or_init(|| Gpu::open(self.choice)).as_ref().map_err(|error| invalid!("{error}"))
    }
}

impl Backend for WebGpu {
    fn check_size(&self, bytes: usize) -> Result<()> {
        let (limit, name) = (self.choice.largest_buffer(), &self.choice.info.name);
        ensure!(
            bytes <= limit,
            "a tensor on the WebGPU adapter {name} can take at most {limit} bytes, got one of {bytes}"
        );
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        self.gpu().ok()?.allocate(bytes)
    }

    fn free(&self, buffer: Buffer) {
        self.gpu().iter().for_each(|gpu| gpu.free(buffer));
    }

    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        self.gpu()?.upload(bytes, buffer)
    }

    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.gpu()?.download(buffer, offset, into)
    }

    fn begin_download(&self, buffer: Buffer, offset: usize, bytes: usize) -> Result<Box<dyn Download>> {
        Ok(Box::new(download::begin(self.gpu()?, buffer, offset, bytes)?))
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.get().map_or(Ok(()), |_| self.gpu()?.synchronize())
    }

    fn budget(&self) -> MemoryBudget {
        match self.is_software() {
            true => MemoryBudget::default(),
            false => MemoryBudget { garbage_bytes: 64 << 20, cached_bytes: 512 << 20, ..MemoryBudget::default() },
        }
    }

    fn is_software(&self) -> bool {
        self.choice.is_software()
    }

    fn widest_float(&self) -> DType {
        if self.choice.features.contains(wgpu::Features::SHADER_F64) { DType::F64 } else { DType::F32 }
    }

    fn overwrites_logits(&self) -> bool {
        true
    }

    fn most_arrays(&self) -> usize {
        self.choice.most_arrays()
    }

    fn batch(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.gpu()?.in_one_submission(work)
    }

    /// A shader's accessors read and write any dtype, so 16-bit operands need no widened copy.
    fn supports(&self, kernel: &Kernel, dtype: DType) -> bool {
        use Kernel::{Attention, AvgPool, CachedAttention, Conv, ConvBackwardInput, CrossEntropy, MaxPool, Softmax};
        let is_listed = matches!(kernel, Softmax { .. } | CrossEntropy { .. } | Kernel::Norm { .. })
            || matches!(kernel, Attention(_) | CachedAttention { .. })
            || matches!(kernel, Kernel::QuantizedMatmul { .. } | Kernel::Unpack { .. })
            || matches!(kernel, Conv { .. } | ConvBackwardInput { .. } | MaxPool { .. } | AvgPool { .. });
        is_listed && dtype.compute() == DType::F32
    }

    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        let (gpu, input) = (self.gpu()?, |index: usize| inputs[index].array());
        let output = || wanted(outputs, 0);
        match *kernel {
            Kernel::Map(map) => elementwise::map(gpu, &map, inputs, outputs),
            Kernel::Reduce { map, op, dims } => elementwise::reduce(gpu, &map, op, dims, inputs, output()),
            Kernel::Matmul { accumulate } => matmul::run(gpu, accumulate, inputs, output()),
            Kernel::Gather { dim } => indexing::gather(gpu, dim, input(0), input(1), output()),
            Kernel::Scatter { dim, add } => indexing::scatter(gpu, dim, add, input(0), input(1), output()),
            Kernel::Scan { op } => order::scan(gpu, op, input(0), output()),
            Kernel::Sort { descending } => order::sort(gpu, descending, input(0), output()),
            Kernel::Collective(collective) => crate::backend::collective::through_host(collective, inputs, outputs),
            Kernel::Host(_) => super::registered::run_on_cpu(&input(0).device().backend(), kernel, inputs, outputs),
            Kernel::Softmax { log } => rows::softmax(gpu, log, input(0), output()),
            Kernel::SoftmaxBackward { log } => rows::softmax_backward(gpu, log, input(0), input(1), output()),
            Kernel::CrossEntropy { ignore_index } => rows::cross_entropy(gpu, ignore_index, inputs, outputs),
            Kernel::CrossEntropyBackward { ignore_index } => {
                rows::cross_entropy_backward(gpu, ignore_index, inputs, output())
            }
            Kernel::Norm { norm: norm @ (Norm::Layer | Norm::Rms), eps } => rows::norm(gpu, norm, eps, inputs, outputs),
            Kernel::NormBackward { norm: norm @ (Norm::Layer | Norm::Rms) } => {
                rows::norm_backward(gpu, norm, inputs, outputs)
            }
            Kernel::Norm { norm, eps } => channels::norm(gpu, norm, eps, inputs, outputs),
            Kernel::NormBackward { norm } => channels::norm_backward(gpu, norm, inputs, outputs),
            Kernel::Conv { window, groups } => spatial::conv(
                gpu,
                &window,
                groups,
                ConvPass::Forward,
                [input(0), input(1), output()],
                inputs[2].as_array(),
            ),
            Kernel::ConvBackwardInput { window, groups } => {
                spatial::conv(gpu, &window, groups, ConvPass::BackwardInput, [output(), input(1), input(0)], None)
            }
            Kernel::ConvBackwardWeight { window, groups } => {
                spatial::conv_backward_weight(gpu, &window, groups, inputs, outputs)
            }
            Kernel::MaxPool { window } => spatial::pool(gpu, &window, None, input(0), outputs),
            Kernel::AvgPool { window, count_padding } => {
                spatial::pool(gpu, &window, Some(count_padding), input(0), outputs)
            }
            Kernel::MaxPoolBackward { window } => spatial::pool_backward(gpu, &window, None, inputs, output()),
            Kernel::AvgPoolBackward { window, count_padding } => {
                spatial::pool_backward(gpu, &window, Some(count_padding), inputs, output())
            }
            Kernel::QuantizedMatmul { format } => quantized::matmul(gpu, format, inputs, output()),
            Kernel::Unpack { format, rows } => quantized::unpack(gpu, format, rows, inputs, output()),
            Kernel::Attention(options) => attention::forward(gpu, &options, inputs, outputs),
            Kernel::AttentionBackward(options) => attention::backward(gpu, &options, inputs, outputs),
            Kernel::CachedAttention { scale, window } => cache::attend(gpu, scale, window, inputs, outputs),
            _ => super::unsupported(kernel),
        }
    }
}

fn wanted<'a>(outputs: &[Output<'a>], index: usize) -> &'a Array {
    outputs[index].expect("the kernel's contract needs this output")
}

fn last_size(x: &Array) -> usize {
    x.shape()[x.dims() - 1]
}

/// A contiguous array under another shape.
fn reshaped(x: &Array, shape: &[usize]) -> Array {
    x.view(x.layout().reshape(shape).expect("a contiguous array takes any shape"))
}
