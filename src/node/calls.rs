//! The exports that move tensors between JS and the store. Their arguments wait in the mailbox.

use super::host::Host;
use super::mailbox::{self, Arguments};
use super::protocol::{ResultKind, TensorFact};
use super::store::{self, Handle};
use super::{backends, collector, guarded};
use crate::autograd::Tensor;
use crate::autograd::copy::{contiguous, convert};
use crate::backend::{Array, Device, watch};
use crate::error::Result;
use crate::ops::argument::{Value, parse};
use crate::ops::definition::{Returned, Written};
use crate::registry;
use crate::tensor::DType;
use napi::bindgen_prelude::Function;
use napi::sys::{self, napi_callback_info, napi_env, napi_value};
use napi::{Env, JsError, JsValue, Unknown};
use napi_derive::napi;
use std::ptr::null_mut;

#[inline]
fn bind(tensor: Tensor, object: napi_value) -> Result<Handle> {
    let weak = Host::current()?.watch(object)?;
    let (handle, young) = store::with(|store| (store.insert(tensor, weak), store.young_count()));
    collector::after_insert(young)?;
    Ok(handle)
}

/// The names of the ops, in the order of their numbers.
#[napi]
pub fn op_names() -> Vec<&'static str> {
    registry::all().iter().map(|op| op.name).collect()
}

/// The function that runs an op. If that makes one tensor, `object` becomes that tensor and its handle is returned.
#[napi(ts_return_type = "(op: number, object: unknown) => number")]
pub fn op_caller(env: &Env) -> napi::Result<Function<'_>> {
    env.create_function("call", call_from_js)
}

/// Written by hand, because the bookkeeping in a wrapper from `#[napi]` is a fifth of a small op's time.
unsafe extern "C" fn call_from_js(env: napi_env, info: napi_callback_info) -> napi_value {
    let (mut count, mut given, mut op, mut result) = (2, [null_mut(); 2], u32::MAX, null_mut());
    // SAFETY: Node calls this with a live environment. It fills missing arguments with `undefined`, and checks types.
    unsafe {
        sys::napi_get_cb_info(env, info, &mut count, given.as_mut_ptr(), null_mut(), null_mut());
        sys::napi_get_value_uint32(env, given[0], &mut op);
        match call(op, given[1]) {
            Ok(code) => _ = sys::napi_create_int32(env, code, &mut result),
            Err(error) => JsError::from(error).throw_into(env),
        }
    }
    result
}

#[inline]
fn call(op: u32, object: napi_value) -> napi::Result<i32> {
    let op = registry::all().get(op as usize).ok_or_else(|| napi::Error::from_reason("call: no such op"))?;
    guarded(op.name, || {
        let first_handle = mailbox::with(|cells| cells[2] as Handle);
        let mut arguments = Arguments::new();
        mailbox::read_arguments(&mut arguments)?;
        Ok(match op.call(&mut arguments)? {
            Returned::Nothing => ResultKind::Nothing as i32,
            Returned::Tensor(result) => match arguments.first() {
                Some(Value::Tensor(first)) if first.is(&result) => ResultKind::FirstArgument as i32,
                _ => bind(result, object)? as i32,
            },
            Returned::Written(Written(result)) => {
                result.mark_as_seen();
                store::with(|store| store.slot(first_handle).map(|slot| slot.replace(result)));
                ResultKind::FirstArgument as i32
            }
            Returned::Number(number) => {
                mailbox::with(|cells| cells[0] = number);
                ResultKind::Number as i32
            }
            Returned::Tensors(results) => {
                mailbox::offer(results);
                ResultKind::Tensors as i32
            }
        })
    })
}

/// Makes `object` the next of the tensors that are waiting. Returns its handle, or 0 for a null.
#[napi]
pub fn adopt(object: Unknown) -> napi::Result<u32> {
    guarded("adopt", || {
        store::with(|store| store.waiting.pop()).flatten().map_or(Ok(0), |tensor| bind(tensor, object.raw()))
    })
}

/// Makes `object` a copy of a typed array. The mailbox holds its dtype, and the tensor's shape, dtype and device.
#[napi]
pub fn upload(object: Unknown, values: Unknown) -> napi::Result<u32> {
    guarded("tensor", || {
        let mut arguments = Arguments::new();
        mailbox::read_arguments(&mut arguments)?;
        let (given, shape): (DType, Vec<usize>) =
            (parse(arguments.first(), "dtype")?, parse(arguments.get(1), "shape")?);
        let (dtype, device): (DType, Device) = (parse(arguments.get(2), "dtype")?, parse(arguments.get(3), "device")?);
        // A user's back end could detach the array, as growing a WebAssembly memory does.
        let first_stop = if given == dtype && !backends::is_registered(&device) { &device } else { &Device::cpu() };
        // SAFETY: the array is an argument of this call, and the only JS that can run until it is copied is the collector.
        let bytes = unsafe { &*Host::current()?.memory_of(values.raw())? };
        // To a recording it is one constant, whichever way it came.
        let tensor =
            watch::unwatched(|| convert(&Array::from_bytes(bytes, &shape, given, first_stop)?.into(), &device, dtype))?;
        watch::notify(|watcher| watcher.uploaded(&tensor))?;
        bind(tensor, object.raw())
    })
}

/// The tensor in the mailbox, contiguous and in the dtype that follows it.
pub fn tensor_to_read() -> Result<Tensor> {
    let mut arguments = Arguments::new();
    mailbox::read_arguments(&mut arguments)?;
    let (tensor, dtype): (&Tensor, DType) = (parse(arguments.first(), "input")?, parse(arguments.get(1), "dtype")?);
    contiguous(&convert(&tensor.detach(), tensor.device(), dtype)?)
}

/// Fills a typed array. The mailbox holds the tensor, and the array's dtype.
#[napi]
pub fn download(name: String, into: Unknown) -> napi::Result<()> {
    guarded(&name, || {
        let dense = tensor_to_read()?;
        // SAFETY: the array is an argument of this call, and a new one that no user's code can reach.
        dense.read_bytes(unsafe { &mut *Host::current()?.memory_of(into.raw())? })
    })
}

/// Writes each `TensorFact` to the mailbox. False if the tensor was freed.
#[napi]
pub fn describe(handle: u32) -> bool {
    let write = |x: &Tensor| {
        mailbox::with(|cells| {
            let mut put = |fact: TensorFact, value: usize| cells[fact as usize] = value as f64;
            put(TensorFact::DType, x.dtype() as usize);
            put(TensorFact::Device, x.device().number());
            put(TensorFact::RequiresGrad, x.requires_grad().into());
            put(TensorFact::IsLeaf, x.is_leaf().into());
            put(TensorFact::Size, x.size());
            put(TensorFact::Dims, x.dims());
            let shape = &mut cells[TensorFact::Shape as usize..];
            shape.iter_mut().zip(x.shape()).for_each(|(cell, &size)| *cell = size as f64);
        });
    };
    store::with(|store| store.get(handle).map(write).is_ok())
}

/// Drops the store's reference at once. Views and the tape keep what they still need.
#[napi]
pub fn free(handle: u32) {
    store::with(|store| store.slot(handle).map(Option::take));
}
