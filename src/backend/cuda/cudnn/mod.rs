//! Convolution and attention on cuDNN, which is optional.
//!
//! Each entry point gives `false`, having written no result, if cuDNN is missing or does not take the case.

pub mod attention;
pub mod conv;
mod descriptor;
mod graph;
mod plan;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use super::libraries::{CUDNN, api};
use super::{Gpu, address};
use crate::backend::{Array, Device, Settings, warning};
use crate::error::Result;
use crate::tensor::DType;
use cudarc::cudnn::sys::{self, cudnnHandle_t};
use descriptor::{CudnnResult, Pointer, check};
use graph::{OperationGraph, TensorSpec, operand_id};
use plan::{EngineFilter, ExecutionPlan, Hardware};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;

/// A program whose shapes never repeat would otherwise fill the host's memory with plans.
const MOST_PLANS: usize = 4096;

/// Which graph to build. The operands' specs complete it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum GraphKind {
    Conv(conv::ConvSettings),
    Attention { causal: bool },
    AttentionBackward { causal: bool },
}

/// All that the choice of a plan depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PlanKey {
    graph_kind: GraphKind,
    specs: Vec<Option<TensorSpec>>,
    settings: Settings,
}

impl PlanKey {
    fn new(graph_kind: GraphKind, operands: &[Option<BoundTensor>]) -> PlanKey {
        let specs = operands.iter().map(|operand| operand.map(|operand| operand.spec)).collect();
        PlanKey { graph_kind, specs, settings: Settings::current() }
    }

    fn plan(&self, hardware: Hardware) -> CudnnResult<Option<ExecutionPlan>> {
        let mut graph = OperationGraph::new(&self.specs)?;
        match self.graph_kind {
            GraphKind::Conv(graph_kind) => graph_kind.build(&mut graph)?,
            GraphKind::Attention { causal } => attention::build_forward(&mut graph, causal)?,
            GraphKind::AttentionBackward { causal } => attention::build_backward(&mut graph, causal)?,
        }
        ExecutionPlan::choose(hardware, &graph, &self.engine_filter())
    }

    fn engine_filter(&self) -> EngineFilter {
        let is_strict_float32 = !self.settings.allow_tf32 && self.specs[0].is_some_and(|spec| spec.dtype == DType::F32);
        let mut engine_filter = match self.graph_kind {
            GraphKind::Conv(_) => conv::engine_filter(is_strict_float32),
            _ => attention::engine_filter(),
        };
        if self.settings.deterministic {
            engine_filter.forbidden.push(sys::cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
        }
        engine_filter
    }
}

/// A spec and its memory. The memory must outlive the operand.
#[derive(Clone, Copy)]
struct BoundTensor {
    spec: TensorSpec,
    address: u64,
}

/// Queues a graph on its operands. False if cuDNN does not support it.
type Executor<'a> = &'a dyn Fn(GraphKind, &[Option<BoundTensor>]) -> Result<bool>;

struct Cached {
    /// `None` where cuDNN declined, so that it is asked only once.
    plan: Option<Rc<ExecutionPlan>>,
    /// A CUDA graph that captured the plan's kernels needs it to stay.
    is_captured: bool,
}

struct Cudnn {
    plans: RefCell<FxHashMap<PlanKey, Cached>>,
    handle: cudnnHandle_t,
}

impl Cudnn {
    /// This GPU's handle, if cuDNN works. If not, the user is told once.
    fn get(gpu: &Gpu) -> Result<Option<Rc<Cudnn>>> {
        let warn =
            |problem| warning::once("cuDNN", || format!("Convolution and attention run on slower kernels: {problem}"));
        let open = || Cudnn::open(gpu).map(Rc::new).map_err(warn);
        Ok(Option::clone(&*gpu.state(|| Ok(open().ok()))?))
    }

    fn open(gpu: &Gpu) -> Result<Cudnn> {
        CUDNN.load()?;
        let failed = |failure| invalid!("cuDNN could not start ({failure})");
        let mut handle = std::ptr::null_mut();
        // SAFETY: the library is loaded, the GPU's context is current, and the call writes one handle.
        check(unsafe { api::cudnnCreate(&mut handle) }).map_err(failed)?;
        let cudnn = Cudnn { plans: RefCell::default(), handle };
        // SAFETY: the handle is live, and is dropped before the stream is.
        check(unsafe { api::cudnnSetStream(handle, gpu.stream().cast()) }).map_err(failed)?;
        Ok(cudnn)
    }

    fn plan(&self, gpu: &Gpu, plan_key: &PlanKey) -> Result<Option<Rc<ExecutionPlan>>> {
        let is_capturing = gpu.is_capturing();
        let mut plans = self.plans.borrow_mut();
        if let Some(cached) = plans.get_mut(plan_key) {
            cached.is_captured |= is_capturing;
            return Ok(cached.plan.clone());
        }
        if plans.len() >= MOST_PLANS && !is_capturing {
            gpu.wait()?;
            plans.retain(|_, cached| cached.is_captured);
        }
        let plan = match plan_key.plan(Hardware::Present(self.handle)) {
            Ok(Some(plan)) => Some(Rc::new(plan)),
            Ok(None) => declined(plan_key, "no engine suits"),
            Err(failure) => declined(plan_key, &failure.to_string()),
        };
        plans.insert(plan_key.clone(), Cached { plan: plan.clone(), is_captured: is_capturing });
        Ok(plan)
    }

    fn run(&self, gpu: &Gpu, device: &Device, graph_kind: GraphKind, operands: &[Option<BoundTensor>]) -> Result<bool> {
        let plan_key = PlanKey::new(graph_kind, operands);
        let Some(plan) = self.plan(gpu, &plan_key)? else { return Ok(false) };
        let workspace = Array::empty(&[plan.workspace_bytes], DType::U8, device)?;
        let bind =
            |(position, operand): (_, &Option<BoundTensor>)| Some((operand_id(position), Pointer((*operand)?.address)));
        let (ids, pointers): (SmallVec<[_; 16]>, SmallVec<[_; 16]>) =
            operands.iter().enumerate().filter_map(bind).unzip();
        gpu.bind()?;
        // SAFETY: each operand leads to memory of its spec, and the workspace has the size that the plan asked for.
        match unsafe { plan.run(self.handle, &ids, &pointers, Pointer(address(&workspace))) } {
            Ok(()) => Ok(true),
            Err(failure) if failure.is_unsupported() => {
                let plan = declined(&plan_key, &failure.to_string());
                self.plans.borrow_mut().insert(plan_key, Cached { plan, is_captured: false });
                Ok(false)
            }
            Err(failure) => bail!("cuDNN failed with {failure}"),
        }
    }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        self.plans.get_mut().clear();
        // SAFETY: the handle is live, and nothing that was made with it remains.
        unsafe { api::cudnnDestroy(self.handle) };
    }
}

fn declined(plan_key: &PlanKey, reason: &str) -> Option<Rc<ExecutionPlan>> {
    let op = if matches!(plan_key.graph_kind, GraphKind::Conv(_)) { "a convolution" } else { "attention" };
    let dims = plan_key.specs[0].map(|spec| spec.dims).unwrap_or_default();
    warning::once("cuDNN declined", || {
        format!("cuDNN declined {op} on {dims:?} ({reason}). Such cases run on slower kernels")
    });
    None
}

/// Larger tensors are beyond the 32-bit indices of many of cuDNN's engines.
fn fits_32_bits(spec: &TensorSpec) -> bool {
    let extent: i64 = spec.dims.iter().zip(spec.strides).map(|(size, stride)| (size - 1) * stride).sum();
    extent < i32::MAX.into()
}
