//! Finds NVIDIA's libraries at run time, so that building needs no toolkit.
//!
//! cudarc only asks the system's loader for a library by name. One that lies elsewhere is opened here by its path
//! first, and the loader then resolves that name to the copy that is already in the process.

use crate::error::Result;
use cudarc::{cublaslt, cudnn, driver, nvrtc};
use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Folders to search instead of the usual ones.
const SETTING: &str = "WEFT_CUDA_PATH";

pub struct Library {
    pub name: &'static str,
    /// Its file is `lib{stem}.so.{major}`.
    stem: &'static str,
    /// The major versions that work, best first.
    majors: &'static [u32],
    /// A library beside it that it opens by name.
    companion: Option<&'static str>,
    remedy: &'static str,
    is_present: unsafe fn() -> bool,
    version: fn() -> Version,
    found: OnceLock<std::result::Result<Version, String>>,
}

/// Major and minor.
pub type Version = (u32, u32);

pub static DRIVER: Library = Library {
    name: "the NVIDIA driver",
    stem: "cuda",
    majors: &[],
    companion: None,
    remedy: "Install a driver for CUDA 12 or later; in a container, start it with --gpus all",
    is_present: driver::sys::is_culib_present,
    version: || {
        let mut version = 0;
        // SAFETY: the library is present, and writes one integer.
        unsafe { driver::sys::cuDriverGetVersion(&mut version) };
        (version as u32 / 1000, version as u32 % 1000 / 10)
    },
    found: OnceLock::new(),
};

pub static NVRTC: Library = Library {
    name: "NVRTC",
    stem: "nvrtc",
    majors: &[13, 12],
    companion: Some("libnvrtc-builtins.so."),
    remedy: "Run `pip install nvidia-cuda-nvrtc` (`nvidia-cuda-nvrtc-cu12` with a CUDA 12 driver)",
    is_present: nvrtc::sys::is_culib_present,
    version: || {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is present, and writes two integers.
        unsafe { nvrtc::sys::nvrtcVersion(&mut major, &mut minor) };
        (major as u32, minor as u32)
    },
    found: OnceLock::new(),
};

pub static CUBLASLT: Library = Library {
    name: "cuBLASLt",
    stem: "cublasLt",
    majors: &[13, 12],
    companion: None,
    remedy: "Run `pip install nvidia-cublas` (`nvidia-cublas-cu12` with a CUDA 12 driver)",
    is_present: cublaslt::sys::is_culib_present,
    // SAFETY: the library is present, and the call takes nothing.
    version: || split_version(unsafe { cublaslt::sys::cublasLtGetVersion() }),
    found: OnceLock::new(),
};

pub static CUDNN: Library = Library {
    name: "cuDNN",
    stem: "cudnn",
    majors: &[9],
    companion: None,
    remedy: "Run `pip install nvidia-cudnn-cu13` (`nvidia-cudnn-cu12` with a CUDA 12 driver)",
    is_present: cudnn::sys::is_culib_present,
    // SAFETY: the library is present, and the call takes nothing.
    version: || split_version(unsafe { cudnn::sys::cudnnGetVersion() }),
    found: OnceLock::new(),
};

pub static NCCL: Library = Library {
    name: "NCCL",
    stem: "nccl",
    majors: &[2],
    companion: None,
    remedy: "Run `pip install nvidia-nccl-cu13` (`nvidia-nccl-cu12` with a CUDA 12 driver)",
    is_present: super::nccl::is_present,
    version: super::nccl::version,
    found: OnceLock::new(),
};

pub fn split_version(packed: usize) -> Version {
    (packed as u32 / 10_000, packed as u32 / 100 % 100)
}

impl Library {
    /// Loads it, once. No cudarc call into a library may come before this has succeeded: a missing one panics.
    pub fn load(&self) -> Result<Version> {
        self.found.get_or_init(|| self.search()).clone().map_err(|problem| invalid!("{problem}"))
    }

    fn search(&self) -> std::result::Result<Version, String> {
        let Library { name, stem, remedy, .. } = self;
        // SAFETY: it only opens the library, whose initialisers are NVIDIA's.
        let is_present = || unsafe { (self.is_present)() };
        if self.majors.is_empty() {
            let version = is_present().then(self.version).ok_or(format!("{name} (lib{stem}) is missing. {remedy}"))?;
            return if version.0 >= 12 { Ok(version) } else { Err(format!("{name} is too old. {remedy}")) };
        }
        // A driver cannot run code from a later major version of CUDA.
        let newest = DRIVER.load().map_or(u32::MAX, |(major, _)| major);
        let majors: Vec<u32> = self.majors.iter().copied().filter(|&major| major <= newest).collect();
        let found = match env::var_os(SETTING).filter(|list| !list.is_empty()) {
            Some(list) => self.open_in(env::split_paths(&list).collect(), &majors) || is_present(),
            None => is_present() || self.open_in(usual_roots(), &majors),
        };
        if !found {
            return Err(format!("{name} (lib{stem}) is missing. {remedy}, or set {SETTING} to its folder"));
        }
        let (major, minor) = (self.version)();
        if majors.contains(&major) {
            return Ok((major, minor));
        }
        Err(format!("{name} {major}.{minor} was found, but its major version must be one of {majors:?}. {remedy}"))
    }

    fn open_in(&self, roots: Vec<PathBuf>, majors: &[u32]) -> bool {
        let folders: Vec<PathBuf> = roots.iter().flat_map(|root| library_folders(root)).collect();
        let open_version = |folder: &PathBuf, major: &u32| {
            let path = folder.join(format!("lib{}.so.{major}", self.stem));
            if let Some(companion) = self.companion.filter(|_| path.exists()) {
                children(folder, &format!("{companion}{major}")).iter().any(|path| open(path));
            }
            open(&path)
        };
        folders.iter().any(|folder| majors.iter().any(|major| open_version(folder, major)))
    }
}

/// Opens a library for the rest of the process's life.
fn open(path: &Path) -> bool {
    // SAFETY: opening runs the library's initialisers, and these are NVIDIA's.
    unsafe { libloading::Library::new(path) }.map(std::mem::forget).is_ok()
}

/// Toolkits and Python environments.
fn usual_roots() -> Vec<PathBuf> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let mut roots: Vec<PathBuf> = named.filter(|root| !root.is_empty()).map(PathBuf::from).collect();
    let programs = env::var_os("PATH").unwrap_or_default();
    let pythons = env::split_paths(&programs).filter(|bin| bin.is_absolute() && bin.join("python3").exists());
    roots.extend(pythons.filter_map(|bin| bin.parent().map(Path::to_path_buf)));
    roots.extend(env::home_dir().map(|home| home.join(".local")));
    roots.extend(["/usr/local/cuda", "/opt/cuda", "/usr/local"].map(PathBuf::from));
    roots
}

/// Where libraries may lie under `root`: in it, as in a toolkit, or as pip's `nvidia-*` wheels put them.
fn library_folders(root: &Path) -> Vec<PathBuf> {
    let pythons = children(&root.join("lib"), "python3");
    let sites = pythons.iter().flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    let wheels = sites.chain([root.into()]).flat_map(|site| children(&site.join("nvidia"), ""));
    [root.into(), root.join("lib64"), root.join("lib")]
        .into_iter()
        .chain(wheels.map(|wheel| wheel.join("lib")))
        .collect()
}

/// The entries of `folder` whose names start with `prefix`, in order.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placeholder(is_present: fn() -> bool, version: fn() -> Version) -> Library {
        Library { stem: "absent", is_present, version, found: OnceLock::new(), ..NVRTC }
    }

    #[test]
    fn a_missing_library_is_named_with_the_remedy() {
        let error = placeholder(|| false, || unreachable!()).load().unwrap_err().to_string();
        assert!(
            error.starts_with("NVRTC (libabsent) is missing. Run `pip install") && error.contains(SETTING),
            "{error}"
        );
    }

    #[test]
    fn a_library_of_another_major_version_is_refused() {
        let error = placeholder(|| true, || (11, 8)).load().unwrap_err().to_string();
        assert!(error.starts_with("NVRTC 11.8 was found, but"), "{error}");
    }

    #[test]
    fn looks_where_the_wheels_of_cuda_12_and_13_put_libraries() {
        let root = tempfile::tempdir().unwrap();
        let site = root.path().join("lib/python3.12/site-packages");
        for wheel in ["cu13", "cuda_nvrtc"] {
            let folder = site.join("nvidia").join(wheel).join("lib");
            std::fs::create_dir_all(&folder).unwrap();
            assert!([root.path(), &site, &folder].iter().all(|given| library_folders(given).contains(&folder)));
        }
    }
}
