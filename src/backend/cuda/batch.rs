//! Gathers Maps of one kind into one launch. An optimizer's step is hundreds of small Maps, and each launch costs
//! more than a small Map does.

use super::Gpu;
use super::map::{Job, launch, shared_kernel};
use crate::backend::{Array, Input, Map, Output};
use crate::error::Result;
use rustc_hash::FxHashMap;

/// For a buffer, how many of the groups must have run before it may be read, and before it may be written.
#[derive(Clone, Copy, Default)]
struct Dependencies {
    to_read: usize,
    to_write: usize,
}

/// Maps that wait to be launched, in groups that will run in order.
#[derive(Default)]
pub struct Batch {
    groups: Vec<Vec<Job>>,
    waits: FxHashMap<usize, Dependencies>,
    /// Whether it only loads the kernels that it would launch.
    pub is_dry_run: bool,
}

impl Batch {
    pub fn dry_run() -> Batch {
        Batch { is_dry_run: true, ..Batch::default() }
    }

    /// Puts a job in the earliest group of its kind that runs after all the jobs it depends on.
    pub fn add(&mut self, gpu: &Gpu, map: &Map, inputs: &[Input], outputs: &[Output]) {
        let job = Job::new(gpu, map, inputs, outputs);
        let buffer = |array: &Array| array.storage().buffer().address;
        let read = inputs.iter().filter_map(Input::as_array).map(buffer);
        let written = outputs.iter().copied().flatten().map(buffer);
        let waits = |buffer| self.waits.get(&buffer).copied().unwrap_or_default();
        let earliest =
            read.clone().map(|at| waits(at).to_read).chain(written.clone().map(|at| waits(at).to_write)).max();

        let fitting = (earliest.unwrap_or(0)..self.groups.len()).find(|&group| self.groups[group][0].is_like(&job));
        let group = fitting.unwrap_or(self.groups.len());
        self.groups.resize_with(self.groups.len().max(group + 1), Vec::new);
        self.groups[group].push(job);
        for buffer in read {
            let waits = self.waits.entry(buffer).or_default();
            waits.to_write = waits.to_write.max(group + 1);
        }
        self.waits.extend(written.map(|buffer| (buffer, Dependencies { to_read: group + 1, to_write: group + 1 })));
    }

    pub fn launch(&mut self, gpu: &Gpu) -> Result<()> {
        self.waits.clear();
        self.groups.drain(..).try_for_each(|group| {
            let (function, capacity) = shared_kernel(gpu, &group)?;
            let mut launches = group.chunks(capacity).filter(|_| !self.is_dry_run);
            launches.try_for_each(|jobs| launch(gpu, function, jobs, capacity))
        })
    }
}
