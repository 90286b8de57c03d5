//! The backward walk. It visits each node that a gradient reaches once, newest first, without recursion.

use super::node::{Edge, Node};
use super::{Tensor, mode};
use crate::compile::recorder;
use crate::distributed::averaging::{self, Averaging};
use crate::error::Result;
use crate::ops;
use smallvec::{SmallVec, smallvec};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

#[derive(Clone, Copy)]
pub struct Walk {
    /// Record the walk's own ops, so that its results can be differentiated.
    pub create_graph: bool,
    /// Keep saved values for another walk.
    pub retain_graph: bool,
}

/// A tensor to differentiate, and the gradient to start from.
pub type Root = (Tensor, Tensor);
type Arrivals = SmallVec<[Option<Tensor>; 1]>;

/// Adds gradients to the `grad` of every leaf, and of every tensor that retains one.
pub fn backward(roots: Vec<Root>, retain_graph: bool) -> Result<()> {
    // Leaves are written last, so a rule that throws leaves them as they were.
    let mut deliveries = Vec::new();
    let (mut pending, mut averaging) = (Pending::default(), None);
    if !averaging::active_replicas().is_empty() {
        let mut slots = Vec::new();
        for node in reachable(&roots, 0).into_values() {
            let leaves = node.inputs.iter().flatten().filter(|edge| edge.node.is_leaf());
            leaves.for_each(|edge| _ = pending.last_users.entry(edge.node.sequence).or_insert(node.sequence));
            slots.extend(node.ports.iter().filter_map(|port| port.slot()));
        }
        averaging = Some(Averaging::begin(&slots)?);
    }
    Walk { create_graph: false, retain_graph }.run(roots, pending, None, |node, arrivals| {
        for (slot, gradient) in
            node.ports.iter().zip(arrivals).filter_map(|(port, grad)| port.slot().zip(grad.as_ref()))
        {
            if !averaging.as_mut().map_or(Ok(false), |averaging| averaging.take(&slot, gradient))? {
                deliveries.push((slot, gradient.clone()));
            }
        }
        node.show_observers(arrivals)
    })?;
    mode::no_grad(|| {
        averaging.map_or(Ok(()), Averaging::finish)?;
        deliveries.into_iter().try_for_each(|(slot, gradient)| slot.accumulate(gradient))
    })
}

/// The gradient for each of `targets`, or `None` for one that no root depends on. No `grad` changes.
pub fn gradients(roots: Vec<Root>, targets: &[&Tensor], walk: Walk) -> Result<Vec<Option<Tensor>>> {
    let key = |target: &&Tensor| target.edge().map(|edge| (edge.node.sequence, edge.output));
    let mut found: HashMap<_, Option<Tensor>> = targets.iter().filter_map(key).map(|key| (key, None)).collect();
    let wanted = leading_to(&roots, found.keys().map(|(sequence, _)| *sequence).collect());
    walk.run(roots, Pending::default(), Some(&wanted), |node, arrivals| {
        for (output, gradient) in arrivals.iter().enumerate() {
            found.entry((node.sequence, output)).and_modify(|slot| slot.clone_from(gradient));
        }
        Ok(())
    })?;
    Ok(targets.iter().map(|target| key(target).and_then(|key| found[&key].clone())).collect())
}

/// The nodes that the roots depend on, from sequence number `oldest` on.
fn reachable(roots: &[Root], oldest: u64) -> BTreeMap<u64, &Node> {
    let mut reached: BTreeMap<u64, &Node> = BTreeMap::new();
    let mut edges: Vec<&Edge> = roots.iter().filter_map(|(root, _)| root.edge()).collect();
    while let Some(Edge { node, .. }) = edges.pop() {
        if node.sequence >= oldest && reached.insert(node.sequence, node).is_none() {
            edges.extend(node.inputs.iter().flatten());
        }
    }
    reached
}

/// Adds to `targets` the sequence number of every node on a path from a root to one of them.
fn leading_to(roots: &[Root], mut targets: HashSet<u64>) -> HashSet<u64> {
    for (sequence, node) in reachable(roots, targets.iter().copied().min().unwrap_or(u64::MAX)) {
        if node.inputs.iter().flatten().any(|edge| targets.contains(&edge.node.sequence)) {
            targets.insert(sequence);
        }
    }
    targets
}

impl Walk {
    /// `arrived` sees each node with the complete gradients of its outputs. Only `wanted` nodes are visited.
    fn run(
        self,
        roots: Vec<Root>,
        mut pending: Pending,
        wanted: Option<&HashSet<u64>>,
        mut arrived: impl FnMut(&Node, &Arrivals) -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |edge: &Edge| wanted.is_none_or(|wanted| wanted.contains(&edge.node.sequence));
        let walk = || {
            for (root, gradient) in roots {
                root.edge().map_or(Ok(()), |edge| pending.add(edge, gradient))?;
            }
            // Every user of a node is newer than it, so the newest pending node has all its gradients.
            while let Some((_, (node, arrivals))) = pending.nodes.pop_last() {
                arrived(&node, &arrivals)?;
                let needed: SmallVec<[bool; 8]> =
                    node.inputs.iter().map(|e| e.as_ref().is_some_and(is_wanted)).collect();
                if !needed.contains(&true) {
                    continue;
                }
                recorder::reach_node(node.sequence)?;
                mode::change(|mode| mode.op = node.name);
                let results = node.apply(&arrivals, &needed, !self.retain_graph)?;
                drop(arrivals);
                if !self.retain_graph {
                    node.release();
                }
                for (index, gradient) in results.into_iter().enumerate().filter(|(index, _)| needed[*index]) {
                    let (Some(edge), Some(gradient)) = (&node.inputs[index], gradient) else { continue };
                    let is_anomaly = mode::get().detect_anomaly && ops::has_nan(&gradient)?;
                    ensure!(!is_anomaly, "detectAnomaly found that the gradient of {} made a NaN", node.name);
                    pending.add(edge, gradient)?;
                }
            }
            Ok(())
        };
        mode::with(|mode| (mode.grad_enabled, mode.autocast) = (self.create_graph, None), walk)
    }
}

#[derive(Default)]
struct Pending {
    /// The gradients gathered so far, by their node's turn and then its sequence number. The two are usually the same.
    nodes: BTreeMap<(u64, u64), (Rc<Node>, Arrivals)>,
    /// A leaf that is listed here takes its turn right after the oldest node that uses it, rather than at the end.
    last_users: HashMap<u64, u64>,
}

impl Pending {
    /// Undoes broadcasting and promotion, here for all rules, and adds the gradient to those before it.
    fn add(&mut self, edge: &Edge, mut gradient: Tensor) -> Result<()> {
        let port = edge.port();
        if gradient.shape() != &port.shape[..] {
            gradient = ops::sum_to_shape(&gradient, &port.shape)?;
        }
        gradient = ops::convert(&gradient, &port.device, port.dtype)?;
        let fresh = || (edge.node.clone(), smallvec![None; edge.node.ports.len()]);
        let sequence = edge.node.sequence;
        let turn = self.last_users.get(&sequence).copied().unwrap_or(sequence);
        let slot = &mut self.nodes.entry((turn, sequence)).or_insert_with(fresh).1[edge.output];
        *slot = Some(match slot.take() {
            Some(earlier) => sum(earlier, gradient)?,
            None => gradient,
        });
        Ok(())
    }
}

fn sum(a: Tensor, b: Tensor) -> Result<Tensor> {
    let (total, term) = if a.is_unshared() { (a, b) } else { (b, a) };
    if total.is_unshared() && !mode::get().grad_enabled {
        ops::add_into(&total, &term)?;
        return Ok(total);
    }
    ops::add(&total, &term)
}
