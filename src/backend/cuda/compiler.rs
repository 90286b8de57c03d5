//! Turns CUDA source into machine code with NVRTC. This needs no GPU.

use super::cache;
use super::libraries::{NVRTC, api};
use crate::error::Result;
use crate::tensor::DType;
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use std::ffi::{CStr, CString};
use std::fmt::{self, Write};
use std::ptr;

pub(super) const PRELUDE: &str = include_str!("../../../kernels/prelude.cuh");
const OPTIONS: [&CStr; 2] = [c"--std=c++17", c"--device-as-default-execution-space"];

/// Files of kernels/, joined in order. Make one with [`source!`].
pub struct KernelSource {
    pub name: &'static str,
    pub text: &'static str,
}

/// `static SOFTMAX: KernelSource = source!("rows.cuh", "softmax.cu");`. The prelude goes first without being named.
macro_rules! source {
    ($($file:literal),+) => {
        $crate::backend::cuda::KernelSource {
            name: concat!($($file, " "),+).trim_ascii_end(),
            text: concat!($(
                "#line 1 \"", $file, "\"\n", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $file))
            ),+),
        }
    };
}
pub(crate) use source;

/// The value of a macro that a kernel is compiled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Define {
    /// The prelude's name for a dtype's elements.
    Type(DType),
    Int(usize),
    Word(&'static str),
}

pub type Defines = [(&'static str, Define)];

impl From<DType> for Define {
    fn from(dtype: DType) -> Define {
        Define::Type(dtype)
    }
}

impl From<usize> for Define {
    fn from(value: usize) -> Define {
        Define::Int(value)
    }
}

impl From<bool> for Define {
    fn from(value: bool) -> Define {
        Define::Int(value.into())
    }
}

impl fmt::Display for Define {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Define::Type(dtype) => f.write_str(type_name(*dtype)),
            Define::Int(value) => value.fmt(f),
            Define::Word(word) => f.write_str(word),
        }
    }
}

pub fn type_name(dtype: DType) -> &'static str {
    ["boolean", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"][dtype as usize]
}

impl KernelSource {
    /// The whole text to compile. The macros come after the prelude, so they cannot disturb it.
    pub fn with(&self, defines: &Defines) -> String {
        let mut text = PRELUDE.to_string();
        for (name, value) in defines {
            let _ = writeln!(text, "#define {name} {value}");
        }
        text + self.text
    }
}

/// [`compile`], through the cache on disk.
pub fn compile_cached(text: &str, capability: u32) -> Result<Vec<u8>> {
    let make = || compile(text, capability);
    let Some(folder) = cache::folder() else { return make() };
    cache::get_or_make(&folder, &format!("{:?} {capability} {OPTIONS:?}\n{text}", NVRTC.load()?), make)
}

/// A cubin for a compute capability such as 90. For a GPU newer than NVRTC it is PTX, which the driver finishes.
pub fn compile(text: &str, capability: u32) -> Result<Vec<u8>> {
    NVRTC.load()?;
    let known = known_capabilities()?;
    let Some(&target) = known.iter().filter(|&&known| known as u32 <= capability).max() else {
        bail!("this version of NVRTC cannot compile for a GPU of compute capability {capability}");
    };
    let is_exact = target as u32 == capability;
    let architecture = c_string(&format!("--gpu-architecture={}_{target}", if is_exact { "sm" } else { "compute" }))?;
    let options: Vec<_> = OPTIONS.into_iter().chain([&*architecture]).map(CStr::as_ptr).collect();
    let program = NvrtcProgram::new(&c_string(text)?)?;
    // SAFETY: the program is live, and the options are that many C strings.
    let status = unsafe { api::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()) };
    if status != nvrtcResult::NVRTC_SUCCESS {
        let log = program.read(api::nvrtcGetProgramLogSize, api::nvrtcGetProgramLog)?;
        bail!("NVRTC could not compile a kernel ({status:?}):\n{}", String::from_utf8_lossy(&log).trim_matches('\0'));
    }
    match is_exact {
        true => program.read(api::nvrtcGetCUBINSize, api::nvrtcGetCUBIN),
        false => program.read(api::nvrtcGetPTXSize, api::nvrtcGetPTX),
    }
}

fn known_capabilities() -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: it writes one integer.
    check(unsafe { api::nvrtcGetNumSupportedArchs(&mut count) })?;
    let mut known = vec![0; count as usize];
    // SAFETY: it writes `count` integers.
    check(unsafe { api::nvrtcGetSupportedArchs(known.as_mut_ptr()) })?;
    Ok(known)
}

struct NvrtcProgram(nvrtcProgram);

impl NvrtcProgram {
    fn new(text: &CStr) -> Result<NvrtcProgram> {
        let (mut program, name) = (ptr::null_mut(), c"prelude.cuh".as_ptr());
        // SAFETY: the text and name are C strings, which NVRTC copies, and there are no headers.
        check(unsafe { api::nvrtcCreateProgram(&mut program, text.as_ptr(), name, 0, ptr::null(), ptr::null()) })?;
        Ok(NvrtcProgram(program))
    }

    fn read(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        contents: unsafe fn(nvrtcProgram, *mut std::ffi::c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is live, and the call writes one size.
        check(unsafe { size(self.0, &mut length) })?;
        let mut bytes = vec![0u8; length];
        // SAFETY: the call writes as many bytes as its partner said.
        check(unsafe { contents(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for NvrtcProgram {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { api::nvrtcDestroyProgram(&mut self.0) };
    }
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| invalid!("CUDA source must not hold a zero byte"))
}

fn check(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, "NVRTC failed with {status:?}");
    Ok(())
}

/// The T4, A100, RTX 30, RTX 40, H100 and RTX 50.
#[cfg(test)]
pub const TESTED_CAPABILITIES: [u32; 6] = [75, 80, 86, 89, 90, 120];

/// Panics with NVRTC's log on a failure.
#[cfg(test)]
pub fn assert_compiles_for(text: &str, capability: u32) {
    let cubin = compile(text, capability).unwrap_or_else(|error| panic!("sm_{capability}: {error}"));
    assert!(cubin.starts_with(b"\x7fELF"), "sm_{capability} gave no cubin");
}
