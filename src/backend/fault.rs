//! The note that a GPU kernel leaves in place of throwing. The host's next read turns it into an error.

use crate::error::{Error, Result};

/// kernels/prelude.cuh and shaders/prelude.wgsl number the kinds. 0 is none.
pub struct Fault {
    pub kind: i64,
    pub index: i64,
    pub size: i64,
}

impl Fault {
    pub fn check(self) -> Result<()> {
        let Fault { kind, index, size } = self;
        let error = match kind {
            0 => return Ok(()),
            1 => Error::OutOfRange { index, size: size as usize }.to_string(),
            2 => "integer division needs a divisor other than 0, got 0".into(),
            3 => format!("labels must be from 0 to {} for {size} classes, got {index}", size - 1),
            _ => "the software adapter ends a shader's loops after 65,535 turns, and it needed more".into(),
        };
        bail!("an earlier op failed on the GPU, which runs behind the program: {error}")
    }
}
