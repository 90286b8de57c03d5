//! What a tensor is made of: a dtype, a layout and a storage, which together make an [`Array`].

mod array;
mod dtype;
pub mod layout;
mod storage;

pub use array::Array;
pub use dtype::{Bool, DType, Element, Scalar};
pub use layout::{Layout, Shape, Strides};
pub use storage::Storage;
