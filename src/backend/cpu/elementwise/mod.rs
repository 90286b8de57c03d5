//! The Map and Reduce kernels, and the interpreter of programs that they share.

mod float_lanes;
mod integer_lanes;
pub mod lane;
mod launch;
pub mod map;
mod narrow;
mod one_pass;
pub mod reduce;
mod reducers;
mod tiles;
