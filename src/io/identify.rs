//! Recognises the files that people pass by mistake, so that the error can say what to do.

use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Safetensors,
    Npy,
    Npz,
    Pickle,
    LfsPointer,
    WebPage,
    Gzip,
    Gguf,
    Hdf5,
}

/// How much of the start of a file is enough to recognise it.
pub const HEAD_BYTES: u64 = 512;

fn identify(head: &[u8]) -> Option<Format> {
    let text = head.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(head).trim_ascii_start().to_ascii_lowercase();
    Some(match head {
        // These come first, since a safetensors header's length can begin with any other format's magic number.
        _ if head.len() <= 8 => return None,
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Format::Safetensors,
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Format::Npy,
        // torch.save writes a zip whose first entry is its pickle.
        [b'P', b'K', 3, 4, ..] if head.windows(9).any(|name| name == b"/data.pkl") => Format::Pickle,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Npz,
        [0x80, 2..=5, ..] => Format::Pickle,
        [0x1F, 0x8B, ..] => Format::Gzip,
        [b'G', b'G', b'U', b'F', ..] => Format::Gguf,
        [0x89, b'H', b'D', b'F', ..] => Format::Hdf5,
        _ if text.starts_with(b"version https://git-lfs") => Format::LfsPointer,
        _ if text.starts_with(b"<!doctype") || text.starts_with(b"<html") => Format::WebPage,
        _ => return None,
    })
}

/// Refuses a file that is plainly of another format. One that it does not recognise is left to the reader.
pub fn refuse_other_than(wanted: Format, head: &[u8]) -> Result<()> {
    let Some(found) = identify(head).filter(|found| *found != wanted) else { return Ok(()) };
    let explanation = match found {
        Format::Safetensors => "a safetensors file. Read it with load()",
        Format::Npy => "a NumPy .npy file. Read it with loadNpy()",
        Format::Npz => "a zip archive. If it is a NumPy .npz, read it with loadNpz()",
        Format::Pickle => {
            "a Python pickle (.pt, .pth, .bin), which Weft does not read since a pickle can run code. Use the model's \
             .safetensors file, or convert it in Python: \
             safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')"
        }
        Format::LfsPointer => {
            "a Git LFS pointer, not the data that it points to. Run `git lfs pull`, or fetch the file with hubFile()"
        }
        Format::WebPage => "a web page, probably saved by a failed download. Download the raw file again",
        Format::Gzip => "compressed with gzip. Unpack it first",
        Format::Gguf => "a GGUF file, which Weft does not read. Use the model's .safetensors file",
        Format::Hdf5 => "an HDF5 file, which Weft does not read. Use the model's .safetensors file",
    };
    bail!("it is {explanation}")
}
