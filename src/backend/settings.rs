//! Choices between speed and exactness, which a back end reads as it runs a kernel.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    /// Whether float32 products may round their operands to TensorFloat-32's 10 bits of mantissa.
    pub allow_tf32: bool,
    /// Whether the same inputs must give the same bits, even where that is slower.
    pub deterministic: bool,
}

thread_local! {
    static SETTINGS: Cell<Settings> = Cell::default();
}

impl Settings {
    pub fn current() -> Settings {
        SETTINGS.get()
    }

    pub fn make_current(self) {
        SETTINGS.set(self);
    }
}
