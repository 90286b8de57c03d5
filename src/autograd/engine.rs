//! The backward walk. It visits each node that a gradient reaches once, newest first, without recursion.

use super::node::{Edge, Node};
use super::{Tensor, mode};
use crate::compile::recorder;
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
    Walk { create_graph: false, retain_graph }.run(roots, None, |node, arrivals| {
        deliveries.extend(node.ports.iter().zip(arrivals).filter_map(|(port, grad)| port.slot().zip(grad.clone())));
    })?;
    mode::no_grad(|| deliveries.into_iter().try_for_each(|(slot, gradient)| slot.accumulate(gradient)))
}

/// The gradient for each of `targets`, or `None` for one that no root depends on. No `grad` changes.
pub fn gradients(roots: Vec<Root>, targets: &[&Tensor], walk: Walk) -> Result<Vec<Option<Tensor>>> {
    let key = |target: &&Tensor| target.edge().map(|edge| (edge.node.sequence, edge.output));
    let mut found: HashMap<_, Option<Tensor>> = targets.iter().filter_map(key).map(|key| (key, None)).collect();
    let wanted = leading_to(&roots, found.keys().map(|(sequence, _)| *sequence).collect());
    walk.run(roots, Some(&wanted), |node, arrivals| {
        for (output, gradient) in arrivals.iter().enumerate() {
            found.entry((node.sequence, output)).and_modify(|slot| slot.clone_from(gradient));
        }
    })?;
    Ok(targets.iter().map(|target| key(target).and_then(|key| found[&key].clone())).collect())
}

/// Adds to `targets` the sequence number of every node on a path from a root to one of them.
fn leading_to(roots: &[Root], mut targets: HashSet<u64>) -> HashSet<u64> {
    let oldest = targets.iter().copied().min().unwrap_or(u64::MAX);
    let mut reached: BTreeMap<u64, &Node> = BTreeMap::new();
    let mut edges: Vec<&Edge> = roots.iter().filter_map(|(root, _)| root.edge()).collect();
    while let Some(Edge { node, .. }) = edges.pop() {
        if node.sequence > oldest && reached.insert(node.sequence, node).is_none() {
            edges.extend(node.inputs.iter().flatten());
        }
    }
    for (sequence, node) in reached {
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
        wanted: Option<&HashSet<u64>>,
        mut arrived: impl FnMut(&Node, &Arrivals),
    ) -> Result<()> {
        let is_wanted = |edge: &Edge| wanted.is_none_or(|wanted| wanted.contains(&edge.node.sequence));
        let walk = || {
            let mut pending = Pending::default();
            for (root, gradient) in roots {
                root.edge().map_or(Ok(()), |edge| pending.add(edge, gradient))?;
            }
            // Every user of a node is newer than it, so the newest pending node has all its gradients.
            while let Some((_, (node, arrivals))) = pending.0.pop_last() {
                arrived(&node, &arrivals);
                let needed: SmallVec<[bool; 8]> =
                    node.inputs.iter().map(|e| e.as_ref().is_some_and(is_wanted)).collect();
                if !needed.contains(&true) {
                    continue;
                }
                recorder::reach_node(node.sequence)?;
                mode::change(|mode| mode.op = node.name);
                let results = node.apply(&arrivals, &needed)?;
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

/// The gradients gathered so far, by their node's sequence number.
#[derive(Default)]
struct Pending(BTreeMap<u64, (Rc<Node>, Arrivals)>);

impl Pending {
    /// Undoes broadcasting and promotion, here for all rules, and adds the gradient to those before it.
    fn add(&mut self, edge: &Edge, mut gradient: Tensor) -> Result<()> {
        let port = edge.port();
        if gradient.shape() != &port.shape[..] {
            gradient = ops::sum_to_shape(&gradient, &port.shape)?;
        }
        gradient = ops::convert(&gradient, &port.device, port.dtype)?;
        let fresh = || (edge.node.clone(), smallvec![None; edge.node.ports.len()]);
        let slot = &mut self.0.entry(edge.node.sequence).or_insert_with(fresh).1[edge.output];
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
