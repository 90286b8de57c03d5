//! Records each dispatch while a function runs eagerly.

use super::trace::*;
use crate::autograd::{Tensor, mode};
use crate::backend::recording::{self, Annotations, refusal};
use crate::backend::watch::{self, Watcher};
use crate::backend::{Array, Generator, Input, Kernel, Map, Output, Storage, Stream, dispatch};
use crate::error::Result;
use crate::expr::{Expr, Program, select};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

struct Recorder(RefCell<RecorderState>);

struct RecorderState {
    trace: Trace,
    /// By the storage's serial number. Holding no storage lets temporaries die as they do in eager mode.
    slots: HashMap<u64, Slot>,
    /// Whether each slot has been given values.
    filled: Vec<bool>,
    inputs: Vec<Tensor>,
    first_storage: u64,
    generator: Generator,
    /// The number of each random stream taken so far.
    streams: HashMap<[u32; 2], u32>,
    call: u32,
    /// See [`write_only_if`].
    condition: Option<Array>,
}

thread_local! {
    static RECORDER: RefCell<Option<Rc<Recorder>>> = const { RefCell::new(None) };
}

#[inline]
fn with<R>(work: impl FnOnce(&mut RecorderState) -> R) -> Option<R> {
    if !watch::is_on() {
        return None;
    }
    RECORDER.with_borrow(|recorder| recorder.as_ref().map(|recorder| work(&mut recorder.0.borrow_mut())))
}

pub fn begin(arguments: &[&Tensor]) {
    let mut recording = RecorderState {
        trace: Trace {
            slots: Vec::new(),
            steps: Vec::new(),
            inputs: Vec::new(),
            results: Vec::new(),
            derivations: Vec::new(),
            streams: 0,
            modes: [Modes::current(), Modes::current()],
            persistent: Vec::new(),
        },
        slots: HashMap::new(),
        filled: Vec::new(),
        inputs: Vec::new(),
        first_storage: Storage::next_serial(),
        generator: Generator::current(),
        streams: HashMap::new(),
        call: 0,
        condition: None,
    };
    arguments.iter().for_each(|argument| recording.add_input(argument, false));
    let recorder = Rc::new(Recorder(RefCell::new(recording)));
    recording::begin();
    crate::autograd::mark_recording_start();
    watch::push(recorder.clone());
    RECORDER.set(Some(recorder));
}

fn stop() -> Option<RecorderState> {
    let recorder = RECORDER.take()?;
    watch::remove(&*recorder);
    recorder.0.borrow_mut().trace.derivations = recording::end();
    Rc::into_inner(recorder).map(|recorder| recorder.0.into_inner())
}

pub fn abandon() {
    stop();
}

pub fn finish(results: &[&Tensor]) -> Result<Trace> {
    stop().ok_or_else(|| invalid!("nothing is being recorded"))?.finish(results)
}

/// The steps from here on belong to the host's call with this number.
pub fn enter_call(call: u32) {
    with(|recording| recording.call = call);
}

/// The function is about to use a tensor that it did not make and was not given.
pub fn add_captured(tensor: &Tensor) {
    with(|recording| recording.add_input(tensor, true));
}

/// Until it is called with `None`, elementwise writes over earlier values take effect only if `condition` holds.
/// That skips an optimizer step without the host having to know.
pub fn write_only_if(condition: Option<&Tensor>) {
    with(|recording| recording.condition = condition.map(|condition| condition.array().clone()));
}

impl Watcher for Recorder {
    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        let condition = self.0.borrow().condition_for(outputs);
        let run = |kernel: &Kernel, inputs: &[Input]| {
            let step = self.0.borrow_mut().step(kernel, inputs, outputs)?;
            dispatch(kernel, inputs, outputs)?;
            self.0.borrow_mut().trace.steps.push(step);
            Ok(())
        };
        let (Kernel::Map(map), Some(condition)) = (kernel, &condition) else { return run(kernel, inputs) };
        let (values, count) = (map.program.expressions(Expr::input), inputs.len());
        let chosen =
            |(i, &node): (usize, &usize)| select(Expr::input(count), &values[node], Expr::input(count + 1 + i));
        let program = Program::intern(&map.program.outputs.iter().enumerate().map(chosen).collect::<Vec<_>>());
        let extra = [Some(condition)].into_iter().chain(outputs.iter().copied()).map(Input::from);
        run(&Kernel::Map(Map { program, ..*map }), &inputs.iter().copied().chain(extra).collect::<Vec<_>>())
    }

    fn uploaded(&self, array: &Array) -> Result<()> {
        let mut bytes = vec![0; array.size() * array.dtype().bytes()];
        array.read_bytes(&mut bytes)?;
        let recording = &mut *self.0.borrow_mut();
        let slot = recording.view(array, SlotKind::Local).slot;
        (recording.trace.slots[slot].kind, recording.filled[slot]) = (SlotKind::Constant(bytes.into()), true);
        Ok(())
    }

    fn before_read(&self) -> Result<()> {
        Err(refusal(
            "read a tensor's values on the host, or move them between devices,",
            "A replay runs no JS that could use them, and its shapes cannot depend on them. \
             Return the tensor and read it outside, or choose between values with where()",
        ))
    }
}

impl RecorderState {
    /// `older` is the kind of a storage from before the call, if it has no slot yet.
    fn view(&mut self, array: &Array, older: SlotKind) -> View {
        let serial = array.storage().serial();
        let slot = *self.slots.entry(serial).or_insert_with(|| {
            let kind = if serial < self.first_storage { older } else { SlotKind::Local };
            self.filled.push(serial < self.first_storage);
            self.trace.slots.push(SlotInfo { kind, dtype: array.dtype(), device: array.device().clone(), length: 0 });
            self.trace.slots.len() - 1
        });
        let length = &mut self.trace.slots[slot].length;
        *length = array.layout().span().end.max(*length);
        View { slot, layout: array.layout().clone() }
    }

    fn operand(&mut self, array: &Array) -> View {
        self.view(array, SlotKind::Persistent(array.shared_storage().clone()))
    }

    fn read(&mut self, array: &Array) -> Result<View> {
        let view = self.operand(array);
        if !self.filled[view.slot] && array.size() > 0 {
            return Err(refusal("use a tensor that was loaded or received", "Make it outside, and pass it in"));
        }
        Ok(view)
    }

    fn add_input(&mut self, tensor: &Tensor, is_outside: bool) {
        let view = self.view(tensor, SlotKind::Argument);
        if is_outside {
            self.trace.slots[view.slot].kind = SlotKind::Persistent(tensor.shared_storage().clone());
        }
        let grad = tensor.grad().map(|grad| self.view(&grad, SlotKind::Argument));
        let before = TapeState::of(tensor, grad);
        let first = self.inputs.iter().position(|other| other.is(tensor)).unwrap_or(self.inputs.len());
        self.inputs.push(tensor.clone());
        let (is_leaf, tensor, after) = (tensor.is_leaf(), is_outside.then(|| tensor.clone()), before.clone());
        self.trace.inputs.push(TraceInput { tensor, view, first, is_leaf, before, after });
    }

    fn condition_for(&self, outputs: &[Output]) -> Option<Array> {
        let has_values = |array: &&Array| {
            let serial = array.storage().serial();
            self.slots.get(&serial).map_or(serial < self.first_storage, |&slot| self.filled[slot])
        };
        self.condition.clone().filter(|_| outputs.iter().flatten().any(has_values))
    }

    fn streams_taken(&self) -> u64 {
        Generator::current().streams_since(self.generator)
    }

    fn step(&mut self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<Step> {
        let (mut kernel, streams_taken) = (kernel.clone(), self.streams_taken());
        if let Some(stream) = kernel.stream_mut() {
            for number in self.streams.len() as u64..streams_taken {
                self.streams.insert(self.generator.stream(number).0, number as u32);
            }
            let unknown = || refusal("use random numbers from before the call", "Draw them inside it");
            *stream = Stream([*self.streams.get(&stream.0).ok_or_else(unknown)?, 0]);
        }
        let operand = |input: &Input| match *input {
            Input::Array(array) => self.read(array).map(Operand::View),
            Input::Scalar(scalar) => Ok(Operand::Scalar(scalar)),
            Input::Absent => Ok(Operand::Absent),
        };
        let mut inputs: Vec<_> = inputs.iter().map(operand).collect::<Result<_>>()?;
        let Annotations { live, index_error } = recording::annotations();
        if let Some((range, first)) = live {
            inputs[range].iter_mut().zip(first..).for_each(|(input, live)| *input = Operand::Live(live));
        }
        let outputs: Vec<_> = outputs.iter().map(|output| output.map(|array| self.operand(array))).collect();
        outputs.iter().flatten().for_each(|view| self.filled[view.slot] = true);
        let origin = Origin { ops: vec![mode::get().op], call: self.call, streams_taken, index_error };
        Ok(Step { kernel, inputs, outputs, origin })
    }

    fn finish(mut self, results: &[&Tensor]) -> Result<Trace> {
        for result in results {
            let view = self.read(result)?;
            self.trace.results.push(TraceResult { view, requires_grad: result.requires_grad() });
        }
        for (index, tensor) in std::mem::take(&mut self.inputs).iter().enumerate() {
            if tensor.storage().is_superseded() {
                let what = "write in place, with a gradient, to an argument or a tensor from outside";
                return Err(refusal(what, "Write to a clone() and return it, or use noGrad()"));
            }
            let grad = tensor.grad().map(|grad| self.read(&grad)).transpose()?;
            self.trace.inputs[index].after = TapeState::of(tensor, grad);
        }
        self.trace.streams = self.streams_taken();
        let mut trace = self.trace;
        trace.modes[1] = Modes::current();
        let is_persistent = |slot: Slot| matches!(trace.slots[slot].kind, SlotKind::Persistent(_));
        trace.persistent =
            self.slots.iter().filter(|(_, slot)| is_persistent(**slot)).map(|(serial, _)| *serial).collect();
        trace.persistent.sort_unstable();
        make_offsets_relative(&mut trace);
        Ok(trace)
    }
}

/// Makes offsets in argument slots relative, so that one trace serves every batch that is sliced from a data set.
fn make_offsets_relative(trace: &mut Trace) {
    let mut starts = vec![None; trace.slots.len()];
    for view in trace.inputs.iter().flat_map(|input| [Some(&input.view), input.before.grad.as_ref()]).flatten() {
        if matches!(trace.slots[view.slot].kind, SlotKind::Argument) {
            let start = if view.layout.size() == 0 { view.layout.offset } else { view.layout.span().start };
            starts[view.slot] = Some(starts[view.slot].unwrap_or(start).min(start));
        }
    }
    let of_inputs = trace.inputs.iter_mut().flat_map(|TraceInput { view, before, after, .. }| {
        [Some(view), before.grad.as_mut(), after.grad.as_mut()].into_iter().flatten()
    });
    let of_results = trace.results.iter_mut().map(|result| &mut result.view);
    for view in trace.steps.iter_mut().flat_map(Step::views_mut).chain(of_inputs).chain(of_results) {
        view.layout.offset -= starts[view.slot].unwrap_or(0).min(view.layout.offset);
    }
    for (slot, start) in trace.slots.iter_mut().zip(starts) {
        slot.length = slot.length.saturating_sub(start.unwrap_or(0));
    }
}
