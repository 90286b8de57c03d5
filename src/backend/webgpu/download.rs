//! Downloads that do not wait for the GPU. Each has readable buffers of its own, which it maps in the background.

use super::gpu::{Failure, Gpu};
use super::memory::{FAULT, PIECE_BYTES, Piece, create};
use super::receipt::Expected;
use crate::backend::{Buffer, Download};
use crate::error::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Mapping {
    device: wgpu::Device,
    failure: Failure,
    expected: Expected,
    pieces: Vec<(Piece, wgpu::Buffer)>,
    /// How many pieces have been mapped, or have failed to be.
    settled: Arc<AtomicUsize>,
}

pub fn begin(gpu: &Gpu, buffer: Buffer, offset: usize, bytes: usize) -> Result<Mapping> {
    gpu.check()?;
    // An empty tensor has no buffer, but reading it still reports a fault.
    let (address, offset) = if bytes == 0 { (FAULT, 0) } else { (buffer.address, offset) };
    let piece_at = |start: usize| {
        let piece = Piece { offset: offset + start, bytes: PIECE_BYTES.min(bytes - start) };
        (piece, create(&gpu.device, piece.range().end as usize, wgpu::BufferUsages::MAP_READ))
    };
    let scope = gpu.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let pieces: Vec<_> = (0..bytes.max(1)).step_by(PIECE_BYTES).map(piece_at).collect();
    ensure!(pollster::block_on(scope.pop()).is_none(), "out of memory: needs room for a copy of {bytes} bytes");

    gpu.submit_without_waiting(|encoder| {
        pieces.iter().for_each(|(piece, readable)| piece.encode(&gpu.memory, address, readable, encoder));
    })?;
    let settled = Arc::new(AtomicUsize::new(0));
    for (piece, readable) in &pieces {
        let settled = settled.clone();
        readable.map_async(wgpu::MapMode::Read, piece.range(), move |_| _ = settled.fetch_add(1, Ordering::Release));
    }
    Ok(Mapping {
        device: gpu.device.clone(),
        failure: gpu.failure.clone(),
        expected: Expected::now(gpu),
        pieces,
        settled,
    })
}

impl Download for Mapping {
    fn poll(&mut self, into: &mut [u8]) -> Result<bool> {
        let outcome = self.device.poll(wgpu::PollType::Poll);
        self.failure.check()?;
        outcome.map_err(|error| invalid!("polling the WebGPU device failed: {error}"))?;
        if self.settled.load(Ordering::Acquire) < self.pieces.len() {
            return Ok(false);
        }
        for ((piece, readable), start) in self.pieces.iter().zip((0..).step_by(PIECE_BYTES)) {
            piece.take(readable, &self.expected, &mut into[start..][..piece.bytes])?;
        }
        Ok(true)
    }
}
