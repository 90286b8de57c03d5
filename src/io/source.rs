//! Where a reader's bytes come from: a memory-mapped file, or a stream.

use crate::error::Result;
use memmap2::Mmap;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::Path;

pub trait Source {
    /// The next `count` bytes, or an error if there are fewer.
    fn take(&mut self, count: usize) -> Result<&[u8]>;
}

const CUT_SHORT: &str = "the file is truncated: it ends sooner than its format requires";

pub struct Mapped {
    map: Mmap,
    last_taken: Range<usize>,
}

impl Mapped {
    pub fn open(path: &Path) -> Result<Mapped> {
        // Asked before opening, since opening a pipe would wait for its writer.
        let metadata = fs::metadata(path)?;
        ensure!(
            metadata.is_file(),
            "needs a file, got a {}",
            if metadata.is_dir() { "folder" } else { "pipe or device" }
        );
        ensure!(metadata.len() > 0, "the file is empty");
        let file = File::open(path)?;
        // SAFETY: the map is only read, and only during one load. Our writers never change a file in place.
        Ok(Mapped { map: unsafe { Mmap::map(&file)? }, last_taken: 0..0 })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Pages that have been read count as resident, and would double the memory that a load takes.
    fn release_last_taken(&self) {
        #[cfg(unix)]
        if !self.last_taken.is_empty() {
            // The kernel maps several pages a fault, so some before the range may have come back.
            let start = self.last_taken.start.saturating_sub(2 << 20);
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is of a file and read-only, so a dropped page is read again unchanged.
            let _ = unsafe { self.map.unchecked_advise_range(advice, start, self.last_taken.end - start) };
        }
    }
}

impl Source for Mapped {
    fn take(&mut self, count: usize) -> Result<&[u8]> {
        self.release_last_taken();
        let start = self.last_taken.end;
        ensure!(count <= self.map.len() - start, "{CUT_SHORT}");
        self.last_taken = start..start + count;
        Ok(&self.map[start..start + count])
    }
}

pub struct Streamed<R> {
    reader: R,
    buffer: Vec<u8>,
}

impl<R: Read> Streamed<R> {
    pub fn new(reader: R) -> Self {
        Streamed { reader, buffer: Vec::new() }
    }
}

impl<R: Read> Source for Streamed<R> {
    fn take(&mut self, count: usize) -> Result<&[u8]> {
        self.buffer.clear();
        let read = self.reader.by_ref().take(count as u64).read_to_end(&mut self.buffer)?;
        ensure!(read == count, "{CUT_SHORT}");
        Ok(&self.buffer)
    }
}
