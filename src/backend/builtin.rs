//! The back ends that this build holds, and what to tell someone who asks for a device that is not there.

use super::{Backend, cpu};
use crate::error::Result;

#[cfg(not(feature = "cpu"))]
compile_error!("every build needs the `cpu` feature, since to('cpu') must work");

#[cfg(feature = "cuda")]
use super::cuda::discovery as cuda;

#[cfg(not(feature = "cuda"))]
mod cuda {
    pub fn devices() -> Vec<(String, Box<dyn super::Backend>)> {
        Vec::new()
    }

    pub fn absence(_index: usize) -> String {
        "the addon that is loaded has no CUDA. Run `npm run build:native:cuda`, and leave WEFT_DEVICE unset".into()
    }

    pub fn findings() -> Vec<super::Finding> {
        Vec::new()
    }
}

/// The CPU first, then each GPU that can be used.
pub fn devices() -> Vec<(String, Box<dyn Backend>)> {
    [("cpu".to_string(), Box::new(cpu::Cpu) as Box<dyn Backend>)].into_iter().chain(cuda::devices()).collect()
}

/// Why there is no device of this name, if the name is of a built-in kind.
pub fn absence(name: &str) -> Option<String> {
    let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
    index.parse().ok().filter(|_| kind == "cuda").map(cuda::absence)
}

/// One line of `weft doctor`.
pub struct Finding {
    pub subject: String,
    /// What was found, or what is wrong and how to put it right.
    pub outcome: Result<String>,
}

impl Finding {
    pub fn new(subject: &str, outcome: Result<String>) -> Finding {
        Finding { subject: subject.into(), outcome }
    }
}

pub fn findings() -> Vec<Finding> {
    let levels: Vec<_> = cpu::simd::available().into_iter().map(cpu::simd::Level::name).collect();
    let (threads, level) = (cpu::threads::count(), cpu::simd::level().name());
    let cpu = format!("{threads} threads, using {level} (of {})", levels.join(", "));
    [Finding::new("CPU", Ok(cpu))].into_iter().chain(cuda::findings()).collect()
}
