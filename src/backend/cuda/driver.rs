//! The driver's errors, and the GPUs that it knows.

use super::libraries::load_driver;
use crate::error::Result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use std::ffi::CStr;
use std::mem::MaybeUninit;

pub fn check(status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver writes a pointer to a static C string, or null.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    bail!("the CUDA driver failed: {} (code {})", text.to_string_lossy(), status as u32)
}

/// The result of a driver call that writes one through a pointer.
///
/// # Safety
/// `call` must write a valid `T` whenever it returns success.
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}

#[derive(Clone, Debug)]
pub struct Properties {
    pub handle: sys::CUdevice,
    pub name: String,
    /// 90 for compute capability 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    pub memory_bytes: usize,
}

/// Every GPU that the driver shows, in its order. This makes no context, so it takes no GPU memory.
pub fn list_gpus() -> Result<Vec<Properties>> {
    load_driver()?;
    // SAFETY: the driver is loaded, and 0 is the only flag.
    let status = unsafe { sys::cuInit(0) };
    if status == CUresult::CUDA_ERROR_NO_DEVICE {
        return Ok(Vec::new());
    }
    check(status)?;
    // SAFETY: it writes the count.
    (0..unsafe { output(|count| sys::cuDeviceGetCount(count)) }?).map(properties).collect()
}

fn properties(ordinal: i32) -> Result<Properties> {
    // SAFETY: each call writes its one result; the name gets fewer bytes than its buffer has.
    unsafe {
        let handle = output(|handle| sys::cuDeviceGet(handle, ordinal))?;
        let attribute = |which| output(|value| sys::cuDeviceGetAttribute(value, which, handle));
        let mut name = [0; 256];
        check(sys::cuDeviceGetName(name.as_mut_ptr(), 255, handle))?;
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Properties {
            handle,
            name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into(),
            capability: (major * 10 + minor) as u32,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            memory_bytes: output(|bytes| sys::cuDeviceTotalMem_v2(bytes, handle))?,
        })
    }
}

/// Device memory from outside the pool, for what lives as long as a GPU is open. Its context must be current.
pub struct Allocation {
    pub address: u64,
    pub bytes: usize,
}

impl Allocation {
    pub fn new(bytes: usize) -> Result<Allocation> {
        // SAFETY: the call writes an address.
        unsafe { output(|address| sys::cuMemAlloc_v2(address, bytes)) }.map(|address| Allocation { address, bytes })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from `new`, and its owner is dropped only when no work is queued.
        unsafe { sys::cuMemFree_v2(self.address) };
    }
}
