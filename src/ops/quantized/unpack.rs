//! The floats that a packed weight stands for.

use super::{PANEL, Weight};
use crate::backend::WeightFormat;
use crate::ops::create::zeros;
use crate::ops::indexing::{as_index, gather, select_along};
use crate::ops::prelude::*;
use crate::ops::view::{expanded, flatten, narrowed, permuted, regrouped, unsqueeze};

const FLOAT: Typing = Typing::Exactly(DType::F32);

/// The `bits` bits of each byte that start at each of `shifts`, which are laid along the dims of `shape`.
fn fields(bytes: &Tensor, bits: usize, shifts: impl Iterator<Item = usize>, shape: &[usize]) -> Result<Tensor> {
    let units: Vec<_> = shifts.map(|shift| 1.0 / f32::from(1u8 << shift)).collect();
    let units = Tensor::from(Array::from_slice(&units, shape, bytes.device())?);
    compute!(FLOAT, [bytes, &units, f64::from(1 << bits)], |byte, unit, count| (byte * unit).floor().remainder(count))
}

impl Weight {
    /// All its rows in float32, or those that a contiguous int64 list names.
    pub(super) fn unpacked(&self, index: Option<&Tensor>) -> Result<Tensor> {
        let kernel = Kernel::Unpack { format: self.format, rows: self.rows };
        let count = index.map_or(self.rows, |index| index.size());
        if count > 0 && !self.device().backend().supports(&kernel, DType::F32) {
            return self.decompose(index);
        }
        let output = Array::empty(&[count, self.columns], DType::F32, self.device())?;
        let [values, scales, factors] = self.inputs();
        dispatch(&kernel, &[values, scales, factors, index.map(Tensor::array).into()], &[Some(&output)])?;
        Ok(output.into())
    }

    /// One of its parts, with the panels taken apart so that the first dim runs over the wanted rows.
    fn by_row(&self, part: usize, index: Option<&Tensor>) -> Result<Tensor> {
        let part = &self.parts[part];
        let lanes = (part.dims() - 1).min(3);
        let order: Vec<_> = [0, lanes].into_iter().chain((1..part.dims()).filter(|&dim| dim != lanes)).collect();
        let panels = permuted(part, &order);
        let Some(index) = index else { return Ok(narrowed(&flatten(&panels, 0, 1)?, 0, 0, self.rows)) };
        let size = PANEL as i64;
        let panels =
            select_along(&panels, 0, &compute!(Typing::Promoted, [index, size], |row, size| row.floor_div(size))?)?;
        let lane = compute!(Typing::Promoted, [index, size], |row, size| row.remainder(size))?;
        let lane = reshaped(&lane, &resized(&vec![1; panels.dims()], 0, index.size()))?;
        flatten(&gather(&panels, 1, &expanded(&lane, &resized(panels.shape(), 1, 1))?)?, 0, 1)
    }

    /// The codes, as `[rows, blocks, 2, 4, 4]`: a block has two halves of four words of four bytes.
    fn codes(&self, index: Option<&Tensor>) -> Result<Tensor> {
        let (words, bits) = (self.by_row(0, index)?, self.format.bits());
        if bits == 8 {
            return reshaped(&words, &regrouped(words.shape(), 2..3, &[2, 4]));
        }
        let low = fields(&unsqueeze(&narrowed(&words, 2, 0, 4), 2)?, 4, [0, 4].into_iter(), &[2, 1, 1])?;
        let upper = unsqueeze(&narrowed(&words, 2, 4, bits - 4), 3)?;
        let high = match bits {
            5 => fields(&upper, 1, 0..8, &[2, 4, 1])?,
            6 => fields(&upper, 2, (0..8).step_by(2), &[4, 1])?,
            _ => return Ok(low),
        };
        compute!(FLOAT, [&low, &high], |low, high| low + 16.0 * high)
    }

    fn decompose(&self, index: Option<&Tensor>) -> Result<Tensor> {
        // A row of a panel's padding is out of range too, so the indices pass through a list of the real rows.
        let checked = |index: &Tensor| {
            let none = select_along(&expanded(&zeros(&[1], index)?, &[self.rows])?, 0, index)?;
            compute!(Typing::Promoted, [index, &none], |row, none| row + none)
        };
        let index = index.map(checked).transpose()?;
        let (index, format) = (index.as_ref(), self.format);
        if format.float().is_some() {
            return contiguous(&cast(&self.by_row(0, index)?, DType::F32)?);
        }
        let (codes, scales) = (self.codes(index)?, self.by_row(1, index)?);
        let (rows, groups) = (scales.shape()[0], scales.shape()[1]);
        let in_groups = |x: &Tensor, blocks: usize, inputs: usize| {
            reshaped(x, &[rows, groups, blocks, x.size() / (rows * groups * blocks * inputs), inputs])
        };
        let (codes, scales) = (in_groups(&codes, format.blocks_per_group(), 16)?, in_groups(&scales, 1, 1)?);
        let weights = if !format.has_factors() {
            let middle = f64::from(1 << (format.bits() - 1));
            compute!(FLOAT, [&codes, &scales, middle], |code, scale, middle| scale * (code - middle))?
        } else if format.has_offsets() {
            let factors = in_groups(&self.by_row(2, index)?, 8, 1)?;
            let products = compute!(FLOAT, [&scales, &factors], |scale, factor| scale * factor)?;
            let [steps, offsets] = [0, 1].map(|part| narrowed(&products, 3, part, 1));
            compute!(FLOAT, [&codes, &steps, &offsets], |code, step, offset| step * code - offset)?
        } else {
            let factors = in_groups(&self.by_row(2, index)?, 8, 1)?;
            compute!(FLOAT, [&codes, &scales, &factors], |code, scale, factor| scale
                * (factor - 128.0)
                * (code - 32.0))?
        };
        contiguous(&narrowed(&flatten(&weights, 1, -1)?, 1, 0, self.columns))
    }
}

/// The float32 matrix, or with `indices` their rows of it, as `embedding` gives them.
pub fn unpack_weight(
    parts: &[&Tensor],
    format: WeightFormat,
    shape: &[usize],
    indices: Option<&Tensor>,
) -> Result<Tensor> {
    let weight = Weight::checked(parts, format, shape)?;
    let Some(indices) = indices else { return weight.unpacked(None) };
    let index = contiguous(&flatten(&as_index(indices)?, 0, -1)?)?;
    reshaped(&weight.unpacked(Some(&index))?, &[indices.shape(), &shape[1..]].concat())
}
