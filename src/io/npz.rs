//! NumPy's .npz files: a zip archive of .npy files, stored or deflated.

use super::identify::Format;
use super::npy::{self, Contents};
use super::source::{ChunkReader, read_file};
use super::{Target, with_context};
use crate::backend::Array;
use crate::error::{Error, Result};
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipFileHeaderRecord};
use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

/// Deflate cannot shrink data by more than this.
const MAX_COMPRESSION: u64 = 1032;

fn damaged(error: rawzip::Error) -> Error {
    invalid!("the archive is truncated or damaged, or is not an .npz: {error}")
}

pub struct Archive {
    /// In the archive's order.
    pub arrays: Vec<(String, Array)>,
    /// For each entry that no tensor can hold, its name and the reason.
    pub skipped: Vec<String>,
}

/// An archive that has only unsupported entries is an error.
pub fn load(path: &Path, target: &Target) -> Result<Archive> {
    read_file(path, Format::Npz, |file, _| {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let archive = ZipArchive::from_file(file.try_clone()?, &mut buffer).map_err(damaged)?;
        let mut entries = archive.entries(&mut buffer);
        let (mut arrays, mut names, mut unclaimed) = (Vec::new(), HashSet::new(), archive.directory_offset());
        let mut skipped = Vec::new();
        while let Some(entry) = entries.next_entry().map_err(damaged)? {
            let name = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
            ensure!(names.insert(name.clone()), "the archive holds '{name}' twice");
            let packed = entry.compressed_size_hint();
            ensure!(packed <= unclaimed, "'{name}' claims {packed} bytes of the archive, and {unclaimed} are left");
            unclaimed -= packed;
            // Archives made by hand hold folders, and on macOS the Finder's own files.
            if !(entry.is_dir() || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store")) {
                let key = name.strip_suffix(".npy").unwrap_or(&name);
                match with_context(format_args!("'{name}'"), || read_entry(&archive, &entry, target))? {
                    Contents::Array(array) => arrays.push((key.to_owned(), array)),
                    Contents::Unsupported(reason) => skipped.push(format!("'{key}': {reason}")),
                }
            }
        }
        let (listed, found) = (archive.entries_hint(), names.len() as u64);
        ensure!(listed == found, "the archive is damaged: it claims {listed} entries, and holds {found}");
        ensure!(!arrays.is_empty() || skipped.is_empty(), "none of its entries is a numeric array. {}", skipped[0]);
        Ok(Archive { arrays, skipped })
    })
}

fn read_entry(archive: &ZipArchive<FileReader>, record: &ZipFileHeaderRecord, target: &Target) -> Result<Contents> {
    let entry = archive.get_entry(record.wayfinder()).map_err(damaged)?;
    let (unpacked, ratio): (Box<dyn Read>, _) = match record.compression_method() {
        CompressionMethod::STORE => (Box::new(entry.reader()), 1),
        CompressionMethod::DEFLATE => (Box::new(DeflateDecoder::new(entry.reader())), MAX_COMPRESSION),
        other => bail!("it is compressed with {other}, and Weft reads only what NumPy writes: stored or deflated"),
    };
    let (length, packed) = (record.uncompressed_size_hint(), record.compressed_size_hint());
    ensure!(length <= packed * ratio, "it claims {length} bytes, more than its {packed} bytes in the archive can hold");

    let mut reader = entry.verifying_reader(unpacked);
    let mut magic = Vec::new();
    reader.by_ref().take(npy::MAGIC.len() as u64).read_to_end(&mut magic)?;
    let contents = match magic == npy::MAGIC {
        true => npy::read(&mut ChunkReader::new(&mut magic.as_slice().chain(&mut reader)), length as usize, target)?,
        false => Contents::Unsupported(invalid!("it is not an .npy file")),
    };
    // The checksum is compared at the end of the entry. Skipped entries are checked too, since damage can look like one.
    if let Contents::Unsupported(_) = contents {
        io::copy(&mut reader.by_ref().take(length), &mut io::sink())?;
    }
    ensure!(reader.read(&mut [0])? == 0, "it is longer than the {length} bytes that the archive claims");
    Ok(contents)
}
