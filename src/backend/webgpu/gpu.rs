//! One thread's WebGPU device, and the dispatches that wait to be submitted.

use super::budget::Budget;
use super::discovery::Choice;
use super::memory::Memory;
use super::pipelines::{Pipeline, Pipelines};
use super::receipt;
use super::spec::ShaderSpec;
use crate::backend::Output;
use crate::backend::trial::{Path, Trials};
use crate::error::Result;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use wgpu::{BindGroup, BufferUsages, ComputePipeline};

/// A submission costs as much as several dispatches, but the GPU idles until it gets one.
const DISPATCHES_AT_ONCE: usize = 48;
/// The host waits rather than run further ahead than this many submissions.
const MOST_IN_FLIGHT: usize = 16;
/// The parameters of all the dispatches of a submission share one buffer, of which each sees a window.
const PARAMETER_BYTES: usize = 2 << 20;
pub const WINDOW_BYTES: usize = 4096;

/// The buffers that a dispatch binds, by their addresses.
pub type BoundBuffers = SmallVec<[usize; 8]>;

pub struct Gpu {
    pub choice: &'static Choice,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub memory: Memory,
    pub parameters: wgpu::Buffer,
    pub pipelines: Pipelines,
    pub trials: Trials,
    pending: RefCell<PendingDispatches>,
    in_flight: RefCell<VecDeque<wgpu::SubmissionIndex>>,
    is_holding: Cell<bool>,
    pub failure: Failure,
    pub submissions: Cell<u64>,
    /// While this is a set, dispatches only add their shaders to it.
    #[cfg(test)]
    pub rehearsed: RefCell<Option<rustc_hash::FxHashSet<ShaderSpec>>>,
}

/// Why no more work can be done. After an error, some dispatches have not run, and it is unknown which.
#[derive(Clone)]
pub struct Failure(Arc<OnceLock<String>>);

impl Failure {
    pub fn set(&self, failure: &str) {
        _ = self.0.set(failure.into());
    }

    pub fn check(&self) -> Result<()> {
        let Some(failure) = self.0.get() else { return Ok(()) };
        bail!(
            "the WebGPU device {}. Its tensors are gone: start again, from a checkpoint if there is one",
            failure.trim()
        )
    }
}

#[derive(Default)]
struct PendingDispatches {
    /// Each with its parameters' offset, and its grid.
    dispatches: Vec<(ComputePipeline, BindGroup, u32, [u32; 2])>,
    words: Vec<u32>,
    work: usize,
}

impl Gpu {
    pub fn open(choice: &'static Choice) -> Result<Gpu> {
        let (required_features, required_limits) = (choice.features, choice.limits.clone());
        let mut request = wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        if required_features.contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
            // SAFETY: one shader of our own uses them, inside its workgroup's memory, and only after a trial.
            request.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let (device, queue) = pollster::block_on(choice.adapter.request_device(&request))
            .map_err(|error| invalid!("the WebGPU adapter {} could not be opened: {error}", choice.info.name))?;
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(format!("has failed: {error}"))));
        device.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(format!("was lost: {reason:?} {message}"))
        });
        Ok(Gpu {
            choice,
            memory: Memory::new(&device, Budget::new(choice)?),
            parameters: super::memory::create(&device, PARAMETER_BYTES, BufferUsages::UNIFORM),
            device,
            queue,
            pending: RefCell::default(),
            in_flight: RefCell::default(),
            is_holding: Cell::new(false),
            pipelines: Pipelines::default(),
            trials: Trials::default(),
            failure: Failure(failure),
            submissions: Cell::new(0),
            #[cfg(test)]
            rehearsed: RefCell::default(),
        })
    }

    pub fn check(&self) -> Result<()> {
        self.failure.check()
    }

    /// Runs `fast` if it agrees with `plain` on `outputs` at its first use. `name` says which variant it is.
    pub fn run_checked(&self, name: &str, outputs: &[Output], fast: Path, plain: Path) -> Result<()> {
        #[cfg(test)]
        if self.rehearsed.borrow().is_some() {
            return fast().and_then(|()| plain());
        }
        self.trials.run(name, outputs, fast, plain)
    }

    /// Submits what waits, unless another dispatch of so much work can join it.
    pub fn make_room(&self, work: usize) -> Result<()> {
        let mut pending = self.pending.borrow_mut();
        // The receipt needs a window too.
        let is_full = 4 * pending.words.len() + 2 * WINDOW_BYTES > PARAMETER_BYTES;
        if is_full || (pending.work > 0 && pending.work.saturating_add(work) > self.choice.most_work) {
            drop(pending);
            self.submit(|_| {})?;
            pending = self.pending.borrow_mut();
        }
        pending.work += work;
        Ok(())
    }

    /// Adds a dispatch to those that wait. It never submits them.
    pub fn enqueue(&self, spec: &ShaderSpec, buffers: &BoundBuffers, words: &[u32], grid: [u32; 2]) -> Result<()> {
        self.check()?;
        #[cfg(test)]
        if let Some(shaders) = self.rehearsed.borrow_mut().as_mut() {
            shaders.insert(spec.clone());
            return Ok(());
        }
        let Pipeline { compiled, layout, written } = self.pipeline(spec)?;
        let bind_group = self.bind_group(&layout, written, buffers);
        self.memory.note_use(buffers, self.submissions.get());
        let mut pending = self.pending.borrow_mut();
        let start = pending.words.len();
        pending.dispatches.push((compiled, bind_group, 4 * start as u32, grid));
        pending.words.extend_from_slice(words);
        let alignment = self.choice.limits.min_uniform_buffer_offset_alignment as usize / 4;
        pending.words.resize((start + words.len()).next_multiple_of(alignment), 0);
        Ok(())
    }

    pub fn submit_if_due(&self) -> Result<()> {
        let is_due = !self.is_holding.get() && self.pending.borrow().dispatches.len() >= DISPATCHES_AT_ONCE;
        if is_due { self.submit(|_| {}) } else { Ok(()) }
    }

    pub fn in_one_submission(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let was_holding = self.is_holding.replace(true);
        let outcome = work();
        self.is_holding.set(was_holding);
        outcome.and(self.submit_if_due())
    }

    /// Submits the dispatches that wait, and then what `finish` encodes.
    pub fn submit(&self, finish: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        self.submit_without_waiting(finish)?;
        let mut in_flight = self.in_flight.borrow_mut();
        if in_flight.len() > MOST_IN_FLIGHT { self.wait_for(in_flight.pop_front()) } else { Ok(()) }
    }

    pub fn submit_without_waiting(&self, finish: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        receipt::enqueue(self)?;
        self.submissions.set(self.submissions.get() + 1);
        let PendingDispatches { dispatches, words, .. } = self.pending.take();
        let mut encoder = self.device.create_command_encoder(&Default::default());
        {
            self.queue.write_buffer(&self.parameters, 0, bytemuck::cast_slice(&words));
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, bind_group, offset, [width, height]) in &dispatches {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, bind_group, &[*offset]);
                pass.dispatch_workgroups(*width, *height, 1);
            }
        }
        finish(&mut encoder);
        let mut in_flight = self.in_flight.borrow_mut();
        // Waiting for a submission waits for those before it too.
        if in_flight.len() > MOST_IN_FLIGHT {
            in_flight.pop_front();
        }
        in_flight.extend(self.queue.submit([encoder.finish()]));
        self.check()
    }

    /// Waits for one submission, or for all.
    pub fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let outcome = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        self.check()?;
        outcome.map(drop).map_err(|error| invalid!("waiting for the WebGPU device failed: {error}"))
    }
}
