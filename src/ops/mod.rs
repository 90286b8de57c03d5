//! The ops, a file to a family. Checks, dtype rule, gradient and decomposition stand side by side,
//! and each file ends with the list of what it offers to TypeScript.

#[macro_use]
pub mod registry;
#[macro_use]
mod formula;

pub mod argument;
mod attention;
mod autocast;
mod check;
mod collective;
mod conv;
mod create;
mod differentiate;
mod einsum;
mod elementwise;
mod fused;
mod in_place;
mod indexing;
mod join;
mod loss;
mod matmul;
mod norm;
mod optimizer;
mod ordering;
mod pool;
pub mod random;
mod rearrange;
mod reduce;
mod replayed;
mod resample;
mod softmax;
mod statistics;
mod transfer;
mod view;
mod window;

pub use elementwise::{add, eq, ne};
pub use in_place::add_into;
pub use indexing::as_label_error;
pub use reduce::{has_nan, require, sum_to_shape};
pub use transfer::{clone, contiguous, convert, host_vec, store, to_vec};

const FAMILIES: &[&[registry::Op]] = &[
    attention::OPS,
    collective::OPS,
    conv::OPS,
    create::OPS,
    differentiate::OPS,
    einsum::OPS,
    elementwise::OPS,
    elementwise::TABLE,
    in_place::OPS,
    indexing::OPS,
    join::OPS,
    loss::OPS,
    matmul::OPS,
    norm::OPS,
    optimizer::OPS,
    ordering::OPS,
    pool::OPS,
    random::OPS,
    rearrange::OPS,
    reduce::OPS,
    replayed::OPS,
    resample::OPS,
    softmax::OPS,
    statistics::OPS,
    transfer::OPS,
    view::OPS,
];

/// What nearly every family uses.
mod prelude {
    pub(super) use super::check::*;
    pub(super) use super::formula::{Operand, Typing};
    pub(super) use super::registry::Op;
    pub(super) use super::transfer::{cast, contiguous};
    pub(super) use super::view::{reshaped, transposed};
    pub(super) use crate::autograd::{Record, Tensor};
    pub(super) use crate::backend::{Device, Input, Kernel, dispatch};
    pub(super) use crate::error::Result;
    pub(super) use crate::expr::{Expr, select};
    pub(super) use crate::tensor::{Array, DType, Layout, Scalar, Shape};
}
