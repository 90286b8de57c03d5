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

struct Page {
    memory: *mut c_void,
    used: usize,
    /// Completes once the stream has read the whole page.
    read: sys::CUevent,
}

impl Page {
    fn new() -> Result<Page> {
        let untimed = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: a context is current, and each call writes its one result.
        let (memory, read) = unsafe {
            let memory = output(|memory| sys::cuMemAllocHost_v2(memory, PAGE_BYTES))?;
            (memory, output(|event| sys::cuEventCreate(event, untimed))?)
        };
        Ok(Page { memory, used: 0, read })
    }

    fn is_read(&self) -> bool {
        // SAFETY: the event is live.
        unsafe { sys::cuEventQuery(self.read) == CUresult::CUDA_SUCCESS }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: both came from `new`, and a page is dropped only when no work is queued.
        unsafe {
            sys::cuEventDestroy_v2(self.read);
            sys::cuMemFreeHost(self.memory);
        }
    }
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
            let staged = page.memory.byte_add(page.used);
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
        check(unsafe { sys::cuEventRecord(full.read, gpu.stream()) })?;
    }
    if pages.len() < MOST_PAGES && !pages.front().is_some_and(Page::is_read) {
        match Page::new() {
            Ok(page) => {
                pages.push_back(page);
                return Ok(());
            }
            Err(error) if pages.is_empty() => return Err(error),
            // No more memory can be pinned, so reuse an existing page.
            Err(_) => {}
        }
    }
    // SAFETY: the event is live.
    check(unsafe { sys::cuEventSynchronize(pages[0].read) })?;
    pages[0].used = 0;
    pages.rotate_left(1);
    Ok(())
}
