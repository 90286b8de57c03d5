//! The memory that captured kernels use for their own steps, such as a product's padded copies.
//!
//! A GPU runs one graph at a time, and nothing in scratch outlasts the kernel that borrowed it. So all graphs share it.

use super::Gpu;
use crate::backend::{Buffer, Device};
use crate::error::Result;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::{Rc, Weak};

/// One of the pool's buffers, which goes back to it when the last graph that uses it is gone.
pub struct Scratch {
    buffer: Buffer,
    device: Device,
}

impl Scratch {
    /// Takes over every buffer in the device's cache.
    pub fn take_cached(device: &Device) -> Vec<Rc<Scratch>> {
        device.take_cached().into_iter().map(|buffer| Rc::new(Scratch { buffer, device: device.clone() })).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.device.release(self.buffer);
    }
}

#[derive(Default)]
struct Shared(RefCell<Vec<Weak<Scratch>>>);

/// Exchanges each of `own` for another graph's buffer that is large enough, and offers the rest to later graphs.
/// If any was exchanged, it gives the part of each buffer that the graph needs.
pub fn share(gpu: &Gpu, own: &mut [Rc<Scratch>]) -> Result<Option<Vec<Buffer>>> {
    let shared = gpu.state(|| Ok(Shared::default()))?;
    let mut offered = shared.0.borrow_mut();
    offered.retain(|scratch| scratch.strong_count() > 0);
    let mut others: Vec<_> = offered.iter().filter_map(Weak::upgrade).collect();
    // The largest are preferred, so that small ones fall out of use.
    others.sort_by_key(|scratch| scratch.buffer.bytes);
    own.sort_by_key(|scratch| Reverse(scratch.buffer.bytes));
    let (count, mut parts) = (others.len(), Vec::new());
    for scratch in own {
        let bytes = scratch.buffer.bytes;
        match others.pop_if(|other| other.buffer.bytes >= bytes) {
            Some(other) => *scratch = other,
            None => offered.push(Rc::downgrade(scratch)),
        }
        parts.push(Buffer { bytes, ..scratch.buffer });
    }
    Ok((others.len() < count).then_some(parts))
}
