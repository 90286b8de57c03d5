//! Keeps freed buffers for reuse, and counts bytes. Fresh memory costs a page fault on the CPU and a stall on a GPU.

use super::{Backend, Buffer};

const SMALLEST: usize = 64;
/// Size classes per doubling: a buffer is at most 1/8 larger than asked for.
const STEPS: usize = 8;

/// How much memory a device may hold beyond what its tensors need, so as to be faster.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget {
    /// Tensors that are dead but not yet collected may take this much, or if it is more, the high-water mark divided by
    /// `garbage_share`.
    pub garbage_bytes: usize,
    pub garbage_share: usize,
    /// Live and cached bytes together stay under the peak of live bytes, plus an eighth, plus this.
    pub cached_bytes: usize,
}

impl Default for MemoryBudget {
    fn default() -> MemoryBudget {
        MemoryBudget { garbage_bytes: 8 << 20, garbage_share: 5, cached_bytes: 64 << 20 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryStats {
    pub live_bytes: usize,
    pub peak_bytes: usize,
    pub cached_bytes: usize,
}

#[derive(Default)]
struct Bin {
    /// Last in, first out: the newest buffer is the likeliest to be in the processor's cache.
    buffers: Vec<Buffer>,
    last_used: u64,
}

#[derive(Default)]
pub struct Pool {
    bins: Vec<Bin>,
    clock: u64,
    pub stats: MemoryStats,
}

/// The bin for a request, and the size of the buffers in it.
#[inline]
pub fn size_class(bytes: usize) -> (usize, usize) {
    let units = bytes.div_ceil(SMALLEST).max(1);
    let shift = (units / STEPS).max(1).ilog2();
    let steps = units.div_ceil(1 << shift);
    (shift as usize * STEPS + steps, (steps << shift) * SMALLEST)
}

impl Pool {
    #[inline]
    pub fn reuse(&mut self, bin: usize) -> Option<Buffer> {
        let bin = self.bins.get_mut(bin)?;
        let buffer = bin.buffers.pop()?;
        self.clock += 1;
        bin.last_used = self.clock;
        self.stats.cached_bytes -= buffer.bytes;
        Some(self.count_as_live(buffer))
    }

    /// Evicts what a new buffer would take past the allowance or past `capacity`. False if it cannot fit at all.
    pub fn make_room(&mut self, backend: &dyn Backend, bytes: usize, capacity: usize) -> bool {
        let live = self.stats.live_bytes + bytes;
        if live > capacity {
            return false;
        }
        let peak = self.stats.peak_bytes.max(live);
        self.shrink_to(backend, (peak + peak / 8 + backend.budget().cached_bytes).min(capacity) - live);
        true
    }

    #[inline]
    pub fn release(&mut self, buffer: Buffer) {
        let (bin, _) = size_class(buffer.bytes);
        if self.bins.len() <= bin {
            self.bins.resize_with(bin + 1, Bin::default);
        }
        self.bins[bin].buffers.push(buffer);
        self.stats.live_bytes -= buffer.bytes;
        self.stats.cached_bytes += buffer.bytes;
    }

    /// Undoes the release of a buffer, which may have been evicted since.
    pub fn withdraw(&mut self, buffer: Buffer) {
        let cached = &mut self.bins[size_class(buffer.bytes).0].buffers;
        self.stats.cached_bytes -= cached.extract_if(.., |other| *other == buffer).count() * buffer.bytes;
        self.count_as_live(buffer);
    }

    /// Hands out every cached buffer.
    pub fn reuse_all(&mut self) -> Vec<Buffer> {
        std::iter::from_fn(|| self.reuse(self.bins.iter().position(|bin| !bin.buffers.is_empty())?)).collect()
    }

    /// Frees cached buffers, of the sizes least recently reused first.
    pub fn shrink_to(&mut self, backend: &dyn Backend, cached_bytes: usize) {
        while self.stats.cached_bytes > cached_bytes {
            let stocked = self.bins.iter_mut().filter(|bin| !bin.buffers.is_empty());
            let Some(buffer) = stocked.min_by_key(|bin| bin.last_used).and_then(|bin| bin.buffers.pop()) else { break };
            self.stats.cached_bytes -= buffer.bytes;
            backend.free(buffer);
        }
    }

    #[inline]
    pub fn count_as_live(&mut self, buffer: Buffer) -> Buffer {
        self.stats.live_bytes += buffer.bytes;
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.live_bytes);
        buffer
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn a_class_holds_its_requests_and_maps_to_itself() {
        for bytes in (0..20_000).chain((10..50).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1])) {
            let (bin, rounded) = size_class(bytes);
            assert!(rounded >= bytes && rounded <= bytes + bytes / 8 + 128, "{bytes} became {rounded}");
            assert_eq!(size_class(rounded), (bin, rounded));
        }
    }
}
