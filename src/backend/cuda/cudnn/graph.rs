//! A computation in cuDNN's graph API: a graph of operations on tensors of four dims.

use super::descriptor::{CudnnResult, Descriptor, Link};
use crate::backend::Array;
use crate::tensor::DType;
use cudarc::cudnn::sys::{
    cudnnBackendAttributeName_t::{self as Name, *},
    cudnnBackendDescriptorType_t::{self as Kind, *},
    cudnnDataType_t::{self as DataType, *},
    cudnnPointwiseMode_t, cudnnReduceTensorOp_t,
};

/// The alignment, in bytes, that cuDNN's fast engines need.
pub const ALIGNED: u64 = 16;

/// A tensor's dtype, layout and alignment. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorSpec {
    pub dims: [i64; 4],
    pub strides: [i64; 4],
    pub dtype: DType,
    pub alignment: u64,
    /// Whether it is one number, read from the host's memory at each call.
    pub by_value: bool,
}

impl TensorSpec {
    pub fn packed(dims: [i64; 4], dtype: DType) -> TensorSpec {
        let strides = [1, 2, 3, 4].map(|next| dims[next..].iter().product());
        TensorSpec { dims, strides, dtype, alignment: ALIGNED, by_value: false }
    }

    /// The spec of an array of four dims that starts at an aligned address.
    pub fn of(array: &Array) -> TensorSpec {
        let dims = [0, 1, 2, 3].map(|dim| array.shape()[dim] as i64);
        TensorSpec {
            strides: [0, 1, 2, 3].map(|dim| array.strides()[dim] as i64),
            ..TensorSpec::packed(dims, array.dtype())
        }
    }

    pub fn permuted(self, order: [usize; 4]) -> TensorSpec {
        TensorSpec { dims: order.map(|dim| self.dims[dim]), strides: order.map(|dim| self.strides[dim]), ..self }
    }

    pub fn transposed(self) -> TensorSpec {
        self.permuted([0, 1, 3, 2])
    }

    pub fn of_type(self, dtype: DType) -> TensorSpec {
        TensorSpec { dtype, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct GraphTensor {
    pub link: Link,
    pub spec: TensorSpec,
}

pub fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::Bool => CUDNN_DATA_BOOLEAN,
        DType::U8 => CUDNN_DATA_UINT8,
        DType::I32 => CUDNN_DATA_INT32,
        DType::I64 => CUDNN_DATA_INT64,
        DType::F16 => CUDNN_DATA_HALF,
        DType::BF16 => CUDNN_DATA_BFLOAT16,
        DType::F32 => CUDNN_DATA_FLOAT,
        DType::F64 => CUDNN_DATA_DOUBLE,
    }
}

/// The id of the operand at a position of the list that made the graph.
pub fn operand_id(position: usize) -> i64 {
    position as i64 + 1
}

/// Where an operation's result goes: to an operand, or to a virtual tensor that need never be in memory.
#[derive(Clone, Copy)]
pub enum Target {
    BoundTensor(GraphTensor),
    Virtual(TensorSpec),
}

impl From<GraphTensor> for Target {
    fn from(tensor: GraphTensor) -> Target {
        Target::BoundTensor(tensor)
    }
}

impl From<TensorSpec> for Target {
    fn from(spec: TensorSpec) -> Target {
        Target::Virtual(spec)
    }
}

#[derive(Default)]
pub struct OperationGraph {
    pub operands: Vec<Option<GraphTensor>>,
    pub operations: Vec<Link>,
    /// Keeps all that the links refer to alive.
    descriptors: Vec<Descriptor>,
    last_id: i64,
}

impl OperationGraph {
    /// Every operand that is present must then be used.
    pub fn new(operands: &[Option<TensorSpec>]) -> CudnnResult<OperationGraph> {
        let mut graph = OperationGraph { last_id: operand_id(operands.len()), ..OperationGraph::default() };
        for (position, spec) in operands.iter().enumerate() {
            let tensor = spec.map(|spec| graph.tensor(spec, operand_id(position), false)).transpose()?;
            graph.operands.push(tensor);
        }
        Ok(graph)
    }

    /// The first `N` operands, all of which are present.
    pub fn required<const N: usize>(&self) -> [GraphTensor; N] {
        std::array::from_fn(|position| self.operands[position].expect("this operand is required"))
    }

    pub fn keep(&mut self, descriptor: Descriptor) -> CudnnResult<Link> {
        let link = descriptor.link();
        self.descriptors.push(descriptor.finish()?);
        Ok(link)
    }

    /// Adds an operation, after giving it links to its tensors and settings.
    pub fn operation(&mut self, operation: Descriptor, links: &[(Name, Link)]) -> CudnnResult<()> {
        let operation = links.iter().try_fold(operation, |operation, &(name, link)| operation.with(name, link))?;
        let link = self.keep(operation)?;
        self.operations.push(link);
        Ok(())
    }

    fn tensor(&mut self, spec: TensorSpec, id: i64, is_virtual: bool) -> CudnnResult<GraphTensor> {
        let tensor = Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
            .with(CUDNN_ATTR_TENSOR_DATA_TYPE, data_type(spec.dtype))?
            .with_all(CUDNN_ATTR_TENSOR_DIMENSIONS, &spec.dims)?
            .with_all(CUDNN_ATTR_TENSOR_STRIDES, &spec.strides)?
            .with(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)?
            .with(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, spec.alignment as i64)?
            .with(CUDNN_ATTR_TENSOR_IS_VIRTUAL, is_virtual)?
            .with(CUDNN_ATTR_TENSOR_IS_BY_VALUE, spec.by_value)?;
        Ok(GraphTensor { link: self.keep(tensor)?, spec })
    }

    /// Adds an operation that has one result, which is its attribute `name`.
    fn operation_with_result(
        &mut self,
        kind: Kind,
        links: &[(Name, Link)],
        name: Name,
        target: Target,
    ) -> CudnnResult<GraphTensor> {
        let result = match target {
            Target::BoundTensor(tensor) => tensor,
            Target::Virtual(spec) => {
                self.last_id += 1;
                self.tensor(spec, self.last_id, true)?
            }
        };
        self.operation(Descriptor::new(kind)?, &[links, &[(name, result.link)]].concat())?;
        Ok(result)
    }

    /// An elementwise operation on up to three tensors. It computes in float32, unless its result is bool.
    pub fn map(
        &mut self,
        mode: cudnnPointwiseMode_t,
        inputs: &[GraphTensor],
        target: impl Into<Target>,
    ) -> CudnnResult<GraphTensor> {
        let target = target.into();
        let is_predicate = matches!(target, Target::Virtual(TensorSpec { dtype: DType::Bool, .. }));
        self.pointwise(pointwise_settings(mode, if is_predicate { DType::Bool } else { DType::F32 })?, inputs, target)
    }

    /// Each element's position along `axis` of `like`.
    pub fn positions(&mut self, like: GraphTensor, axis: i64, compute: DType) -> CudnnResult<GraphTensor> {
        let settings = pointwise_settings(cudnnPointwiseMode_t::CUDNN_POINTWISE_GEN_INDEX, compute)?;
        self.pointwise(settings.with(CUDNN_ATTR_POINTWISE_AXIS, axis)?, &[like], like.spec.of_type(DType::I32).into())
    }

    fn pointwise(&mut self, settings: Descriptor, inputs: &[GraphTensor], target: Target) -> CudnnResult<GraphTensor> {
        let names = [
            CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
        ];
        let mut links = vec![(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, self.keep(settings)?)];
        links.extend(names.into_iter().zip(inputs.iter().map(|input| input.link)));
        self.operation_with_result(
            CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
            &links,
            CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
            target,
        )
    }

    /// `limits` are tensors that hold, for each of the batch, how many of the rows, the columns and the inner dim count.
    pub fn matmul(
        &mut self,
        [a, b]: [GraphTensor; 2],
        limits: [Option<GraphTensor>; 3],
        target: impl Into<Target>,
    ) -> CudnnResult<GraphTensor> {
        let settings =
            Descriptor::new(CUDNN_BACKEND_MATMUL_DESCRIPTOR)?.with(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT)?;
        let mut links = vec![
            (CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.link),
            (CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.link),
            (CUDNN_ATTR_OPERATION_MATMUL_DESC, self.keep(settings)?),
        ];
        let names = [
            CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC,
            CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC,
            CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC,
        ];
        links.extend(names.into_iter().zip(limits).filter_map(|(name, limit)| Some((name, limit?.link))));
        self.operation_with_result(
            CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
            &links,
            CUDNN_ATTR_OPERATION_MATMUL_CDESC,
            target.into(),
        )
    }

    /// Reduces the dims in which the target is smaller than `x`.
    pub fn reduce(
        &mut self,
        op: cudnnReduceTensorOp_t,
        x: GraphTensor,
        target: impl Into<Target>,
    ) -> CudnnResult<GraphTensor> {
        let settings = Descriptor::new(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_REDUCTION_OPERATOR, op)?
            .with(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)?;
        let links = [
            (CUDNN_ATTR_OPERATION_REDUCTION_DESC, self.keep(settings)?),
            (CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.link),
        ];
        self.operation_with_result(
            CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
            &links,
            CUDNN_ATTR_OPERATION_REDUCTION_YDESC,
            target.into(),
        )
    }

    /// Swaps the last two dims, and converts.
    pub fn transpose(&mut self, x: GraphTensor, dtype: DType) -> CudnnResult<GraphTensor> {
        let (links, spec) = ([(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.link)], x.spec.transposed().of_type(dtype));
        self.operation_with_result(
            CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
            &links,
            CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
            spec.into(),
        )
    }
}

fn pointwise_settings(mode: cudnnPointwiseMode_t, compute: DType) -> CudnnResult<Descriptor> {
    Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
        .with(CUDNN_ATTR_POINTWISE_MODE, mode)?
        .with(CUDNN_ATTR_POINTWISE_MATH_PREC, data_type(compute))
}
