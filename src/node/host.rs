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
    /// Call a registered back end. The details say which, and what for.
    Backend,
}

/// A further argument of a request.
#[derive(Clone, Copy)]
pub enum Detail<'a> {
    Count(usize),
    Text(&'a str),
    /// Arrives as a copy, in a new `ArrayBuffer`.
    Bytes(&'a [u8]),
}

/// What JS returned for a request.
pub struct Reply(Host, napi_value);

impl Reply {
    pub fn count(self) -> Result<usize> {
        let mut number = 0.0;
        // SAFETY: a reply lives no longer than its request's scope, and N-API checks its type.
        checked(unsafe { sys::napi_get_value_double(self.0.env, self.1, &mut number) })?;
        Ok(number as usize)
    }

    /// Takes the contents of a typed array.
    pub fn copy_to(self, into: &mut [u8]) -> Result<()> {
        // SAFETY: the reply is alive, and no JS runs while it is copied.
        let bytes = unsafe { &*self.0.memory_of(self.1)? };
        ensure!(bytes.len() == into.len(), "needs {} bytes from the back end, got {}", into.len(), bytes.len());
        into.copy_from_slice(bytes);
        Ok(())
    }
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
        self.request_with(request, &[], |_| Ok(()))
    }

    pub fn request_with<R>(
        self,
        request: Request,
        details: &[Detail],
        read: impl FnOnce(Reply) -> Result<R>,
    ) -> Result<R> {
        let code = match request {
            Request::MinorCollection => -1.0,
            Request::MajorCollection => -2.0,
            Request::Backend => -3.0,
            Request::Call(number) => number.into(),
        };
        self.scoped(|| {
            let [mut server, mut first, mut result] = [null_mut(); 3];
            // SAFETY: the environment and the reference are alive.
            unsafe {
                checked(sys::napi_get_reference_value(self.env, self.server, &mut server))?;
                checked(sys::napi_create_double(self.env, code, &mut first))?;
            }
            let values = [Ok(first)].into_iter().chain(details.iter().map(|&detail| self.value_of(detail)));
            let values: Vec<_> = values.collect::<Result<_>>()?;
            // SAFETY: every value was made in this scope.
            checked(unsafe {
                sys::napi_call_function(self.env, server, server, values.len(), values.as_ptr(), &mut result)
            })?;
            read(Reply(self, result))
        })?
    }

    fn value_of(self, detail: Detail) -> Result<napi_value> {
        let (mut value, mut data) = (null_mut(), null_mut());
        // SAFETY: the environment is alive, a text is passed with its length, and a new buffer has room for the bytes.
        unsafe {
            match detail {
                Detail::Count(count) => checked(sys::napi_create_double(self.env, count as f64, &mut value))?,
                Detail::Text(text) => checked(sys::napi_create_string_utf8(
                    self.env,
                    text.as_ptr().cast(),
                    text.len() as isize,
                    &mut value,
                ))?,
                Detail::Bytes(bytes) => {
                    checked(sys::napi_create_arraybuffer(self.env, bytes.len(), &mut data, &mut value))?;
                    data.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
                }
            }
        }
        Ok(value)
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
