//! Compiles shaders, and keeps them with their layouts and bind groups.

use super::codegen;
use super::gpu::{BoundBuffers, Gpu, WINDOW_BYTES};
use super::spec::ShaderSpec;
use crate::error::Result;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::num::NonZero;
use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, ComputePipeline};

const MOST_BIND_GROUPS: usize = 1 << 14;

#[derive(Default)]
pub struct Pipelines {
    by_spec: RefCell<FxHashMap<ShaderSpec, Pipeline>>,
    /// By a mask of the bindings that are written, and the buffers.
    pub bind_groups: RefCell<FxHashMap<(u64, BoundBuffers), BindGroup>>,
    layouts: RefCell<FxHashMap<(u64, usize), BindGroupLayout>>,
}

#[derive(Clone)]
pub struct Pipeline {
    pub compiled: ComputePipeline,
    pub layout: BindGroupLayout,
    pub written: u64,
}

impl Gpu {
    pub fn pipeline(&self, spec: &ShaderSpec) -> Result<Pipeline> {
        if let Some(known) = self.pipelines.by_spec.borrow().get(spec) {
            return Ok(known.clone());
        }
        let is_written = spec.bindings.iter().map(|(_, access)| access.writes());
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
        self.pipelines.by_spec.borrow_mut().insert(spec.clone(), pipeline.clone());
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
        self.pipelines.layouts.borrow_mut().entry((written, count)).or_insert_with(create).clone()
    }

    /// The pool hands out the same buffers step after step, so these are worth keeping.
    pub fn bind_group(&self, layout: &BindGroupLayout, written: u64, addresses: &BoundBuffers) -> BindGroup {
        let mut known = self.pipelines.bind_groups.borrow_mut();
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
