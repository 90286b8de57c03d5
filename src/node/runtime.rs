//! The exports that set up an environment, and read or change its settings.

use super::host::{Detail, Host};
use super::protocol::Request;
use super::{backends, collector, copies, guarded, mailbox, store};
use crate::autograd::mode;
use crate::backend::{self, Device, Settings, builtin, cpu, recording};
use crate::ops::argument::{Value, parse};
use crate::tensor::DType;
use napi::sys::napi_value;
use napi::{Env, JsValue, Unknown};
use napi_derive::napi;
use std::sync::{Mutex, PoisonError};

static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

/// Where the latest panic happened.
pub fn last_panic() -> String {
    LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Connects a copy of the package to this thread's store. `server` collects garbage and calls users' functions, and the
/// caller keeps it alive. Returns the copy's number, and an array that shows the current copy's.
#[napi(ts_return_type = "[number, Uint32Array]")]
pub fn connect(env: Env, server: Unknown, host_memory: f64) -> napi::Result<(u32, napi_value)> {
    // Windows unloads an addon when the last worker that uses it ends, while the CPU's threads still run its code.
    napi::bindgen_prelude::retain_current_module_for_unload_safety();
    // A panic reaches the user as an Error, so nothing is printed.
    std::panic::set_hook(Box::new(|panic| {
        *LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner) =
            panic.location().map(ToString::to_string).unwrap_or_default();
    }));
    let connection = guarded("import", || {
        refuse_in_recording()?;
        copies::add(Host::new(env.raw(), server.raw())?)
    })?;
    backend::set_reclaimer(collector::reclaim);
    backend::warning::set_listener(|message| {
        _ = Host::current().and_then(|host| host.request(Request::Warn, &[Detail::Text(message)]));
    });
    for device in Device::all() {
        if device.backend().is_software() {
            device.set_capacity(host_memory as usize);
        }
        collector::start(&device);
    }
    // Hooks run newest first, so the last copy's does the work while every copy's environment still stands.
    let disconnect = |()| {
        if let Ok(host) = Host::current() {
            super::compile::sweep(host, |_, _| true);
            super::reads::abandon_all();
            store::with(|store| store.clear(host));
            Device::all().iter().for_each(Device::empty_cache);
            copies::clear(host);
        }
    };
    env.add_env_cleanup_hook((), disconnect).map(|_| connection)
}

fn refuse_in_recording() -> crate::error::Result<()> {
    recording::refuse("use another loaded copy of Weft", "Import Weft once")
}

/// Makes a copy the current one.
#[napi]
pub fn enter(copy: u32) -> napi::Result<()> {
    refuse_in_recording().map_err(|error| napi::Error::from_reason(format!("compile: {error}")))?;
    copies::enter(copy);
    Ok(())
}

/// Uses a Float64Array as the mailbox. The caller keeps it alive.
#[napi]
pub fn attach_mailbox(cells: Unknown) -> napi::Result<()> {
    guarded("attachMailbox", || Host::current()?.memory_of(cells.raw()).map(mailbox::attach))
}

/// The numbers of the functions that the tape has let go of since the last call.
#[napi]
pub fn released_functions() -> Vec<u32> {
    mailbox::take_released()
}

/// A timer calls this every few seconds, on behalf of all copies.
#[napi]
pub fn tidy() -> napi::Result<()> {
    guarded("tidy", || collector::when_idle().and_then(|()| backends::free_queued()))
}

#[napi(object)]
pub struct MemoryStats {
    pub live_bytes: f64,
    pub peak_bytes: f64,
    pub cached_bytes: f64,
    pub tensors: f64,
}

#[napi]
pub fn memory_stats() -> napi::Result<MemoryStats> {
    guarded("memoryStats", || {
        collector::before_report()?;
        let stats = Device::current().stats();
        Ok(MemoryStats {
            live_bytes: stats.live_bytes as f64,
            peak_bytes: stats.peak_bytes as f64,
            cached_bytes: stats.cached_bytes as f64,
            tensors: store::with(|store| store.tensor_count()) as f64,
        })
    })
}

#[napi]
pub fn is_grad_enabled() -> bool {
    mode::get().grad_enabled
}

/// Returns the previous setting.
#[napi]
pub fn swap_detect_anomaly(on: bool) -> bool {
    mode::change(|mode| mode.detect_anomaly = on).detect_anomaly
}

/// Takes a dtype's name, or null for off, and returns the previous setting.
#[napi]
pub fn swap_autocast(dtype: Option<String>) -> Option<&'static str> {
    let dtype = DType::ALL.into_iter().find(|known| Some(known.name()) == dtype.as_deref());
    mode::change(|mode| mode.autocast = dtype).autocast.map(DType::name)
}

/// The devices' names, in the order of their numbers.
#[napi]
pub fn device_names() -> Vec<String> {
    Device::names()
}

#[napi]
pub fn best_device() -> String {
    Device::best().to_string()
}

#[napi]
pub fn cpu_kernels_run() -> f64 {
    cpu::kernels_run() as f64
}

#[napi]
pub fn default_device() -> u32 {
    Device::current().number() as u32
}

/// `name` says who asked, for the error message.
#[napi]
pub fn set_default_device(name: String, device: String) -> napi::Result<()> {
    guarded(&name, || parse(Some(&Value::Text(device)), "device").map(|device: Device| device.make_current()))
}

#[napi]
pub fn synchronize() -> napi::Result<()> {
    guarded("synchronize", || Device::all().iter().try_for_each(|device| device.backend().synchronize()))
}

#[napi(object)]
pub struct GpuSettings {
    pub allow_tf32: bool,
    pub deterministic: bool,
}

#[napi]
pub fn gpu_settings() -> GpuSettings {
    let Settings { allow_tf32, deterministic } = Settings::current();
    GpuSettings { allow_tf32, deterministic }
}

#[napi]
pub fn set_gpu_settings(settings: GpuSettings) {
    Settings { allow_tf32: settings.allow_tf32, deterministic: settings.deterministic }.make_current();
}

/// Why there is no such device, if its name is of a built-in kind.
#[napi]
pub fn device_absence(name: String) -> Option<String> {
    builtin::absence(&name)
}

#[napi(object)]
pub struct Finding {
    pub subject: String,
    pub is_fine: bool,
    pub detail: String,
}

/// What `weft doctor` reports about this machine.
#[napi]
pub fn findings() -> Vec<Finding> {
    let describe = |backend::Finding { subject, outcome }| Finding {
        subject,
        is_fine: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|problem| problem.to_string()),
    };
    builtin::findings().into_iter().map(describe).collect()
}

#[napi]
pub fn thread_count() -> u32 {
    cpu::threads::count() as u32
}

#[napi]
pub fn set_thread_count(threads: u32) {
    cpu::threads::set_count(threads as usize);
}

#[napi]
pub fn force_simd(level: String) -> napi::Result<()> {
    guarded("WEFT_SIMD", || cpu::simd::force(&level))
}
