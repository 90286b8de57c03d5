//! The back ends that this build holds, and what to tell someone who asks for a device that is not there.

use super::{Backend, cpu};
use crate::error::Result;

#[cfg(not(feature = "cpu"))]
compile_error!("every build needs the `cpu` feature, since to('cpu') must work");

#[cfg(all(feature = "cuda", feature = "webgpu"))]
compile_error!(
    "`cuda` and `webgpu` exclude each other: each builds an addon of its own, so that nobody loads a back end that \
     they cannot use. Build them one after the other, and the loader will choose"
);

/// Stands in for a back end that this build lacks.
macro_rules! absent {
    ($name:ident, $title:literal) => {
        mod $name {
            pub fn devices() -> Vec<(String, Box<dyn super::Backend>)> {
                Vec::new()
            }

            pub fn absence(_index: usize) -> String {
                let (title, name) = ($title, stringify!($name));
                format!("the addon that is loaded has no {title}. Run `npm run build:native:{name}`, and set WEFT_DEVICE={name}")
            }

            pub fn findings() -> Vec<super::Finding> {
                Vec::new()
            }
        }
    };
}

#[cfg(feature = "cuda")]
use super::cuda::discovery as cuda;
#[cfg(not(feature = "cuda"))]
absent!(cuda, "CUDA");

#[cfg(feature = "webgpu")]
use super::webgpu::discovery as webgpu;
#[cfg(not(feature = "webgpu"))]
absent!(webgpu, "WebGPU");

/// The CPU first, then each GPU that can be used.
pub fn devices() -> Vec<(String, Box<dyn Backend>)> {
    let cpu = ("cpu".to_string(), Box::new(cpu::Cpu) as Box<dyn Backend>);
    [cpu].into_iter().chain(cuda::devices()).chain(webgpu::devices()).collect()
}

/// Why there is no device of this name, if the name is of a built-in kind.
pub fn absence(name: &str) -> Option<String> {
    let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
    match kind {
        "cuda" => index.parse().ok().map(cuda::absence),
        "webgpu" => index.parse().ok().map(webgpu::absence),
        _ => None,
    }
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
    [Finding::new("CPU", Ok(cpu))].into_iter().chain(cuda::findings()).chain(webgpu::findings()).collect()
}
