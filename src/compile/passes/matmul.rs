//! Folds an addition into the matrix product before it, as its bias or as what it accumulates on.

use super::{Graph, Rewriter};
use crate::backend::Kernel;
use crate::compile::trace::{Operand, Slot, SlotKind, Step, View};
use crate::program;
use crate::tensor::Layout;

pub fn fold_additions(graph: &mut Graph) {
    let mut rewriter = Rewriter::new(graph);
    let (mut first_use, mut last_use) = (vec![usize::MAX; graph.slots.len()], vec![0; graph.slots.len()]);
    for (index, step) in graph.steps.iter().enumerate() {
        for View { slot, .. } in step.views() {
            (first_use[*slot], last_use[*slot]) = (first_use[*slot].min(index), index);
        }
    }
    // Where a sum takes over the buffer of its other term, that term's slot becomes the sum's.
    let mut names: Vec<Slot> = (0..graph.slots.len()).collect();
    for mut step in std::mem::take(&mut graph.steps) {
        let index = rewriter.steps.len();
        let can_take_over = |term: &View, sum: &View| {
            let is_born_here = matches!(graph.slots[sum.slot].kind, SlotKind::Local) && first_use[sum.slot] == index;
            graph.is_temporary(term.slot) && last_use[term.slot] == index && graph.covers(term) && is_born_here
        };
        for (product, term, sum) in terms(graph, &step) {
            let Some((producer_at, matmul)) = rewriter.sole_producer(graph, &product) else { continue };
            let Some(Some(result)) = matmul.outputs.first() else { continue };
            let is_only_consumer = graph.is_temporary(product.slot) && rewriter.reads[product.slot] == 1;
            let is_apart = matmul.input_views().all(|view| view.slot != sum.slot);
            if matmul.kernel != (Kernel::Matmul { accumulate: false }) || !is_only_consumer || !is_apart {
                continue;
            }
            let mut folded =
                Step { outputs: vec![Some(View { slot: sum.slot, layout: result.layout.clone() })], ..matmul.clone() };
            let is_read = |slot| matmul.input_views().any(|view| view.slot == slot);
            if let Some(bias) = as_bias(&term, &sum, &result.layout).filter(|_| matmul.inputs[2].view().is_none()) {
                folded.inputs[2] = Operand::View(bias);
            } else if term == sum || (term.layout == sum.layout && can_take_over(&term, &sum) && !is_read(term.slot)) {
                folded.kernel = Kernel::Matmul { accumulate: true };
                names[term.slot] = sum.slot;
                rewriter.last_write[term.slot] = Some(index);
            } else {
                continue;
            }
            folded.origin.ops.extend(&step.origin.ops);
            rewriter.steps[producer_at] = None;
            step = folded;
            break;
        }
        rewriter.push(step);
    }
    graph.steps = rewriter.finish();
    // In reverse order, so that chains of merged slots resolve to the last sum's.
    let mut merged: Vec<Slot> = (0..names.len()).filter(|&slot| names[slot] != slot).collect();
    merged.sort_by_key(|&slot| std::cmp::Reverse(last_use[slot]));
    merged.into_iter().for_each(|slot| names[slot] = names[names[slot]]);
    graph.steps.iter_mut().flat_map(Step::views_mut).for_each(|view| view.slot = names[view.slot]);
}

/// For a plain sum of two arrays: each one that is laid out like the sum, the other, and the sum.
fn terms(graph: &Graph, step: &Step) -> Vec<(View, View, View)> {
    let (Kernel::Map(map), [Operand::View(a), Operand::View(b)], [Some(sum)]) =
        (&step.kernel, &step.inputs[..], &step.outputs[..])
    else {
        return Vec::new();
    };
    // A 16-bit product would skip a rounding.
    let is_plain = map.compute.is_float() && step.views().all(|view| graph.slots[view.slot].dtype == map.compute);
    if map.program != program!(|a, b| [a + b]) || !is_plain || !graph.covers(sum) {
        return Vec::new();
    }
    let is_like_sum = |(product, _): &(&View, &View)| product.layout == sum.layout && graph.covers(product);
    [(a, b), (b, a)].into_iter().filter(is_like_sum).map(|(a, b)| (a.clone(), b.clone(), sum.clone())).collect()
}

/// `term` as `[n]`, if it varies only along the columns of the product.
fn as_bias(term: &View, sum: &View, product: &Layout) -> Option<View> {
    let spread = term.layout.expand(&sum.layout.shape);
    let (&columns, (&stride, outer)) = (spread.shape.last()?, spread.strides.split_last()?);
    let suits =
        sum.layout.is_contiguous() && product.shape.last() == Some(&columns) && outer.iter().all(|&stride| stride == 0);
    let layout = Layout { shape: [columns][..].into(), strides: [stride][..].into(), offset: spread.offset };
    (suits && stride == 1 && term.slot != sum.slot).then_some(View { slot: term.slot, layout })
}
