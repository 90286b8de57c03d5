//! What NVIDIA's libraries are called, and where its installers and pip's wheels put them.

use std::env;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Linux,
    Windows,
}

impl System {
    pub const HOST: System = if cfg!(windows) { System::Windows } else { System::Linux };

    /// What the files of every version of a library begin with.
    pub fn prefix(self, stem: &str) -> String {
        if self == System::Windows { format!("{stem}64_") } else { format!("lib{stem}.so.") }
    }

    pub fn file_name(self, stem: &str, major: u32) -> String {
        let ending = match (self, stem) {
            (System::Linux, _) => "",
            (System::Windows, "nvrtc") => "0_0.dll",
            (System::Windows, _) => ".dll",
        };
        format!("{}{major}{ending}", self.prefix(stem))
    }

    /// What the files begin with that lie beside a library, and that it opens by name alone.
    pub fn companions(self, stem: &str, major: u32) -> Option<String> {
        match (self, stem) {
            (_, "nvrtc") => Some(format!("{}{major}", self.prefix("nvrtc-builtins"))),
            (System::Windows, "cudnn") => Some("cudnn_".into()),
            _ => None,
        }
    }

    /// Where libraries may lie under `root`: in it, as in a toolkit, or in a Python environment's packages.
    pub fn library_folders(self, root: &Path) -> Vec<PathBuf> {
        let within: &[&str] = match self {
            System::Linux => &["lib64", "lib"],
            System::Windows => &["bin", "bin/x64", "bin/x86_64", "Library/bin"],
        };
        let pythons = children(&root.join("lib"), "python3");
        let sites = pythons.iter().flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
        let sites: Vec<_> = sites.chain([root.join("Lib/site-packages"), root.into()]).collect();
        let wheels = sites.iter().flat_map(|site| children(&site.join("nvidia"), ""));
        let packages = [root.into()].into_iter().chain(wheels);
        let inner = packages.flat_map(|package: PathBuf| within.iter().map(move |folder| package.join(folder)));
        // On Windows, PyTorch's own wheel holds them.
        [root.into()].into_iter().chain(inner).chain(sites.iter().map(|site| site.join("torch/lib"))).collect()
    }
}

/// Toolkits and Python environments.
pub fn usual_roots() -> Vec<PathBuf> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let mut roots: Vec<PathBuf> = named.filter(|root| !root.is_empty()).map(PathBuf::from).collect();
    for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute()) {
        let has_python = ["python3", "python.exe"].iter().any(|program| folder.join(program).exists());
        let is_inner = folder.ends_with("bin") || folder.ends_with("Scripts");
        roots.extend(folder.ancestors().nth(is_inner.into()).filter(|_| has_python).map(Path::to_path_buf));
    }
    if System::HOST == System::Linux {
        roots.extend(env::home_dir().map(|home| home.join(".local")));
        roots.extend(["/usr/local/cuda", "/opt/cuda", "/usr/local"].map(PathBuf::from));
    }
    roots
}

/// The entries of `folder` whose names start with `prefix`, in order.
pub fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::System::{Linux, Windows};

    #[test]
    fn names_the_files_of_cuda_12_and_13() {
        let names = [("nvrtc", 12), ("nvrtc", 13), ("cublasLt", 12), ("cudnn", 9)];
        let on = |system: super::System| names.map(|(stem, major)| system.file_name(stem, major));
        assert_eq!(on(Windows), ["nvrtc64_120_0.dll", "nvrtc64_130_0.dll", "cublasLt64_12.dll", "cudnn64_9.dll"]);
        assert_eq!(on(Linux), ["libnvrtc.so.12", "libnvrtc.so.13", "libcublasLt.so.12", "libcudnn.so.9"]);
        assert!("nvrtc-builtins64_124.dll".starts_with(&Windows.companions("nvrtc", 12).unwrap()));
    }

    #[test]
    fn looks_where_the_wheels_of_cuda_12_and_13_put_libraries() {
        let linux = (Linux, "lib/python3.12/site-packages", &["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"][..]);
        let windows = (Windows, "Lib/site-packages", &["nvidia/cu13/bin/x86_64", "nvidia/cublas/bin", "torch/lib"][..]);
        for (system, site, folders) in [linux, windows] {
            let root = tempfile::tempdir().unwrap();
            let site = root.path().join(site);
            for folder in folders.iter().map(|folder| site.join(folder)) {
                std::fs::create_dir_all(&folder).unwrap();
                assert!(
                    [root.path(), &site, &folder].iter().all(|given| system.library_folders(given).contains(&folder))
                );
            }
        }
    }
}
