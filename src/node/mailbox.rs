//! The Float64Array that arguments and small results cross in.
//!
//! Reading a JS array or string through N-API costs hundreds of nanoseconds, and this about ten.
//! lib/core/bridge.ts writes what this reads.

use super::copies;
use super::host::{Detail, Host};
use super::protocol::{ArgumentTag, Request};
use super::store::{self, Handle, Store};
use crate::autograd::Tensor;
use crate::error::Result;
use crate::ops::argument::Value;
use crate::tensor::Scalar;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub type Arguments = SmallVec<[Value; 4]>;

/// The mailbox of a copy that has not attached one yet.
pub const NONE: *mut [f64] = std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0);

thread_local! {
    static MAILBOX: Cell<*mut [f64]> = const { Cell::new(NONE) };
    /// The JS functions that no node needs any more, each as its copy's number and its own.
    static RELEASED: RefCell<Vec<(u32, u32)>> = const { RefCell::new(Vec::new()) };
}

pub fn attach(memory: *mut [u8]) {
    replace(std::ptr::slice_from_raw_parts_mut(memory.cast(), memory.len() / size_of::<f64>()));
}

pub fn replace(cells: *mut [f64]) -> *mut [f64] {
    MAILBOX.replace(cells)
}

/// `work` must not run JS.
#[inline]
pub fn with<R>(work: impl FnOnce(&mut [f64]) -> R) -> R {
    // SAFETY: the copy that is calling is current, and keeps its Float64Array alive and private. No JS runs meanwhile.
    work(unsafe { &mut *MAILBOX.get() })
}

/// Reads a count and that many values. Each tensor gets a Rust reference, which a collection inside the op cannot drop.
#[inline]
pub fn read_arguments(into: &mut Arguments) -> Result<()> {
    with(|cells| {
        store::with(|store| {
            store.calls += 1;
            let mut reader = Reader { cells: cells.iter(), store };
            for _ in 0..reader.next() as usize {
                into.push(reader.value()?);
            }
            Ok(())
        })
    })
}

/// Leaves tensors for JS to adopt one by one, and their count in the mailbox.
pub fn offer(mut tensors: Vec<Option<Tensor>>) {
    with(|cells| cells[0] = tensors.len() as f64);
    tensors.reverse();
    store::with(|store| store.waiting = tensors);
}

/// The current copy's released functions.
pub fn take_released() -> Vec<u32> {
    let (own, mut others): (Vec<_>, Vec<_>) =
        RELEASED.take().into_iter().partition(|&(copy, _)| copy == copies::current());
    others.retain(|&(copy, _)| copies::host_of(copy).is_some());
    RELEASED.set(others);
    own.into_iter().map(|(_, number)| number).collect()
}

struct Reader<'a> {
    cells: std::slice::Iter<'a, f64>,
    store: &'a mut Store,
}

impl Reader<'_> {
    #[inline]
    fn next(&mut self) -> f64 {
        self.cells.next().copied().unwrap_or_default()
    }

    /// Each value is a tag and a payload, and for some tags more cells.
    #[inline(always)]
    fn value(&mut self) -> Result<Value> {
        let (tag, payload) = (self.next(), self.next());
        Ok(match ArgumentTag::from_number(tag as i32) {
            Some(ArgumentTag::Absent) => Value::Absent,
            Some(ArgumentTag::Tensor) => {
                let tensor = self.store.get(payload as Handle)?;
                ensure!(
                    !tensor.storage().is_superseded(),
                    "got a view that is out of date: its base has since been written in place with a gradient. \
                     Take the view again, or clone() it before the write"
                );
                Value::Tensor(tensor.clone())
            }
            Some(ArgumentTag::Number) => Value::Scalar(Scalar::Number(payload)),
            Some(ArgumentTag::Boolean) => Value::Scalar(Scalar::Bool(payload != 0.0)),
            tag => return self.compound(tag, payload),
        })
    }

    fn compound(&mut self, tag: Option<ArgumentTag>, payload: f64) -> Result<Value> {
        let mut text =
            || String::from_utf16_lossy(&(0..payload as usize).map(|_| self.next() as u16).collect::<Vec<_>>());
        Ok(match tag {
            Some(ArgumentTag::Text) => Value::Text(text()),
            Some(ArgumentTag::Other) => Value::Other(text()),
            Some(ArgumentTag::List) => Value::List((0..payload as usize).map(|_| self.value()).collect::<Result<_>>()?),
            Some(ArgumentTag::BigInt) => Value::Scalar(Scalar::Int((payload as i64) << 32 | self.next() as i64)),
            Some(ArgumentTag::Function) => {
                let function = Function { copy: copies::current(), number: payload as u32 };
                Value::Callback(Rc::new(move |tensors| function.call(tensors)))
            }
            _ => bail!("got arguments that the addon cannot read. Rebuild it: npm run build"),
        })
    }
}

/// A function in one copy's table, which lib/core/callbacks.ts keeps.
struct Function {
    copy: u32,
    number: u32,
}

impl Function {
    fn call(&self, tensors: Vec<Tensor>) -> Result<Value> {
        ensure!(self.copy == copies::current(), "cannot call a function that was given to another loaded copy of Weft");
        offer(tensors.into_iter().map(Some).collect());
        Host::current()?.request(Request::Callback, &[Detail::Count(self.number as usize)])?;
        let mut returned = Arguments::new();
        read_arguments(&mut returned)?;
        Ok(returned.pop().unwrap_or(Value::Absent))
    }
}

impl Drop for Function {
    /// Only queues the number: JS must not run inside a drop.
    fn drop(&mut self) {
        _ = RELEASED.try_with(|released| released.borrow_mut().push((self.copy, self.number)));
    }
}
