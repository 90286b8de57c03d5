//! Uploads that do not wait for the GPU. Bytes are copied to pinned memory, from which the stream fetches them in turn.

use super::Gpu;
use super::driver::{check, output};
use crate::error::Result;
use cudarc::driver::sys::{self, CUresult};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;

const PAGE_BYTES: usize = 4 << 20;
/// With this many pages in flight, an upload waits for the oldest.
const MOST_PAGES: usize = 128;

/// Host memory that the stream can copy to or from while the host goes on.
pub struct Pinned {
    pub memory: *mut c_void,
    /// Completes once the stream has finished with the memory.
    pub done: sys::CUevent,
}

impl Pinned {
    pub fn new(bytes: usize) -> Result<Pinned> {
        let untimed = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: a context is current, and each call writes its one result.
        unsafe {
            let memory = output(|memory| sys::cuMemAllocHost_v2(memory, bytes))?;
            Ok(Pinned { memory, done: output(|event| sys::cuEventCreate(event, untimed))? })
        }
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        let status = unsafe { sys::cuEventQuery(self.done) };
        if status == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(status).map(|()| true) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: both came from `new`, and they are dropped only when no work is queued.
        unsafe {
            sys::cuEventDestroy_v2(self.done);
            sys::cuMemFreeHost(self.memory);
        }
    }
}

struct Page {
    pinned: Pinned,
    used: usize,
}

/// Pages from the oldest to the one being filled.
#[derive(Default)]
struct Pages(RefCell<VecDeque<Page>>);

pub fn upload(gpu: &Gpu, bytes: &[u8], address: u64) -> Result<()> {
    let pages = gpu.state(|| Ok(Pages::default()))?;
    let mut pages = pages.0.borrow_mut();
    for (piece, target) in bytes.chunks(PAGE_BYTES).zip((address..).step_by(PAGE_BYTES)) {
        if pages.back().is_none_or(|page| page.used + piece.len() > PAGE_BYTES) {
            start_page(gpu, &mut pages)?;
        }
        let page = pages.back_mut().expect("a page was just added");
        // SAFETY: the piece fits in a part of the page that nothing reads, which is kept until the stream has read it.
        unsafe {
            let staged = page.pinned.memory.byte_add(page.used);
            staged.cast::<u8>().copy_from_nonoverlapping(piece.as_ptr(), piece.len());
            check(sys::cuMemcpyHtoDAsync_v2(target, staged, piece.len(), gpu.stream()))?;
        }
        page.used += piece.len().next_multiple_of(256);
    }
    Ok(())
}

/// Closes the page being filled, and starts an empty one.
fn start_page(gpu: &Gpu, pages: &mut VecDeque<Page>) -> Result<()> {
    if let Some(full) = pages.back() {
        // SAFETY: the event and the stream are live.
        check(unsafe { sys::cuEventRecord(full.pinned.done, gpu.stream()) })?;
    }
    if pages.len() < MOST_PAGES && !pages.front().is_some_and(|page| page.pinned.is_done().unwrap_or(false)) {
        match Pinned::new(PAGE_BYTES) {
            Ok(pinned) => {
                pages.push_back(Page { pinned, used: 0 });
                return Ok(());
            }
            Err(error) if pages.is_empty() => return Err(error),
            // No more memory can be pinned, so reuse an existing page.
            Err(_) => {}
        }
    }
    // SAFETY: the event is live.
    check(unsafe { sys::cuEventSynchronize(pages[0].pinned.done) })?;
    pages[0].used = 0;
    pages.rotate_left(1);
    Ok(())
}
