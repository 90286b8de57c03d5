//! From a graph to something that runs: cuDNN ranks its engines, and the first acceptable one becomes the plan.

use super::descriptor::{CudnnError, CudnnResult, Descriptor, Link, Note, Pointer, check};
use super::graph::OperationGraph;
use crate::backend::cuda::libraries::api;
use cudarc::cudnn::sys::{
    cudnnBackendAttributeName_t::*,
    cudnnBackendDescriptorType_t::{self as Kind, *},
    cudnnBackendHeurMode_t, cudnnBackendNumericalNote_t, cudnnHandle_t,
};

/// Which engines may be chosen.
pub struct EngineFilter {
    /// The lists of engines to try, in order.
    pub rankings: &'static [cudnnBackendHeurMode_t],
    pub forbidden: Vec<cudnnBackendNumericalNote_t>,
    pub most_workspace_bytes: usize,
    /// Which failures to build an engine allow trying the next.
    pub may_skip: fn(&CudnnError) -> bool,
}

/// The GPU to plan for.
#[derive(Clone, Copy)]
pub enum Hardware {
    Present(cudnnHandle_t),
    /// A descriptor of a GPU's properties. With it cuDNN plans on a machine that has no GPU.
    #[cfg(test)]
    Described(Link),
}

impl Hardware {
    /// A new descriptor, which names this GPU if its kind needs to.
    fn descriptor(self, kind: Kind) -> CudnnResult<Descriptor> {
        let descriptor = Descriptor::new(kind)?;
        match (self, kind) {
            (Self::Present(handle), CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) => {
                descriptor.with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
            }
            (Self::Present(handle), CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) => {
                descriptor.with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
            }
            #[cfg(test)]
            (Self::Described(gpu), CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) => {
                descriptor.with(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, gpu)
            }
            #[cfg(test)]
            (Self::Described(gpu), CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) => {
                descriptor.with(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, gpu)
            }
            _ => Ok(descriptor),
        }
    }
}

pub struct ExecutionPlan {
    descriptor: Descriptor,
    pub workspace_bytes: usize,
}

impl ExecutionPlan {
    /// `None` if no engine suits.
    pub fn choose(
        hardware: Hardware,
        graph: &OperationGraph,
        engine_filter: &EngineFilter,
    ) -> CudnnResult<Option<ExecutionPlan>> {
        let operations = hardware
            .descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, &graph.operations)?
            .finish()?;
        for &ranking in engine_filter.rankings {
            let configs = match ranked_configs(hardware, &operations, ranking) {
                Err(failure) if failure.is_unsupported() => continue,
                configs => configs?,
            };
            for config in configs {
                let notes = numerical_notes(&config)?;
                if engine_filter.forbidden.iter().any(|&note| notes.contains(&Note(note as u32))) {
                    continue;
                }
                match ExecutionPlan::build(hardware, &config) {
                    Ok(plan) if plan.workspace_bytes <= engine_filter.most_workspace_bytes => return Ok(Some(plan)),
                    Err(failure) if !(engine_filter.may_skip)(&failure) => return Err(failure),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    fn build(hardware: Hardware, config: &Descriptor) -> CudnnResult<ExecutionPlan> {
        let descriptor = hardware
            .descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .with(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.link())?
            .finish()?;
        let mut bytes = [0i64];
        descriptor.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &mut bytes)?;
        Ok(ExecutionPlan { descriptor, workspace_bytes: bytes[0] as usize })
    }

    /// Queues the work on the handle's stream.
    ///
    /// # Safety
    /// Each pointer must lead to memory of the spec that its id had in the graph, and `workspace` to enough bytes.
    pub unsafe fn run(
        &self,
        handle: cudnnHandle_t,
        ids: &[i64],
        pointers: &[Pointer],
        workspace: Pointer,
    ) -> CudnnResult<()> {
        let pack = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)?
            .with_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)?
            .finish()?;
        // SAFETY: the caller's promise. Both descriptors are live and finalised.
        check(unsafe { api::cudnnBackendExecute(handle, self.descriptor.link().0, pack.link().0) })
    }
}

/// Engines with their settings, the likely fastest first.
fn ranked_configs(
    hardware: Hardware,
    operations: &Descriptor,
    ranking: cudnnBackendHeurMode_t,
) -> CudnnResult<Vec<Descriptor>> {
    let heuristics = hardware
        .descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
        .with(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations.link())?
        .with(CUDNN_ATTR_ENGINEHEUR_MODE, ranking)?
        .finish()?;
    let most = heuristics.read::<Link>(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut [])?;
    let blanks = (0..most).map(|_| Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    let mut configs = blanks.collect::<CudnnResult<Vec<_>>>()?;
    let mut links: Vec<_> = configs.iter().map(Descriptor::link).collect();
    configs.truncate(heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut links)?);
    Ok(configs)
}

fn numerical_notes(config: &Descriptor) -> CudnnResult<Vec<Note>> {
    let engine = Descriptor::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
    config.read(CUDNN_ATTR_ENGINECFG_ENGINE, &mut [engine.link()])?;
    let mut notes = vec![Note(0); cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_TYPE_COUNT as usize];
    let count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, &mut notes)?;
    notes.truncate(count);
    Ok(notes)
}
