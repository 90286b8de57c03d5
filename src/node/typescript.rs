//! The export behind lib/core/generated.ts.

use crate::registry;
use napi_derive::napi;

/// The TypeScript for all that the two languages must agree on.
#[napi]
pub fn typescript_declarations() -> String {
    registry::typescript::declarations()
}
