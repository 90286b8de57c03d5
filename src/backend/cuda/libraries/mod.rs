//! Finds NVIDIA's libraries at run time, so that building needs no toolkit.
//!
//! cudarc loads only the driver. For the others it would take whichever copy the system's loader has under any of
//! several names, and on Windows it lacks the name of CUDA 12's NVRTC. So [`api`] calls the copy that is opened here.

pub mod api;
mod places;

use crate::error::Result;
use cudarc::driver;
use places::{System, children, usual_roots};
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Folders to search first, and instead of the usual ones.
const SETTING: &str = "WEFT_CUDA_PATH";

pub struct Library {
    pub name: &'static str,
    /// Its files' names are made from this.
    stem: &'static str,
    /// The major versions that work, best first.
    majors: &'static [u32],
    remedy: &'static str,
    version: fn() -> Version,
    opened: OnceLock<std::result::Result<libloading::Library, String>>,
}

/// Major and minor.
pub type Version = (u32, u32);

pub static NVRTC: Library = Library {
    name: "NVRTC",
    stem: "nvrtc",
    majors: &[13, 12],
    remedy: "Run `pip install nvidia-cuda-nvrtc` (`nvidia-cuda-nvrtc-cu12` with a CUDA 12 driver)",
    version: || {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is open, and writes two integers.
        unsafe { api::nvrtcVersion(&mut major, &mut minor) };
        (major as u32, minor as u32)
    },
    opened: OnceLock::new(),
};

pub static CUBLASLT: Library = Library {
    name: "cuBLASLt",
    stem: "cublasLt",
    majors: &[13, 12],
    remedy: "Run `pip install nvidia-cublas` (`nvidia-cublas-cu12` with a CUDA 12 driver)",
    // SAFETY: the library is open, and the call takes nothing.
    version: || split_version(unsafe { api::cublasLtGetVersion() }),
    opened: OnceLock::new(),
};

pub static CUDNN: Library = Library {
    name: "cuDNN",
    stem: "cudnn",
    majors: &[9],
    remedy: "Run `pip install nvidia-cudnn-cu13` (`nvidia-cudnn-cu12` with a CUDA 12 driver)",
    // SAFETY: the library is open, and the call takes nothing.
    version: || split_version(unsafe { api::cudnnGetVersion() }),
    opened: OnceLock::new(),
};

pub static NCCL: Library = Library {
    name: "NCCL",
    stem: "nccl",
    majors: &[2],
    remedy: "Run `pip install nvidia-nccl-cu13` (`nvidia-nccl-cu12` with a CUDA 12 driver)",
    version: super::nccl::version,
    opened: OnceLock::new(),
};

pub fn split_version(packed: usize) -> Version {
    (packed as u32 / 10_000, packed as u32 / 100 % 100)
}

/// The version of CUDA that the driver is for. No call into the driver may come before this has succeeded.
pub fn load_driver() -> Result<Version> {
    const REMEDY: &str = "Install a driver for CUDA 12 or later; in a container, start it with --gpus all";
    static PACKED: OnceLock<Option<i32>> = OnceLock::new();
    // SAFETY: opening runs NVIDIA's initialisers, and once it is present the call writes one integer.
    let packed = PACKED.get_or_init(|| unsafe {
        driver::sys::is_culib_present().then(|| {
            let mut packed = 0;
            driver::sys::cuDriverGetVersion(&mut packed);
            packed
        })
    });
    let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda" };
    let packed = packed.ok_or_else(|| invalid!("the NVIDIA driver ({file}) is missing. {REMEDY}"))? as u32;
    ensure!(packed >= 12_000, "the NVIDIA driver is too old. {REMEDY}");
    Ok((packed / 1000, packed % 1000 / 10))
}

impl Library {
    /// Loads it, once. No call into a library may come before this has succeeded.
    pub fn load(&self) -> Result<Version> {
        self.handle().map(|_| (self.version)())
    }

    pub fn handle(&self) -> Result<&libloading::Library> {
        let search = || self.search(env::var_os(SETTING).filter(|list| !list.is_empty()).as_deref());
        self.opened.get_or_init(search).as_ref().map_err(|problem| invalid!("{problem}"))
    }

    fn search(&self, setting: Option<&OsStr>) -> std::result::Result<libloading::Library, String> {
        let Library { name, stem, remedy, .. } = self;
        // A driver cannot run code from a later major version of CUDA.
        let newest = load_driver().map_or(u32::MAX, |(major, _)| major);
        let majors: Vec<u32> = self.majors.iter().copied().filter(|&major| major <= newest).collect();
        let roots = setting.map_or_else(usual_roots, |list| env::split_paths(list).collect());
        let folders: Vec<PathBuf> = roots.iter().flat_map(|root| System::HOST.library_folders(root)).collect();
        let files: Vec<_> = majors.iter().map(|&major| System::HOST.file_name(stem, major)).collect();

        let in_folders =
            || folders.iter().find_map(|folder| majors.iter().find_map(|&major| self.open_in(folder, major)));
        let by_name = || files.iter().find_map(|file| open(file.as_ref()));
        let found = if setting.is_some() { in_folders().or_else(by_name) } else { by_name().or_else(in_folders) };
        found.ok_or_else(|| {
            let other = folders.iter().flat_map(|folder| children(folder, &System::HOST.prefix(stem))).next();
            let other = other.map(|path| format!(", and {} cannot be used", path.display())).unwrap_or_default();
            format!("{name} ({}) is missing{other}. {remedy}, or set {SETTING} to its folder", files.join(" or "))
        })
    }

    fn open_in(&self, folder: &Path, major: u32) -> Option<libloading::Library> {
        let path = Some(folder.join(System::HOST.file_name(self.stem, major))).filter(|path| path.exists())?;
        // The loader resolves a name to a copy that is in the process. Companions need each other, in no known order.
        let mut closed = System::HOST.companions(self.stem, major).map_or(Vec::new(), |start| children(folder, &start));
        while let Some(index) = closed.iter().position(|path| open(path).map(std::mem::forget).is_some()) {
            closed.remove(index);
        }
        open(&path)
    }
}

fn open(path: &Path) -> Option<libloading::Library> {
    // SAFETY: opening runs the library's initialisers, and these are NVIDIA's.
    unsafe { libloading::Library::new(path) }.ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_with_the_remedy_and_any_other_version() {
        let (library, folder) =
            (Library { stem: "absent", opened: OnceLock::new(), ..CUDNN }, tempfile::tempdir().unwrap());
        let problem = || library.search(Some(folder.path().as_os_str())).unwrap_err();
        assert!(problem().starts_with("cuDNN (libabsent.so.9) is missing. Run `pip install"), "{}", problem());
        std::fs::write(folder.path().join("libabsent.so.8"), "").unwrap();
        assert!(problem().contains("/libabsent.so.8 cannot be used") && problem().contains(SETTING), "{}", problem());
    }
}
