//! Quantised weights: the kernels that read them, and the host code that packs them.
//!
//! A [`group::Group`] is the part of one row that shares its scales. Packing makes groups, from floats or from GGUF's
//! bytes, and puts them in a panel. Unpacking goes the other way.

mod gguf;
mod group;
pub mod pack;
pub(super) mod product;
mod rounding;
pub(super) mod unpack;
