//! The copies of the package on one thread. Jest loads one for each test file, and a dev server one at each reload.
//!
//! They share this addon, and so its store, its pools and its thread-local settings. One copy is current, and the
//! settings of the others are parked here. lib/core/native.ts makes its copy current before each call.

use super::host::{Host, SharedNumber};
use super::mailbox;
use crate::autograd::mode::{self, Mode};
use crate::backend::{Device, Generator, Settings};
use crate::error::Result;
use napi::sys::napi_value;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

/// What each copy has of its own.
struct Context {
    host: Host,
    mailbox: *mut [f64],
    devices: Vec<Device>,
    default_device: Device,
    mode: Mode,
    generator: Generator,
    settings: Settings,
}

thread_local! {
    /// Copies are numbered from 1.
    static CURRENT: Cell<u32> = const { Cell::new(0) };
    static LOADED: Cell<u32> = const { Cell::new(0) };
    static PARKED: RefCell<BTreeMap<u32, Context>> = const { RefCell::new(BTreeMap::new()) };
    /// A `Uint32Array` that shows [`CURRENT`] to every copy, so that checking it needs no native call.
    static SHOWN_CURRENT: RefCell<Option<SharedNumber>> = const { RefCell::new(None) };
    static BUILT_IN_DEVICES: usize = Device::all().len();
}

impl Context {
    /// Puts this in force, and returns what was.
    fn swap(self) -> Option<Context> {
        let (default_device, settings) = (Device::current(), Settings::current());
        self.default_device.make_current();
        self.settings.make_current();
        Some(Context {
            mailbox: mailbox::replace(self.mailbox),
            devices: Device::replace_all(self.devices),
            mode: mode::change(|mode| *mode = self.mode),
            generator: self.generator.make_current(),
            default_device,
            settings,
            host: self.host.make_current()?,
        })
    }
}

pub fn current() -> u32 {
    CURRENT.get()
}

/// The devices with lower numbers than this are built in, and shared by all copies.
pub fn built_in_devices() -> usize {
    BUILT_IN_DEVICES.with(|count| *count)
}

/// Adds a copy with the settings of a new thread, and makes it current. Returns its number, and the array
/// that shows the current copy's.
pub fn add(host: Host) -> Result<(u32, napi_value)> {
    let shown = SHOWN_CURRENT.take().map_or_else(|| host.shared_number(), Ok)?;
    let array = host.array_of(&shown);
    SHOWN_CURRENT.set(Some(shown));
    let context = Context {
        host,
        mailbox: mailbox::NONE,
        devices: Device::all()[..built_in_devices()].to_vec(),
        default_device: Device::cpu(),
        mode: Mode { grad_enabled: true, detect_anomaly: false, autocast: None, ..mode::get() },
        generator: Generator::unseeded(),
        settings: Settings::default(),
    };
    let number = LOADED.replace(LOADED.get() + 1) + 1;
    PARKED.with_borrow_mut(|parked| parked.insert(number, context));
    enter(number);
    Ok((number, array?))
}

/// Makes a copy current, unless it is already.
pub fn enter(number: u32) {
    let Some(context) = PARKED.with_borrow_mut(|parked| parked.remove(&number)) else { return };
    let previous = CURRENT.replace(number);
    if let Some(context) = context.swap() {
        PARKED.with_borrow_mut(|parked| parked.insert(previous, context));
    }
    SHOWN_CURRENT.with_borrow(|shown| shown.iter().for_each(|shown| shown.set(number)));
}

/// The host whose requests a copy serves, unless that copy has been swept.
pub fn host_of(number: u32) -> Option<Host> {
    let host = Host::current().ok()?;
    if number == current() {
        return Some(host);
    }
    PARKED.with_borrow(|parked| parked.get(&number).map(|context| host.served_by(context.host)))
}

/// Drops the parked copies that `is_dead` picks.
pub fn sweep(is_dead: impl Fn(Host) -> bool) {
    let dead: Vec<_> = PARKED.with_borrow_mut(|parked| {
        let numbers: Vec<u32> = parked.iter().filter(|(_, context)| is_dead(context.host)).map(|(n, _)| *n).collect();
        numbers.iter().filter_map(|number| parked.remove(number)).collect()
    });
    dead.into_iter().for_each(|context| context.host.forget_server());
}

/// Lets go of every copy, when the thread ends.
pub fn clear(host: Host) {
    sweep(|_| true);
    SHOWN_CURRENT.take().into_iter().for_each(|shown| host.forget_number(shown));
    host.disconnect();
}
