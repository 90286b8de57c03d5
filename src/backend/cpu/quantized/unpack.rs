//! The Unpack kernel. A panel stays in the cache while its 16 rows are read in turn.

use super::group::{BLOCK, Group, PANEL, Panel, with_format};
use crate::backend::cpu::memory::elements;
use crate::backend::cpu::rows::for_tiles;
use crate::backend::{Array, Input, WeightFormat};
use crate::error::{Error, Result};
use crate::tensor::Element;
use crate::tensor::casts::widen_f16;
use half::bf16;

fn elements_of<'a, T: Element>(input: &Input<'a>) -> &'a [T] {
    input.as_array().map_or(&[], elements)
}

pub fn run(format: WeightFormat, rows: usize, inputs: &[Input], output: &Array) -> Result<()> {
    let index: &[i64] = elements_of(&inputs[3]);
    if let Some(&index) = index.iter().find(|&&row| !(0..rows as i64).contains(&row)) {
        return Err(Error::OutOfRange { index, size: rows });
    }
    match format {
        WeightFormat::F16 => widen(elements_of(&inputs[0]), widen_f16, index, output),
        WeightFormat::BF16 => {
            widen(
                elements_of(&inputs[0]),
                |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16),
                index,
                output,
            );
        }
        _ => decode(format, rows.div_ceil(PANEL), inputs, index, output),
    }
    Ok(())
}

/// Calls `fill` with each row of the output, and the row of the weight that belongs there.
#[inline(always)]
fn for_rows(index: &[i64], output: &Array, fill: impl Fn(usize, &mut [f32]) + Sync) {
    let (rows, columns) = (output.shape()[0], output.shape()[1]);
    for_tiles(
        [rows, columns],
        [Some(output)],
        #[inline(always)]
        |tile, [part]| {
            for (place, row) in tile.zip(part.chunks_exact_mut(columns)) {
                fill(index.get(place).map_or(place, |&row| row as usize), row);
            }
        },
    );
}

fn widen<T: Element>(values: &[T], convert: impl Fn(T) -> f32 + Sync, index: &[i64], output: &Array) {
    for_rows(
        index,
        output,
        #[inline(always)]
        |row, weights| {
            let panel = &values.as_chunks::<PANEL>().0[row / PANEL * weights.len()..];
            for (weight, lanes) in weights.iter_mut().zip(panel) {
                *weight = convert(lanes[row % PANEL]);
            }
        },
    );
}

fn decode(format: WeightFormat, panels: usize, inputs: &[Input], index: &[i64], output: &Array) {
    let (values, scales, factors) = (elements_of(&inputs[0]), elements_of(&inputs[1]), elements_of(&inputs[2]));
    for_rows(
        index,
        output,
        #[inline(always)]
        |row, weights| {
            let (panel, mut group) = (Panel::among(panels, row / PANEL, values, scales, factors), Group::default());
            with_format!(format => for (index, weights) in weights.chunks_mut(BLOCK * format.blocks_per_group()).enumerate() {
                group.load(format, &panel, row % PANEL, index);
                let (whole, rest) = weights.as_chunks_mut();
                for (block, weights) in whole.iter_mut().enumerate() {
                    *weights = group.weights(format, block);
                }
                if !rest.is_empty() {
                    rest.copy_from_slice(&group.weights(format, 0)[..rest.len()]);
                }
            })
        },
    );
}
