//! The adapter behind `registerBackend`: a [`Backend`] whose every method calls lib/backend/adapter.ts.
//!
//! A user's code runs in the middle of an op here, so until it returns, `guarded` refuses every call.

use super::host::{Detail, Reply};
use super::protocol::{BackendAction, LaunchOutcome, Request};
use super::{collector, copies, guarded};
use crate::backend::registered::{Memory, describe, kernel_name, run_on_cpu};
use crate::backend::{Backend, Buffer, Device, Input, Kernel, Output};
use crate::error::Result;
use crate::tensor::DType;
use napi_derive::napi;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;

/// Copies cross in pieces of this size at most: V8 ends the process when it cannot make an `ArrayBuffer`.
const PIECE_BYTES: usize = 64 << 20;

/// Where a back end lives in JS: the copy that registered it, and its device's number there.
#[derive(Clone, Copy)]
struct Owner {
    copy: u32,
    device: usize,
}

thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    /// Buffers that wait to be freed. JS must not run inside a drop.
    static FREED: RefCell<Vec<(Owner, Buffer)>> = const { RefCell::new(Vec::new()) };
}

/// Whether a user's back end is further up the stack.
#[inline]
pub fn is_running() -> bool {
    IS_RUNNING.get()
}

pub fn is_registered(device: &Device) -> bool {
    device.number() >= copies::built_in_devices()
}

fn ask<R: Default>(
    owner: Owner,
    action: BackendAction,
    details: &[Detail],
    read: impl FnOnce(Reply) -> Result<R>,
) -> Result<R> {
    let details = [&[Detail::Count(owner.device), Detail::Count(action as usize)], details].concat();
    let Some(host) = copies::host_of(owner.copy) else { return Ok(R::default()) };
    IS_RUNNING.set(true);
    let outcome = host.request_with(Request::Backend, &details, read);
    IS_RUNNING.set(false);
    outcome
}

pub fn free_queued() -> Result<()> {
    let free =
        |(owner, buffer): (Owner, Buffer)| ask(owner, BackendAction::Free, &[Detail::Count(buffer.address)], ignore);
    FREED.take().into_iter().try_for_each(free)
}

fn ignore(_: Reply) -> Result<()> {
    Ok(())
}

/// A buffer's `address` is the number that JS keeps the user's object under.
struct Adapter {
    owner: Owner,
    name: String,
    /// The kernels that the user has written.
    kernels: HashSet<String>,
}

impl Memory for Adapter {
    fn read(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        into.chunks_mut(PIECE_BYTES).zip((offset..).step_by(PIECE_BYTES)).try_for_each(|(piece, offset)| {
            let details = [buffer.address, offset, piece.len()].map(Detail::Count);
            ask(self.owner, BackendAction::Read, &details, |reply| reply.copy_to(piece))
        })
    }

    fn write(&self, buffer: Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        bytes.chunks(PIECE_BYTES).zip((offset..).step_by(PIECE_BYTES)).try_for_each(|(piece, offset)| {
            let details = [Detail::Count(buffer.address), Detail::Count(offset), Detail::Bytes(piece)];
            ask(self.owner, BackendAction::Write, &details, ignore)
        })
    }
}

impl Backend for Adapter {
    /// If the user's function throws, its exception stays pending. So the collection that the device tries next
    /// fails with `Error::Callback`, and the caller gets that exception.
    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        free_queued().ok()?;
        let address = ask(self.owner, BackendAction::Allocate, &[Detail::Count(bytes)], Reply::count).ok()?;
        (address != 0).then_some(Buffer { address, bytes })
    }

    fn free(&self, buffer: Buffer) {
        _ = FREED.try_with(|freed| freed.borrow_mut().push((self.owner, buffer)));
    }

    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        self.write(buffer, 0, bytes)
    }

    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.read(buffer, offset, into)
    }

    fn synchronize(&self) -> Result<()> {
        ask(self.owner, BackendAction::Synchronize, &[], ignore)
    }

    /// Only what the CPU has too, since a kernel may decline a launch, and its backward may be missing.
    fn supports(&self, kernel: &Kernel, dtype: DType) -> bool {
        dtype == DType::F32 && self.kernels.contains(&kernel_name(kernel))
    }

    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        if let Kernel::Collective(collective) = *kernel {
            return crate::backend::collective::through_host(collective, inputs, outputs);
        }
        let name = kernel_name(kernel);
        let is_written = self.kernels.contains(&name);
        let description = is_written.then(|| describe(kernel, inputs, outputs)).flatten();
        let text = description.map(|description| description.to_string()).unwrap_or_default();
        let outcome = ask(self.owner, BackendAction::Run, &[Detail::Text(&name), Detail::Text(&text)], Reply::count)?;
        match LaunchOutcome::from_number(outcome as i32) {
            Some(LaunchOutcome::FallBack) => run_on_cpu(self, kernel, inputs, outputs),
            Some(LaunchOutcome::Refuse) => bail!(
                "needs the {name} kernel, which back end '{}' {}. In strict mode nothing falls back to the CPU",
                self.name,
                if is_written { "has declined" } else { "lacks" }
            ),
            _ => Ok(()),
        }
    }
}

/// Adds a device, whose name lib/backend/register.ts has checked, and returns its number.
#[napi]
pub fn register_backend(name: String, kernels: Vec<String>) -> napi::Result<u32> {
    guarded("registerBackend", || {
        let number = Device::all().len();
        let owner = Owner { copy: copies::current(), device: number };
        let adapter = Adapter { owner, name: name.clone(), kernels: kernels.into_iter().collect() };
        collector::start(&Device::register(&name, Box::new(adapter)));
        Ok(number as u32)
    })
}
