//! NumPy's .npz files: a zip archive of .npy files, stored or deflated.

use super::identify::{Format, refuse_other_than};
use super::source::{Mapped, Streamed};
use super::{Target, about, npy};
use crate::error::{Error, Result};
use crate::tensor::Array;
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipFileHeaderRecord};
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Deflate cannot shrink data by more than this.
const MAX_COMPRESSION: u64 = 1032;

fn damaged(error: rawzip::Error) -> Error {
    invalid!("the archive is truncated or damaged, or is not an .npz: {error}")
}

/// Every array of an archive, in the archive's order.
pub fn load(path: &Path, target: &Target) -> Result<Vec<(String, Array)>> {
    about(path.display(), || {
        refuse_other_than(Format::Npz, Mapped::open(path)?.bytes())?;
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let archive = ZipArchive::from_file(File::open(path)?, &mut buffer).map_err(damaged)?;
        let mut entries = archive.entries(&mut buffer);
        let (mut arrays, mut names, mut unclaimed) = (Vec::new(), HashSet::new(), archive.directory_offset());
        while let Some(entry) = entries.next_entry().map_err(damaged)? {
            let name = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
            ensure!(names.insert(name.clone()), "the archive holds '{name}' twice");
            let packed = entry.compressed_size_hint();
            ensure!(packed <= unclaimed, "'{name}' claims {packed} bytes of the archive, and {unclaimed} are left");
            unclaimed -= packed;
            // Archives made by hand hold folders, and on macOS the Finder's own files.
            if !(entry.is_dir() || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store")) {
                let array = about(format_args!("'{name}'"), || read_entry(&archive, &entry, target))?;
                arrays.push((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), array));
            }
        }
        let (listed, found) = (archive.entries_hint(), names.len() as u64);
        ensure!(listed == found, "the archive is damaged: it claims {listed} entries, and holds {found}");
        Ok(arrays)
    })
}

fn read_entry(archive: &ZipArchive<FileReader>, record: &ZipFileHeaderRecord, target: &Target) -> Result<Array> {
    let entry = archive.get_entry(record.wayfinder()).map_err(damaged)?;
    let (unpacked, ratio): (Box<dyn Read>, _) = match record.compression_method() {
        CompressionMethod::STORE => (Box::new(entry.reader()), 1),
        CompressionMethod::DEFLATE => (Box::new(DeflateDecoder::new(entry.reader())), MAX_COMPRESSION),
        other => bail!("it is compressed with {other}, and Weft reads only what NumPy writes: stored or deflated"),
    };
    let (length, packed) = (record.uncompressed_size_hint(), record.compressed_size_hint());
    ensure!(length <= packed * ratio, "it claims {length} bytes, more than its {packed} bytes in the archive can hold");

    let mut reader = entry.verifying_reader(unpacked);
    let array = npy::read_array(&mut Streamed::new(&mut reader), length as usize, target)?;
    // The checksum is compared on reaching the end.
    ensure!(reader.read(&mut [0])? == 0, "it is longer than the {length} bytes that the archive claims");
    Ok(array)
}
