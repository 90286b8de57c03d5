//! The memory that captured plans keep between calls. All the plans of a function share one arena, since only one of
//! them runs at a time. So batches of many shapes need the memory of the largest, and not that of them all.

use crate::backend::{Device, Storage};
use crate::error::Result;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Arena {
    /// A plan's largest buffer is the first here, and so on down. Each is as large as any plan has needed.
    buffers: Vec<Rc<Storage>>,
    /// By their bytes, and their place among a plan's gradients of that size. Between calls the parameters hold them.
    gradients: HashMap<(usize, usize), Rc<Storage>>,
    generation: u64,
}

impl Arena {
    /// Changes whenever a buffer is given up, which ends every capture that was made before.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn release(&mut self) {
        *self = Arena { generation: self.generation + 1, ..Arena::default() };
    }

    /// A buffer for each of `sizes`, whose contents last until the next plan runs.
    pub fn reserve(&mut self, device: &Device, sizes: &[usize]) -> Result<Vec<Rc<Storage>>> {
        if self.buffers.iter().chain(self.gradients.values()).next().is_some_and(|held| held.device() != device) {
            self.release();
        }
        let mut order: Vec<usize> = (0..sizes.len()).collect();
        order.sort_by_key(|&index| Reverse(sizes[index]));
        // All that are too small go first, so that the old and the new are never held together.
        let needed = |rank: usize| order.get(rank).map_or(0, |&index| sizes[index]);
        let held = std::mem::take(&mut self.buffers).into_iter().enumerate();
        let kept: Vec<_> =
            held.map(|(rank, buffer)| (buffer.buffer().bytes >= needed(rank)).then_some(buffer)).collect();
        let (count, generation) = (kept.len().max(sizes.len()), self.generation);
        let is_whole = kept.iter().all(Option::is_some);
        // If memory runs out below, those that were kept are lost too.
        self.generation += 1;
        let mut kept = kept.into_iter();
        let buffer = |rank| kept.next().flatten().map_or_else(|| Storage::new(device, needed(rank)).map(Rc::new), Ok);
        self.buffers = (0..count).map(buffer).collect::<Result<_>>()?;
        if is_whole {
            self.generation = generation;
        }
        let mut reserved: Vec<_> = order.into_iter().zip(&self.buffers).collect();
        reserved.sort_unstable_by_key(|&(index, _)| index);
        Ok(reserved.into_iter().map(|(_, buffer)| buffer.clone()).collect())
    }

    /// The storage for a plan's `nth` gradient of this size: the one that it had before, unless the user still holds that.
    pub fn gradient(&mut self, device: &Device, bytes: usize, nth: usize) -> Result<Rc<Storage>> {
        if let Some(storage) = self.gradients.get(&(bytes, nth)).filter(|storage| Rc::strong_count(storage) == 1) {
            return Ok(storage.clone());
        }
        let storage = Rc::new(Storage::new(device, bytes)?);
        self.gradients.insert((bytes, nth), storage.clone());
        Ok(storage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::Cpu;

    #[test]
    fn plans_share_the_memory_of_the_largest() {
        let (device, mut arena) = (Device::new("own", Box::new(Cpu)), Arena::default());
        let mut addresses = |sizes: &[usize]| {
            let buffers: Vec<_> =
                arena.reserve(&device, sizes).unwrap().iter().map(|storage| storage.buffer()).collect();
            assert!(buffers.iter().zip(sizes).all(|(buffer, &size)| buffer.bytes >= size));
            let addresses: Vec<_> = buffers.iter().map(|buffer| buffer.address).collect();
            assert_eq!(addresses.iter().collect::<std::collections::HashSet<_>>().len(), sizes.len());
            (addresses, arena.generation())
        };
        let (_, early) = addresses(&[1024, 64]);
        let large = addresses(&[128, 4096, 2048]);
        assert_ne!(large.1, early);
        assert_eq!(addresses(&[1024, 64]), (vec![large.0[1], large.0[2]], large.1));
        assert_eq!(addresses(&[128, 4096, 2048]), large);
        assert_eq!(device.stats().peak_bytes, 4096 + 2048 + 128);
    }
}
