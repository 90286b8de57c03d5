//! `compile(fn)`: record a function's dispatches while it runs eagerly, then replay them in one call.
//!
//! [`recorder`] makes a [`Trace`]. Once two traces in a row are equal, [`passes`] improve the steps, [`buffers`] gives
//! their values buffers, and a [`Plan`] replays them for any call that [`bind`] finds to be like the recorded one.

mod arena;
mod bind;
mod buffers;
mod capture;
mod difference;
pub mod ops;
mod passes;
mod plan;
pub mod print;
pub mod profile;
pub mod recorder;
mod trace;

pub use arena::Arena;
pub use bind::BoundCall;
pub use difference::Difference;
pub use plan::{Failure, Plan};
pub use trace::Trace;
