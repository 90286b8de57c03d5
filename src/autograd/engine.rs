//! The backward pass. It visits each node that a gradient reaches once, newest first, without recursion.

use super::arithmetic::{add, add_into, has_nan, sum_to_shape};
use super::copy::convert;
use super::hooks::{Accumulation, has_accumulation_hooks};
use super::node::{Edge, Node, next_node_number};
use super::{Tensor, mode};
use crate::backend::recording;
use crate::error::Result;
use smallvec::{SmallVec, smallvec};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

#[derive(Clone, Copy)]
pub struct BackwardOptions {
    /// Record the pass's own ops, so that its results can be differentiated.
    pub create_graph: bool,
    /// Keep saved values for another pass.
    pub retain_graph: bool,
}

thread_local! {
    static FIRST_RECORDED_NODE: Cell<u64> = const { Cell::new(0) };
}

/// During a recording, backward refuses nodes from before it: their saved values would be freed before a replay.
pub fn mark_recording_start() {
    FIRST_RECORDED_NODE.set(next_node_number());
}

/// A tensor to differentiate, and the gradient to start from.
pub type Root = (Tensor, Tensor);
type OutputGradients = SmallVec<[Option<Tensor>; 1]>;

/// Adds gradients to the `grad` of every leaf, and of every tensor that retains one.
pub fn backward(roots: Vec<Root>, retain_graph: bool) -> Result<()> {
    // Leaves are written last, so a rule that throws leaves them as they were.
    let mut to_accumulate = Vec::new();
    let (mut pending, mut pass) = (Pending::default(), Accumulation::default());
    if has_accumulation_hooks() {
        for node in reachable(&roots, 0).into_values() {
            node.inputs
                .iter()
                .flatten()
                .filter(|edge| edge.node.is_leaf())
                .for_each(|leaf| pending.schedule(leaf, node));
            pass.leaves.extend(node.outputs[0].slot().filter(|_| node.is_leaf()));
        }
    }
    BackwardOptions { create_graph: false, retain_graph }.run(roots, pending, None, |node, output_gradients| {
        for (info, gradient) in node.outputs.iter().zip(output_gradients) {
            if !info.hooks.get().map_or(Ok(false), |hooks| hooks.offer(&mut pass, gradient.as_ref()))? {
                to_accumulate.extend(info.slot().zip(gradient.clone()));
            }
        }
        Ok(())
    })?;
    mode::no_grad(|| {
        pass.finish()?;
        to_accumulate.into_iter().try_for_each(|(slot, gradient)| slot.accumulate(gradient))
    })
}

/// The gradient for each of `targets`, or `None` for one that no root depends on. No `grad` changes.
pub fn gradients(roots: Vec<Root>, targets: &[&Tensor], options: BackwardOptions) -> Result<Vec<Option<Tensor>>> {
    let key = |target: &&Tensor| target.edge().map(|edge| (edge.node.sequence, edge.output));
    let mut found: HashMap<_, Option<Tensor>> = targets.iter().filter_map(key).map(|key| (key, None)).collect();
    let wanted = leading_to(&roots, found.keys().map(|(sequence, _)| *sequence).collect());
    options.run(roots, Pending::default(), Some(&wanted), |node, output_gradients| {
        for (output, gradient) in output_gradients.iter().enumerate() {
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

impl BackwardOptions {
    /// `visit` sees each node with the complete gradients of its outputs. Only `wanted` nodes are visited.
    fn run(
        self,
        roots: Vec<Root>,
        mut pending: Pending,
        wanted: Option<&HashSet<u64>>,
        mut visit: impl FnMut(&Node, &OutputGradients) -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |edge: &Edge| wanted.is_none_or(|wanted| wanted.contains(&edge.node.sequence));
        let run_nodes = || {
            for (root, gradient) in roots {
                root.edge().map_or(Ok(()), |edge| pending.add(edge, gradient))?;
            }
            // Every user of a node is newer than it, so the newest pending node has all its gradients.
            while let Some((_, (node, mut output_gradients))) = pending.nodes.pop_last() {
                for (info, gradient) in node.outputs.iter().zip(&mut output_gradients) {
                    info.hooks
                        .get()
                        .zip(gradient.as_mut())
                        .map_or(Ok(()), |(hooks, gradient)| hooks.transform(gradient))?;
                }
                visit(&node, &output_gradients)?;
                let needed: SmallVec<[bool; 8]> =
                    node.inputs.iter().map(|e| e.as_ref().is_some_and(is_wanted)).collect();
                if !needed.contains(&true) {
                    continue;
                }
                if node.sequence < FIRST_RECORDED_NODE.get() {
                    let remedy = "Do the forward pass inside it too, or detach() what is carried in";
                    recording::refuse("run backward through ops from before the call", remedy)?;
                }
                mode::change(|mode| mode.op = node.name);
                let gathered = RefCell::new(&mut pending);
                let take = |edge: &Edge| gathered.borrow_mut().slot(edge).take();
                let results = node.apply(&output_gradients, &needed, !self.retain_graph, wanted.is_none(), &take)?;
                drop(output_gradients);
                if !self.retain_graph {
                    node.release();
                }
                for (index, gradient) in results.into_iter().enumerate().filter(|(index, _)| needed[*index]) {
                    let (Some(edge), Some(gradient)) = (&node.inputs[index], gradient) else { continue };
                    let is_anomaly = mode::get().detect_anomaly && has_nan(&gradient)?;
                    ensure!(!is_anomaly, "detectAnomaly found that the gradient of {} made a NaN", node.name);
                    pending.add(edge, gradient)?;
                }
            }
            Ok(())
        };
        mode::with(|mode| (mode.grad_enabled, mode.autocast) = (self.create_graph, None), run_nodes)
    }
}

#[derive(Default)]
struct Pending {
    /// The gradients gathered so far, by their node's turn and then its sequence number. The two are usually the same.
    nodes: BTreeMap<(u64, u64), (Rc<Node>, OutputGradients)>,
    /// A leaf that is listed here takes its turn right after the oldest node that uses it, rather than at the end.
    last_users: HashMap<u64, u64>,
}

impl Pending {
    /// Gives a leaf its turn right after `user`, unless it has an older user.
    fn schedule(&mut self, leaf: &Edge, user: &Node) {
        let turn = *self.last_users.entry(leaf.node.sequence).or_insert(user.sequence);
        self.nodes.entry((turn, leaf.node.sequence)).or_insert_with(|| (leaf.node.clone(), smallvec![None]));
    }

    /// Undoes broadcasting and promotion, here for all rules, and adds the gradient to those before it.
    fn add(&mut self, edge: &Edge, mut gradient: Tensor) -> Result<()> {
        let info = edge.info();
        if gradient.shape() != &info.shape[..] {
            gradient = sum_to_shape(&gradient, &info.shape)?;
        }
        gradient = convert(&gradient, &info.device, info.dtype)?;
        let slot = self.slot(edge);
        *slot = Some(match slot.take() {
            Some(earlier) => sum(earlier, gradient)?,
            None => gradient,
        });
        Ok(())
    }

    /// Where an edge's gradients gather. Its node will be visited, so the slot must be filled by then.
    fn slot(&mut self, edge: &Edge) -> &mut Option<Tensor> {
        let fresh = || (edge.node.clone(), smallvec![None; edge.node.outputs.len()]);
        let sequence = edge.node.sequence;
        let turn = self.last_users.get(&sequence).copied().unwrap_or(sequence);
        &mut self.nodes.entry((turn, sequence)).or_insert_with(fresh).1[edge.output]
    }
}

fn sum(a: Tensor, b: Tensor) -> Result<Tensor> {
    let (total, term) = if a.is_unshared() { (a, b) } else { (b, a) };
    if total.is_unshared() && !mode::get().grad_enabled {
        add_into(&total, &term)?;
        return Ok(total);
    }
    add(&total, &term)
}
