//! Looking at the tape without changing it: names, and a list of nodes to draw.

use super::Tensor;
use super::node::{Node, OutputInfo};
use crate::tensor::{DType, Shape};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A node's sequence number, and one of its outputs.
pub type OutputId = (u64, usize);

pub struct ValueSummary {
    pub name: Option<Rc<str>>,
    pub shape: Shape,
    pub dtype: DType,
}

pub struct NodeSummary {
    pub sequence: u64,
    /// Absent for a leaf.
    pub op: Option<&'static str>,
    pub is_seen: bool,
    pub inputs: Vec<OutputId>,
    pub constants: Vec<ValueSummary>,
    pub outputs: Vec<ValueSummary>,
}

impl OutputInfo {
    pub fn named(self, name: Option<Rc<str>>) -> OutputInfo {
        OutputInfo { name: name.into(), ..self }
    }

    fn summary(&self) -> ValueSummary {
        ValueSummary { name: self.name.borrow().clone(), shape: self.shape.clone(), dtype: self.dtype }
    }
}

impl Tensor {
    #[inline]
    pub fn mark_as_seen(&self) {
        self.edge().inspect(|edge| edge.info().is_seen.set(true));
    }

    pub fn output_id(&self) -> Option<OutputId> {
        self.edge().map(|edge| (edge.node.sequence, edge.output))
    }

    #[inline]
    pub(super) fn as_named_constant(&self) -> Option<OutputInfo> {
        self.name().filter(|_| !self.requires_grad()).map(|name| OutputInfo::of(self).named(Some(name)))
    }

    /// The nodes that it depends on, newest first, up to `most` of them.
    pub fn history(&self, most: usize) -> Vec<NodeSummary> {
        let mut pending: BTreeMap<u64, &Node> =
            self.edge().map(|edge| (edge.node.sequence, &*edge.node)).into_iter().collect();
        let next = || {
            let (sequence, node) = pending.pop_last()?;
            let edges = node.inputs.iter().flatten();
            pending.extend(edges.clone().map(|edge| (edge.node.sequence, &*edge.node)));
            Some(NodeSummary {
                sequence,
                op: (!node.is_leaf()).then_some(node.name),
                is_seen: node.outputs.iter().any(|info| info.is_seen.get()),
                inputs: edges.map(|edge| (edge.node.sequence, edge.output)).collect(),
                constants: node.constants.iter().map(OutputInfo::summary).collect(),
                outputs: node.outputs.iter().map(OutputInfo::summary).collect(),
            })
        };
        std::iter::from_fn(next).take(most).collect()
    }
}
