//! Reverse-mode differentiation. Ops leave nodes on a tape as they run, and backward walks them in reverse.
//!
//! There is no list of nodes: each tensor holds the node that made it, and each node those of its inputs.

pub mod checkpoint;
mod engine;
pub mod inspect;
pub mod mode;
mod node;
mod record;
mod tensor;

pub use engine::{Walk, backward, gradients};
pub use node::{Backward, Gradients, next_node_number};
pub use record::Record;
pub use tensor::{GradSlot, Tensor};
