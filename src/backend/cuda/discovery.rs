//! Which GPUs can be used, and if none can, why.

use super::driver::{Properties, list_gpus};
use super::libraries::{CUBLASLT, CUDNN, NCCL, NVRTC, Version, load_driver};
use super::{Cuda, cache};
use crate::backend::{Backend, Finding};
use crate::error::Result;
use std::sync::OnceLock;

/// The oldest GPUs that CUDA 13 compiles for: Turing.
const LEAST_CAPABILITY: u32 = 75;

/// The driver's GPUs, of which there is at least one, once all that they need has loaded.
fn gpus() -> &'static std::result::Result<Vec<Properties>, String> {
    static GPUS: OnceLock<std::result::Result<Vec<Properties>, String>> = OnceLock::new();
    let find = || -> Result<_> {
        let gpus = some_gpus()?;
        NVRTC.load()?;
        CUBLASLT.load()?;
        Ok(gpus)
    };
    GPUS.get_or_init(|| find().map_err(|error| error.to_string()))
}

fn some_gpus() -> Result<Vec<Properties>> {
    let gpus = list_gpus()?;
    ensure!(!gpus.is_empty(), "the NVIDIA driver shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
    Ok(gpus)
}

fn name(index: usize) -> String {
    if index == 0 { "cuda".into() } else { format!("cuda:{index}") }
}

fn describe(gpu: &Properties) -> Result<String> {
    let Properties { name, capability, memory_bytes, .. } = gpu;
    let version = format!("compute capability {}.{}", capability / 10, capability % 10);
    ensure!(*capability >= LEAST_CAPABILITY, "the {name} has {version}, and 7.5 or later is needed");
    Ok(format!("{name}, {version}, {:.1} GiB", *memory_bytes as f64 / f64::from(1 << 30)))
}

/// A back end for each GPU that can be used, named by the driver's index for it.
pub fn devices() -> Vec<(String, Box<dyn Backend>)> {
    let usable = gpus().iter().flatten().enumerate().filter(|(_, gpu)| describe(gpu).is_ok());
    usable.map(|(index, gpu)| (name(index), Box::new(Cuda::new(gpu.clone())) as Box<dyn Backend>)).collect()
}

/// Why the GPU of this index is not among [`devices`].
pub fn absence(index: usize) -> String {
    match gpus().as_ref().map(|gpus| (gpus.get(index).and_then(|gpu| describe(gpu).err()), gpus.len())) {
        Err(problem) => problem.clone(),
        Ok((Some(problem), _)) => problem.to_string(),
        Ok((None, 1)) => "the driver shows 1 GPU, whose index is 0".into(),
        Ok((None, count)) => format!("the driver shows {count} GPUs, with indices 0 to {}", count - 1),
    }
}

pub fn findings() -> Vec<Finding> {
    let versioned = |subject, version: Result<Version>, prefix| {
        Finding::new(subject, version.map(|(major, minor)| format!("{prefix}{major}.{minor}")))
    };
    let mut findings = vec![versioned("NVIDIA driver", load_driver(), "for CUDA ")];
    match some_gpus() {
        Ok(gpus) => findings.extend(gpus.iter().enumerate().map(|(i, gpu)| Finding::new(&name(i), describe(gpu)))),
        Err(problem) if load_driver().is_ok() => findings.push(Finding::new("GPUs", Err(problem))),
        Err(_) => {}
    }
    findings.extend([&NVRTC, &CUBLASLT, &CUDNN, &NCCL].map(|each| versioned(each.name, each.load(), "")));
    findings.extend(cache::folder().map(|folder| Finding::new("Kernel cache", Ok(folder.display().to_string()))));
    findings
}
