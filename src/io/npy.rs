//! NumPy's .npy files: a Python dict that describes one array, then its bytes.

use super::elements::{self, Encoding, Stored};
use super::identify::{Format, refuse_other_than};
use super::source::{Mapped, Source};
use super::{Target, about, atomic};
use crate::error::Result;
use crate::tensor::layout::checked_size;
use crate::tensor::{Array, DType};
use serde_json::Value;
use std::path::Path;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The limit that NumPy's own reader sets.
const MAX_HEADER_BYTES: usize = 10_000;

/// NumPy's type codes, without their byte order.
const DTYPES: [(&str, Stored); 12] = [
    ("b1", Stored::Ours(DType::Bool)),
    ("u1", Stored::Ours(DType::U8)),
    ("i4", Stored::Ours(DType::I32)),
    ("i8", Stored::Ours(DType::I64)),
    ("f2", Stored::Ours(DType::F16)),
    ("f4", Stored::Ours(DType::F32)),
    ("f8", Stored::Ours(DType::F64)),
    ("i1", Stored::I8),
    ("i2", Stored::I16),
    ("u2", Stored::U16),
    ("u4", Stored::U32),
    ("u8", Stored::U64),
];

pub fn load(path: &Path, target: &Target) -> Result<Array> {
    about(path.display(), || {
        let mut file = Mapped::open(path)?;
        refuse_other_than(Format::Npy, file.bytes())?;
        let length = file.bytes().len();
        read_array(&mut file, length, target)
    })
}

/// Reads an .npy of `length` bytes.
pub(super) fn read_array(source: &mut dyn Source, length: usize, target: &Target) -> Result<Array> {
    let Header { encoding, mut shape, fortran_order, bytes } = Header::read(source)?;
    let (claimed, held) = (checked_size(&shape)? * encoding.stored.bytes(), length.saturating_sub(bytes));
    ensure!(claimed <= held, "the file is truncated: shape {shape:?} needs {claimed} bytes, and it holds {held}");
    ensure!(
        claimed == held,
        "the file is damaged, or holds several arrays: shape {shape:?} needs {claimed} bytes, and it holds {held}"
    );
    if !fortran_order {
        return encoding.read(source, &shape, target);
    }
    // Column-major elements are the row-major elements of the transpose.
    shape.reverse();
    let transposed = encoding.read(source, &shape, target)?;
    let order: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(transposed.view(transposed.layout().permute(&order)))
}

struct Header {
    encoding: Encoding,
    shape: Vec<usize>,
    fortran_order: bool,
    /// How far into the file the elements start.
    bytes: usize,
}

impl Header {
    fn read(source: &mut dyn Source) -> Result<Header> {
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
        ensure!(!dict["descr"].is_array(), "it holds a structured array. Save each field as an array of its own");
        Ok(Header {
            encoding: encoding_of(dict["descr"].as_str().ok_or_else(damaged)?)?,
            shape: serde_json::from_value(dict["shape"].clone()).map_err(|_| damaged())?,
            fortran_order: dict["fortran_order"].as_bool().ok_or_else(damaged)?,
            bytes: MAGIC.len() + 2 + width + length,
        })
    }
}

/// As much of Python as a header uses is JSON spelled differently. Python 2 put an L after its sizes.
fn parse_python_literal(text: &str) -> Option<Value> {
    let spellings =
        [("'", "\""), ("(", "["), (")", "]"), ("True", "true"), ("False", "false"), ("L,", ","), ("L]", "]")];
    let trailing_commas = [(", }", "}"), (",}", "}"), (", ]", "]"), (",]", "]")];
    let json =
        spellings.iter().chain(&trailing_commas).fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    serde_json::from_str(&json).ok()
}

fn encoding_of(description: &str) -> Result<Encoding> {
    let code = description.strip_prefix(['<', '>', '|', '=']).unwrap_or(description);
    ensure!(
        !code.starts_with('O'),
        "it holds pickled Python objects, which Weft does not read since a pickle can run code. Save a numeric array"
    );
    let Some(&(_, stored)) = DTYPES.iter().find(|(known, _)| *known == code) else {
        bail!("it has dtype '{description}', which Weft cannot hold. It reads booleans, integers and real floats");
    };
    Ok(Encoding { stored, big_endian: description.starts_with('>') })
}

pub fn save(path: &Path, array: &Array) -> Result<()> {
    let Some((code, _)) = DTYPES.iter().find(|(_, stored)| *stored == Stored::Ours(array.dtype())) else {
        bail!("NumPy has no {}. Convert the tensor with to('float32'), or use save()", array.dtype());
    };
    let order = if array.dtype().bytes() == 1 { '|' } else { '<' };
    let sizes: String = array.shape().iter().map(|size| format!("{size},")).collect();
    let dict = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // Spaces and a newline pad the header, so that the elements start on a 64-byte boundary.
    let preamble = MAGIC.len() + 4;
    let length = (preamble + dict.len() + 1).next_multiple_of(64) - preamble;
    about(path.display(), || {
        atomic::write(path, |file| {
            file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
            writeln!(file, "{dict:width$}", width = length - 1)?;
            elements::write(array, file)
        })
    })
}
