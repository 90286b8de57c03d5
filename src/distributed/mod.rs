//! Training across processes: the ops between ranks, and averaging gradients. `backend::collective` carries the data.

mod averaging;
pub mod ops;
