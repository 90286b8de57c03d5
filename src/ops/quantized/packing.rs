//! Making packed weights, which is done on the host. Each result is on the device of the op's input.

use super::{PANEL, Weight, matrix_shape};
use crate::backend::cpu::quantized::pack::{self, Packed, gguf_row_bytes};
use crate::backend::{WeightFormat, host_vec};
use crate::ops::prelude::*;
use crate::tensor::Element;
use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

/// The bytes of `x` in row-major order, as elements of any type that they fill.
fn download<T: Element>(x: &Tensor) -> Result<Vec<T>> {
    let mut elements = host_vec(x.size() * x.dtype().bytes() / size_of::<T>())?;
    contiguous(&x.detach())?.read_bytes(cast_slice_mut(&mut elements))?;
    Ok(elements)
}

fn upload(packed: &Packed, format: WeightFormat, shape: [usize; 2], device: &Device) -> Result<Vec<Tensor>> {
    let parts = [&packed.values[..], cast_slice(&packed.scales), &packed.factors].into_iter().zip(format.parts(shape));
    parts.map(|(bytes, (shape, dtype))| Ok(Array::from_bytes(bytes, &shape, dtype, device)?.into())).collect()
}

/// A matrix of 16-bit floats with each panel transposed.
fn interleaved(matrix: &Tensor) -> Result<Vec<Tensor>> {
    let (rows, columns) = (matrix.shape()[0], matrix.shape()[1]);
    let values = Array::empty(&[rows.div_ceil(PANEL), columns, PANEL], matrix.dtype(), matrix.device())?;
    let padded = Array::empty(&[rows.next_multiple_of(PANEL), columns], matrix.dtype(), matrix.device())?;
    let part = |start, length| padded.view(padded.layout().slice(0, start, length, 1));
    store(Input::Array(matrix), &part(0, rows))?;
    store(Input::Scalar(Scalar::Number(0.0)), &part(rows, padded.shape()[0] - rows))?;
    let panels = reshaped(&padded.into(), &[rows.div_ceil(PANEL), PANEL, columns])?;
    store(Input::Array(&transposed(&panels, 1, 2)), &values)?;
    Ok(vec![values.into()])
}

/// The tensors of a weight whose contents are yet to be set.
pub fn empty_packed(format: WeightFormat, shape: &[usize], device: Device) -> Result<Vec<Tensor>> {
    let parts = format.parts(matrix_shape(format, shape)?).into_iter();
    parts.map(|(shape, dtype)| Ok(Array::empty(&shape, dtype, &device)?.into())).collect()
}

pub fn quantize(weight: &Tensor, format: WeightFormat) -> Result<Vec<Tensor>> {
    needs_float(weight)?;
    let (shape, weight) = (matrix_shape(format, weight.shape())?, weight.detach());
    let weights = download::<f32>(&cast(&weight, DType::F32)?)?;
    // Sizes order as their bits do, with NaN last.
    let largest = f32::from_bits(weights.iter().fold(0, |largest, weight| largest.max(weight.abs().to_bits())));
    let limit = if format == WeightFormat::BF16 { DType::BF16.range().1 as f32 } else { f16::MAX.to_f32() };
    ensure!(largest <= limit, "{} needs weights no larger than {limit:e}, got one of size {largest:e}", format.name());
    match format.float() {
        Some(dtype) => interleaved(&cast(&weight, dtype)?),
        None => upload(&pack::from_floats(format, shape, &weights)?, format, shape, weight.device()),
    }
}

/// From a matrix's bytes in a GGUF file.
pub fn from_blocks(blocks: &Tensor, format: WeightFormat, shape: &[usize]) -> Result<Vec<Tensor>> {
    let shape = matrix_shape(format, shape)?;
    ensure!(blocks.dtype() == DType::U8, "blocks must be uint8, got {}", blocks.dtype());
    has_shape("blocks", blocks, &[shape[0], gguf_row_bytes(format, shape[1])?])?;
    let bytes = download(blocks)?;
    match format.float() {
        Some(dtype) => interleaved(&Array::from_bytes(&bytes, &shape, dtype, blocks.device())?.into()),
        None => upload(&pack::from_gguf(format, shape, &bytes)?, format, shape, blocks.device()),
    }
}

/// The inverse of `from_blocks`.
pub fn to_blocks(parts: &[&Tensor], format: WeightFormat, shape: &[usize]) -> Result<Tensor> {
    let weight = Weight::checked(parts, format, shape)?;
    let row_bytes = gguf_row_bytes(format, weight.columns)?;
    let bytes = if format.float().is_some() {
        download(&transposed(parts[0], 1, 2))?
    } else {
        let factors = parts.get(2).map_or(Ok(Vec::new()), |factors| download(factors))?;
        let packed = Packed { values: download(parts[0])?, scales: download(parts[1])?, factors };
        pack::to_gguf(format, [weight.rows, weight.columns], &packed)?
    };
    let bytes = &bytes[..weight.rows * row_bytes];
    Ok(Array::from_bytes(bytes, &[weight.rows, row_bytes], DType::U8, weight.device())?.into())
}
