//! Finds out whether every submission has run. wgpu never looks at the status of Metal's command buffers, so one
//! that ran out of time or memory would leave stale values without a word. See shaders/receipt.wgsl.

use super::gpu::{Failure, Gpu};
use super::launch::Launch;
use super::spec::source;
use crate::error::Result;
use crate::tensor::DType;

/// Ends the submission that is being gathered with a dispatch that counts it.
pub fn enqueue(gpu: &Gpu) -> Result<()> {
    let mut launch = Launch::new(gpu, source!("receipt.wgsl"), "count_submission", DType::F32);
    launch.may_fail().words("earlier", &[gpu.submissions.get() as u32]).enqueue_one()
}

/// The count that a read must bring back.
#[derive(Clone)]
pub struct Expected {
    count: u32,
    failure: Failure,
}

impl Expected {
    /// For a read in the latest submission.
    pub fn now(gpu: &Gpu) -> Expected {
        Expected { count: gpu.submissions.get() as u32, failure: gpu.failure.clone() }
    }

    pub fn check(&self, count: u32) -> Result<()> {
        if count != self.count {
            self.failure.set("has dropped some of its work, as a GPU does that runs out of time or memory");
        }
        self.failure.check()
    }
}
