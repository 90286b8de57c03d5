//! The binding to Node.js: the tensor store, and the few functions that TypeScript calls. Only this folder knows N-API.

mod backends;
mod calls;
mod collector;
mod compile;
mod copies;
mod files;
mod group;
mod host;
mod mailbox;
mod protocol;
mod reads;
mod runtime;
mod store;
mod tape;

use crate::error::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Small ops are mostly the making and dropping of small objects, in bursts that defeat glibc's per-thread cache.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs an export's body. An error becomes a JS `Error` that starts with `name`, and so does a panic.
#[inline]
fn guarded<R>(name: &str, body: impl FnOnce() -> Result<R>) -> napi::Result<R> {
    let body = || {
        ensure!(
            !backends::is_running(),
            "cannot be called from inside a registered back end, which runs in the middle of another op. \
             Work on its buffers directly"
        );
        body()
    };
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(result)) => return Ok(result),
        // N-API keeps the callback's own exception pending, and drops this one.
        Ok(Err(Error::Callback)) => return Err(napi::Error::from_status(napi::Status::PendingException)),
        Ok(Err(error)) => error.to_string(),
        Err(_) => {
            format!("internal error in Weft at {}. Please report it with the inputs' shapes", runtime::last_panic())
        }
    };
    Err(napi::Error::from_reason(format!("{name}: {error}")))
}
