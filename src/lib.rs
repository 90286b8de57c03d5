//! Weft's core. A call goes one way: `node` → `ops` → `backend::dispatch` → a back end.

#[macro_use]
pub mod error;
pub mod autograd;
pub mod backend;
pub mod compile;
pub mod distributed;
pub mod expr;
pub mod io;
// napi registers nothing in a test build, where all of this would be dead code.
#[cfg(not(test))]
mod node;
pub mod ops;
pub mod tensor;
