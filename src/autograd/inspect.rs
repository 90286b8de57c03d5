//! Looking at the tape without changing it: names, observers of gradients, and a list of nodes to draw.

use super::Tensor;
use super::node::{Node, Port};
use crate::error::Result;
use crate::tensor::{DType, Shape};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub type Observer = Rc<dyn Fn(&Tensor) -> Result<()>>;

#[derive(Default)]
pub(super) struct Notes {
    name: RefCell<Option<Rc<str>>>,
    observers: RefCell<BTreeMap<usize, Observer>>,
}

/// A node's sequence number, and one of its outputs.
pub type Place = (u64, usize);

pub struct ValueOutline {
    pub name: Option<Rc<str>>,
    pub shape: Shape,
    pub dtype: DType,
}

pub struct NodeOutline {
    pub sequence: u64,
    /// Absent for a leaf.
    pub op: Option<&'static str>,
    pub is_seen: bool,
    pub inputs: Vec<Place>,
    pub constants: Vec<ValueOutline>,
    pub outputs: Vec<ValueOutline>,
}

impl Port {
    pub fn named(self, name: Option<Rc<str>>) -> Port {
        if name.is_some() {
            self.set_name(name);
        }
        self
    }

    pub fn set_name(&self, name: Option<Rc<str>>) {
        self.notes.get_or_init(Box::default).name.replace(name);
    }

    fn outline(&self) -> ValueOutline {
        let name = self.notes.get().and_then(|notes| notes.name.borrow().clone());
        ValueOutline { name, shape: self.shape.clone(), dtype: self.dtype }
    }
}

impl Node {
    #[inline]
    pub fn show_observers(&self, gradients: &[Option<Tensor>]) -> Result<()> {
        for (port, gradient) in self.ports.iter().zip(gradients) {
            let (Some(notes), Some(gradient)) = (port.notes.get(), gradient) else { continue };
            // A leaf outlives the forward pass that was observed, so its observers see one gradient only.
            let observers = if self.is_leaf() { notes.observers.take() } else { notes.observers.borrow().clone() };
            observers.values().try_for_each(|observer| observer(gradient))?;
        }
        Ok(())
    }
}

impl Tensor {
    /// Has `backward` show this tensor's gradient to `observer`, in place of an earlier one with the same key.
    pub fn observe_grad(&self, key: usize, observer: Observer) {
        if let Some(edge) = self.edge() {
            edge.port().notes.get_or_init(Box::default).observers.borrow_mut().insert(key, observer);
        }
    }

    #[inline]
    pub fn mark_as_seen(&self) {
        self.edge().inspect(|edge| edge.port().is_seen.set(true));
    }

    pub fn place(&self) -> Option<Place> {
        self.edge().map(|edge| (edge.node.sequence, edge.output))
    }

    #[inline]
    pub(super) fn as_named_constant(&self) -> Option<Port> {
        self.name().filter(|_| !self.requires_grad()).map(|name| Port::of(self).named(Some(name)))
    }

    /// The nodes that it depends on, newest first, up to `most` of them.
    pub fn history(&self, most: usize) -> Vec<NodeOutline> {
        let mut pending: BTreeMap<u64, &Node> =
            self.edge().map(|edge| (edge.node.sequence, &*edge.node)).into_iter().collect();
        let next = || {
            let (sequence, node) = pending.pop_last()?;
            let edges = node.inputs.iter().flatten();
            pending.extend(edges.clone().map(|edge| (edge.node.sequence, &*edge.node)));
            Some(NodeOutline {
                sequence,
                op: (!node.is_leaf()).then_some(node.name),
                is_seen: node.ports.iter().any(|port| port.is_seen.get()),
                inputs: edges.map(|edge| (edge.node.sequence, edge.output)).collect(),
                constants: node.constants.iter().map(Port::outline).collect(),
                outputs: node.ports.iter().map(Port::outline).collect(),
            })
        };
        std::iter::from_fn(next).take(most).collect()
    }
}
