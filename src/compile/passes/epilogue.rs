//! Makes a Map that reads a product, such as an activation or its gradient, the last step of that product.
//!
//! Each block of the product then goes through the Map while it is still in the cache of the core that made it.
//! This pass runs last: the step that it makes reads its own output, which the others do not expect.

use super::{Graph, Rewriter};
use crate::backend::{Kernel, Product};
use crate::compile::trace::{SlotKind, Step, View};
use crate::tensor::DType;

/// A smaller product stays in the first-level cache anyway.
const SMALLEST: usize = 4096;

pub fn fuse_into_products(graph: &mut Graph) {
    let mut rewriter = Rewriter::new(graph);
    for step in std::mem::take(&mut graph.steps) {
        let fused = step.input_views().find_map(|product| fuse(graph, &rewriter, &step, product));
        match fused {
            Some((index, fused)) => {
                rewriter.note(index, &fused);
                rewriter.steps[index] = Some(fused);
            }
            None => rewriter.push(step),
        }
    }
    graph.steps = rewriter.finish();
}

/// The step that makes `product`, by its index, with `consumer` moved up into it.
fn fuse(graph: &Graph, rewriter: &Rewriter, consumer: &Step, product: &View) -> Option<(usize, Step)> {
    let index = rewriter.last_write[product.slot]?;
    let matmul = rewriter.steps[index].as_ref()?;
    let Kernel::Map(map) = consumer.kernel else { return None };
    let kernel = Kernel::MatmulMap { product: Product::of(&matmul.kernel)?, map };
    let (accumulate, info) = (kernel.updates_outputs(), &graph.slots[product.slot]);
    let suits = map.compute == DType::F32
        && info.length >= SMALLEST
        && info.device.backend().supports(&kernel, info.dtype)
        && matmul.writes().all(|made| graph.covers(made))
        && follows_order(graph, consumer, product);
    let can_move = consumer.reads().all(|view| rewriter.last_write[view.slot] <= Some(index))
        && consumer.writes().all(|view| rewriter.last_use[view.slot] <= Some(index))
        && consumer.writes().all(|view| matmul.input_views().all(|operand| operand.slot != view.slot));
    if !suits || !can_move {
        return None;
    }

    // A product that only the Map reads needs no memory of its own: it goes where a result will replace it.
    let reads = consumer.reads().filter(|view| view.slot == product.slot).count();
    let dies = graph.is_temporary(product.slot) && rewriter.reads[product.slot] == reads + usize::from(accumulate);
    let is_local = |view: &View| matches!(graph.slots[view.slot].kind, SlotKind::Local);
    let is_like_product = |view: &&View| graph.slots[view.slot].dtype == info.dtype && graph.covers(view);
    let is_new = |view: &&View| is_local(view) && rewriter.writes[view.slot] == 1;
    let heir = consumer.writes().filter(is_like_product).find(is_new).filter(|_| dies);
    let is_next = index + 1 == rewriter.steps.len();
    // Overtaking other steps must take no more memory, and must show no write that an error in them would prevent.
    let may_overtake = heir.is_some() && consumer.writes().all(is_local);
    if !(is_next || may_overtake) || (heir.is_some() && (accumulate || rewriter.writes[product.slot] > 1)) {
        return None;
    }

    let mut fused = Step { kernel, ..matmul.clone() };
    fused.inputs.extend(consumer.inputs.iter().cloned());
    fused.outputs.extend(consumer.outputs.iter().cloned());
    fused.origin.ops.extend(&consumer.origin.ops);
    if let Some(heir) = heir {
        fused.views_mut().filter(|view| view.slot == product.slot).for_each(|view| view.slot = heir.slot);
    }
    Some((index, fused))
}

/// Whether a Map runs through the whole of `product` in the order that it lies in, and through the rest by rows.
fn follows_order(graph: &Graph, map: &Step, product: &View) -> bool {
    let is_in_order = |view: &View| view.layout.is_contiguous() && view.layout.shape == product.layout.shape;
    graph.covers(product)
        && product.layout.is_contiguous()
        && map.writes().all(is_in_order)
        && map.views().all(|view| view.slot != product.slot || view == product)
        && map.input_views().all(|view| view.layout.strides.last().is_none_or(|stride| matches!(stride, 0 | 1)))
}
