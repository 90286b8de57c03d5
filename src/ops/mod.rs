//! The ops, a file to a family. Checks, dtype rule, gradient and decomposition stand side by side,
//! and each file ends with the list of what it offers to TypeScript.

#[macro_use]
pub mod definition;
#[macro_use]
mod formula;

mod activation;
mod adaptive;
pub mod argument;
mod arithmetic;
mod attention;
mod bag;
mod cached_attention;
mod check;
mod classification;
mod conv;
mod counting;
mod create;
mod ctc;
mod differentiate;
mod distance;
mod einsum;
mod elementwise;
mod fourier;
mod fused;
mod grid;
mod hooks;
mod in_place;
mod indexing;
mod join;
mod linalg;
mod loss;
mod matmul;
mod nonzero;
mod norm;
mod optimizer;
mod ordering;
mod patches;
mod pool;
mod products;
mod quantized;
pub mod random;
mod rearrange;
mod recurrent;
mod reduce;
mod resample;
mod rotary;
mod running;
mod scatter;
mod search;
mod selection;
mod shape;
mod sliding;
mod softmax;
mod special;
mod statistics;
mod stft;
mod subscript;
mod transfer;
mod view;
mod vocabulary;
mod window;

pub use elementwise::{div, eq, ne};
pub use reduce::require;

pub const FAMILIES: &[&[definition::Op]] = &[
    activation::OPS,
    activation::TABLE,
    arithmetic::OPS,
    arithmetic::TABLE,
    attention::OPS,
    cached_attention::OPS,
    bag::OPS,
    classification::OPS,
    conv::OPS,
    counting::OPS,
    create::OPS,
    ctc::OPS,
    differentiate::OPS,
    distance::OPS,
    einsum::OPS,
    elementwise::OPS,
    elementwise::TABLE,
    fourier::OPS,
    grid::OPS,
    hooks::OPS,
    in_place::OPS,
    indexing::OPS,
    join::OPS,
    linalg::functions::OPS,
    linalg::lu::OPS,
    linalg::orthogonal::OPS,
    linalg::triangular::OPS,
    loss::OPS,
    matmul::OPS,
    nonzero::OPS,
    norm::OPS,
    optimizer::OPS,
    adaptive::OPS,
    ordering::OPS,
    patches::OPS,
    pool::OPS,
    products::OPS,
    quantized::OPS,
    random::OPS,
    rearrange::OPS,
    recurrent::OPS,
    reduce::OPS,
    resample::OPS,
    rotary::OPS,
    running::OPS,
    scatter::OPS,
    search::OPS,
    selection::OPS,
    shape::OPS,
    softmax::OPS,
    special::OPS,
    special::TABLE,
    statistics::OPS,
    stft::OPS,
    subscript::OPS,
    transfer::OPS,
    view::OPS,
    vocabulary::OPS,
];

/// What nearly every family uses.
pub(crate) mod prelude {
    pub(crate) use super::check::*;
    pub(crate) use super::definition::Op;
    pub(crate) use super::formula::{Operand, Typing};
    pub(crate) use super::view::{reshaped, transposed};
    pub(crate) use crate::autograd::copy::*;
    pub(crate) use crate::autograd::{Record, Tensor};
    pub(crate) use crate::backend::Array;
    pub(crate) use crate::backend::{Device, Input, Kernel, dispatch, store};
    pub(crate) use crate::error::Result;
    pub(crate) use crate::expr::{Expr, select};
    pub(crate) use crate::tensor::{DType, Layout, Scalar, Shape};
}
