//! Buffers, and copies to and from them. A [`Buffer`]'s address is only a number to find it by.

use super::Gpu;
use super::budget::Budget;
use super::receipt::Expected;
use crate::backend::{Buffer, Fault};
use crate::error::Result;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::ops::RangeTo;
use wgpu::BufferUsages;

/// The address of the prelude's `fault`: whether there is one, its kind, an index in two words, and a size.
/// The count of submissions follows.
pub const FAULT: usize = 0;
const RECORD_BYTES: u64 = 20;
const FAULT_BYTES: usize = 32;
/// Copies cross in pieces, so that the host's side of them stays small.
pub const PIECE_BYTES: usize = 8 << 20;
/// wgpu visits every buffer whenever one is dropped, so small ones, which can number 100,000, are kept for reuse.
const SMALL_BYTES: usize = 4096;

struct Allocation {
    buffer: wgpu::Buffer,
    /// The submission that last used it.
    used_in: Option<u64>,
}

pub struct Memory {
    slots: RefCell<FxHashMap<usize, Allocation>>,
    newest: Cell<usize>,
    /// Small buffers that have been freed, by size.
    spare: RefCell<FxHashMap<usize, Vec<Buffer>>>,
    /// Holds the fault, and then a piece of a download.
    readable: wgpu::Buffer,
    /// Uploaded since the host last waited. wgpu holds a copy of them until it has been submitted and run.
    staged_bytes: Cell<usize>,
    budget: Budget,
}

pub fn create(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
    let usage = usage | BufferUsages::COPY_DST;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false })
}

fn create_allocation(device: &wgpu::Device, bytes: usize) -> Allocation {
    Allocation { buffer: create(device, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC), used_in: None }
}

impl Memory {
    pub fn new(device: &wgpu::Device, budget: Budget) -> Memory {
        Memory {
            slots: RefCell::new([(FAULT, create_allocation(device, FAULT_BYTES))].into_iter().collect()),
            newest: Cell::new(FAULT),
            spare: RefCell::default(),
            // A piece may start and end in the middle of a word.
            readable: create(device, FAULT_BYTES + PIECE_BYTES + 8, BufferUsages::MAP_READ),
            staged_bytes: Cell::new(0),
            budget,
        }
    }

    pub fn buffer(&self, address: usize) -> wgpu::Buffer {
        self.slots.borrow()[&address].buffer.clone()
    }

    pub fn note_use(&self, addresses: &[usize], submission: u64) {
        let mut slots = self.slots.borrow_mut();
        for address in addresses {
            slots.entry(*address).and_modify(|slot| slot.used_in = Some(submission));
        }
    }
}

impl Gpu {
    pub fn allocate(&self, bytes: usize) -> Option<Buffer> {
        if let Some(buffer) = self.memory.spare.borrow_mut().get_mut(&bytes).and_then(Vec::pop) {
            return Some(buffer);
        }
        if !self.memory.budget.has_room_for(bytes) {
            return None;
        }
        // Freed buffers last until the work that uses them has run, and Metal would not refuse the excess.
        if self.memory.budget.is_exceeded_until_idle(bytes) {
            self.finish().ok()?;
        }
        let attempt = || {
            self.check().ok()?;
            let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
            let slot = create_allocation(&self.device, bytes);
            pollster::block_on(scope.pop()).is_none().then_some(slot)
        };
        let slot = attempt().or_else(|| self.finish().ok().and_then(|()| attempt()))?;
        self.memory.budget.take(bytes);
        let address = self.memory.newest.get() + 1;
        self.memory.newest.set(address);
        self.memory.slots.borrow_mut().insert(address, slot);
        Some(Buffer { address, bytes })
    }

    pub fn free(&self, buffer: Buffer) {
        if buffer.bytes <= SMALL_BYTES {
            return self.memory.spare.borrow_mut().entry(buffer.bytes).or_default().push(buffer);
        }
        self.memory.slots.borrow_mut().remove(&buffer.address);
        self.memory.budget.give_back(buffer.bytes);
        // A bind group keeps its buffers alive, and buffers are freed in bursts.
        self.pipelines.bind_groups.take();
    }

    pub fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        // A write would run before the pending dispatches, and those may have used the buffer for another tensor.
        if self.memory.slots.borrow()[&buffer.address].used_in == Some(self.submissions.get()) {
            self.submit(|_| {})?;
        }
        let (target, (whole, rest)) = (self.memory.buffer(buffer.address), bytes.split_at(bytes.len() & !3));
        let last_word: Vec<u8> = rest.iter().copied().chain([0; 3]).take(rest.len().next_multiple_of(4)).collect();
        let mut offset = 0;
        for piece in whole.chunks(PIECE_BYTES).chain(last_word.chunks(4)) {
            self.check()?;
            self.queue.write_buffer(&target, offset, piece);
            offset += piece.len() as u64;
            if self.memory.staged_bytes.replace(self.memory.staged_bytes.get() + piece.len()) > 8 * PIECE_BYTES {
                self.finish()?;
            }
        }
        self.check()
    }

    fn finish(&self) -> Result<()> {
        self.submit(|_| {}).and_then(|()| self.wait_until_idle())
    }

    fn wait_until_idle(&self) -> Result<()> {
        self.memory.staged_bytes.set(0);
        self.memory.budget.note_idle();
        self.wait_for(None)
    }

    pub fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return self.synchronize();
        }
        let mut pieces = into.chunks_mut(PIECE_BYTES).zip((offset..).step_by(PIECE_BYTES));
        pieces.try_for_each(|(piece, offset)| self.read(buffer.address, offset, piece))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.read(FAULT, 0, &mut [0; 4])
    }

    /// Reads a piece after all the work so far, and throws if a shader has reported a fault.
    fn read(&self, address: usize, offset: usize, into: &mut [u8]) -> Result<()> {
        let (readable, piece) = (&self.memory.readable, Piece { offset, bytes: into.len() });
        self.submit(|encoder| piece.encode(&self.memory, address, readable, encoder))?;
        readable.map_async(wgpu::MapMode::Read, piece.range(), drop);
        self.wait_until_idle()?;
        piece.take(readable, &Expected::now(self), into)
    }
}

/// Bytes of a buffer. They reach the host behind the fault, in a readable buffer, and cross as whole words.
#[derive(Clone, Copy)]
pub struct Piece {
    pub offset: usize,
    pub bytes: usize,
}

impl Piece {
    /// The part of the readable buffer that it needs.
    pub fn range(self) -> RangeTo<u64> {
        ..(FAULT_BYTES + (self.offset % 4 + self.bytes).next_multiple_of(4)) as u64
    }

    pub fn encode(self, memory: &Memory, address: usize, readable: &wgpu::Buffer, encoder: &mut wgpu::CommandEncoder) {
        let (source, fault, after_fault) = (memory.buffer(address), memory.buffer(FAULT), FAULT_BYTES as u64);
        let (start, length) = ((self.offset & !3) as u64, self.range().end - after_fault);
        encoder.copy_buffer_to_buffer(&source, start, readable, after_fault, length);
        encoder.copy_buffer_to_buffer(&fault, 0, readable, 0, after_fault);
        encoder.clear_buffer(&fault, 0, Some(RECORD_BYTES));
    }

    /// Copies it out of a mapped buffer, and unmaps that.
    pub fn take(self, readable: &wgpu::Buffer, expected: &Expected, into: &mut [u8]) -> Result<()> {
        let view = readable
            .get_mapped_range(self.range())
            .map_err(|error| invalid!("reading from the WebGPU device failed: {error}"))?;
        into.copy_from_slice(&view[FAULT_BYTES + self.offset % 4..][..self.bytes]);
        let [_, kind, low, high, size, submissions]: [u32; 6] = bytemuck::pod_read_unaligned(&view[..24]);
        drop(view);
        readable.unmap();
        expected.check(submissions)?;
        Fault { kind: kind.into(), index: i64::from(high) << 32 | i64::from(low), size: size.into() }.check()
    }
}

impl Drop for Gpu {
    /// Empties wgpu's list of buffers first, so that dropping them takes linear time.
    fn drop(&mut self) {
        self.device.destroy();
    }
}
