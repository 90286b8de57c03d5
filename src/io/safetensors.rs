//! Safetensors files: an 8-byte length, a JSON header that long, then every tensor's bytes, back to back.

use super::elements::{self, Encoding, FileDType};
use super::identify::Format;
use super::source::{ChunkReader, read_file};
use super::{Target, atomic, with_context};
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::DType;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{BufReader, Seek};
use std::ops::Range;
use std::path::Path;

/// The limit that the format's own reader sets.
const MAX_HEADER_BYTES: usize = 100_000_000;

const DTYPES: [(Dtype, FileDType); 15] = [
    (Dtype::BOOL, FileDType::Native(DType::Bool)),
    (Dtype::U8, FileDType::Native(DType::U8)),
    (Dtype::I32, FileDType::Native(DType::I32)),
    (Dtype::I64, FileDType::Native(DType::I64)),
    (Dtype::F16, FileDType::Native(DType::F16)),
    (Dtype::BF16, FileDType::Native(DType::BF16)),
    (Dtype::F32, FileDType::Native(DType::F32)),
    (Dtype::F64, FileDType::Native(DType::F64)),
    (Dtype::I8, FileDType::I8),
    (Dtype::I16, FileDType::I16),
    (Dtype::U16, FileDType::U16),
    (Dtype::U32, FileDType::U32),
    (Dtype::U64, FileDType::U64),
    (Dtype::F8_E4M3, FileDType::F8E4M3),
    (Dtype::F8_E5M2, FileDType::F8E5M2),
];

/// Every array of a file, in the file's order.
pub fn load(path: &Path, target: &Target) -> Result<Vec<(String, Array)>> {
    read_file(path, Format::Safetensors, |file, length| {
        let mut buffered = BufReader::new(file);
        let mut file = ChunkReader::new(&mut buffered);
        let header = read_header(&mut file, length)?;
        let mut plan = Vec::new();
        for name in header.offset_keys() {
            let info = header.info(&name).expect("the name came from this header");
            let encoding = encoding_of(&name, info)?;
            plan.push((name, &info.shape, encoding));
        }
        let read = |(name, shape, encoding): (String, &Vec<usize>, Encoding)| {
            let array = with_context(format_args!("'{name}'"), || encoding.read(&mut file, shape, target))?;
            Ok((name, array))
        };
        plan.into_iter().map(read).collect()
    })
}

fn encoding_of(name: &str, info: &TensorInfo) -> Result<Encoding> {
    let Some(&(_, stored)) = DTYPES.iter().find(|(dtype, _)| *dtype == info.dtype) else {
        bail!("'{name}' has dtype {}, which Weft cannot hold. Convert it in Python first", info.dtype);
    };
    Ok(Encoding { stored, big_endian: false })
}

/// The names and shapes of a file's arrays, in the file's order.
pub fn list(path: &Path) -> Result<Vec<(String, Vec<usize>)>> {
    let header = read_only_header(path)?;
    let with_shape = |name: String| (name.clone(), header.info(&name).expect("it is this header's").shape.clone());
    Ok(header.offset_keys().into_iter().map(with_shape).collect())
}

/// One array of a file, or a range of its first dim.
pub fn load_part(path: &Path, name: &str, rows: Option<Range<usize>>, target: &Target) -> Result<Array> {
    read_file(path, Format::Safetensors, |mut file, length| {
        let header = read_header(&mut ChunkReader::new(&mut file), length)?;
        let Some(info) = header.info(name) else { bail!("it has no '{name}'") };
        let (encoding, (mut start, end), mut shape) = (encoding_of(name, info)?, info.data_offsets, info.shape.clone());
        if let Some(rows) = rows {
            let fits = !rows.is_empty() && shape.first().is_some_and(|&count| rows.end <= count);
            ensure!(fits, "'{name}' has shape {shape:?}, and so no rows {rows:?}");
            start += (end - start) / shape[0] * rows.start;
            shape[0] = rows.len();
        }
        file.seek_relative(start as i64)?;
        with_context(format_args!("'{name}'"), || encoding.read(&mut ChunkReader::new(&mut file), &shape, target))
    })
}

fn read_only_header(path: &Path) -> Result<Metadata> {
    read_file(path, Format::Safetensors, |mut file, length| read_header(&mut ChunkReader::new(&mut file), length))
}

/// The file's text metadata, sorted by key.
pub fn load_metadata(path: &Path) -> Result<Vec<(String, String)>> {
    let mut entries: Vec<_> = read_only_header(path)?.metadata().clone().into_iter().flatten().collect();
    entries.sort();
    Ok(entries)
}

/// Leaves `file` at the first tensor's bytes, having checked that the tensors fill the rest exactly.
fn read_header(file: &mut ChunkReader, file_length: usize) -> Result<Metadata> {
    const NO_HEADER: &str = "it is not a safetensors file, or is truncated: no JSON header follows its first 8 bytes";
    ensure!(file_length > 8, "{NO_HEADER}");
    let length = u64::from_le_bytes(file.take(8)?.try_into().expect("8 bytes were taken")) as usize;
    let available = file_length - 8;
    ensure!(
        length <= available,
        "the file is truncated, or is not safetensors: its header claims to be {length} bytes long, and {available} follow"
    );
    ensure!(length <= MAX_HEADER_BYTES, "a header may have {MAX_HEADER_BYTES} bytes at most, got {length}");

    let json = file.take(length)?;
    ensure!(matches!(json, [b'{' | b' ' | b'\n', ..]), "{NO_HEADER}");
    // Deserializing checks that shapes, dtypes and offsets agree, with no gaps and no overlaps.
    let header: Metadata = serde_json::from_slice(json).map_err(|error| invalid!("its header is damaged: {error}"))?;
    let (claimed, held) = (header.data_len(), available - length);
    ensure!(
        claimed <= held,
        "the file is truncated: its header claims {claimed} bytes of tensors, and it holds {held}"
    );
    ensure!(claimed == held, "the file is damaged: its header claims {claimed} bytes of tensors, and it holds {held}");
    Ok(header)
}

/// Names must be distinct. The same arrays and metadata always give the same bytes.
pub fn save(path: &Path, mut arrays: Vec<(String, Array)>, metadata: HashMap<String, String>) -> Result<()> {
    // Wider elements first, so that every tensor is aligned for readers that use the bytes where they lie.
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().bytes()));
    with_context(path.display(), || {
        let header = encode_header(&arrays, metadata)?;
        atomic::write(path, |file| {
            file.write_all(&(header.len() as u64).to_le_bytes())?;
            file.write_all(&header)?;
            arrays.iter().try_for_each(|(_, array)| elements::write(array, file))
        })
    })
}

fn encode_header(arrays: &[(String, Array)], metadata: HashMap<String, String>) -> Result<Vec<u8>> {
    let (mut infos, mut end) = (Vec::new(), 0usize);
    for (name, array) in arrays {
        ensure!(name != "__metadata__", "a tensor cannot be named '__metadata__': the format reserves that name");
        let stored = FileDType::Native(array.dtype());
        let &(dtype, _) = DTYPES.iter().find(|(_, other)| *other == stored).expect("every dtype of ours is listed");
        let start = end;
        end = start.saturating_add(array.size() * stored.bytes());
        infos.push((name.clone(), TensorInfo { dtype, shape: array.shape().to_vec(), data_offsets: (start, end) }));
    }
    let header = Metadata::new(Some(metadata).filter(|entries| !entries.is_empty()), infos);
    let header = header.map_err(|error| invalid!("{error}"))?;
    // A JSON value sorts its keys, where the header's hash map would shuffle them.
    let mut bytes = serde_json::to_value(header).map_err(|error| invalid!("{error}"))?.to_string().into_bytes();
    bytes.resize(bytes.len().next_multiple_of(8), b' ');
    let length = bytes.len();
    ensure!(length <= MAX_HEADER_BYTES, "names and metadata may take {MAX_HEADER_BYTES} bytes at most, got {length}");
    Ok(bytes)
}
