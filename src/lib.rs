//! Weft's core. Each layer imports only from those before it: `tensor`, `expr`, `backend`, `autograd`, `ops`,
//! then `compile`, `distributed` and `io`, then `registry` and `node`. scripts/check-layers.mjs keeps that order.

#[macro_use]
pub mod error;
#[macro_use]
pub mod ops;
pub mod autograd;
pub mod backend;
pub mod compile;
pub mod distributed;
pub mod expr;
pub mod io;
// napi registers nothing in a test build, where all of this would be dead code.
#[cfg(not(test))]
mod node;
pub mod registry;
pub mod tensor;
