//! One thread's WebGPU device: its pipelines, and the dispatches that wait to be submitted.

use super::codegen;
use super::discovery::Choice;
use super::launch::{Access, ShaderSpec};
use super::memory::Memory;
use crate::error::Result;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};
use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, BufferUsages, ComputePipeline};

/// A submission costs as much as several dispatches, but the GPU idles until it gets one.
const DISPATCHES_AT_ONCE: usize = 48;
/// The host waits rather than run further ahead than this many submissions.
const MOST_IN_FLIGHT: usize = 16;
const MOST_BIND_GROUPS: usize = 1 << 14;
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
    parameters: wgpu::Buffer,
    pending: RefCell<PendingDispatches>,
    in_flight: RefCell<VecDeque<wgpu::SubmissionIndex>>,
    is_holding: Cell<bool>,
    pipelines: RefCell<FxHashMap<ShaderSpec, Pipeline>>,
    /// By a mask of the bindings that are written, and the buffers.
    pub bind_groups: RefCell<FxHashMap<(u64, BoundBuffers), BindGroup>>,
    layouts: RefCell<FxHashMap<(u64, usize), BindGroupLayout>>,
    pub failure: Failure,
    /// How many submissions have held dispatches.
    pub submissions: Cell<u64>,
}

/// Why no more work can be done. After an error, some dispatches have not run, and it is unknown which.
#[derive(Clone)]
pub struct Failure(Arc<OnceLock<String>>);

impl Failure {
    pub fn check(&self) -> Result<()> {
        let Some(failure) = self.0.get() else { return Ok(()) };
        bail!(
            "the WebGPU device {}. Its tensors are gone: start again, from a checkpoint if there is one",
            failure.trim()
        )
    }
}

#[derive(Clone)]
struct Pipeline {
    compiled: ComputePipeline,
    layout: BindGroupLayout,
    written: u64,
}

#[derive(Default)]
struct PendingDispatches {
    /// Each with its parameters' offset, and its grid.
    dispatches: Vec<(ComputePipeline, BindGroup, u32, [u32; 2])>,
    words: Vec<u32>,
}

impl Gpu {
    pub fn open(choice: &'static Choice) -> Result<Gpu> {
        let (required_features, required_limits) = (choice.features, choice.limits.clone());
        let request = wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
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
            memory: Memory::new(&device),
            parameters: super::memory::create(&device, PARAMETER_BYTES, BufferUsages::UNIFORM),
            device,
            queue,
            pending: RefCell::default(),
            in_flight: RefCell::default(),
            is_holding: Cell::new(false),
            pipelines: RefCell::default(),
            bind_groups: RefCell::default(),
            layouts: RefCell::default(),
            failure: Failure(failure),
            submissions: Cell::new(0),
        })
    }

    pub fn check(&self) -> Result<()> {
        self.failure.check()
    }

    pub fn dispatch(&self, spec: &ShaderSpec, buffers: &BoundBuffers, words: &[u32], grid: [u32; 2]) -> Result<()> {
        self.check()?;
        let Pipeline { compiled, layout, written } = self.pipeline(spec)?;
        if 4 * self.pending.borrow().words.len() + WINDOW_BYTES > PARAMETER_BYTES {
            self.submit(|_| {})?;
        }
        let bind_group = self.bind_group(&layout, written, buffers);
        self.memory.note_use(buffers, self.submissions.get());
        let mut pending = self.pending.borrow_mut();
        let start = pending.words.len();
        pending.dispatches.push((compiled, bind_group, 4 * start as u32, grid));
        pending.words.extend_from_slice(words);
        let alignment = self.choice.limits.min_uniform_buffer_offset_alignment as usize / 4;
        pending.words.resize((start + words.len()).next_multiple_of(alignment), 0);
        drop(pending);
        self.submit_if_due()
    }

    fn submit_if_due(&self) -> Result<()> {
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
        self.check()?;
        let PendingDispatches { dispatches, words } = self.pending.take();
        let mut encoder = self.device.create_command_encoder(&Default::default());
        if !dispatches.is_empty() {
            self.submissions.set(self.submissions.get() + 1);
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

    fn pipeline(&self, spec: &ShaderSpec) -> Result<Pipeline> {
        if let Some(known) = self.pipelines.borrow().get(spec) {
            return Ok(known.clone());
        }
        let is_written = spec.bindings.iter().map(|(_, access)| *access != Access::Read);
        let written = is_written.rfold(0, |mask, is_written| mask << 1 | u64::from(is_written));
        let layout = self.layout(written, spec.bindings.len());
        let source = wgpu::ShaderSource::Wgsl(codegen::shader(spec, self.choice)?.into());
        let scopes =
            [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation].map(|kind| self.device.push_error_scope(kind));
        // SAFETY: the shaders are our own. Their loops end, they divide by no 0, and they index only by layouts,
        // which lie inside their buffers, or by values that they have checked.
        let module = unsafe {
            let descriptor = wgpu::ShaderModuleDescriptor { label: Some(spec.entry), source };
            self.device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
        };
        let groups = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
        let compiled = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(spec.entry),
            layout: Some(&self.device.create_pipeline_layout(&groups)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        if let Some(error) = errors.first() {
            let details: String =
                pollster::block_on(module.get_compilation_info()).messages.into_iter().map(|one| one.message).collect();
            bail!("the WebGPU adapter {} could not compile a shader: {error}{details}", self.choice.info.name);
        }
        let pipeline = Pipeline { compiled, layout, written };
        self.pipelines.borrow_mut().insert(spec.clone(), pipeline.clone());
        Ok(pipeline)
    }

    /// Binding 0 is the parameters, and `count` storage buffers follow.
    fn layout(&self, written: u64, count: usize) -> BindGroupLayout {
        let entry = |binding: usize| {
            let ty = match binding.checked_sub(1) {
                None => BufferBindingType::Uniform,
                Some(index) => BufferBindingType::Storage { read_only: written >> index & 1 == 0 },
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None };
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        };
        let create = || {
            let entries: Vec<_> = (0..=count).map(entry).collect();
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        self.layouts.borrow_mut().entry((written, count)).or_insert_with(create).clone()
    }

    /// The pool hands out the same buffers step after step, so these are worth keeping.
    fn bind_group(&self, layout: &BindGroupLayout, written: u64, addresses: &BoundBuffers) -> BindGroup {
        let mut known = self.bind_groups.borrow_mut();
        if known.len() >= MOST_BIND_GROUPS {
            known.clear();
        }
        let create = || {
            let buffers: Vec<_> = addresses.iter().map(|&address| self.memory.buffer(address)).collect();
            let window =
                wgpu::BufferBinding { buffer: &self.parameters, offset: 0, size: NonZero::new(WINDOW_BYTES as u64) };
            let resources = [wgpu::BindingResource::Buffer(window)]
                .into_iter()
                .chain(buffers.iter().map(wgpu::Buffer::as_entire_binding));
            let entries: Vec<_> =
                resources.zip(0..).map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource }).collect();
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        };
        known.entry((written, addresses.clone())).or_insert_with(create).clone()
    }
}
