//! The Float64Array that arguments and small results cross in.
//!
//! Reading a JS array or string through N-API costs hundreds of nanoseconds, and this about ten.
//! lib/core/bridge.ts writes what this reads.

use super::host::{Host, Request};
use super::store::{self, Handle, Store};
use crate::autograd::Tensor;
use crate::error::Result;
use crate::ops::argument::Value;
use crate::tensor::Scalar;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub type Arguments = SmallVec<[Value; 4]>;

thread_local! {
    static MAILBOX: Cell<*mut [f64]> = const { Cell::new(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)) };
    /// The numbers of JS functions that no node needs any more.
    static RELEASED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

pub fn attach(memory: *mut [u8]) {
    MAILBOX.set(std::ptr::slice_from_raw_parts_mut(memory.cast(), memory.len() / size_of::<f64>()));
}

/// `work` must not run JS.
#[inline]
pub fn with<R>(work: impl FnOnce(&mut [f64]) -> R) -> R {
    // SAFETY: the bridge keeps the attached Float64Array alive and private, and no JS runs meanwhile.
    work(unsafe { &mut *MAILBOX.get() })
}

/// Reads a count and that many values. Each tensor gets a Rust reference, which a collection inside the op cannot drop.
#[inline]
pub fn read_arguments(into: &mut Arguments) -> Result<()> {
    with(|cells| {
        store::with(|store| {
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

pub fn take_released() -> Vec<u32> {
    RELEASED.take()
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
        Ok(match tag as u8 {
            0 => Value::Absent,
            1 => {
                let tensor = self.store.get(payload as Handle)?;
                ensure!(
                    !tensor.storage().is_superseded(),
                    "got a view that is out of date: its base has since been written in place with a gradient. \
                     Take the view again, or clone() it before the write"
                );
                Value::Tensor(tensor.clone())
            }
            2 => Value::Scalar(Scalar::Number(payload)),
            3 => Value::Scalar(Scalar::Bool(payload != 0.0)),
            tag => return self.compound(tag, payload),
        })
    }

    fn compound(&mut self, tag: u8, payload: f64) -> Result<Value> {
        let mut text =
            || String::from_utf16_lossy(&(0..payload as usize).map(|_| self.next() as u16).collect::<Vec<_>>());
        Ok(match tag {
            4 => Value::Text(text()),
            5 => Value::Other(text()),
            6 => Value::List((0..payload as usize).map(|_| self.value()).collect::<Result<_>>()?),
            7 => Value::Scalar(Scalar::Int((payload as i64) << 32 | self.next() as i64)),
            _ => {
                let function = Function(payload as u32);
                Value::Callback(Rc::new(move |tensors| function.call(tensors)))
            }
        })
    }
}

/// A function in the bridge's table.
struct Function(u32);

impl Function {
    fn call(&self, tensors: Vec<Tensor>) -> Result<Value> {
        offer(tensors.into_iter().map(Some).collect());
        Host::current()?.request(Request::Call(self.0))?;
        let mut returned = Arguments::new();
        read_arguments(&mut returned)?;
        Ok(returned.pop().unwrap_or(Value::Absent))
    }
}

impl Drop for Function {
    /// Only queues the number: JS must not run inside a drop.
    fn drop(&mut self) {
        _ = RELEASED.try_with(|released| released.borrow_mut().push(self.0));
    }
}
