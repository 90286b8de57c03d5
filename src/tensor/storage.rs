//! A buffer on a device, shared by every view of it. Dropping it returns the buffer to the device's pool.

use crate::backend::{Buffer, Device};
use crate::error::Result;
use std::cell::Cell;

pub struct Storage {
    buffer: Buffer,
    device: Device,
    version: Cell<u64>,
    superseded: Cell<bool>,
}

impl Storage {
    #[inline]
    pub fn new(device: &Device, bytes: usize) -> Result<Storage> {
        let buffer = device.allocate(bytes)?;
        Ok(Storage { buffer, device: device.clone(), version: Cell::new(0), superseded: Cell::new(false) })
    }

    pub fn buffer(&self) -> Buffer {
        self.buffer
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
        self.device.release(self.buffer);
    }
}
