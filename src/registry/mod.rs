//! Every op that TypeScript can call.

#[cfg(test)]
mod balance;
#[cfg(test)]
mod tests;
pub mod typescript;

use crate::ops::definition::{Op, camel_case};
use crate::{compile, distributed, ops};
use std::sync::LazyLock;

/// Each is under its TypeScript name, and its position here is its number.
pub fn all() -> &'static [Op] {
    static ALL: LazyLock<Vec<Op>> = LazyLock::new(|| {
        let families = ops::FAMILIES.iter().copied().chain([compile::ops::OPS, distributed::ops::OPS]);
        families.flatten().map(|op| Op { name: camel_case(op.name).leak(), ..*op }).collect()
    });
    &ALL
}
