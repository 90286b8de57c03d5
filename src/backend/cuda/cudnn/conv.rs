//! Convolution and its two gradients. Each finds one of x, weight and y from the other two.

use super::descriptor::{CudnnResult, Descriptor};
use super::graph::{ALIGNED, OperationGraph, TensorSpec};
use super::plan::EngineFilter;
use super::{BoundTensor, Cudnn, Executor, fits_32_bits};
use crate::backend::cuda::{Gpu, address};
use crate::backend::{Array, Window};
use crate::error::Result;
use crate::tensor::Layout;
use cudarc::cudnn::sys::{
    cudnnBackendAttributeName_t::*, cudnnBackendDescriptorType_t::*, cudnnBackendHeurMode_t::*,
    cudnnBackendNumericalNote_t::*, cudnnConvolutionMode_t, cudnnDataType_t,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvPass {
    Forward,
    BackwardInput,
    BackwardWeight,
}

/// The operands are x, weight and y, with their dims in PyTorch's order. cuDNN infers the groups from those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ConvSettings {
    pub pass: ConvPass,
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// x and y are contiguous, `[n, h, w, c]`. The weight is `[out, in / groups, kh, kw]`, and channels-last in memory.
pub fn run(gpu: &Gpu, pass: ConvPass, window: &Window, arrays: [&Array; 3]) -> Result<bool> {
    let Some(cudnn) = Cudnn::get(gpu)? else { return Ok(false) };
    run_with(&|graph_kind, operands| cudnn.run(gpu, arrays[0].device(), graph_kind, operands), pass, window, arrays)
}

pub(super) fn run_with(run: Executor, pass: ConvPass, window: &Window, [x, weight, y]: [&Array; 3]) -> Result<bool> {
    let Window { size, stride, padding, dilation } = *window;
    // Equal padding on both sides must give exactly y's size.
    let is_symmetric = (0..2).all(|dim| {
        let room = (x.shape()[dim + 1] + 2 * padding[dim]).checked_sub((size[dim] - 1) * dilation[dim] + 1);
        room.is_some_and(|room| room / stride[dim] + 1 == y.shape()[dim + 1])
    });
    let operands = [operand(x, images(x)), operand(weight, TensorSpec::of(weight)), operand(y, images(y))];
    if !is_symmetric || !operands.iter().all(|operand| fits_32_bits(&operand.spec)) {
        return Ok(false);
    }
    run(super::GraphKind::Conv(ConvSettings { pass, stride, padding, dilation }), &operands.map(Some))
}

/// cuDNN tells the layout from the strides, so those of dims of size 1 must be the usual ones too.
fn images(x: &Array) -> TensorSpec {
    TensorSpec::of(&x.view(Layout::contiguous(x.shape()))).permuted([0, 3, 1, 2])
}

fn operand(array: &Array, spec: TensorSpec) -> BoundTensor {
    let address = address(array);
    BoundTensor { spec: TensorSpec { alignment: 1 << (address | ALIGNED).trailing_zeros(), ..spec }, address }
}

pub(super) fn engine_filter(is_strict_float32: bool) -> EngineFilter {
    let mut forbidden = vec![CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS];
    if is_strict_float32 {
        // Tensor cores round float32 to TF32.
        forbidden.push(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    }
    let rankings = &[CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK];
    EngineFilter { rankings, forbidden, most_workspace_bytes: 1 << 30, may_skip: |_| true }
}

impl ConvSettings {
    pub(super) fn build(&self, graph: &mut OperationGraph) -> CudnnResult<()> {
        let [stride, padding, dilation] = [self.stride, self.padding, self.dilation].map(|pair| pair.map(|n| n as i64));
        let settings = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, cudnnDataType_t::CUDNN_DATA_FLOAT)?
            .with(CUDNN_ATTR_CONVOLUTION_CONV_MODE, cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION)?
            .with(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2i64)?
            .with_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &padding)?
            .with_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &padding)?
            .with_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, &dilation)?
            .with_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &stride)?;
        let (kind, [x, weight, y, conv, alpha, beta]) = match self.pass {
            ConvPass::Forward => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                ],
            ),
            ConvPass::BackwardInput => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                ],
            ),
            ConvPass::BackwardWeight => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                ],
            ),
        };
        let tensors = graph.required::<3>().map(|tensor| tensor.link);
        let links = [(x, tensors[0]), (weight, tensors[1]), (y, tensors[2]), (conv, graph.keep(settings)?)];
        // The result is alpha times the convolution, plus beta times what was there.
        graph.operation(Descriptor::new(kind)?.with(alpha, 1f32)?.with(beta, 0f32)?, &links)
    }
}
