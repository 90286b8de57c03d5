//! What a recording holds: kernels over numbered storages, and which of those are the function's inputs and results.

use crate::autograd::Tensor;
use crate::backend::recording::{Derivation, IndexError};
use crate::backend::{Device, Kernel, Storage};
use crate::tensor::{DType, Layout, Scalar};
use std::rc::Rc;

/// A storage of the recording, by number.
pub type Slot = usize;

#[derive(Clone)]
pub enum SlotKind {
    /// Made by the function.
    Local,
    /// Made by the function from values on the host.
    Constant(Rc<[u8]>),
    /// Holds an argument or an earlier gradient, and may be another storage in each call.
    Argument,
    /// The same storage in every call: a parameter, a moment, a running statistic.
    Persistent(Rc<Storage>),
}

#[derive(Clone)]
pub struct SlotInfo {
    pub kind: SlotKind,
    pub dtype: DType,
    pub device: Device,
    /// How many elements its views span.
    pub length: usize,
}

impl SlotInfo {
    pub fn bytes(&self) -> usize {
        self.length * self.dtype.bytes()
    }
}

/// In an `Argument` slot, the offset counts from the first element that the call was given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct View {
    pub slot: Slot,
    pub layout: Layout,
}

#[derive(Clone)]
pub enum Operand {
    View(View),
    Scalar(Scalar),
    /// A number that is read anew for each replay, such as a learning rate.
    Live(usize),
    Absent,
}

impl Operand {
    pub fn view(&self) -> Option<&View> {
        if let Operand::View(view) = self { Some(view) } else { None }
    }

    pub fn view_mut(&mut self) -> Option<&mut View> {
        if let Operand::View(view) = self { Some(view) } else { None }
    }
}

impl PartialEq for Operand {
    fn eq(&self, other: &Operand) -> bool {
        match (self, other) {
            (Self::View(a), Self::View(b)) => a == b,
            // By their bits, so that NaN equals itself and 0 differs from -0.
            (Self::Scalar(Scalar::Number(a)), Self::Scalar(Scalar::Number(b))) => a.to_bits() == b.to_bits(),
            (Self::Scalar(a), Self::Scalar(b)) => a == b,
            (Self::Live(a), Self::Live(b)) => a == b,
            (Self::Absent, Self::Absent) => true,
            _ => false,
        }
    }
}

/// Where a step came from.
#[derive(Clone)]
pub struct Origin {
    /// The user's op, after any that were fused into it.
    pub ops: Vec<&'static str>,
    /// The host's number for the call that it ran in.
    pub call: u32,
    /// How many random streams had been taken by then.
    pub streams_taken: u64,
    /// Replaces the kernel's own error for an index out of range.
    pub index_error: Option<IndexError>,
}

impl Origin {
    pub fn op(&self) -> &'static str {
        self.ops[self.ops.len() - 1]
    }
}

#[derive(Clone)]
pub struct Step {
    /// Its stream, if it has one, is `[n, 0]` for the `n`th that the call takes.
    pub kernel: Kernel,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Option<View>>,
    pub origin: Origin,
}

impl Step {
    pub fn input_views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().filter_map(Operand::view)
    }

    pub fn writes(&self) -> impl Iterator<Item = &View> {
        self.outputs.iter().flatten()
    }

    /// Its inputs, and the outputs that it adds to.
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.input_views().chain(self.writes().filter(|_| self.kernel.updates_outputs()))
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.input_views().chain(self.writes())
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().filter_map(Operand::view_mut).chain(self.outputs.iter_mut().flatten())
    }
}

/// A tensor that was there before the call: an argument, or one that the function closes over.
pub struct TraceInput {
    /// Absent for an argument.
    pub tensor: Option<Tensor>,
    pub view: View,
    /// The first input that is this same tensor.
    pub first: usize,
    pub is_leaf: bool,
    pub before: TapeState,
    pub after: TapeState,
}

#[derive(Clone, PartialEq)]
pub struct TapeState {
    pub requires_grad: bool,
    pub grad: Option<View>,
    /// See [`Tensor::hooks_fingerprint`].
    pub hooks: u64,
}

impl TapeState {
    pub fn of(tensor: &Tensor, grad: Option<View>) -> TapeState {
        TapeState { requires_grad: tensor.requires_grad(), grad, hooks: tensor.hooks_fingerprint() }
    }
}

/// The modes that a function's ops depend on.
#[derive(Clone, PartialEq)]
pub struct Modes {
    pub grad_enabled: bool,
    pub autocast: Option<DType>,
    pub device: Device,
}

impl Modes {
    pub fn current() -> Modes {
        let mode = crate::autograd::mode::get();
        Modes { grad_enabled: mode.grad_enabled, autocast: mode.autocast, device: Device::current() }
    }
}

#[derive(Clone, PartialEq)]
pub struct TraceResult {
    pub view: View,
    pub requires_grad: bool,
}

pub struct Trace {
    pub(super) slots: Vec<SlotInfo>,
    pub(super) steps: Vec<Step>,
    /// The arguments come first.
    pub(super) inputs: Vec<TraceInput>,
    pub(super) results: Vec<TraceResult>,
    pub(super) derivations: Vec<Derivation>,
    pub(super) streams: u64,
    pub(super) modes: [Modes; 2],
    /// The serial numbers of the persistent storages, sorted.
    pub(super) persistent: Vec<u64>,
}

impl Trace {
    /// The tensors that the function closes over, in the order that it met them.
    pub fn outside_tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().filter_map(|input| input.tensor.as_ref())
    }

    /// What the caller can see afterwards: the results, and the gradients.
    pub(super) fn escapes(&self) -> impl Iterator<Item = &View> {
        let grads = self.inputs.iter().filter_map(|input| input.after.grad.as_ref());
        self.results.iter().map(|result| &result.view).chain(grads)
    }

    /// For each slot, whether any step writes it.
    pub(super) fn written(&self) -> Vec<bool> {
        let mut written = vec![false; self.slots.len()];
        self.steps.iter().flat_map(Step::writes).for_each(|view| written[view.slot] = true);
        written
    }

    /// The outside tensors whose gradients it accumulates without updating them, as in gradient accumulation.
    pub fn accumulating(&self) -> Vec<Tensor> {
        let written = self.written();
        let accumulates = |TraceInput { before, after, .. }: &&TraceInput| {
            before.grad == after.grad && after.grad.as_ref().is_some_and(|grad| written[grad.slot])
        };
        let trains = |input: &TraceInput| input.before.requires_grad && written[input.view.slot];
        if self.inputs.iter().any(trains) {
            return Vec::new();
        }
        self.inputs.iter().filter(accumulates).filter_map(|input| input.tensor.clone()).collect()
    }
}
