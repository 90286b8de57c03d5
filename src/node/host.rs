//! The raw N-API calls: references to JS objects, typed arrays' memory, and calling back into JS.

use super::copies;
use super::protocol::Request;
use crate::error::{Error, Result};
use napi::sys::{self, napi_env, napi_ref, napi_value};
use std::cell::Cell;
use std::ptr::null_mut;

/// The N-API environment of one copy of the package. It is only used on its thread, and lives as long as that does.
#[derive(Clone, Copy)]
pub struct Host {
    env: napi_env,
    /// The JS function that serves [`Request`]s. It is held weakly, so that a copy that nobody uses can be collected.
    server: napi_ref,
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

/// A `Uint32Array` of one element, held strongly, and its memory.
pub struct SharedNumber(napi_ref, *mut u32);

impl SharedNumber {
    pub fn set(&self, number: u32) {
        // SAFETY: the reference keeps the array alive, and lib/core/native.ts keeps it from code that could detach it.
        unsafe { self.1.write(number) };
    }
}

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
    pub fn new(env: napi_env, server: napi_value) -> Result<Host> {
        let Weak(server) = Host { env, server: null_mut() }.watch(server)?;
        Ok(Host { env, server })
    }

    /// Returns the host that was current.
    pub fn make_current(self) -> Option<Host> {
        HOST.replace(Some(self))
    }

    /// This environment, where exceptions must arrive, with another copy's server.
    pub fn served_by(self, other: Host) -> Host {
        Host { env: self.env, server: other.server }
    }

    pub fn has_server(self) -> bool {
        self.is_alive(&Weak(self.server))
    }

    pub fn forget_server(self) {
        self.forget(Weak(self.server));
    }

    pub fn disconnect(self) {
        HOST.set(None);
        self.forget_server();
    }

    /// Made here rather than in JS, because an array from a `vm` context would keep that whole context alive.
    pub fn shared_number(self) -> Result<SharedNumber> {
        let (mut data, mut buffer, mut array, mut reference) = (null_mut(), null_mut(), null_mut(), null_mut());
        // SAFETY: the environment is alive, an export is running, and the buffer has room for one element.
        unsafe {
            checked(sys::napi_create_arraybuffer(self.env, size_of::<u32>(), &mut data, &mut buffer))?;
            checked(sys::napi_create_typedarray(
                self.env,
                sys::TypedarrayType::uint32_array,
                1,
                buffer,
                0,
                &mut array,
            ))?;
            checked(sys::napi_create_reference(self.env, array, 1, &mut reference))?;
        }
        Ok(SharedNumber(reference, data.cast()))
    }

    pub fn array_of(self, number: &SharedNumber) -> Result<napi_value> {
        self.object_of(&Weak(number.0)).ok_or_else(|| invalid!("Node lost an array that was held"))
    }

    pub fn forget_number(self, number: SharedNumber) {
        self.forget(Weak(number.0));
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

    /// The object, unless it has been collected. It stays alive until the current scope ends.
    #[inline]
    pub fn object_of(self, weak: &Weak) -> Option<napi_value> {
        let mut object = null_mut();
        // SAFETY: a `Weak` is a reference on this thread that has not been deleted.
        let status = unsafe { sys::napi_get_reference_value(self.env, weak.0, &mut object) };
        (status != sys::Status::napi_ok || !object.is_null()).then_some(object)
    }

    #[inline]
    pub fn is_alive(self, weak: &Weak) -> bool {
        self.object_of(weak).is_some()
    }

    #[inline]
    pub fn forget(self, weak: Weak) {
        // SAFETY: as in `object_of`; taking it by value means that it is deleted once.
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
    pub fn request(self, request: Request, details: &[Detail]) -> Result<()> {
        self.request_with(request, details, |_| Ok(()))
    }

    /// Also reads the reply. A copy that has been collected answers with the default; only clean-up still asks one.
    pub fn request_with<R: Default>(
        self,
        request: Request,
        details: &[Detail],
        read: impl FnOnce(Reply) -> Result<R>,
    ) -> Result<R> {
        self.scoped(|| {
            let [mut server, mut first, mut result] = [null_mut(); 3];
            // SAFETY: the environment and the reference are alive.
            unsafe {
                checked(sys::napi_get_reference_value(self.env, self.server, &mut server))?;
                checked(sys::napi_create_int32(self.env, request as i32, &mut first))?;
            }
            if server.is_null() {
                return Ok(R::default());
            }
            let values = [Ok(first)].into_iter().chain(details.iter().map(|&detail| self.value_of(detail)));
            let values: Vec<_> = values.collect::<Result<_>>()?;
            let caller = copies::current();
            // SAFETY: every value was made in this scope.
            let status = unsafe {
                sys::napi_call_function(self.env, server, server, values.len(), values.as_ptr(), &mut result)
            };
            // A user's function may have used another copy.
            copies::enter(caller);
            checked(status)?;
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
