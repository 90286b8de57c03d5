//! Lets the recorder and the profiler see all the work that passes through [`dispatch`](super::dispatch).

use super::{Input, Kernel, Output};
use crate::backend::Array;
use crate::error::Result;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub trait Watcher {
    /// Takes the place of a dispatch. It passes the work on by calling `dispatch` itself.
    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()>;

    /// A new array has been filled from the host.
    fn uploaded(&self, _array: &Array) -> Result<()> {
        Ok(())
    }

    /// Values are about to be copied to the host.
    fn before_read(&self) -> Result<()> {
        Ok(())
    }
}

thread_local! {
    /// Whether `WATCHERS` has any. This is all that an unwatched dispatch looks at.
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static WATCHERS: RefCell<Vec<Rc<dyn Watcher>>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub fn is_on() -> bool {
    IS_ON.get()
}

fn edit<R>(change: impl FnOnce(&mut Vec<Rc<dyn Watcher>>) -> R) -> R {
    WATCHERS.with_borrow_mut(|watchers| {
        let result = change(watchers);
        IS_ON.set(!watchers.is_empty());
        result
    })
}

/// The newest watcher sees work first.
pub fn push(watcher: Rc<dyn Watcher>) {
    edit(|watchers| watchers.push(watcher));
}

pub fn remove(watcher: &dyn Watcher) {
    edit(|watchers| watchers.retain(|other| !std::ptr::addr_eq(Rc::as_ptr(other), watcher)));
}

/// Puts watchers back, even after a panic.
struct Hidden(Vec<Rc<dyn Watcher>>);

impl Drop for Hidden {
    fn drop(&mut self) {
        edit(|watchers| watchers.append(&mut self.0));
    }
}

/// The watcher is hidden meanwhile, so it sees neither its own dispatch nor those that a back end makes inside it.
#[cold]
pub(super) fn run(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let hidden = Hidden(edit(|watchers| watchers.split_off(watchers.len() - 1)));
    hidden.0[0].run(kernel, inputs, outputs)
}

/// Runs `work` with nobody watching.
pub fn unwatched<R>(work: impl FnOnce() -> R) -> R {
    let _hidden = is_on().then(|| Hidden(edit(std::mem::take)));
    work()
}

#[inline]
pub fn notify(tell: impl Fn(&dyn Watcher) -> Result<()>) -> Result<()> {
    if !is_on() {
        return Ok(());
    }
    Hidden(edit(std::mem::take)).0.iter().try_for_each(|watcher| tell(&**watcher))
}
