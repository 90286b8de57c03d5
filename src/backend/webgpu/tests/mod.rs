//! What JS cannot see or cause. These need an adapter, which may be a software one.

mod case;
mod fast_cases;
mod fast_paths;
mod other_cases;
mod submissions;
mod translation;

use super::discovery::{self, Choice};
use super::{Gpu, WebGpu};
use crate::backend::Device;

/// A device whose back end the test can reach into.
struct Bench {
    device: Device,
    backend: *const WebGpu,
}

impl Bench {
    /// `adjust` may hold the adapter to less than it has. `pretend` may then claim anything, if nothing is to run.
    fn with(adjust: impl FnOnce(&mut Choice), pretend: impl FnOnce(&mut Choice)) -> Bench {
        let mut choice = discovery::chosen().unwrap().clone();
        adjust(&mut choice);
        let mut gpu = Gpu::open(Box::leak(Box::new(choice.clone()))).unwrap();
        pretend(&mut choice);
        gpu.choice = Box::leak(Box::new(choice));
        let backend = Box::into_raw(Box::new(WebGpu { choice: gpu.choice, gpu: Ok(gpu).into() }));
        // SAFETY: the pointer has just come from a box.
        Bench { device: Device::new("webgpu", unsafe { Box::from_raw(backend) }), backend }
    }

    fn new(adjust: impl FnOnce(&mut Choice)) -> Bench {
        Bench::with(adjust, |_| {})
    }

    fn gpu(&self) -> &Gpu {
        // SAFETY: our device keeps the box, whose contents do not move.
        unsafe { &*self.backend }.gpu().unwrap()
    }
}

fn at_baseline(choice: &mut Choice) {
    (choice.features, choice.limits) = Default::default();
    choice.matrix_units.clear();
}
