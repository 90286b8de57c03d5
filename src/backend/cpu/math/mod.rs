//! Functions without branches or table look-ups, so that a loop over one compiles to vector code inside
//! [`super::simd::vectorized`]. Every instruction set gives the same bits.
//!
//! Each shrinks its argument to a short interval, where a minimax polynomial (lowest power first) is enough.
//! The tests state each one's largest error, in units of the last place.
#![expect(clippy::duplicate_mod, reason = "common.rs is compiled once for each precision")]

pub mod double;
pub mod single;
#[cfg(test)]
mod tests;

pub use single::{exp_flushed, log};

/// `sin`, `cos` and `tan` hold up to here. Larger angles need more digits of π than a few float64s have.
pub const LARGEST_ANGLE: f64 = 1e9;
