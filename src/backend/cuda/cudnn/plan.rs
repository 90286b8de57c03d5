//! From a graph to something that runs: cuDNN ranks its engines, and the first that suits us becomes the plan.

use super::descriptor::{Descriptor, Link, Note, Outcome, Pointer, Refusal, check};
use super::graph::Graph;
use cudarc::cudnn::sys::{
    self,
    cudnnBackendAttributeName_t::*,
    cudnnBackendDescriptorType_t::{self as Kind, *},
    cudnnBackendHeurMode_t, cudnnBackendNumericalNote_t, cudnnHandle_t,
};

/// What an engine must be like.
pub struct Demands {
    /// The lists of engines to try, in order.
    pub rankings: &'static [cudnnBackendHeurMode_t],
    pub forbidden: Vec<cudnnBackendNumericalNote_t>,
    pub most_workspace_bytes: usize,
    /// Which failures to build an engine allow trying the next.
    pub may_skip: fn(&Refusal) -> bool,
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
    fn descriptor(self, kind: Kind) -> Outcome<Descriptor> {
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

pub struct Plan {
    descriptor: Descriptor,
    pub workspace_bytes: usize,
}

impl Plan {
    /// `None` if no engine suits.
    pub fn choose(hardware: Hardware, graph: &Graph, demands: &Demands) -> Outcome<Option<Plan>> {
        let operations = hardware
            .descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, &graph.operations)?
            .finish()?;
        for &ranking in demands.rankings {
            let configs = match ranked_configs(hardware, &operations, ranking) {
                Err(refusal) if refusal.is_unsupported() => continue,
                configs => configs?,
            };
            for config in configs {
                let notes = numerical_notes(&config)?;
                if demands.forbidden.iter().any(|&note| notes.contains(&Note(note as u32))) {
                    continue;
                }
                match Plan::build(hardware, &config) {
                    Ok(plan) if plan.workspace_bytes <= demands.most_workspace_bytes => return Ok(Some(plan)),
                    Err(refusal) if !(demands.may_skip)(&refusal) => return Err(refusal),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    fn build(hardware: Hardware, config: &Descriptor) -> Outcome<Plan> {
        let descriptor = hardware
            .descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .with(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.link())?
            .finish()?;
        let mut bytes = [0i64];
        descriptor.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &mut bytes)?;
        Ok(Plan { descriptor, workspace_bytes: bytes[0] as usize })
    }

    /// Queues the work on the handle's stream.
    ///
    /// # Safety
    /// Each pointer must lead to memory of the form that its id had in the graph, and `workspace` to enough bytes.
    pub unsafe fn run(
        &self,
        handle: cudnnHandle_t,
        ids: &[i64],
        pointers: &[Pointer],
        workspace: Pointer,
    ) -> Outcome<()> {
        let pack = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)?
            .with_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)?
            .finish()?;
        // SAFETY: the caller's promise. Both descriptors are live and finalised.
        check(unsafe { sys::cudnnBackendExecute(handle, self.descriptor.link().0, pack.link().0) })
    }
}

/// Engines with their settings, the likely fastest first.
fn ranked_configs(
    hardware: Hardware,
    operations: &Descriptor,
    ranking: cudnnBackendHeurMode_t,
) -> Outcome<Vec<Descriptor>> {
    let heuristics = hardware
        .descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
        .with(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations.link())?
        .with(CUDNN_ATTR_ENGINEHEUR_MODE, ranking)?
        .finish()?;
    let most = heuristics.read::<Link>(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut [])?;
    let blanks = (0..most).map(|_| Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    let mut configs = blanks.collect::<Outcome<Vec<_>>>()?;
    let mut links: Vec<_> = configs.iter().map(Descriptor::link).collect();
    configs.truncate(heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut links)?);
    Ok(configs)
}

fn numerical_notes(config: &Descriptor) -> Outcome<Vec<Note>> {
    let engine = Descriptor::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
    config.read(CUDNN_ATTR_ENGINECFG_ENGINE, &mut [engine.link()])?;
    let mut notes = vec![Note(0); cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_TYPE_COUNT as usize];
    let count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, &mut notes)?;
    notes.truncate(count);
    Ok(notes)
}
