//! Folds a transformer's residual stream into its norms, for a device that has [`Kernel::AddNorm`].
//!
//! Forward, that is the addition before a norm and the cast after it. Backward, it is the cast of dy, the addition of
//! the gradient that bypassed the norm, the cast of that sum, and its column sums, which are a bias's gradient.

use super::{Graph, Uses};
use crate::backend::{Kernel, Norm, ReduceOp};
use crate::compile::trace::{Operand, Slot, SlotKind, Step, View};
use crate::expr::Program;
use crate::program;
use crate::tensor::DType;
use std::collections::HashSet;

const WIDEST: usize = 4096;

pub fn fold_into_norms(graph: &mut Graph) {
    let mut folding = Folding { uses: Uses::of(graph), absorbed: HashSet::new() };
    let fused: Vec<_> = (0..graph.steps.len()).map(|index| folding.fused_at(index)).collect();
    let absorbed = folding.absorbed;
    let steps = std::mem::take(&mut graph.steps).into_iter().zip(fused).enumerate();
    graph.steps =
        steps.filter(|(index, _)| !absorbed.contains(index)).map(|(_, (step, fused))| fused.unwrap_or(step)).collect();
}

struct Folding<'a> {
    uses: Uses<'a>,
    absorbed: HashSet<usize>,
}

/// A Map over whole, contiguous slots of one size, so that each can be seen in any shape.
struct PlainMap {
    index: usize,
    inputs: Vec<Slot>,
    output: Slot,
}

fn cast() -> &'static Program {
    program!(|x| [x.into()])
}

fn addition() -> &'static Program {
    program!(|a, b| [a + b])
}

impl Folding<'_> {
    fn fused_at(&mut self, index: usize) -> Option<Step> {
        let (graph, step) = (self.uses.graph, &self.uses.graph.steps[index]);
        let kernel = match step.kernel {
            Kernel::Norm { norm: norm @ (Norm::Layer | Norm::Rms), eps } => Kernel::AddNorm { norm, eps },
            Kernel::NormBackward { norm: norm @ (Norm::Layer | Norm::Rms) } => Kernel::AddNormBackward { norm },
            _ => return None,
        };
        let result = step.outputs[0].as_ref()?;
        let width = result.layout.shape[1];
        let suits = width.is_multiple_of(4) && width <= WIDEST && step.views().all(|view| self.is_whole(view));
        if !suits
            || self.dtype(result.slot) != DType::F32
            || !graph.slots[result.slot].device.backend().supports(&kernel, DType::F32)
        {
            return None;
        }
        let mut fused = Step { kernel, ..step.clone() };
        let rows = |slot| View { slot, layout: result.layout.clone() };
        if matches!(step.kernel, Kernel::Norm { .. }) {
            self.fold_forward(index, &mut fused, rows);
        } else {
            self.fold_backward(index, &mut fused, rows);
        }
        Some(fused)
    }

    fn fold_forward(&mut self, index: usize, step: &mut Step, rows: impl Fn(Slot) -> View) {
        let (x, y) = (slot_of(&step.inputs[0]), step.writes().next().expect("y is wanted").slot);
        step.inputs.resize(4, Operand::Absent);
        step.outputs.resize(4, None);
        let sum = self.producer(x, addition(), index).filter(|_| self.uses.readers[x][0] == index);
        let terms = |sum: PlainMap| {
            let stream = sum.inputs.iter().position(|&slot| self.dtype(slot) == DType::F32)?;
            Some((sum.index, sum.inputs[stream], sum.inputs[1 - stream]))
        };
        if let Some((sum, stream, term)) = sum.and_then(terms) {
            (step.inputs[0], step.inputs[3], step.outputs[3]) =
                (Operand::View(rows(stream)), Operand::View(rows(term)), Some(rows(x)));
            self.absorb(sum, step);
        }
        if let Some(narrowing) = self.only_consumer(y, cast()) {
            step.outputs[0] = Some(rows(narrowing.output));
            self.absorb(narrowing.index, step);
        }
    }

    fn fold_backward(&mut self, index: usize, step: &mut Step, rows: impl Fn(Slot) -> View) {
        let (dy, mut dx) = (slot_of(&step.inputs[0]), step.writes().next().expect("dx is wanted").slot);
        step.inputs.resize(6, Operand::Absent);
        step.outputs.resize(5, None);
        let is_own = self.uses.graph.is_temporary(dy) && self.uses.readers[dy] == [index];
        if let Some(widening) = self.producer(dy, cast(), index).filter(|_| is_own) {
            step.inputs[0] = Operand::View(rows(widening.inputs[0]));
            self.absorb(widening.index, step);
        }
        if let Some(sum) = self.only_consumer(dx, addition()) {
            let carried = sum.inputs[usize::from(sum.inputs[0] == dx)];
            let is_ready = self.uses.writers[carried].iter().all(|&writer| writer < index);
            if is_ready && [carried, sum.output].iter().all(|&slot| self.dtype(slot) == DType::F32) {
                (step.inputs[5], step.outputs[0], dx) =
                    (Operand::View(rows(carried)), Some(rows(sum.output)), sum.output);
                self.absorb(sum.index, step);
            }
        }
        if !self.uses.is_made_once(dx) {
            return;
        }
        if let Some(narrowing) = self.uses.readers[dx].iter().find_map(|&consumer| self.plain(consumer, cast())) {
            (step.outputs[3], dx) = (Some(rows(narrowing.output)), narrowing.output);
            self.absorb(narrowing.index, step);
        }
        if let Some((consumer, totals)) =
            self.uses.readers[dx].iter().find_map(|&consumer| self.column_sums(consumer, &rows(dx)))
        {
            step.outputs[4] = Some(totals);
            self.absorb(consumer, step);
        }
    }

    fn absorb(&mut self, index: usize, into: &mut Step) {
        self.absorbed.insert(index);
        into.origin.ops.splice(0..0, self.uses.graph.steps[index].origin.ops.iter().copied());
    }

    fn dtype(&self, slot: Slot) -> DType {
        self.uses.graph.slots[slot].dtype
    }

    /// The kernel's wide reads need the start of a storage, which an argument may not be.
    fn is_whole(&self, view: &View) -> bool {
        let graph = self.uses.graph;
        graph.covers(view) && view.layout.is_contiguous() && !matches!(graph.slots[view.slot].kind, SlotKind::Argument)
    }

    fn plain(&self, index: usize, program: &Program) -> Option<PlainMap> {
        let step = &self.uses.graph.steps[index];
        let (Kernel::Map(map), [Some(output)]) = (&step.kernel, &step.outputs[..]) else { return None };
        let suits = |view: &View| {
            self.is_whole(view)
                && view.layout.shape == output.layout.shape
                && self.dtype(view.slot).compute() == DType::F32
        };
        let inputs = step.inputs.iter().map(|input| input.view().filter(|view| suits(view)).map(|view| view.slot));
        let is_plain = map.program == program
            && suits(output)
            && self.uses.is_made_once(output.slot)
            && !self.absorbed.contains(&index);
        Some(PlainMap { index, inputs: inputs.collect::<Option<_>>()?, output: output.slot }).filter(|_| is_plain)
    }

    /// The Map that makes `slot`, if it would still give the same at step `moved_to`.
    fn producer(&self, slot: Slot, program: &Program, moved_to: usize) -> Option<PlainMap> {
        let producer = self.plain(*self.uses.writers[slot].first()?, program)?;
        let changes =
            |&input: &Slot| self.uses.writers[input].iter().any(|writer| (producer.index..moved_to).contains(writer));
        (!producer.inputs.iter().any(changes)).then_some(producer)
    }

    fn only_consumer(&self, slot: Slot, program: &Program) -> Option<PlainMap> {
        let [consumer] = self.uses.readers[slot][..] else { return None };
        self.plain(consumer, program).filter(|_| self.uses.graph.is_temporary(slot) && self.uses.is_made_once(slot))
    }

    fn column_sums(&self, index: usize, rows: &View) -> Option<(usize, View)> {
        let step = &self.uses.graph.steps[index];
        let (Kernel::Reduce { map, op: ReduceOp::Sum, dims: 0b01 }, [Some(totals)]) = (&step.kernel, &step.outputs[..])
        else {
            return None;
        };
        let suits = map.program == cast()
            && step.inputs[0].view() == Some(rows)
            && self.dtype(totals.slot) == self.dtype(rows.slot);
        (suits && self.uses.is_made_once(totals.slot) && !self.absorbed.contains(&index))
            .then(|| (index, totals.clone()))
    }
}

fn slot_of(operand: &Operand) -> Slot {
    operand.view().expect("this input is an array").slot
}
