//! Fuses a Map into the Map or Reduce that reads its result, so that the values between them never reach memory.
//!
//! A fused program does the same operations in the same type, so its results are the same to the bit.

use super::{Graph, Rewriter};
use crate::backend::{Kernel, Map};
use crate::compile::print::distinct_elements;
use crate::compile::trace::{Operand, Step, View};
use crate::expr::{Binary, Expr, Node, Program};
use crate::tensor::layout::broadcast_shapes;
use crate::tensor::{DType, Layout, Shape};
use std::cell::RefCell;

/// Larger kernels run out of registers, and take long to compile on a GPU.
const MOST_NODES: usize = 96;
const MOST_ARRAYS: usize = 12;
/// A program this short, on one element, costs less to repeat in each consumer than to launch.
const SCALAR_NODES: usize = 8;

pub fn fuse_maps(graph: &mut Graph) {
    let mut rewriter = Rewriter::new(graph);
    for mut step in std::mem::take(&mut graph.steps) {
        loop {
            let Some((producer_at, fused, moves)) =
                step.input_views().find_map(|view| fuse(graph, &rewriter, &step, view))
            else {
                break;
            };
            let removed = rewriter.steps[producer_at].take_if(|_| moves);
            fused.reads().for_each(|view| rewriter.reads[view.slot] += 1);
            step.reads().chain(removed.iter().flat_map(Step::reads)).for_each(|view| rewriter.reads[view.slot] -= 1);
            step = fused;
        }
        rewriter.push(step);
    }
    graph.steps = rewriter.finish();
}

/// `consumer` with the Map that makes `view` inside it. Also gives that Map's index, and whether it is no longer needed.
fn fuse(graph: &Graph, rewriter: &Rewriter, consumer: &Step, view: &View) -> Option<(usize, Step, bool)> {
    let (Kernel::Map(outer) | Kernel::Reduce { map: outer, .. }) = consumer.kernel else { return None };
    let (producer_at, producer) = rewriter.sole_producer(graph, view)?;
    let Kernel::Map(inner) = producer.kernel else { return None };
    let position = producer.writes().position(|made| made.slot == view.slot)?;
    let (made, shape) = (&producer.outputs[position].as_ref()?.layout, shape_of(consumer)?);
    let is_direct = view.layout == *made && shape == made.shape;

    let uses = consumer.input_views().filter(|other| *other == view).count();
    let is_cheap = inner.program.nodes.len() <= if made.size() == 1 { SCALAR_NODES } else { 1 };
    let is_only_consumer =
        producer.outputs.len() == 1 && graph.is_temporary(view.slot) && rewriter.reads[view.slot] == uses;
    let is_read_once = distinct_elements(&view.layout) == shape.iter().product::<usize>();
    let inlines = is_cheap || (is_only_consumer && is_read_once);
    // Otherwise the producer can sink into its first consumer, and keep its outputs for the others.
    let is_unused_since = |made: &View| {
        let is_read_alike = consumer.views().all(|other| other.slot != made.slot || other == made);
        rewriter.last_use[made.slot] == Some(producer_at)
            && rewriter.sole_producer(graph, made).is_some()
            && is_read_alike
    };
    let sinks =
        !inlines && is_direct && matches!(consumer.kernel, Kernel::Map(_)) && producer.writes().all(is_unused_since);
    if !(inlines || sinks) || producer.kernel.can_fail() || (inner.program.reads_position && !is_direct) {
        return None;
    }
    let stream = match [inner, outer].map(|map| map.stream.filter(|_| is_random(map.program))) {
        [Some(a), Some(b)] if a != b => return None,
        [a, b] => a.or(b),
    };

    let moved = |input: &Operand| match input {
        Operand::View(View { slot, layout }) => {
            Some(Operand::View(View { slot: *slot, layout: compose_layouts(layout, made, &view.layout)? }))
        }
        other => Some(other.clone()),
    };
    let inner_inputs = producer.inputs.iter().map(moved).collect::<Option<Vec<_>>>()?;
    let inputs = ProgramInputs::default();
    let inner_values = outputs_of(inner.program, |index| inputs.add(&inner_inputs[index]));
    let mut stored = Vec::new();
    for (index, made) in producer.writes().enumerate().filter(|(index, _)| sinks || *index == position) {
        let value = as_stored(graph, producer, inner, outer, index, &inner_values[index])?;
        stored.push((if sinks { made } else { view }, value));
    }
    let mut values = outputs_of(outer.program, |index| {
        let known = stored.iter().find(|(made, _)| consumer.inputs[index].view() == Some(made));
        known.map_or_else(|| inputs.add(&consumer.inputs[index]), |(_, value)| value.clone())
    });
    let mut fused = Step { inputs: inputs.0.take(), ..consumer.clone() };
    if sinks {
        values.splice(0..0, inner_values);
        fused.outputs.splice(0..0, producer.outputs.iter().cloned());
    }
    if inner.program.nodes.len() + outer.program.nodes.len() > MOST_NODES || !is_sound(graph, &fused, &shape) {
        return None;
    }
    let program = Program::intern(&values);
    // With several outputs, one could overwrite an input that another is a plain copy of.
    let is_copy = |&node: &usize| matches!(program.nodes[node], Node::Input(_));
    if (program.outputs.len() > 1 && program.outputs.iter().any(is_copy)) || (sinks && inner.compute != outer.compute) {
        return None;
    }
    if let Kernel::Map(map) | Kernel::Reduce { map, .. } = &mut fused.kernel {
        *map = Map { program, stream, ..outer };
    }
    fused.origin.ops.splice(0..0, producer.origin.ops.iter().copied());
    Some((producer_at, fused, sinks || is_only_consumer))
}

/// The limit for a kernel on the device of `step`.
pub fn most_arrays(graph: &Graph, step: &Step) -> usize {
    step.writes().map(|view| graph.slots[view.slot].device.backend().most_arrays()).fold(MOST_ARRAYS, usize::min)
}

fn is_random(program: &Program) -> bool {
    program.nodes.iter().any(|node| matches!(node, Node::Random(_)))
}

/// The shape that a Map or a Reduce runs over.
fn shape_of(step: &Step) -> Option<Shape> {
    if let Kernel::Map(_) = step.kernel {
        return step.writes().next().map(|view| view.layout.shape.clone());
    }
    let mut shapes = step.input_views().map(|view| &view.layout.shape);
    let first = shapes.next()?.clone();
    shapes.try_fold(first, |shape, other| broadcast_shapes(&shape, other).ok())
}

/// Whether it still runs over `shape`, is not too large, and overwrites only what it reads as the very same view.
fn is_sound(graph: &Graph, step: &Step, shape: &Shape) -> bool {
    let clashes = |output: &View| step.input_views().any(|input| input.slot == output.slot && input != output);
    shape_of(step).as_ref() == Some(shape)
        && step.views().count() <= most_arrays(graph, step)
        && !step.writes().any(clashes)
}

/// The value that the consumer would load from the producer's output, if its own program can compute exactly that.
fn as_stored(graph: &Graph, producer: &Step, inner: Map, outer: Map, output: usize, value: &Expr) -> Option<Expr> {
    let dtype = graph.slots[producer.outputs[output].as_ref()?.slot].dtype;
    let node = inner.program.nodes[inner.program.outputs[output]];
    if let Node::Input(index) = node
        && let Some(producer_at) = producer.inputs[index].view().map(|view| graph.slots[view.slot].dtype)
        && inner.compute == producer_at.compute()
        && (producer_at == dtype || producer_at == DType::Bool || (producer_at.is_half() && dtype == DType::F32))
    {
        // A copy that loses nothing.
        return Some(value.clone());
    }
    match node {
        _ if (inner.compute, inner.flush_denormals) != (outer.compute, outer.flush_denormals) => None,
        _ if dtype == inner.compute => Some(value.clone()),
        Node::Binary(Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le, ..) => Some(value.clone()),
        _ => (dtype == DType::Bool).then(|| value.ne(0.0)),
    }
}

/// A Map reads `input` and writes `made`, which is then read as `view`. Gives the layout that reads `input` directly.
pub fn compose_layouts(input: &Layout, made: &Layout, view: &Layout) -> Option<Layout> {
    let spread = input.expand(&made.shape);
    let dims = || (0..made.shape.len()).filter(|&dim| made.shape[dim] > 1);
    if view == made {
        return Some(if input.shape == made.shape { input.clone() } else { spread });
    }
    if dims().all(|dim| spread.strides[dim] == made.strides[dim]) {
        return Some(Layout { offset: input.offset + view.offset, ..view.clone() });
    }
    if dims().all(|dim| spread.strides[dim] == 0) {
        return Some(Layout { offset: input.offset, ..Layout::contiguous(&[]) }.expand(&view.shape));
    }
    // A permutation, perhaps broadcast: each of its dims is one of the result's.
    let stride = |(&size, &stride): (&usize, &isize)| match dims()
        .find(|&dim| (made.shape[dim], made.strides[dim]) == (size, stride))
    {
        _ if size == 1 || stride == 0 => Some(0),
        dim => dim.map(|dim| spread.strides[dim]),
    };
    // Sliding windows can walk one dim twice.
    let walk_alike = |a: usize, b: usize| {
        view.shape[a].min(view.shape[b]) > 1 && view.strides[a] == view.strides[b] && view.strides[a] != 0
    };
    let is_plain = view.offset == 0 && (0..view.shape.len()).all(|dim| (0..dim).all(|other| !walk_alike(dim, other)));
    if let Some(strides) = view.shape.iter().zip(&view.strides).map(stride).collect::<Option<_>>().filter(|_| is_plain)
    {
        return Some(Layout { shape: view.shape.clone(), strides, offset: input.offset });
    }
    if !view.is_dense() || view.size() != made.size() {
        return None;
    }
    // A reshape. Both run through the same memory, each in its own order of dims.
    let order = view.memory_order();
    let ordered = spread.permute(&made.memory_order()).reshape(&view.permute(&order).shape)?;
    let mut seen = Layout { offset: ordered.offset, ..view.clone() };
    order.iter().zip(ordered.strides).for_each(|(&dim, stride)| seen.strides[dim] = stride);
    Some(seen)
}

/// The inputs of a program that is being built, each listed once.
#[derive(Default)]
pub struct ProgramInputs(pub RefCell<Vec<Operand>>);

impl ProgramInputs {
    pub fn add(&self, operand: &Operand) -> Expr {
        let mut inputs = self.0.borrow_mut();
        // Equal scalars stay apart, so that the program does not depend on their values and can be compiled once.
        let known = inputs.iter().position(|other| other == operand && operand.view().is_some());
        Expr::input(known.unwrap_or_else(|| {
            inputs.push(operand.clone());
            inputs.len() - 1
        }))
    }
}

/// A program's outputs as expressions, with `input` giving what stands for each input.
pub fn outputs_of(program: &Program, input: impl Fn(usize) -> Expr) -> Vec<Expr> {
    let values = program.expressions(input);
    program.outputs.iter().map(|&node| values[node].clone()).collect()
}
