//! Tells the user, once, of something that is no error: that a fast path is off, or that a much slower one runs.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

thread_local! {
    static LISTENER: Cell<fn(&str)> = const { Cell::new(|_| {}) };
    static TOPICS: RefCell<HashSet<String>> = RefCell::default();
}

/// Installs what shows this thread's warnings. It is called in the middle of a kernel, so it must run no op.
pub fn set_listener(listener: fn(&str)) {
    LISTENER.set(listener);
}

/// Warns, unless this thread has done so on `topic` already.
pub fn once(topic: &str, message: impl FnOnce() -> String) {
    if TOPICS.with_borrow_mut(|topics| !topics.contains(topic) && topics.insert(topic.into())) {
        LISTENER.get()(&message());
    }
}
