//! Which adapter to use, what to ask of it, and if there is none, why.

use super::WebGpu;
use crate::backend::{Backend, Finding};
use crate::error::Result;
use std::sync::LazyLock;
use wgpu::{Adapter, AdapterInfo, DeviceType, Features, Limits};

/// The number of an adapter in `weft doctor`'s list, or a part of its line there.
const ADAPTER_SETTING: &str = "WEFT_WEBGPU_ADAPTER";
/// Holds the adapter to what WebGPU promises everywhere.
const BASELINE_SETTING: &str = "WEFT_WEBGPU_BASELINE";

const USEFUL: [(Features, &str); 5] = [
    (Features::SHADER_F16, "f16"),
    (Features::SHADER_INT64, "int64"),
    (Features::SHADER_F64, "f64"),
    (Features::SUBGROUP, "subgroups"),
    (Features::SHADER_FLOAT32_ATOMIC, "float atomics"),
];

pub struct Choice {
    pub adapter: Adapter,
    pub info: AdapterInfo,
    pub features: Features,
    pub limits: Limits,
}

/// The most capable first.
static ADAPTERS: LazyLock<Vec<Choice>> = LazyLock::new(|| {
    let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
    settings.flags = wgpu::InstanceFlags::empty();
    let adapters = pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(wgpu::Backends::PRIMARY));
    let mut choices: Vec<_> = adapters.into_iter().map(Choice::new).collect();
    choices.sort_by_key(|choice| (choice.is_software(), choice.info.device_type != DeviceType::DiscreteGpu));
    choices
});

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Choice {
    fn new(adapter: Adapter) -> Choice {
        let info = adapter.get_info();
        if setting(BASELINE_SETTING).is_some_and(|value| value != "0") {
            return Choice { adapter, info, features: Features::empty(), limits: Limits::default() };
        }
        let mut features =
            adapter.features() & USEFUL.iter().fold(Features::empty(), |all, (feature, _)| all | *feature);
        // A float64's bits are read as an int64, and only Vulkan can round one to a whole number.
        if !features.contains(Features::SHADER_INT64) || info.backend != wgpu::Backend::Vulkan {
            features.remove(Features::SHADER_F64);
        }
        Choice { limits: adapter.limits(), adapter, info, features }
    }

    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    /// One of the pool's sizes, and under 2 GiB so that shaders can count elements in 32 bits.
    pub fn largest_buffer(&self) -> usize {
        let limit = self.limits.max_storage_buffer_binding_size.min(self.limits.max_buffer_size).min(i32::MAX as u64);
        (limit - limit % (1 << (limit.ilog2() - 3))) as usize
    }

    /// One binding is kept for faults.
    pub fn most_arrays(&self) -> usize {
        self.limits.max_storage_buffers_per_shader_stage as usize - 1
    }

    fn title(&self) -> String {
        format!("{} on {:?}", self.info.name, self.info.backend)
    }

    fn describe(&self) -> String {
        let used = USEFUL.iter().filter(|(feature, _)| self.features.contains(*feature));
        let features: String = used.map(|(_, name)| format!(", {name}")).collect();
        let kind = if self.is_software() { ", software" } else { "" };
        format!("{}{kind}, tensors up to {} MiB{features}", self.title(), self.largest_buffer() >> 20)
    }
}

pub(super) fn chosen() -> Result<&'static Choice> {
    ensure!(
        !ADAPTERS.is_empty(),
        "WebGPU finds no adapter. It needs a driver for Vulkan, Metal or DirectX 12: \
         on Debian, install libvulkan1 and your GPU's Vulkan driver"
    );
    let Some(asked) = setting(ADAPTER_SETTING) else { return Ok(&ADAPTERS[0]) };
    let found = match asked.parse::<usize>() {
        Ok(number) if number < ADAPTERS.len() => ADAPTERS.get(number),
        Ok(..100) => None,
        _ => ADAPTERS.iter().find(|choice| choice.title().to_lowercase().contains(&asked.to_lowercase())),
    };
    found.ok_or_else(|| {
        let all: Vec<_> = ADAPTERS.iter().enumerate().map(|(i, choice)| format!("{i}: {}", choice.title())).collect();
        invalid!(
            "{ADAPTER_SETTING} must give an adapter's number or part of its name ({}), got '{asked}'",
            all.join("; ")
        )
    })
}

pub fn devices() -> Vec<(String, Box<dyn Backend>)> {
    chosen().into_iter().map(|choice| ("webgpu".into(), Box::new(WebGpu::new(choice)) as Box<dyn Backend>)).collect()
}

/// Why there is no WebGPU device of some index, or why it is not the default.
pub fn absence(index: usize) -> String {
    match chosen() {
        Err(problem) => problem.to_string(),
        Ok(_) if index > 0 => format!("there is one WebGPU device. Choose its adapter with {ADAPTER_SETTING}"),
        Ok(choice) => format!("the WebGPU adapter {} is software, and serves only when asked for", choice.info.name),
    }
}

pub fn findings() -> Vec<Finding> {
    let listed =
        ADAPTERS.iter().enumerate().map(|(i, choice)| Finding::new(&format!("Adapter {i}"), Ok(choice.describe())));
    listed.chain([Finding::new("webgpu", chosen().map(Choice::title))]).collect()
}
