//! Elementwise expressions: built as an [`Expr`], flattened to a [`Program`] that any back end can run,
//! and differentiated symbolically.

mod build;
mod cuda;
mod derivative;
mod nodes;
mod program;
pub mod random;
pub mod special;
mod wgsl;

pub use build::{Expr, select};
pub use nodes::{Binary, Unary};
pub use program::{Node, Program};
