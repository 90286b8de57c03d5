//! Host memory: allocating it, and reaching an array's elements from several threads.

use crate::backend::{Array, Buffer};
use crate::tensor::Element;
use std::alloc;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

pub fn allocate(bytes: usize) -> Option<Buffer> {
    #[cfg(target_os = "linux")]
    if bytes >= pages::MAPPED_FROM {
        return pages::map(bytes);
    }
    let layout = alloc::Layout::from_size_align(bytes, ALIGNMENT).ok()?;
    // SAFETY: the pool never asks for 0 bytes. Zeroing means that no later read is of uninitialised memory.
    let pointer = unsafe { alloc::alloc_zeroed(layout) };
    (!pointer.is_null()).then_some(Buffer { address: pointer as usize, bytes })
}

pub fn free(buffer: Buffer) {
    #[cfg(target_os = "linux")]
    if buffer.bytes >= pages::MAPPED_FROM {
        return pages::unmap(buffer);
    }
    // SAFETY: `allocate` made this buffer with this layout, and the pool frees it once.
    unsafe {
        alloc::dealloc(buffer.address as *mut u8, alloc::Layout::from_size_align_unchecked(buffer.bytes, ALIGNMENT))
    }
}

/// Large buffers come straight from the kernel: they go back to it when freed, and can use huge pages,
/// which take far fewer faults and TLB entries.
#[cfg(target_os = "linux")]
mod pages {
    use super::Buffer;

    pub const MAPPED_FROM: usize = 256 << 10;

    pub fn map(bytes: usize) -> Option<Buffer> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory.
        let pointer = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if pointer == libc::MAP_FAILED {
            return None;
        }
        // SAFETY: the range was just mapped, and the advice does not change its contents.
        unsafe { libc::madvise(pointer, bytes, libc::MADV_HUGEPAGE) };
        Some(Buffer { address: pointer as usize, bytes })
    }

    pub fn unmap(buffer: Buffer) {
        // SAFETY: `map` made exactly this range, and nothing uses it any more.
        unsafe { libc::munmap(buffer.address as *mut _, buffer.bytes) };
    }
}

/// The address of an array's first element.
#[inline]
pub fn address(array: &Array) -> usize {
    array.storage().buffer().address + array.layout().offset * array.dtype().bytes()
}

/// The elements of a contiguous kernel input.
pub fn elements<T: Element>(array: &Array) -> &[T] {
    assert!(array.layout().is_contiguous());
    // SAFETY: a contiguous array's elements lie side by side in its storage, and kernels do not write their inputs.
    unsafe { Pointer::of(array).slice(0, array.size()) }
}

/// A pointer that a kernel's tasks share. They must keep their writes apart.
#[derive(Clone, Copy)]
pub struct Pointer<T>(pub *mut T);

// SAFETY: sharing an address is harmless; each access through it is `unsafe` and argues its own case.
unsafe impl<T: Send> Send for Pointer<T> {}
// SAFETY: as for Send.
unsafe impl<T: Sync> Sync for Pointer<T> {}

impl<T: Element> Pointer<T> {
    pub fn of(array: &Array) -> Self {
        assert!(array.dtype() == T::DTYPE);
        Pointer(address(array) as *mut T)
    }
}

impl<T> Pointer<T> {
    #[inline(always)]
    pub fn at(self, offset: isize) -> *mut T {
        self.0.wrapping_offset(offset)
    }

    /// # Safety
    /// The range must lie inside a live buffer, and nothing may write it while the slice is in use.
    #[inline(always)]
    pub unsafe fn slice<'a>(self, start: usize, length: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0.add(start), length) }
    }

    /// # Safety
    /// The range must lie inside a live buffer, and nothing else may touch it while the slice is in use.
    #[inline(always)]
    pub unsafe fn slice_mut<'a>(self, start: usize, length: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), length) }
    }
}
