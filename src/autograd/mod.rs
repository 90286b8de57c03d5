//! Reverse-mode differentiation. Ops leave nodes on a tape as they run, and backward visits them in reverse.
//!
//! There is no list of nodes: each tensor holds the node that made it, and each node those of its inputs.

mod arithmetic;
pub mod checkpoint;
pub mod copy;
mod engine;
pub mod hooks;
pub mod inspect;
pub mod mode;
mod node;
pub mod reach;
mod recompute;
mod record;
mod tensor;

pub use arithmetic::{add_into, apart_from, has_nan};
pub use engine::{BackwardOptions, backward, gradients, mark_recording_start};
pub use node::{Backward, Gradients};
pub use recompute::recomputable;
pub use record::Record;
pub use tensor::{GradSlot, Tensor};
