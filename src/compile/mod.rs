//! `compile(fn)`: record a function's dispatches while it runs eagerly, then replay them in one call.
//!
//! [`recorder`] makes a [`Trace`]. Once two traces in a row are equal, [`passes`] improve the steps, [`buffers`] gives
//! their values places, and a [`Plan`] replays them for any call that [`boundary`] finds to be like the recorded one.

mod boundary;
mod buffers;
mod capture;
mod difference;
mod passes;
mod plan;
pub mod print;
pub mod profile;
pub mod recorder;
#[cfg(test)]
mod tests;
mod trace;

pub use boundary::Bound;
pub use difference::Difference;
pub use plan::{Failure, Plan};
pub use trace::Trace;
