//! Where a reader's bytes come from. Files are read, never mapped: a map kills the process if its file shrinks.

use super::identify::{Format, HEAD_BYTES, refuse_other_than};
use super::with_context;
use crate::error::Result;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek};
use std::path::Path;

/// Opens a file that should be of `format`, and gives `read` the file and its length.
pub fn read_file<T>(path: &Path, format: Format, read: impl FnOnce(&File, usize) -> Result<T>) -> Result<T> {
    with_context(path.display(), || {
        // Checked before opening, since opening a pipe would wait for its writer.
        let kind = fs::metadata(path)?.file_type();
        ensure!(kind.is_file(), "needs a file, got a {}", if kind.is_dir() { "folder" } else { "pipe or device" });
        let mut file = File::open(path)?;
        let before = file.metadata()?;
        ensure!(before.len() > 0, "the file is empty");
        let mut head = Vec::new();
        (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
        refuse_other_than(format, &head)?;
        file.rewind()?;

        let result = read(&file, before.len() as usize);
        // A file that is rewritten in place would give a mix of old and new values.
        let after = file.metadata()?;
        ensure!(
            after.len() == before.len() && after.modified().ok() == before.modified().ok(),
            "the file was truncated or changed while it was being read. Load it again once its writer has finished"
        );
        result
    })
}

/// Reads a stream in chunks, through one reused buffer.
pub struct ChunkReader<'a> {
    stream: &'a mut dyn Read,
    buffer: Vec<u8>,
}

impl<'a> ChunkReader<'a> {
    pub fn new(stream: &'a mut dyn Read) -> Self {
        ChunkReader { stream, buffer: Vec::new() }
    }

    /// The next `count` bytes, or an error if there are fewer. The caller bounds `count`, which is allocated.
    pub fn take(&mut self, count: usize) -> Result<&[u8]> {
        self.buffer.resize(self.buffer.len().max(count), 0);
        match self.stream.read_exact(&mut self.buffer[..count]) {
            Ok(()) => Ok(&self.buffer[..count]),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("the file is truncated: it ends sooner than its format requires")
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changes_length_during_a_read_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for length in [0, 50, 200] {
            fs::write(file.path(), [1; 100]).unwrap();
            let result = read_file(file.path(), Format::Npy, |mut opened, claimed| {
                file.as_file().set_len(length)?;
                ChunkReader::new(&mut opened).take(claimed).map(drop)
            });
            assert!(result.unwrap_err().to_string().contains("changed while it was being read"));
        }
    }
}
