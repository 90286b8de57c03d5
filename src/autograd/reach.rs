//! Works out which tensors keep certain nodes alive, so that a host's collector can see through the tape.

use super::Tensor;
use super::node::{Edge, Node};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// The tape, shrunk to its marked nodes and the junctions above them. The marked come first, in the order given.
pub struct Reach {
    /// For each vertex, the vertices that it keeps alive.
    pub below: Vec<Vec<u32>>,
    /// The vertices that something other than the given tensors may keep alive.
    pub pinned: Vec<u32>,
    /// For each tensor, the vertex that it keeps alive.
    pub held: Vec<Option<u32>>,
}

/// `marked` holds nodes' sequence numbers. A node with more references than this search finds has an unknown holder,
/// such as a running op, and is pinned.
pub fn reach(marked: &[u64], tensors: &[&Tensor]) -> Reach {
    let oldest = marked.iter().copied().min().unwrap_or(u64::MAX);
    let starts: Vec<Option<&Edge>> = tensors.iter().map(|x| x.edge().filter(|_| x.is_only_reference())).collect();
    let mut pending: Vec<&Edge> = starts.iter().copied().flatten().collect();
    let mut met: BTreeMap<u64, (&Rc<Node>, usize)> = BTreeMap::new();
    while let Some(Edge { node, .. }) = pending.pop() {
        if node.sequence >= oldest {
            let (_, references) = met.entry(node.sequence).or_insert_with(|| {
                pending.extend(node.inputs.iter().flatten());
                (node, 0)
            });
            *references += 1;
        }
    }

    let mut vertices: HashMap<u64, u32> = marked.iter().copied().zip(0..).collect();
    let mut below = vec![Vec::new(); marked.len()];
    let mut pinned: Vec<u32> =
        marked.iter().filter(|node| !met.contains_key(node)).map(|node| vertices[node]).collect();
    // Oldest first, so that a node's inputs have their vertices already.
    for (&sequence, &(node, references)) in &met {
        let mut inputs: Vec<u32> =
            node.inputs.iter().flatten().filter_map(|edge| vertices.get(&edge.node.sequence).copied()).collect();
        inputs.dedup();
        let vertex = match (vertices.get(&sequence), inputs.len()) {
            (Some(&vertex), _) => {
                below[vertex as usize] = inputs;
                vertex
            }
            (None, 0) => continue,
            (None, 1) => inputs[0],
            (None, _) => {
                below.push(inputs);
                below.len() as u32 - 1
            }
        };
        vertices.insert(sequence, vertex);
        if Rc::strong_count(node) > references {
            pinned.push(vertex);
        }
    }
    let held = starts.iter().map(|edge| vertices.get(&(*edge)?.node.sequence).copied()).collect();
    Reach { below, pinned, held }
}
