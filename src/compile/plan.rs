//! A trace made ready to run, and its replay.
//!
//! Each step's arrays are built once, on placeholder storages. A replay points the placeholders at this call's arguments,
//! at new storages for the results, and at buffers that it borrows from the pool until it ends.

use super::arena::Arena;
use super::bind::{BoundCall, Location};
use super::buffers::{self, Assignment};
use super::capture::CapturedReplay;
use super::passes::{self, Graph};
use super::trace::{Operand, Origin, Slot, SlotKind, Step, Trace, View};
use crate::autograd::{Record, Tensor, mode};
use crate::backend::{Array, Device, Generator, Input, Kernel, Output, Storage, Stream, dispatch, watch};
use crate::error::{Error, Result};
use crate::tensor::{DType, Layout, Scalar};
use smallvec::SmallVec;
use std::rc::Rc;

/// Why a replay stopped, and in which of the host's calls that step was recorded.
pub struct Failure {
    pub error: Error,
    pub failed_at: Option<(&'static str, u32)>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error, failed_at: None }
    }
}

/// What changes from one replay to the next, besides memory.
pub(super) enum ReplayValues<'a> {
    Host {
        numbers: &'a [f64],
        generator: Generator,
    },
    /// For a capture: each number is a 0-d array, and streams keep their numbers.
    Device {
        numbers: &'a [Array],
    },
}

/// A step's arrays: its inputs, then its outputs.
type Arrays = Vec<Option<Array>>;

pub struct Plan {
    pub(super) graph: Graph,
    pub(super) assignment: Assignment,
    /// The storage that each slot's arrays are built on. Temporaries that share a buffer share this too.
    storages: Vec<Rc<Storage>>,
    /// The placeholder for each buffer of temporaries.
    scratch: Vec<Rc<Storage>>,
    arrays: Vec<Arrays>,
    /// The slots that are another storage in each call, with the step and the operand of each use.
    pub(super) per_call: Vec<PerCallSlot>,
    /// The outside slots that it writes.
    written: Vec<Slot>,
    captured_replay: Option<CapturedReplay>,
}

pub(super) struct PerCallSlot {
    pub slot: Slot,
    /// Whether the replay makes it, rather than being given it.
    pub is_new: bool,
    pub is_written: bool,
    pub uses: Vec<(usize, usize)>,
    start: usize,
}

fn operand_views(step: &Step) -> impl Iterator<Item = Option<&View>> {
    step.inputs.iter().map(Operand::view).chain(step.outputs.iter().map(Option::as_ref))
}

impl Plan {
    pub fn new(trace: &Trace) -> Result<Plan> {
        let graph = passes::optimise(trace);
        let assignment = buffers::assign(&graph);
        let placeholder = |device: &Device| Rc::new(Storage::placeholder(device));
        let scratch: Vec<_> = assignment.buffers.iter().map(|(device, _)| placeholder(device)).collect();
        let storage = |(slot, info): (Slot, &super::trace::SlotInfo)| match (&info.kind, assignment.of_slot[slot]) {
            (SlotKind::Persistent(storage), _) => Ok(storage.clone()),
            (SlotKind::Constant(bytes), _) => {
                Array::from_bytes(bytes, &[info.length], info.dtype, &info.device).map(|x| x.shared_storage().clone())
            }
            (_, Some(buffer)) => Ok(scratch[buffer].clone()),
            _ => Ok(placeholder(&info.device)),
        };
        let storages: Vec<_> = graph.slots.iter().enumerate().map(storage).collect::<Result<_>>()?;

        let mut uses = vec![Vec::new(); graph.slots.len()];
        let mut arrays = Vec::new();
        for (index, step) in graph.steps.iter().enumerate() {
            let array = |(operand, view): (usize, Option<&View>)| {
                let View { slot, layout } = view?;
                uses[*slot].push((index, operand));
                Some(Array::over(storages[*slot].clone(), layout.clone(), graph.slots[*slot].dtype))
            };
            arrays.push(operand_views(step).enumerate().map(array).collect());
        }
        let was_written = trace.written();
        let per_call = uses.into_iter().enumerate().filter_map(|(slot, uses)| {
            let is_new = matches!(graph.slots[slot].kind, SlotKind::Local) && !graph.is_temporary(slot);
            let is_used = matches!(graph.slots[slot].kind, SlotKind::Argument) && !uses.is_empty();
            (is_new || is_used).then(|| PerCallSlot { slot, is_new, is_written: was_written[slot], uses, start: 0 })
        });
        let is_outside = |slot: &Slot| matches!(trace.slots[*slot].kind, SlotKind::Argument | SlotKind::Persistent(_));
        let written = (0..trace.slots.len()).filter(is_outside).filter(|&slot| was_written[slot]).collect();
        let (per_call, captured_replay) = (per_call.collect::<Vec<_>>(), CapturedReplay::new(trace, &graph));
        Ok(Plan { graph, assignment, storages, scratch, arrays, per_call, written, captured_replay })
    }

    /// Lets go of what its capture holds besides the arena.
    pub fn release_memory(&mut self) {
        self.captured_replay.iter_mut().for_each(CapturedReplay::release_memory);
    }

    /// `given` holds the numbers that the trace's derivations take.
    pub fn replay(
        &mut self,
        trace: &Trace,
        call: BoundCall,
        given: &[f64],
        arena: &mut Arena,
    ) -> std::result::Result<Vec<Tensor>, Failure> {
        let BoundCall { tensors, mut locations } = call;
        let numbers = derive(trace, given)?;
        // Old gradients that no step reads are freed first, so that their buffers can be reused.
        for (tensor, input) in tensors.iter().zip(&trace.inputs) {
            if let Some(old) = input.before.grad.as_ref().filter(|old| !self.graph.is_needed[old.slot]) {
                tensor.set_grad(None);
                locations[old.slot] = None;
            }
        }
        for &slot in &self.written {
            locations[slot].as_ref().map_or(&self.storages[slot], |(storage, _)| storage).bump_version();
        }
        let generator = Generator::current();
        match self.captured_replay.take_if(|_| !watch::is_on()) {
            Some(mut captured_replay) => {
                let outcome = captured_replay.run(self, arena, &mut locations, &numbers, generator);
                self.captured_replay = Some(captured_replay);
                outcome?;
            }
            None => {
                for per_call in self.per_call.iter().filter(|per_call| per_call.is_new) {
                    locations[per_call.slot] = Some((self.new_storage(per_call.slot)?, 0));
                }
                let scratch = self.allocate_scratch()?;
                self.run_batched(&locations, &scratch, &ReplayValues::Host { numbers: &numbers, generator })?;
            }
        }
        generator.after(trace.streams).make_current();
        Ok(self.finish(trace, &tensors, &locations)?)
    }

    pub(super) fn new_storage(&self, slot: Slot) -> Result<Rc<Storage>> {
        Storage::new(&self.graph.slots[slot].device, self.graph.slots[slot].bytes()).map(Rc::new)
    }

    fn allocate_scratch(&self) -> Result<Scratch> {
        let mut scratch = Scratch(Vec::with_capacity(self.scratch.len()));
        for (device, bytes) in &self.assignment.buffers {
            scratch.0.push(Storage::new(device, *bytes)?);
        }
        Ok(scratch)
    }

    /// Lets the device take all the steps at once, as one submission on WebGPU.
    fn run_batched(
        &mut self,
        locations: &[Option<Location>],
        scratch: &Scratch,
        values: &ReplayValues,
    ) -> std::result::Result<(), Failure> {
        let first = self.arrays.iter().flatten().flatten().next().filter(|_| !watch::is_on());
        let Some(device) = first.map(|array| array.device().clone()) else {
            return self.run(locations, scratch, values);
        };
        let mut outcome = Ok(());
        device.backend().batch(&mut || {
            outcome = self.run(locations, scratch, values);
            Ok(())
        })?;
        outcome
    }

    /// Runs the steps, with each per-call slot at its location.
    pub(super) fn run(
        &mut self,
        locations: &[Option<Location>],
        scratch: &Scratch,
        values: &ReplayValues,
    ) -> std::result::Result<(), Failure> {
        for (placeholder, storage) in self.scratch.iter().zip(&scratch.0) {
            placeholder.point_at(storage);
        }
        for per_call in &mut self.per_call {
            let (storage, start) = locations[per_call.slot].as_ref().expect("each per-call slot has a location");
            self.storages[per_call.slot].point_at(storage);
            if *start != per_call.start {
                for &(step, operand) in &per_call.uses {
                    let array = self.arrays[step][operand].as_mut().expect("a use is an array");
                    let offset = array.layout().offset - per_call.start + start;
                    *array = array.view(Layout { offset, ..array.layout().clone() });
                }
                per_call.start = *start;
            }
        }
        let is_watched = watch::is_on();
        for (step, arrays) in self.graph.steps.iter().zip(&self.arrays) {
            if is_watched {
                mode::change(|mode| mode.op = super::print::label(&step.origin));
            }
            launch(step, arrays, values).map_err(|error| failure(error, &step.origin, values))?;
        }
        Ok(())
    }

    /// Leaves gradients and modes as the function would have, and makes the results.
    fn finish(&self, trace: &Trace, tensors: &[&Tensor], locations: &[Option<Location>]) -> Result<Vec<Tensor>> {
        let array = |View { slot, layout }: &View| {
            let (storage, start) = locations[*slot].clone().unwrap_or_else(|| (self.storages[*slot].clone(), 0));
            Array::over(storage, Layout { offset: layout.offset + start, ..layout.clone() }, trace.slots[*slot].dtype)
        };
        for (tensor, input) in tensors.iter().zip(&trace.inputs) {
            tensor.set_requires_grad(input.after.requires_grad)?;
            if input.before.grad != input.after.grad {
                tensor.set_grad(input.after.grad.as_ref().map(array));
            }
        }
        if trace.modes[0] != trace.modes[1] {
            mode::change(|mode| mode.grad_enabled = trace.modes[1].grad_enabled);
            trace.modes[1].device.make_current();
        }
        trace.results_from(trace.results.iter().map(|result| array(&result.view)))
    }
}

/// The temporaries' memory. It goes back to the pool last first, so the next replay gets the same buffers.
pub(super) struct Scratch(Vec<Storage>);

impl Scratch {
    /// Uses memory that another owns.
    pub(super) fn over(buffers: &[Rc<Storage>]) -> Scratch {
        let alias = |buffer: &Rc<Storage>| {
            let alias = Storage::placeholder(buffer.device());
            alias.point_at(buffer);
            alias
        };
        Scratch(buffers.iter().map(alias).collect())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

fn derive(trace: &Trace, mut given: &[f64]) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for derivation in &trace.derivations {
        let Some(own) = given.split_off(..derivation.takes) else { bail!("got too few settings for a replay") };
        (derivation.derive)(own, &mut numbers);
    }
    Ok(numbers)
}

fn launch(step: &Step, arrays: &Arrays, values: &ReplayValues) -> Result<()> {
    let mut inputs = SmallVec::<[Input; 16]>::new();
    for (operand, array) in step.inputs.iter().zip(arrays) {
        inputs.push(match (operand, values) {
            (Operand::Scalar(scalar), _) => Input::Scalar(*scalar),
            (Operand::Live(index), ReplayValues::Host { numbers, .. }) => {
                Input::Scalar(Scalar::Number(numbers[*index]))
            }
            (Operand::Live(index), ReplayValues::Device { numbers }) => Input::Array(&numbers[*index]),
            _ => array.as_ref().into(),
        });
    }
    let outputs: SmallVec<[Output; 8]> = arrays[step.inputs.len()..].iter().map(Option::as_ref).collect();
    let mut kernel: Kernel = step.kernel.clone();
    if let (Some(stream), ReplayValues::Host { generator, .. }) = (kernel.stream_mut(), values) {
        let Stream([number, _]) = *stream;
        *stream = generator.stream(number.into());
    }
    dispatch(&kernel, &inputs, &outputs)
}

/// Gives the error that the op would have thrown, and the random state that it would have left.
#[cold]
fn failure(error: Error, origin: &Origin, values: &ReplayValues) -> Failure {
    if let ReplayValues::Host { generator, .. } = values {
        generator.after(origin.streams_taken).make_current();
    }
    let error = match (&origin.index_error, error) {
        (Some(reworded), Error::OutOfRange { index, size }) => reworded(index, size),
        (_, error) => error,
    };
    Failure { error, failed_at: Some((origin.op(), origin.call)) }
}

impl Trace {
    /// The tensors that the caller gets. A replay leaves no tape, so a backward pass that reaches one must throw.
    pub fn results_from(&self, arrays: impl Iterator<Item = Array>) -> Result<Vec<Tensor>> {
        thread_local!(static LEAF: std::cell::OnceCell<Tensor> = const { std::cell::OnceCell::new() });
        let result = |(array, returned): (Array, &super::trace::TraceResult)| {
            let result = if returned.requires_grad {
                let leaf = LEAF.with(|leaf| leaf.get_or_init(placeholder_leaf).clone());
                leaf.set_requires_grad(true)?;
                let record = || Record::new(&[Some(&leaf)]).joint_rule(array, |_| Err(invalid!("{NO_TAPE}")));
                mode::with(|mode| mode.grad_enabled = true, record)
            } else {
                array.into()
            };
            if !matches!(self.slots[returned.view.slot].kind, SlotKind::Local | SlotKind::Constant(_)) {
                result.mark_as_view();
            }
            Ok(result)
        };
        arrays.zip(&self.results).map(result).collect()
    }
}

const NO_TAPE: &str = "cannot go back through the result of a compiled function, which leaves no tape. \
     Call backward() inside that function, or detach() the result";

fn placeholder_leaf() -> Tensor {
    Array::over(Rc::new(Storage::placeholder(&Device::cpu())), Layout::contiguous(&[0]), DType::F32).into()
}
