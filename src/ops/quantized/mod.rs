//! Weights of fewer bits. A packed weight is up to three ordinary tensors, and is a constant to the tape.

mod packing;
mod product;
mod unpack;

use super::argument::{Argument, Value, one_of};
use super::prelude::*;
use super::view::narrowed;
use crate::backend::WeightFormat;
use packing::{empty_packed, from_blocks, quantize, to_blocks};
use product::quantized_linear;
use unpack::unpack_weight;

const PANEL: usize = WeightFormat::PANEL;

impl<'a> Argument<'a> for WeightFormat {
    fn expected() -> String {
        one_of(&Self::ALL.map(Self::name))
    }

    fn typescript() -> String {
        Self::ALL.map(|format| format!("'{}'", format.name())).join(" | ")
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        let name = <&str>::from_value(value)?;
        Self::ALL.into_iter().find(|format| format.name() == name)
    }
}

/// The sizes of a matrix that `format` can hold.
fn matrix_shape(format: WeightFormat, shape: &[usize]) -> Result<[usize; 2]> {
    let &[rows, columns] = shape else { bail!("the weight must be [out, in], got shape {shape:?}") };
    ensure!(rows > 0 && columns > 0, "needs a weight with elements, got shape {shape:?}");
    let name = format.name();
    ensure!(!format.has_factors() || columns % 256 == 0, "{name} needs rows of a multiple of 256, got {columns}");
    Ok([rows, columns])
}

struct Weight {
    format: WeightFormat,
    rows: usize,
    columns: usize,
    /// Contiguous, and as [`WeightFormat::parts`] lists them.
    parts: Vec<Tensor>,
}

impl Weight {
    fn checked(parts: &[&Tensor], format: WeightFormat, shape: &[usize]) -> Result<Weight> {
        let [rows, columns] = matrix_shape(format, shape)?;
        let needed = format.parts([rows, columns]);
        ensure!(parts.len() == needed.len(), "{} has {} tensors, got {}", format.name(), needed.len(), parts.len());
        for ((part, (sizes, dtype)), name) in parts.iter().zip(&needed).zip(["values", "scales", "factors"]) {
            ensure!(
                part.dtype() == *dtype && part.shape() == &sizes[..],
                "the {name} of a {} weight {shape:?} must be {dtype} {sizes:?}, got {} {:?}",
                format.name(),
                part.dtype(),
                part.shape()
            );
            ensure!(!part.requires_grad(), "a packed weight cannot be trained, got {name} that require a gradient");
        }
        Ok(Weight { format, rows, columns, parts: parts.iter().map(|part| contiguous(part)).collect::<Result<_>>()? })
    }

    /// The values, scales and factors, as the kernels take them.
    fn inputs(&self) -> [Input<'_>; 3] {
        [0, 1, 2].map(|part| self.parts.get(part).map(Tensor::array).into())
    }

    fn device(&self) -> &Device {
        self.parts[0].device()
    }

    /// The weight cut into whole panels of about `size` elements, each with its first row.
    fn slabs(&self, size: usize) -> impl Iterator<Item = (usize, Weight)> {
        let step = (size / self.columns).max(1).next_multiple_of(PANEL);
        (0..self.rows).step_by(step).map(move |start| {
            let rows = step.min(self.rows - start);
            let parts = self.parts.iter().map(|part| narrowed(part, 0, start / PANEL, rows.div_ceil(PANEL))).collect();
            (start, Weight { rows, parts, ..*self })
        })
    }
}

pub const OPS: &[Op] = ops![
    quantized_linear(input, &parts, format, &shape, bias),
    unpack_weight(&parts, format, &shape, indices),
    empty_packed(format, &shape, device),
    quantize(weight, format),
    from_blocks(blocks, format, &shape),
    to_blocks(&parts, format, &shape),
];
