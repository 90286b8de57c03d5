//! This thread's random state: a seed, and how many streams ops have taken from it.

use crate::expr::random::{Stream, threefry};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

#[derive(Clone, Copy)]
pub struct Generator {
    pub seed: u64,
    pub streams_taken: u64,
}

thread_local! {
    static GENERATOR: Cell<Generator> = Cell::new(Generator::unseeded());
}

impl Generator {
    pub fn unseeded() -> Generator {
        Generator { seed: RandomState::new().hash_one(0), streams_taken: 0 }
    }

    pub fn current() -> Generator {
        GENERATOR.get()
    }

    /// Returns the one that it replaces.
    pub fn make_current(self) -> Generator {
        GENERATOR.replace(self)
    }

    /// The stream that it gives after `skipped` others.
    pub fn stream(self, skipped: u64) -> Stream {
        Stream(threefry(Stream([self.seed as u32, (self.seed >> 32) as u32]), self.after(skipped).streams_taken))
    }

    pub fn after(self, streams: u64) -> Generator {
        Generator { streams_taken: self.streams_taken.wrapping_add(streams), ..self }
    }

    /// 0 if it has not come from `earlier` by taking streams.
    pub fn streams_since(self, earlier: Generator) -> u64 {
        let count = self.streams_taken.wrapping_sub(earlier.streams_taken);
        if self.seed == earlier.seed && count <= u32::MAX.into() { count } else { 0 }
    }
}

pub fn next_stream() -> Stream {
    Generator::current().after(1).make_current().stream(0)
}
