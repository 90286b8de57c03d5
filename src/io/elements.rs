//! Moves elements between files and arrays a chunk at a time, so that neither is ever held twice.

use super::Target;
use super::source::ChunkReader;
use crate::autograd::copy::convert;
use crate::backend::{Array, Device, Input, store};
use crate::error::Result;
use crate::tensor::layout::checked_size;
use crate::tensor::{DType, Element, Layout};
use half::f16;
use std::borrow::Cow;
use std::io::Write;

const _: () = assert!(cfg!(target_endian = "little"), "files are read and written as little-endian");

const CHUNK_ELEMENTS: usize = 1 << 18;

/// An element type in a file: one of ours, or one that widens to ours exactly.
#[derive(Clone, Copy, PartialEq)]
pub enum FileDType {
    Native(DType),
    I8,
    I16,
    U16,
    U32,
    U64,
    F8E4M3,
    F8E5M2,
}

impl FileDType {
    pub fn bytes(self) -> usize {
        match self {
            Self::Native(dtype) => dtype.bytes(),
            Self::I8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }

    fn widened(self) -> DType {
        match self {
            Self::Native(dtype) => dtype,
            Self::I8 | Self::I16 | Self::U16 => DType::I32,
            Self::U32 | Self::U64 => DType::I64,
            Self::F8E4M3 | Self::F8E5M2 => DType::F16,
        }
    }

    fn widen(self, bytes: Cow<[u8]>) -> Result<Cow<[u8]>> {
        fn each<const N: usize, T: Element>(bytes: &[u8], widen: impl Fn([u8; N]) -> T) -> Cow<'static, [u8]> {
            let values: Vec<T> = bytes.as_chunks().0.iter().map(|element| widen(*element)).collect();
            bytemuck::cast_slice(&values).to_vec().into()
        }
        Ok(match self {
            Self::Native(_) => bytes,
            Self::I8 => each(&bytes, |element| i32::from(i8::from_le_bytes(element))),
            Self::I16 => each(&bytes, |element| i32::from(i16::from_le_bytes(element))),
            Self::U16 => each(&bytes, |element| i32::from(u16::from_le_bytes(element))),
            Self::U32 => each(&bytes, |element| i64::from(u32::from_le_bytes(element))),
            Self::U64 => {
                let largest = bytes.as_chunks().0.iter().map(|element| u64::from_le_bytes(*element)).max().unwrap_or(0);
                ensure!(i64::try_from(largest).is_ok(), "uint64 is read as int64, which cannot hold {largest}");
                bytes
            }
            Self::F8E4M3 => each(&bytes, |[bits]| widen_e4m3(bits)),
            Self::F8E5M2 => each(&bytes, |[bits]| f16::from_bits(u16::from(bits) << 8)),
        })
    }
}

/// E4M3's fields line up with float16's after a shift, and its exponent's bias is 8 less. It has no infinities.
fn widen_e4m3(bits: u8) -> f16 {
    let (sign, magnitude) = (u16::from(bits & 0x80), u16::from(bits & 0x7F));
    if magnitude == 0x7F { f16::NAN } else { f16::from_bits(sign << 8 | magnitude << 7) * f16::from_f32(256.0) }
}

#[derive(Clone, Copy)]
pub struct Encoding {
    pub stored: FileDType,
    pub big_endian: bool,
}

impl Encoding {
    fn read_chunk(self, source: &mut ChunkReader, shape: &[usize], device: &Device) -> Result<Array> {
        let width = self.stored.bytes();
        let mut bytes = Cow::Borrowed(source.take(checked_size(shape)? * width)?);
        if self.big_endian {
            bytes.to_mut().chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
        Array::from_bytes(&self.stored.widen(bytes)?, shape, self.stored.widened(), device)
    }

    /// Reads row-major elements. The caller has checked that the file is long enough for `shape`.
    pub fn read(self, source: &mut ChunkReader, shape: &[usize], target: &Target) -> Result<Array> {
        let widened = self.stored.widened();
        let dtype = target.float.filter(|_| widened.is_float()).unwrap_or(widened);
        if checked_size(shape)? <= CHUNK_ELEMENTS && dtype == widened {
            return self.read_chunk(source, shape, &target.device);
        }
        let array = Array::empty(shape, dtype, &target.device)?;
        for chunk in chunks(&array) {
            // Some devices have no float64, so it is converted on the CPU first.
            let values = match widened {
                DType::F64 => {
                    convert(&self.read_chunk(source, chunk.shape(), &Device::cpu())?.into(), &target.device, dtype)?
                }
                _ => self.read_chunk(source, chunk.shape(), &target.device)?.into(),
            };
            store(Input::Array(&values), &chunk)?;
        }
        Ok(array)
    }
}

/// Writes an array's elements in row-major order, whatever its strides.
pub fn write(array: &Array, file: &mut dyn Write) -> Result<()> {
    if !array.layout().is_contiguous() {
        let packed = Array::empty(array.shape(), array.dtype(), array.device())?;
        store(Input::Array(array), &packed)?;
        return write(&packed, file);
    }
    let mut bytes = Vec::new();
    for chunk in chunks(array) {
        bytes.resize(chunk.size() * chunk.dtype().bytes(), 0);
        chunk.read_bytes(&mut bytes)?;
        file.write_all(&bytes)?;
    }
    Ok(())
}

/// Flat views that cover a contiguous array in order.
fn chunks(array: &Array) -> impl Iterator<Item = Array> {
    let size = array.size();
    let flat = Layout { offset: array.layout().offset, ..Layout::contiguous(&[size]) };
    (0..size)
        .step_by(CHUNK_ELEMENTS)
        .map(move |start| array.view(flat.slice(0, start, CHUNK_ELEMENTS.min(size - start), 1)))
}
