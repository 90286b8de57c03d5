//! Safetensors files: an 8-byte length, a JSON header that long, then every tensor's bytes, back to back.

use super::elements::{self, Encoding, Stored};
use super::identify::{Format, refuse_other_than};
use super::source::{Mapped, Source};
use super::{Target, about, atomic};
use crate::error::Result;
use crate::tensor::{Array, DType};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

/// The limit that the format's own reader sets.
const MAX_HEADER_BYTES: usize = 100_000_000;

const DTYPES: [(Dtype, Stored); 15] = [
    (Dtype::BOOL, Stored::Ours(DType::Bool)),
    (Dtype::U8, Stored::Ours(DType::U8)),
    (Dtype::I32, Stored::Ours(DType::I32)),
    (Dtype::I64, Stored::Ours(DType::I64)),
    (Dtype::F16, Stored::Ours(DType::F16)),
    (Dtype::BF16, Stored::Ours(DType::BF16)),
    (Dtype::F32, Stored::Ours(DType::F32)),
    (Dtype::F64, Stored::Ours(DType::F64)),
    (Dtype::I8, Stored::I8),
    (Dtype::I16, Stored::I16),
    (Dtype::U16, Stored::U16),
    (Dtype::U32, Stored::U32),
    (Dtype::U64, Stored::U64),
    (Dtype::F8_E4M3, Stored::F8E4M3),
    (Dtype::F8_E5M2, Stored::F8E5M2),
];

/// Every array of a file, in the file's order.
pub fn load(path: &Path, target: &Target) -> Result<Vec<(String, Array)>> {
    about(path.display(), || {
        let mut file = Mapped::open(path)?;
        let header = read_header(&mut file)?;
        let mut plan = Vec::new();
        for name in header.offset_keys() {
            let info = header.info(&name).expect("the name came from this header");
            let Some(&(_, stored)) = DTYPES.iter().find(|(dtype, _)| *dtype == info.dtype) else {
                bail!("'{name}' has dtype {}, which Weft cannot hold. Convert it in Python first", info.dtype);
            };
            plan.push((name, &info.shape, Encoding { stored, big_endian: false }));
        }
        let read = |(name, shape, encoding): (String, &Vec<usize>, Encoding)| {
            let array = about(format_args!("'{name}'"), || encoding.read(&mut file, shape, target))?;
            Ok((name, array))
        };
        plan.into_iter().map(read).collect()
    })
}

/// The file's text metadata, sorted by key.
pub fn load_metadata(path: &Path) -> Result<Vec<(String, String)>> {
    let header = about(path.display(), || read_header(&mut Mapped::open(path)?))?;
    let mut entries: Vec<_> = header.metadata().clone().into_iter().flatten().collect();
    entries.sort();
    Ok(entries)
}

/// Leaves `file` at the first tensor's bytes, having checked that the tensors fill the rest exactly.
fn read_header(file: &mut Mapped) -> Result<Metadata> {
    refuse_other_than(Format::Safetensors, file.bytes())?;
    let Some((length, rest @ [b'{' | b' ' | b'\n', ..])) = file.bytes().split_first_chunk() else {
        bail!("it is not a safetensors file, or is truncated: no JSON header follows its first 8 bytes");
    };
    let (length, available) = (u64::from_le_bytes(*length) as usize, rest.len());
    ensure!(
        length <= available,
        "the file is truncated, or is not safetensors: its header claims to be {length} bytes long, and {available} follow"
    );
    ensure!(length <= MAX_HEADER_BYTES, "a header may have {MAX_HEADER_BYTES} bytes at most, got {length}");

    // Deserializing checks that shapes, dtypes and offsets agree, with no gaps and no overlaps.
    let header: Metadata = serde_json::from_slice(&file.take(8 + length)?[8..])
        .map_err(|error| invalid!("its header is damaged: {error}"))?;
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
    about(path.display(), || {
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
        let stored = Stored::Ours(array.dtype());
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
