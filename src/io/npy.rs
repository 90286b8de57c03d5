//! NumPy's .npy files: a Python dict that describes one array, then its bytes.

use super::elements::{self, Encoding, FileDType};
use super::identify::Format;
use super::source::{ChunkReader, read_file};
use super::{Target, atomic, with_context};
use crate::backend::Array;
use crate::error::{Error, Result};
use crate::tensor::DType;
use crate::tensor::layout::checked_size;
use serde_json::Value;
use std::path::Path;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// The limit that NumPy's own reader sets.
const MAX_HEADER_BYTES: usize = 10_000;

/// NumPy's type codes, without their byte order.
const DTYPES: [(&str, FileDType); 12] = [
    ("b1", FileDType::Native(DType::Bool)),
    ("u1", FileDType::Native(DType::U8)),
    ("i4", FileDType::Native(DType::I32)),
    ("i8", FileDType::Native(DType::I64)),
    ("f2", FileDType::Native(DType::F16)),
    ("f4", FileDType::Native(DType::F32)),
    ("f8", FileDType::Native(DType::F64)),
    ("i1", FileDType::I8),
    ("i2", FileDType::I16),
    ("u2", FileDType::U16),
    ("u4", FileDType::U32),
    ("u8", FileDType::U64),
];

pub fn load(path: &Path, target: &Target) -> Result<Array> {
    read_file(path, Format::Npy, |mut file, length| match read(&mut ChunkReader::new(&mut file), length, target)? {
        Contents::Array(array) => Ok(array),
        Contents::Unsupported(reason) => Err(reason),
    })
}

pub(super) enum Contents {
    Array(Array),
    /// Valid data that no tensor can hold, such as text.
    Unsupported(Error),
}

/// Reads an .npy of `length` bytes.
pub(super) fn read(source: &mut ChunkReader, length: usize, target: &Target) -> Result<Contents> {
    let Header { descr, mut shape, fortran_order, bytes } = Header::read(source)?;
    let encoding = match encoding_of(&descr) {
        Ok(encoding) => encoding,
        Err(reason) => return Ok(Contents::Unsupported(reason)),
    };
    let (claimed, held) = (checked_size(&shape)? * encoding.stored.bytes(), length.saturating_sub(bytes));
    ensure!(claimed <= held, "the file is truncated: shape {shape:?} needs {claimed} bytes, and it holds {held}");
    ensure!(
        claimed == held,
        "the file is damaged, or holds several arrays: shape {shape:?} needs {claimed} bytes, and it holds {held}"
    );
    if !fortran_order {
        return encoding.read(source, &shape, target).map(Contents::Array);
    }
    // Column-major elements are the row-major elements of the transpose.
    shape.reverse();
    let transposed = encoding.read(source, &shape, target)?;
    let order: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(Contents::Array(transposed.view(transposed.layout().permute(&order))))
}

struct Header {
    /// NumPy's description of the dtype: a type code, or a list of fields.
    descr: Value,
    shape: Vec<usize>,
    fortran_order: bool,
    /// How far into the file the elements start.
    bytes: usize,
}

impl Header {
    fn read(source: &mut ChunkReader) -> Result<Header> {
        let width = match source.take(MAGIC.len() + 2)?.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([version, _]) => bail!("it has .npy version {version}, and Weft reads versions 1 to 3"),
            _ => bail!("it is not an .npy file: it does not start with NumPy's magic number"),
        };
        let length = source.take(width)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(length <= MAX_HEADER_BYTES, "a header may have {MAX_HEADER_BYTES} bytes at most, got {length}");

        let text = String::from_utf8_lossy(source.take(length)?);
        let damaged = || invalid!("its header is damaged: {:.200}", text.trim().escape_debug().to_string());
        let dict = parse_python_literal(&text).ok_or_else(damaged)?;
        Ok(Header {
            descr: dict.get("descr").filter(|descr| descr.is_string() || descr.is_array()).ok_or_else(damaged)?.clone(),
            shape: serde_json::from_value(dict["shape"].clone()).map_err(|_| damaged())?,
            fortran_order: dict["fortran_order"].as_bool().ok_or_else(damaged)?,
            bytes: MAGIC.len() + 2 + width + length,
        })
    }
}

/// Rewrites a header's Python dict as JSON, and parses that. Python 2 wrote an L after each size.
fn parse_python_literal(text: &str) -> Option<Value> {
    let spellings =
        [("'", "\""), ("(", "["), (")", "]"), ("True", "true"), ("False", "false"), ("L,", ","), ("L]", "]")];
    let trailing_commas = [(", }", "}"), (",}", "}"), (", ]", "]"), (",]", "]")];
    let json =
        spellings.iter().chain(&trailing_commas).fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    serde_json::from_str(&json).ok()
}

fn encoding_of(descr: &Value) -> Result<Encoding> {
    let Some(description) = descr.as_str() else {
        bail!("it holds a structured array. Save each field as an array of its own");
    };
    let code = description.strip_prefix(['<', '>', '|', '=']).unwrap_or(description);
    ensure!(
        !code.starts_with('O'),
        "it holds pickled Python objects, which Weft does not read since a pickle can run code. Save a numeric array"
    );
    ensure!(!code.starts_with(['U', 'S']), "it holds text (dtype '{description}'), which a tensor cannot hold");
    let Some(&(_, stored)) = DTYPES.iter().find(|(known, _)| *known == code) else {
        bail!("it has dtype '{description}', which Weft cannot hold. It reads booleans, integers and real floats");
    };
    Ok(Encoding { stored, big_endian: description.starts_with('>') })
}

pub fn save(path: &Path, array: &Array) -> Result<()> {
    let Some((code, _)) = DTYPES.iter().find(|(_, stored)| *stored == FileDType::Native(array.dtype())) else {
        bail!("NumPy has no {}. Convert the tensor with to('float32'), or use save()", array.dtype());
    };
    let order = if array.dtype().bytes() == 1 { '|' } else { '<' };
    let sizes: String = array.shape().iter().map(|size| format!("{size},")).collect();
    let dict = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // Spaces and a newline pad the header, so that the elements start on a 64-byte boundary.
    let preamble = MAGIC.len() + 4;
    let length = (preamble + dict.len() + 1).next_multiple_of(64) - preamble;
    with_context(path.display(), || {
        atomic::write(path, |file| {
            file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
            writeln!(file, "{dict:width$}", width = length - 1)?;
            elements::write(array, file)
        })
    })
}
