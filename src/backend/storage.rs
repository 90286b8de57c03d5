//! A buffer on a device, shared by every view of it. Dropping it returns the buffer to the device's pool.

use super::{Buffer, Device};
use crate::error::Result;
use std::cell::Cell;

pub struct Storage {
    buffer: Cell<Buffer>,
    device: Device,
    /// 0 for a placeholder.
    serial: u64,
    owns_buffer: Cell<bool>,
    exposed: Cell<bool>,
    version: Cell<u64>,
    superseded: Cell<bool>,
}

thread_local! {
    static NEXT_SERIAL: Cell<u64> = const { Cell::new(1) };
}

#[inline]
fn take_serial() -> u64 {
    NEXT_SERIAL.replace(NEXT_SERIAL.get() + 1)
}

impl Storage {
    #[inline]
    pub fn new(device: &Device, bytes: usize) -> Result<Storage> {
        let buffer = device.allocate(bytes)?;
        Ok(Storage::of(buffer, device, take_serial()))
    }

    /// A new storage that takes over its buffer. Only the kernel that fills the new one may read this one again.
    pub(crate) fn hand_over(&self) -> Storage {
        assert!(self.owns_buffer.replace(false));
        self.bump_version();
        Storage::of(self.buffer(), &self.device, take_serial())
    }

    #[inline]
    fn of(buffer: Buffer, device: &Device, serial: u64) -> Storage {
        let (buffer, version, flag) = (Cell::new(buffer), Cell::new(0), Cell::new(false));
        Storage {
            buffer,
            device: device.clone(),
            serial,
            owns_buffer: Cell::new(serial != 0),
            version,
            exposed: flag.clone(),
            superseded: flag,
        }
    }

    /// A storage with no memory of its own. A kernel may use it only while it points at a live one that is large enough.
    pub(crate) fn placeholder(device: &Device) -> Storage {
        Storage::of(Buffer { address: 0, bytes: 0 }, device, 0)
    }

    pub(crate) fn point_at(&self, other: &Storage) {
        assert!(self.serial == 0 && self.device == other.device);
        self.buffer.set(other.buffer());
    }

    #[inline]
    pub fn buffer(&self) -> Buffer {
        self.buffer.get()
    }

    /// Unique among this thread's storages, and larger for a later one.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn next_serial() -> u64 {
        NEXT_SERIAL.get()
    }

    /// Records that JS has held it, so that its reference count depends on the garbage collector.
    pub fn expose(&self) {
        self.exposed.set(true);
    }

    pub fn is_exposed(&self) -> bool {
        self.exposed.get()
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Counts in-place writes, so that backward can tell when a value it saved has changed.
    pub fn version(&self) -> u64 {
        self.version.get()
    }

    pub fn bump_version(&self) {
        self.version.set(self.version.get() + 1);
    }

    /// True once an in-place write that needed a gradient has moved the owner to a new storage.
    /// Views left on this one hold outdated values, so they must not be used.
    pub fn is_superseded(&self) -> bool {
        self.superseded.get()
    }

    pub fn supersede(&self) {
        self.superseded.set(true);
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if self.owns_buffer.get() {
            self.device.release(self.buffer());
        }
    }
}
