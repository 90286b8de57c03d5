//! The CPU back end: one file per kernel family, over shared memory, thread and SIMD helpers.

#[cfg(target_arch = "x86_64")]
mod amx;
mod attention;
mod bags;
mod column_softmax;
mod conv;
mod convert;
mod copy;
mod cores;
mod ctc;
mod elementwise;
mod epilogue;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod float16;
mod grid;
mod host;
mod indexing;
pub mod math;
mod matmul;
mod memory;
mod nonzero;
mod norm;
mod pooling;
pub mod quantized;
mod recurrent;
mod resample;
mod rows;
mod scan;
mod search;
pub mod simd;
mod softmax;
mod sort;
#[cfg(test)]
pub(crate) mod testing;
pub mod threads;
mod triangle;
pub mod walk;

use super::{Backend, Buffer, Input, Kernel, Output};
use crate::error::Result;
use crate::tensor::DType;
use std::cell::Cell;

pub struct Cpu;

thread_local! {
    static KERNELS_RUN: Cell<u64> = const { Cell::new(0) };
}

/// How many kernels it has run for this thread, at anyone's request.
pub fn kernels_run() -> u64 {
    KERNELS_RUN.get()
}

impl Backend for Cpu {
    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        memory::allocate(bytes)
    }

    fn free(&self, buffer: Buffer) {
        memory::free(buffer);
    }

    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        assert!(bytes.len() <= buffer.bytes);
        // SAFETY: the buffer is live and large enough, and no kernel is running.
        unsafe { (buffer.address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        assert!(offset + into.len() <= buffer.bytes);
        // SAFETY: the range lies inside the live buffer, and no kernel is running.
        unsafe { ((buffer.address + offset) as *const u8).copy_to(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn is_software(&self) -> bool {
        true
    }

    fn supports(&self, kernel: &Kernel, dtype: DType) -> bool {
        use Kernel::*;
        match kernel {
            Softmax { .. } | ColumnSoftmax { .. } | CrossEntropy { .. } | Norm { .. } | Recurrence { .. } => {
                dtype == DType::F32
            }
            Conv { .. } | ConvBackwardInput { .. } | MaxPool { .. } | AvgPool { .. } | Resample { .. } => {
                dtype == DType::F32
            }
            GridSample(_) | Ctc => dtype == DType::F32,
            Attention(_) | CachedAttention { .. } | MatmulMap { .. } => dtype.compute() == DType::F32,
            BagSums { .. } | BagWinners { .. } => dtype == DType::F32,
            Search { .. } | Select | RunningExtreme { .. } | ScatterReduce { .. } => dtype == dtype.compute(),
            Nonzero | Triangle { .. } | QuantizedMatmul { .. } | Unpack { .. } => true,
            _ => false,
        }
    }

    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        KERNELS_RUN.set(KERNELS_RUN.get() + 1);
        let input = |index: usize| inputs[index].array();
        let output = || outputs[0].expect("the kernel's only output is wanted");
        match *kernel {
            Kernel::Map(map) => elementwise::map::run(map, inputs, outputs),
            Kernel::Reduce { map, op, dims } => elementwise::reduce::run(map, op, dims, inputs, output()),
            Kernel::Gather { dim } => indexing::gather(dim, input(0), input(1), output()),
            Kernel::Scatter { dim, add } => indexing::scatter(dim, add, input(0), input(1), output()),
            Kernel::Scan { op } => scan::run(op, input(0), output()),
            Kernel::Sort { descending } => sort::run(descending, input(0), output()),
            Kernel::Matmul { accumulate } => matmul::run(accumulate, inputs, outputs),
            Kernel::MatmulMap { product, map } => epilogue::run(product, map, inputs, outputs),
            Kernel::Collective(collective) => crate::backend::collective::through_host(collective, inputs, outputs),
            Kernel::Host(routine) => host::run(routine, inputs, outputs),
            Kernel::Softmax { log } => softmax::forward(log, inputs, outputs),
            Kernel::SoftmaxBackward { log } => softmax::backward(log, inputs, outputs),
            Kernel::ColumnSoftmax { log } => column_softmax::forward(log, input(0), output()),
            Kernel::ColumnSoftmaxBackward { log } => column_softmax::backward(log, inputs, output()),
            Kernel::CrossEntropy { ignore_index } => softmax::cross_entropy(ignore_index, inputs, outputs),
            Kernel::CrossEntropyBackward { ignore_index } => {
                softmax::cross_entropy_backward(ignore_index, inputs, outputs)
            }
            Kernel::Norm { norm, eps } => norm::forward(norm, eps, inputs, outputs),
            Kernel::NormBackward { norm } => norm::backward(norm, inputs, outputs),
            Kernel::Conv { window, groups } => conv::forward(&window, groups, inputs, outputs),
            Kernel::ConvBackwardInput { window, groups } => conv::backward_input(&window, groups, inputs, outputs),
            Kernel::ConvBackwardWeight { window, groups } => conv::backward_weight(&window, groups, inputs, outputs),
            Kernel::Attention(options) => attention::forward(&options, inputs, outputs),
            Kernel::AttentionBackward(options) => attention::backward(&options, inputs, outputs),
            Kernel::CachedAttention { scale, window } => attention::cached(scale, window, inputs, outputs),
            Kernel::MaxPool { window } => pooling::max(&window, inputs, outputs),
            Kernel::MaxPoolBackward { window } => pooling::max_backward(&window, inputs, outputs),
            Kernel::AvgPool { window, count_padding } => pooling::average(&window, count_padding, inputs, outputs),
            Kernel::AvgPoolBackward { window, count_padding } => {
                pooling::average_backward(&window, count_padding, inputs, outputs)
            }
            Kernel::GridSample(sampling) => grid::forward(sampling, inputs, output()),
            Kernel::GridSampleBackward(sampling) => grid::backward(sampling, inputs, outputs),
            Kernel::Ctc => ctc::forward(inputs, outputs),
            Kernel::CtcBackward => ctc::backward(inputs, outputs),
            Kernel::Recurrence { cell } => recurrent::forward(cell, inputs, outputs),
            Kernel::RecurrenceBackward { cell } => recurrent::backward(cell, inputs, outputs),
            Kernel::Triangle { diagonal, upper } => triangle::run(diagonal, upper, input(0), output()),
            Kernel::QuantizedMatmul { format } => quantized::product::run(format, inputs, outputs),
            Kernel::Unpack { format, rows } => quantized::unpack::run(format, rows, inputs, output()),
            Kernel::Search { right } => search::run(right, input(0), input(1), output()),
            Kernel::Select => sort::rank::run(input(0), input(1), output()),
            Kernel::RunningExtreme { largest } => scan::extremes(largest, input(0), output(), outputs[1]),
            Kernel::ScatterReduce { dim, op } => indexing::scatter_reduce(dim, op, input(0), input(1), output()),
            Kernel::BagSums { padding } => bags::sums(padding, inputs, output()),
            Kernel::BagWinners { padding } => bags::winners(padding, inputs, output()),
            Kernel::Nonzero => nonzero::run(input(0), output()),
            Kernel::Resample { along, transposed } => resample::run(along, transposed, input(0), output()),
            _ => super::unsupported(kernel),
        }
    }
}
