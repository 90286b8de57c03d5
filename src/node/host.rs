//! The raw N-API calls: references to JS objects, typed arrays' memory, and calling back into JS.

use crate::error::{Error, Result};
use napi::sys::{self, napi_env, napi_ref, napi_value};
use std::cell::Cell;
use std::ptr::null_mut;

/// One N-API environment: the main thread's, or a worker's. It is only used on that thread, while that lives.
#[derive(Clone, Copy)]
pub struct Host {
    env: napi_env,
    /// The JS function that serves [`Request`]s.
    server: napi_ref,
}

/// lib/core/bridge.ts numbers these the same.
#[derive(Clone, Copy)]
pub enum Request {
    MinorCollection,
    MajorCollection,
    /// Call the user's function with this number.
    Call(u32),
}

/// Does not keep its object alive, and has no finalizer: finalizers never run inside a synchronous loop.
pub struct Weak(napi_ref);

thread_local! {
    static HOST: Cell<Option<Host>> = const { Cell::new(None) };
}

fn checked(status: sys::napi_status) -> Result<()> {
    match status {
        sys::Status::napi_ok => Ok(()),
        sys::Status::napi_pending_exception => Err(Error::Callback),
        _ => Err(invalid!("Node refused a call with status {status}")),
    }
}

impl Host {
    pub fn connect(env: napi_env, server: napi_value) -> Result<()> {
        let mut reference = null_mut();
        // SAFETY: both come from the call in progress.
        checked(unsafe { sys::napi_create_reference(env, server, 1, &mut reference) })?;
        HOST.set(Some(Host { env, server: reference }));
        Ok(())
    }

    pub fn disconnect(self) {
        HOST.set(None);
        self.forget(Weak(self.server));
    }

    #[inline]
    pub fn current() -> Result<Host> {
        HOST.get().ok_or_else(|| invalid!("the addon is not connected. Import the package rather than its .node file"))
    }

    #[inline]
    pub fn watch(self, object: napi_value) -> Result<Weak> {
        let mut reference = null_mut();
        // SAFETY: the environment is alive, and the object comes from the call in progress.
        checked(unsafe { sys::napi_create_reference(self.env, object, 0, &mut reference) })?;
        Ok(Weak(reference))
    }

    #[inline]
    pub fn is_alive(self, weak: &Weak) -> bool {
        let mut object = null_mut();
        // SAFETY: a `Weak` is a reference in this environment that has not been deleted.
        let status = unsafe { sys::napi_get_reference_value(self.env, weak.0, &mut object) };
        status != sys::Status::napi_ok || !object.is_null()
    }

    #[inline]
    pub fn forget(self, weak: Weak) {
        // SAFETY: as in `is_alive`; taking it by value means that it is deleted once.
        unsafe { sys::napi_delete_reference(self.env, weak.0) };
    }

    /// Runs `work` so that the JS values that it makes are let go at its end, rather than at the end of the export.
    pub fn scoped<R>(self, work: impl FnOnce() -> R) -> Result<R> {
        struct Scope(napi_env, sys::napi_handle_scope);
        impl Drop for Scope {
            fn drop(&mut self) {
                // SAFETY: it was opened here, and scopes close in the order that Rust drops them.
                unsafe { sys::napi_close_handle_scope(self.0, self.1) };
            }
        }
        let mut scope = null_mut();
        // SAFETY: the environment is alive, and an export is running.
        checked(unsafe { sys::napi_open_handle_scope(self.env, &mut scope) })?;
        let _scope = Scope(self.env, scope);
        Ok(work())
    }

    /// Runs JS, which may call any export. Hold no borrow of the store across it.
    pub fn request(self, request: Request) -> Result<()> {
        let code = match request {
            Request::MinorCollection => -1.0,
            Request::MajorCollection => -2.0,
            Request::Call(number) => number.into(),
        };
        let [mut server, mut argument, mut result] = [null_mut(); 3];
        // SAFETY: the environment and the reference are alive, and each value is made before it is used.
        self.scoped(|| unsafe {
            checked(sys::napi_get_reference_value(self.env, self.server, &mut server))?;
            checked(sys::napi_create_double(self.env, code, &mut argument))?;
            checked(sys::napi_call_function(self.env, server, server, 1, &argument, &mut result))
        })?
    }

    /// The memory of a typed array. It stays valid while the array lives and no JS detaches or resizes it.
    pub fn memory_of(self, array: napi_value) -> Result<*mut [u8]> {
        use sys::TypedarrayType as Kind;
        let (mut kind, mut length, mut data) = (0, 0, null_mut());
        // SAFETY: N-API checks that the value is a typed array, and skips the outputs that are null.
        checked(unsafe {
            sys::napi_get_typedarray_info(self.env, array, &mut kind, &mut length, &mut data, null_mut(), null_mut())
        })?;
        let element_bytes = match kind {
            Kind::float64_array | Kind::bigint64_array => 8,
            Kind::float32_array | Kind::int32_array => 4,
            _ => 1,
        };
        // `data` already includes the byte offset. It is null for an empty or detached array.
        let start = if length == 0 { std::ptr::dangling_mut() } else { data.cast() };
        Ok(std::ptr::slice_from_raw_parts_mut(start, length * element_bytes))
    }
}
