//! The exports that describe the tape, for pictures of it and for V8's collector.

use super::host::Host;
use super::{guarded, store};
use crate::autograd::inspect::{NodeSummary, OutputId, ValueSummary};
use crate::autograd::reach::{Reach, reach};
use napi::sys::napi_value;
use napi_derive::napi;

#[napi(object)]
pub struct TapeOutputId {
    pub node: f64,
    pub output: u32,
}

#[napi(object)]
pub struct TapeValue {
    pub name: Option<String>,
    pub shape: Vec<f64>,
    pub dtype: String,
}

#[napi(object)]
pub struct TapeNode {
    pub id: f64,
    /// Absent for a leaf.
    pub op: Option<String>,
    /// False for a step inside an op.
    pub is_seen: bool,
    pub inputs: Vec<TapeOutputId>,
    /// The inputs that have a name but need no gradient.
    pub constants: Vec<TapeValue>,
    pub outputs: Vec<TapeValue>,
}

fn output_id((node, output): OutputId) -> TapeOutputId {
    TapeOutputId { node: node as f64, output: output as u32 }
}

fn value(ValueSummary { name, shape, dtype }: ValueSummary) -> TapeValue {
    let shape = shape.iter().map(|&size| size as f64).collect();
    TapeValue { name: name.as_deref().map(String::from), shape, dtype: dtype.name().into() }
}

fn node(summary: NodeSummary) -> TapeNode {
    TapeNode {
        id: summary.sequence as f64,
        op: summary.op.map(String::from),
        is_seen: summary.is_seen,
        inputs: summary.inputs.into_iter().map(output_id).collect(),
        constants: summary.constants.into_iter().map(value).collect(),
        outputs: summary.outputs.into_iter().map(value).collect(),
    }
}

/// The nodes that a tensor depends on, newest first, up to `most` of them.
#[napi]
pub fn tape_history(handle: u32, most: u32) -> napi::Result<Vec<TapeNode>> {
    let history = || store::with(|store| Ok(store.get(handle)?.history(most as usize)));
    guarded("graph", history).map(|nodes| nodes.into_iter().map(node).collect())
}

/// Where a tensor is on the tape, if it is.
#[napi]
pub fn tape_output_id(handle: u32) -> Option<TapeOutputId> {
    store::with(|store| store.get(handle).ok()?.output_id()).map(output_id)
}

#[napi]
pub fn name_tensor(handle: u32, name: Option<String>) {
    store::with(|store| store.get(handle).iter().for_each(|tensor| tensor.set_name(name.as_deref().map(Into::into))));
}

type Holders = (Vec<Vec<u32>>, Vec<u32>, Vec<(napi_value, u32)>);

/// What keeps these nodes alive: [`Reach::below`], [`Reach::pinned`], and each JS tensor that holds a vertex.
#[napi(ts_return_type = "[below: number[][], pinned: number[], holders: [tensor: object, vertex: number][]]")]
pub fn tape_holders(nodes: Vec<f64>) -> napi::Result<Holders> {
    guarded("customOp", || {
        let (host, nodes): (_, Vec<u64>) = (Host::current()?, nodes.iter().map(|&node| node as u64).collect());
        Ok(store::with(|store| {
            let (tensors, objects): (Vec<_>, Vec<_>) = store.tensors().unzip();
            let Reach { below, pinned, held } = reach(&nodes, &tensors);
            let holder = |(vertex, object): (Option<u32>, _)| vertex.and_then(|at| Some((host.object_of(object)?, at)));
            (below, pinned, held.into_iter().zip(objects).filter_map(holder).collect())
        }))
    })
}
