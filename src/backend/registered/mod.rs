//! What a back end that a user registers needs besides its own code. `src/node/backends.rs` connects the two.

mod describe;
mod fallback;

pub use describe::{describe, kernel_name};
pub use fallback::{Memory, run_on_cpu};
