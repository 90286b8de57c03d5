//! Replay on a back end that can [capture](crate::backend::Backend::capture) its launches, as CUDA can.
//!
//! A capture holds addresses. So temporaries and gradients keep their buffers in an [`Arena`], arguments are copied in,
//! results are copied out, and the numbers that change are uploaded to a fixed place.

use super::arena::Arena;
use super::bind::Location;
use super::passes::Graph;
use super::plan::{Failure, Plan, ReplayValues, Scratch};
use super::trace::{Slot, SlotKind, Trace};
use crate::backend::{Array, Captured, Device, Generator, Input, Kernel, Storage, store, warning};
use crate::error::Result;
use crate::tensor::{DType, Layout};
use std::collections::HashMap;
use std::rc::{Rc, Weak};

pub struct CapturedReplay {
    device: Device,
    streams: u64,
    /// The slots of arguments and results.
    copied: Vec<Slot>,
    state: Option<CaptureState>,
}

struct CaptureState {
    /// Declared first, so that it is dropped before the memory that it refers to.
    captured: Option<(Addresses, Box<dyn Captured>)>,
    /// The arena's, when these were taken from it. They are not held, so that it can give them up.
    generation: u64,
    scratch: Scratch,
    copies: HashMap<Slot, Weak<Storage>>,
    /// The keys of the random streams, and the live numbers.
    keys: Array,
    numbers: Array,
    /// Where the last call had its slots.
    seen: Option<Addresses>,
    /// Whether a capture has failed. It is tried again once the memory has been released.
    has_failed: bool,
}

type Addresses = Vec<(usize, usize)>;

impl CapturedReplay {
    /// `None` unless all the work is on one device that captures.
    pub fn new(trace: &Trace, graph: &Graph) -> Option<CapturedReplay> {
        let mut devices = graph.steps.iter().flat_map(|step| step.views()).map(|view| &graph.slots[view.slot].device);
        let device = devices.next().filter(|device| device.backend().can_capture())?;
        let arguments = trace.inputs.iter().filter(|input| input.tensor.is_none()).map(|input| &input.view);
        // A column of a large table spans all of it, which would cost more to copy than a capture saves.
        let is_sparse = |view: &super::trace::View| {
            matches!(graph.slots[view.slot].kind, SlotKind::Argument)
                && graph.slots[view.slot].length > 8 * view.layout.size() + (1 << 16)
        };
        let needs_host = graph.steps.iter().any(|step| matches!(step.kernel, Kernel::Host(_)));
        if needs_host || devices.any(|other| other != device) || arguments.clone().any(is_sparse) {
            return None;
        }
        let copied = arguments.chain(trace.results.iter().map(|result| &result.view)).map(|view| view.slot).collect();
        Some(CapturedReplay { device: device.clone(), streams: trace.streams, copied, state: None })
    }

    pub fn release_memory(&mut self) {
        self.state = None;
    }

    fn begin(&self, plan: &Plan, arena: &mut Arena, numbers: usize) -> Result<CaptureState> {
        let copied = plan.per_call.iter().map(|per_call| per_call.slot).filter(|slot| self.copied.contains(slot));
        let temporaries = plan.assignment.buffers.iter().map(|(_, bytes)| *bytes);
        let sizes: Vec<_> = temporaries.chain(copied.clone().map(|slot| plan.graph.slots[slot].bytes())).collect();
        let buffers = arena.reserve(&self.device, &sizes)?;
        let (temporaries, copies) = buffers.split_at(plan.assignment.buffers.len());
        Ok(CaptureState {
            captured: None,
            generation: arena.generation(),
            scratch: Scratch::over(temporaries),
            copies: copied.zip(copies.iter().map(Rc::downgrade)).collect(),
            keys: Array::empty(&[self.streams as usize, 2], DType::I32, &self.device)?,
            numbers: Array::empty(&[numbers], DType::F64, &self.device)?,
            seen: None,
            has_failed: false,
        })
    }

    pub fn run(
        &mut self,
        plan: &mut Plan,
        arena: &mut Arena,
        locations: &mut [Option<Location>],
        numbers: &[f64],
        generator: Generator,
    ) -> std::result::Result<(), Failure> {
        self.state.take_if(|state| state.generation != arena.generation());
        let state = match self.state.take() {
            Some(state) => state,
            None => self.begin(plan, arena, numbers.len())?,
        };
        let (state, mut inner) = (self.state.insert(state), locations.to_vec());
        let mut gradients_by_size = HashMap::new();
        for per_call in &plan.per_call {
            let storage = match state.copies.get(&per_call.slot) {
                Some(copy) => copy.upgrade().expect("the arena holds it"),
                None if per_call.is_new => {
                    let bytes = plan.graph.slots[per_call.slot].bytes();
                    let nth = gradients_by_size.entry(bytes).and_modify(|nth| *nth += 1).or_default();
                    arena.gradient(&self.device, bytes, *nth)?
                }
                None => continue,
            };
            let own = inner[per_call.slot].insert((storage, 0));
            locations[per_call.slot].iter().try_for_each(|given| copy(plan, per_call.slot, given, own))?;
        }

        let address = |(storage, start): &Location| (storage.buffer().address, *start);
        let addresses: Addresses =
            plan.per_call.iter().flat_map(|per_call| &inner[per_call.slot]).map(address).collect();
        let is_steady = state.seen.replace(addresses.clone()).as_ref() == Some(&addresses);
        let is_stale = state.captured.as_ref().is_none_or(|(captured, _)| *captured != addresses);
        // A capture needs memory that a plain run does not. Any other error, the run below meets again.
        if is_steady
            && is_stale
            && !state.has_failed
            && let Err(error) = state.capture(plan, &inner, addresses.clone())
        {
            state.has_failed = true;
            warning::once("capture", || {
                format!("A compiled function could not be captured ({error}), so its kernels are launched one by one")
            });
        }
        match state.captured.as_ref().filter(|(captured, _)| *captured == addresses) {
            Some((_, captured)) => {
                let keys: Vec<_> = (0..self.streams).map(|number| generator.stream(number).0).collect();
                for (bytes, array) in
                    [(bytemuck::cast_slice(&keys), &state.keys), (bytemuck::cast_slice(numbers), &state.numbers)]
                {
                    if !bytes.is_empty() {
                        self.device.backend().upload(bytes, array.storage().buffer())?;
                    }
                }
                captured.launch()?;
            }
            None => plan.run(&inner, &state.scratch, &ReplayValues::Host { numbers, generator })?,
        }

        for per_call in &plan.per_call {
            let (slot, own) =
                (per_call.slot, inner[per_call.slot].as_ref().expect("each per-call slot has a location"));
            if !self.copied.contains(&slot) {
                locations[slot] = Some(own.clone());
            } else if per_call.is_new {
                copy(plan, slot, own, locations[slot].insert((plan.new_storage(slot)?, 0)))?;
            } else if per_call.is_written {
                locations[slot].iter().try_for_each(|given| copy(plan, slot, own, given))?;
            }
        }
        Ok(())
    }
}

impl CaptureState {
    fn capture(&mut self, plan: &mut Plan, locations: &[Option<Location>], addresses: Addresses) -> Result<()> {
        self.captured = None;
        let number = |index| self.numbers.view(self.numbers.layout().select(0, index));
        let numbers: Vec<_> = (0..self.numbers.size()).map(number).collect();
        let mut work = || {
            plan.run(locations, &self.scratch, &ReplayValues::Device { numbers: &numbers })
                .map_err(|failure| failure.error)
        };
        self.captured = Some((addresses, self.keys.device().backend().capture(&self.keys, &mut work)?));
        Ok(())
    }
}

fn copy(plan: &Plan, slot: Slot, from: &Location, to: &Location) -> Result<()> {
    let info = &plan.graph.slots[slot];
    let [from, to] = [from, to].map(|(storage, offset)| {
        Array::over(storage.clone(), Layout { offset: *offset, ..Layout::contiguous(&[info.length]) }, info.dtype)
    });
    store(Input::Array(&from), &to)
}
