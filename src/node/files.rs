//! The exports that read and write tensor files. Tensors, dtypes and devices cross in the mailbox.

use super::guarded;
use super::mailbox::{self, Arguments};
use crate::autograd::Tensor;
use crate::backend::Array;
use crate::error::Result;
use crate::io::{self, Target, npy, npz, safetensors};
use crate::ops::argument::parse;
use crate::tensor::DType;
use napi_derive::napi;
use std::path::Path;

/// The mailbox holds the device and the float dtype. The tensors are left waiting, and their names returned.
fn load_with(op: &str, read: impl FnOnce(&Target) -> Result<Vec<(String, Array)>>) -> napi::Result<Vec<String>> {
    guarded(op, || {
        let mut arguments = Arguments::new();
        mailbox::read_arguments(&mut arguments)?;
        let float: Option<DType> = parse(arguments.get(1), "dtype")?;
        if let Some(dtype) = float {
            ensure!(dtype.is_float(), "dtype must be a float type, since it converts only floats, got '{dtype}'");
        }
        let arrays = read(&Target { device: parse(arguments.first(), "device")?, float })?;
        let (names, tensors) = arrays.into_iter().map(|(name, array)| (name, Some(array.into()))).unzip();
        mailbox::offer(tensors);
        Ok(names)
    })
}

#[napi]
pub fn load_safetensors(path: String) -> napi::Result<Vec<String>> {
    load_with("load", |target| safetensors::load(Path::new(&path), target))
}

/// Pairs of name and shape.
#[napi]
pub fn list_safetensors(path: String) -> napi::Result<Vec<(String, Vec<f64>)>> {
    let as_numbers = |(name, shape): (_, Vec<usize>)| (name, shape.into_iter().map(|size| size as f64).collect());
    guarded("load", || Ok(safetensors::list(Path::new(&path))?.into_iter().map(as_numbers).collect()))
}

/// One tensor. `rows` is the start and the end of a range of its first dim.
#[napi]
pub fn load_safetensors_part(path: String, name: String, rows: Option<(u32, u32)>) -> napi::Result<()> {
    let rows = rows.map(|(start, end)| start as usize..end as usize);
    let read = |target: &Target| safetensors::load_part(Path::new(&path), &name, rows, target);
    load_with("load", |target| Ok(vec![(String::new(), read(target)?)])).map(drop)
}

/// The names of the tensors, and a message for each entry that was skipped.
#[napi]
pub fn load_npz(path: String) -> napi::Result<(Vec<String>, Vec<String>)> {
    let mut skipped = Vec::new();
    let names = load_with("loadNpz", |target| {
        let archive = npz::load(Path::new(&path), target)?;
        skipped = archive.skipped;
        Ok(archive.arrays)
    })?;
    Ok((names, skipped))
}

#[napi]
pub fn load_npy(path: String) -> napi::Result<()> {
    load_with("loadNpy", |target| Ok(vec![(String::new(), npy::load(Path::new(&path), target)?)])).map(drop)
}

/// Pairs of key and value.
#[napi]
pub fn load_metadata(path: String) -> napi::Result<Vec<(String, String)>> {
    guarded("loadMetadata", || safetensors::load_metadata(Path::new(&path)))
}

/// The arrays of the tensors in the mailbox.
fn arrays_to_save() -> Result<Vec<Array>> {
    let mut arguments = Arguments::new();
    mailbox::read_arguments(&mut arguments)?;
    arguments.iter().map(|value| Ok(parse::<&Tensor>(Some(value), "tensor")?.array().clone())).collect()
}

/// The mailbox holds a tensor for each name.
#[napi]
pub fn save_safetensors(path: String, names: Vec<String>, metadata: Vec<(String, String)>) -> napi::Result<()> {
    guarded("save", || {
        let arrays = names.into_iter().zip(arrays_to_save()?).collect();
        safetensors::save(Path::new(&path), arrays, metadata.into_iter().collect())
    })
}

/// The mailbox holds the tensor.
#[napi]
pub fn save_npy(path: String) -> napi::Result<()> {
    guarded("saveNpy", || npy::save(Path::new(&path), &arrays_to_save()?[0]))
}

/// Renames `draft` over `path`, even on Windows while that is open.
#[napi]
pub fn replace_file(draft: String, path: String) -> napi::Result<()> {
    guarded(&path, || io::replace(Path::new(&draft), Path::new(&path)))
}
