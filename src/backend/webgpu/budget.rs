//! Keeps buffers within the memory that the system offers. Past that, Metal and Windows page instead of refusing.
//!
//! wgpu has thresholds for this, but not on Metal. They also apply to its own staging buffers, and it gives the
//! device up when one of those is refused. So we ask the drivers for the same figures, and refuse only tensors.

use super::discovery::{Choice, setting};
use crate::error::Result;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Takes the place of the system's figure.
const MEMORY_SETTING: &str = "WEFT_WEBGPU_MEMORY_MIB";
/// The figure moves as other programs come and go, so it is asked for again after this much growth.
const GROWTH_BYTES: usize = 64 << 20;

/// By all threads' devices.
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Budget {
    choice: &'static Choice,
    fixed: Option<usize>,
    limit: Cell<usize>,
    ask_above: Cell<usize>,
    own_bytes: Cell<usize>,
    /// Freed since the GPU was last idle, and so perhaps still in its memory.
    lingering_bytes: Cell<usize>,
}

impl Budget {
    pub fn new(choice: &'static Choice) -> Result<Budget> {
        let parse = |text: String| {
            let bytes = text.parse::<usize>().ok().and_then(|mib| mib.checked_mul(1 << 20)).filter(|&bytes| bytes > 0);
            bytes.ok_or_else(|| invalid!("{MEMORY_SETTING} must be a whole number of MiB above 0, got '{text}'"))
        };
        let [limit, ask_above, own_bytes, lingering_bytes] = Default::default();
        let fixed = setting(MEMORY_SETTING).map(parse).transpose()?;
        Ok(Budget { choice, fixed, limit, ask_above, own_bytes, lingering_bytes })
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        let wanted = HELD_BYTES.load(Ordering::Relaxed) + bytes;
        if wanted > self.ask_above.get() {
            // A software adapter's memory is the host's, which the pool watches.
            let offered = || offered_bytes(self.choice).filter(|_| !self.choice.is_software());
            // The rest is for staging, shaders, and the gaps in wgpu's blocks.
            let limit = self.fixed.or_else(|| offered().map(|bytes| bytes - bytes / 16)).unwrap_or(usize::MAX);
            self.limit.set(limit);
            self.ask_above.set(limit.min(wanted + GROWTH_BYTES));
        }
        wanted <= self.limit.get()
    }

    pub fn is_exceeded_until_idle(&self, bytes: usize) -> bool {
        HELD_BYTES.load(Ordering::Relaxed) + self.lingering_bytes.get() + bytes > self.limit.get()
    }

    pub fn take(&self, bytes: usize) {
        HELD_BYTES.fetch_add(bytes, Ordering::Relaxed);
        self.own_bytes.set(self.own_bytes.get() + bytes);
    }

    pub fn give_back(&self, bytes: usize) {
        HELD_BYTES.fetch_sub(bytes, Ordering::Relaxed);
        self.own_bytes.set(self.own_bytes.get() - bytes);
        self.lingering_bytes.set(self.lingering_bytes.get() + bytes);
    }

    pub fn note_idle(&self) {
        self.lingering_bytes.set(0);
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.give_back(self.own_bytes.get());
    }
}

/// How much this process can hold on the adapter without paging, if the driver says.
pub fn offered_bytes(choice: &Choice) -> Option<usize> {
    let bytes = match choice.info.backend {
        #[cfg(target_vendor = "apple")]
        wgpu::Backend::Metal => offered_by_metal(choice),
        #[cfg(windows)]
        wgpu::Backend::Dx12 => offered_by_directx(choice),
        #[cfg(any(windows, target_os = "linux"))]
        wgpu::Backend::Vulkan => offered_by_vulkan(choice),
        _ => None,
    };
    bytes.filter(|&bytes| bytes > 0).map(|bytes| bytes as usize)
}

#[cfg(target_vendor = "apple")]
fn offered_by_metal(choice: &Choice) -> Option<u64> {
    use objc2_metal::MTLDevice;
    // SAFETY: the handle is only asked a question, and is not destroyed.
    let adapter = unsafe { choice.adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    Some(adapter.raw_device().recommendedMaxWorkingSetSize())
}

#[cfg(windows)]
fn offered_by_directx(choice: &Choice) -> Option<u64> {
    // SAFETY: the handle is only asked a question, and is not destroyed.
    let adapter = unsafe { choice.adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    // The default group of segments is the GPU's own.
    Some(adapter.raw_adapter().query_video_memory_info(Default::default()).ok()?.Budget)
}

#[cfg(any(windows, target_os = "linux"))]
fn offered_by_vulkan(choice: &Choice) -> Option<u64> {
    use ash::vk;
    // SAFETY: the handle is only asked questions, and is not destroyed.
    let adapter = unsafe { choice.adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, capabilities) = (adapter.shared_instance(), adapter.physical_device_capabilities());
    let version = instance.instance_api_version().min(capabilities.properties().api_version);
    if version < vk::API_VERSION_1_1 || !capabilities.supports_extension(ash::ext::memory_budget::NAME) {
        return None;
    }
    let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
    // SAFETY: the device belongs to the instance, and both have the function and the extension.
    unsafe {
        instance.raw_instance().get_physical_device_memory_properties2(adapter.raw_physical_device(), &mut properties);
    }
    let memory = properties.memory_properties;
    let heaps = memory.memory_heaps_as_slice().iter().zip(budgets.heap_budget);
    if choice.info.device_type != wgpu::DeviceType::DiscreteGpu {
        // Its heaps are all the host's memory, and the one that it calls its own may be tiny.
        return Some(heaps.map(|(_, budget)| budget).sum());
    }
    heaps.filter(|(heap, _)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)).map(|(_, budget)| budget).max()
}
