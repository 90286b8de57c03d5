//! What describes a tensor's values on any device: their dtype, and their layout in memory.

pub mod casts;
mod dtype;
pub mod layout;

pub use dtype::{Bool, DType, Element, Scalar};
pub use layout::{Layout, Shape, Strides};
