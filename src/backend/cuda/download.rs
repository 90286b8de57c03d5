//! Downloads that do not wait for the GPU. The stream copies to pinned memory, and an event tells when it has.

use super::Gpu;
use super::driver::check;
use super::gpu::FaultWords;
use super::staging::Pinned;
use crate::backend::{Download, Fault};
use crate::error::Result;
use cudarc::driver::sys;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

const FAULT_BYTES: usize = size_of::<FaultWords>();

/// Blocks by their size. Freeing one would wait for the GPU, so they are kept for as long as it is open.
/// One may come back while the stream still writes to it, since its next use is queued after that.
#[derive(Default)]
struct Spare(RefCell<FxHashMap<usize, Vec<Pinned>>>);

pub struct Transfer {
    gpu: Rc<Gpu>,
    /// Holds the fault, and then the bytes. It is taken only to be made spare.
    block: Option<Pinned>,
    bytes: usize,
    has_fault: bool,
}

fn block_size(bytes: usize) -> usize {
    (FAULT_BYTES + bytes).next_power_of_two().max(4096)
}

pub fn begin(gpu: &Rc<Gpu>, address: u64, bytes: usize) -> Result<Transfer> {
    let spare = gpu.state(|| Ok(Spare::default()))?.0.borrow_mut().get_mut(&block_size(bytes)).and_then(Vec::pop);
    let block = spare.map_or_else(|| Pinned::new(block_size(bytes)), Ok)?;
    let (memory, done, fault) = (block.memory, block.done, gpu.claim_fault());
    let transfer = Transfer { gpu: gpu.clone(), block: Some(block), bytes, has_fault: fault.is_some() };
    // SAFETY: the block has room for both copies, and is freed only after the GPU's last work.
    unsafe {
        if bytes > 0 {
            check(sys::cuMemcpyDtoHAsync_v2(memory.byte_add(FAULT_BYTES), address, bytes, gpu.stream()))?;
        }
        if let Some(fault) = fault {
            check(sys::cuMemcpyDtoHAsync_v2(memory, fault, FAULT_BYTES, gpu.stream()))?;
            gpu.zero(fault, FAULT_BYTES)?;
        }
        check(sys::cuEventRecord(done, gpu.stream()))?;
    }
    Ok(transfer)
}

impl Download for Transfer {
    fn poll(&mut self, into: &mut [u8]) -> Result<bool> {
        self.gpu.bind().and_then(|()| self.gpu.check_collectives())?;
        let block = self.block.as_ref().expect("a transfer keeps its block");
        if !block.is_done()? {
            return Ok(false);
        }
        // SAFETY: the stream has written these bytes, and is done with the block.
        into.copy_from_slice(unsafe {
            std::slice::from_raw_parts(block.memory.byte_add(FAULT_BYTES).cast(), self.bytes)
        });
        if self.has_fault {
            // SAFETY: likewise, and pinned memory starts on a page.
            let [kind, index, size] = unsafe { block.memory.cast::<FaultWords>().read() };
            Fault { kind, index, size }.check()?;
        }
        Ok(true)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let spare = self.gpu.existing_state::<Spare>().expect("`begin` made it");
        spare.0.borrow_mut().entry(block_size(self.bytes)).or_default().extend(self.block.take());
    }
}
