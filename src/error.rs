//! The error type. A message says what was needed and what arrived; the binding puts the op's name before it.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("out of memory on {device}: needs {needed} bytes, with {live} in use by other tensors")]
    OutOfMemory { device: String, needed: usize, live: usize },
    #[error("indices must be at least 0 and below the dim's size {size}, got {index}, which is out of range")]
    OutOfRange { index: i64, size: usize },
    /// A user's callback threw. Its exception is pending in the host and reaches the caller as it is.
    #[error("a callback threw")]
    Callback,
}

pub type Result<T> = std::result::Result<T, Error>;

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::error::Error::Invalid(format!($($message)+)) };
}

macro_rules! bail {
    ($($message:tt)+) => { return Err(invalid!($($message)+)) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            bail!($($message)+);
        }
    };
}
