//! The exports behind `tensor.read()`. JS polls a read until it is done, so no other thread ever touches a device.

use super::calls::tensor_to_read;
use super::guarded;
use super::host::Host;
use crate::backend::Download;
use napi::{JsValue, Unknown};
use napi_derive::napi;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

thread_local! {
    static UNDER_WAY: RefCell<BTreeMap<u32, Box<dyn Download>>> = const { RefCell::new(BTreeMap::new()) };
    static NEXT_NUMBER: Cell<u32> = const { Cell::new(0) };
}

/// Starts what `download` does, and gives the read's number.
#[napi]
pub fn begin_read() -> napi::Result<u32> {
    guarded("read", || {
        let download = tensor_to_read()?.begin_read()?;
        let number = NEXT_NUMBER.replace(NEXT_NUMBER.get().wrapping_add(1));
        UNDER_WAY.with_borrow_mut(|reads| reads.insert(number, download));
        Ok(number)
    })
}

/// Fills a typed array if a read's values have arrived. That ends the read, and so does an error.
#[napi]
pub fn poll_read(number: u32, into: Unknown) -> napi::Result<bool> {
    guarded("read", || {
        let mut download =
            UNDER_WAY.with_borrow_mut(|reads| reads.remove(&number)).ok_or_else(|| invalid!("has ended already"))?;
        // SAFETY: the array is an argument of this call, and a new one that no user's code can reach.
        let is_done = download.poll(unsafe { &mut *Host::current()?.memory_of(into.raw())? })?;
        if !is_done {
            UNDER_WAY.with_borrow_mut(|reads| reads.insert(number, download));
        }
        Ok(is_done)
    })
}

/// For a thread that ends.
pub fn abandon_all() {
    UNDER_WAY.take();
}
