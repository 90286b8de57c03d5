//! Which adapter to use, what to ask of it, and if there is none, why.

use super::WebGpu;
use super::budget::offered_bytes;
use crate::backend::{Backend, Finding};
use crate::error::Result;
use crate::tensor::DType;
use std::sync::LazyLock;
use wgpu::{Adapter, AdapterInfo, DeviceType, Features, Limits};

/// The number of an adapter in `weft doctor`'s list, or a part of its line there.
const ADAPTER_SETTING: &str = "WEFT_WEBGPU_ADAPTER";
/// Holds the adapter to what WebGPU promises everywhere.
const BASELINE_SETTING: &str = "WEFT_WEBGPU_BASELINE";
/// The file of DirectX 12's shader compiler, if Windows would not find it by its name.
const DXC_SETTING: &str = "WEFT_DXC_PATH";

const USEFUL: [(Features, &str); 6] = [
    (Features::SHADER_F16, "f16"),
    (Features::SHADER_INT64, "int64"),
    (Features::SHADER_F64, "f64"),
    (Features::SUBGROUP, "subgroups"),
    (Features::SHADER_FLOAT32_ATOMIC, "float atomics"),
    (Features::EXPERIMENTAL_COOPERATIVE_MATRIX, "cooperative matrices"),
];

/// Cooperative matrices that are square and sum in float32.
#[derive(Clone, Copy, PartialEq)]
pub struct MatrixUnit {
    pub operands: DType,
    pub side: usize,
}

#[derive(Clone)]
pub struct Choice {
    pub adapter: Adapter,
    pub info: AdapterInfo,
    pub features: Features,
    pub limits: Limits,
    /// The largest first.
    pub matrix_units: Vec<MatrixUnit>,
    /// How much one submission may do, counted in multiply-adds. Windows resets a GPU that is busy with one for two
    /// seconds, and macOS ends one that holds up the display.
    pub most_work: usize,
}

/// The most capable first.
static ADAPTERS: LazyLock<Vec<Choice>> = LazyLock::new(|| {
    let mut settings = wgpu::InstanceDescriptor::new_without_display_handle();
    settings.flags = wgpu::InstanceFlags::empty();
    // Left to itself, wgpu would settle for FXC, which has no 16-bit types, int64 or subgroups, and is not maintained.
    settings.backend_options.dx12.shader_compiler = wgpu::Dx12Compiler::DynamicDxc { dxc_path: dxc_path() };
    let adapters = pollster::block_on(wgpu::Instance::new(settings).enumerate_adapters(wgpu::Backends::PRIMARY));
    let mut choices: Vec<_> = adapters.into_iter().map(Choice::new).collect();
    choices.sort_by_key(|choice| (choice.is_software(), choice.info.device_type != DeviceType::DiscreteGpu));
    choices
});

pub fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn dxc_path() -> String {
    setting(DXC_SETTING).unwrap_or_else(|| "dxcompiler.dll".into())
}

/// Windows always has a software adapter for DirectX 12, so with none at all it is the compiler that is missing.
fn check_directx() -> Result<()> {
    ensure!(
        !cfg!(windows) || ADAPTERS.iter().any(|choice| choice.info.backend == wgpu::Backend::Dx12),
        "DirectX 12 needs Microsoft's shader compiler, and {} could not be loaded. Take dxcompiler.dll, of version \
         1.8.2502 or later, from github.com/microsoft/DirectXShaderCompiler/releases, and put it on PATH or name \
         the file in {DXC_SETTING}. A GPU with a Vulkan driver needs none",
        dxc_path()
    );
    Ok(())
}

fn matrix_units(adapter: &Adapter, features: Features) -> Vec<MatrixUnit> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let usable = |unit: wgpu::CooperativeMatrixProperties| {
        let operands = match unit.ab_type {
            F32 => DType::F32,
            F16 if features.contains(Features::SHADER_F16) => DType::F16,
            _ => return None,
        };
        // shaders/cooperative.wgsl has room for these.
        let fits = unit.m_size == 8 || (unit.m_size == 16 && operands == DType::F16);
        let is_square = unit.n_size == unit.m_size && unit.k_size == unit.m_size;
        (fits && is_square && unit.cr_type == F32).then_some(MatrixUnit { operands, side: unit.m_size as usize })
    };
    let can_run = features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP)
        && adapter.limits().max_compute_workgroup_storage_size >= 32 << 10;
    let mut units: Vec<_> = adapter.cooperative_matrix_properties().into_iter().filter_map(usable).collect();
    units.retain(|_| can_run);
    units.sort_by_key(|unit| std::cmp::Reverse(unit.side));
    units
}

impl Choice {
    fn new(adapter: Adapter) -> Choice {
        let info = adapter.get_info();
        // About half a second, if a slow card or Apple GPU does 300 billion a second, and other built-in ones 40 billion.
        let is_fast = info.device_type == DeviceType::DiscreteGpu || info.name.starts_with("Apple");
        let most_work = if is_fast { 1 << 37 } else { 1 << 34 };
        if setting(BASELINE_SETTING).is_some_and(|value| value != "0") {
            let (features, limits) = (Features::empty(), Limits::default());
            return Choice { adapter, info, features, limits, matrix_units: Vec::new(), most_work };
        }
        let mut features =
            adapter.features() & USEFUL.iter().fold(Features::empty(), |all, (feature, _)| all | *feature);
        // A float64's bits are read as an int64, and only Vulkan can round one to a whole number.
        if !features.contains(Features::SHADER_INT64) || info.backend != wgpu::Backend::Vulkan {
            features.remove(Features::SHADER_F64);
        }
        let matrix_units = matrix_units(&adapter, features);
        if matrix_units.is_empty() {
            features.remove(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        }
        Choice { limits: adapter.limits(), adapter, info, features, matrix_units, most_work }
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
        let memory = offered_bytes(self).map_or(String::new(), |bytes| format!(", {} MiB of memory", bytes >> 20));
        format!("{}{kind}{memory}, tensors up to {} MiB{features}", self.title(), self.largest_buffer() >> 20)
    }
}

pub(super) fn chosen() -> Result<&'static Choice> {
    if ADAPTERS.is_empty() {
        check_directx().map_err(|problem| invalid!("WebGPU finds no adapter. {problem}"))?;
    }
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
    let directx = check_directx().err().map(|problem| Finding::new("DirectX 12", Err(problem)));
    listed.chain(directx).chain([Finding::new("webgpu", chosen().map(Choice::title))]).collect()
}
