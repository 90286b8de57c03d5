//! The switches that change how this thread's ops run.

use crate::tensor::DType;
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    pub grad_enabled: bool,
    pub detect_anomaly: bool,
    pub autocast: Option<DType>,
    /// The op that the user called. Nodes take its name, so errors in backward speak of what the user wrote.
    pub op: &'static str,
}

thread_local! {
    static MODE: Cell<Mode> =
        const { Cell::new(Mode { grad_enabled: true, detect_anomaly: false, autocast: None, op: "an op" }) };
}

#[inline]
pub fn get() -> Mode {
    MODE.get()
}

/// Changes the mode, and returns what it was.
#[inline]
pub fn change(edit: impl FnOnce(&mut Mode)) -> Mode {
    MODE.with(|current| {
        let mut mode = current.get();
        edit(&mut mode);
        current.replace(mode)
    })
}

/// Runs `work` in a changed mode.
pub fn with<R>(edit: impl FnOnce(&mut Mode), work: impl FnOnce() -> R) -> R {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(self.0);
        }
    }
    let _restore = Restore(change(edit));
    work()
}

pub fn no_grad<R>(work: impl FnOnce() -> R) -> R {
    with(|mode| mode.grad_enabled = false, work)
}
