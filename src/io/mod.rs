//! Tensor files. Readers check every claim in a header against the file before they allocate anything.

mod atomic;
mod elements;
mod identify;
pub mod npy;
pub mod npz;
pub mod safetensors;
mod source;

pub use atomic::replace;

use crate::backend::Device;
use crate::error::{Error, Result};
use crate::tensor::DType;
use std::fmt::Display;

/// Where loaded arrays go, and the dtype that the floats among them take.
pub struct Target {
    pub device: Device,
    pub float: Option<DType>,
}

/// Runs `work`, and prefixes its error with `subject`, such as a file's name. A user's own error passes unchanged.
fn with_context<T>(subject: impl Display, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| match error {
        Error::Callback => error,
        _ => invalid!("{subject}: {error}"),
    })
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::Invalid(error.to_string())
    }
}
