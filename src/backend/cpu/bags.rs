//! The BagSums and BagWinners kernels. They read each row of the table where it lies, and store only the results.

use super::memory::{Pointer, elements};
use super::simd::vectorized;
use super::threads;
use crate::backend::{Array, Input};
use crate::error::{Error, Result};
use crate::tensor::Element;
use std::hint::select_unpredictable;
use std::ops::Range;

const TASK_ELEMENTS: usize = 16 << 10;
/// Features whose running values stay in registers through a bag.
const STRIP: usize = 64;

struct Bags<'a> {
    table: &'a [f32],
    width: usize,
    ids: &'a [i64],
    bounds: &'a [i64],
    padding: Option<i64>,
}

impl<'a> Bags<'a> {
    fn new(padding: Option<i64>, inputs: &[Input<'a>]) -> Result<Bags<'a>> {
        let [table, ids, bounds] = [0, 1, 2].map(|index| inputs[index].array());
        let (size, ids) = (table.shape()[0], elements::<i64>(ids));
        if let Some(&index) = ids.iter().find(|&&id| id as u64 >= size as u64) {
            return Err(Error::OutOfRange { index, size });
        }
        Ok(Bags { table: elements(table), width: table.shape()[1], ids, bounds: elements(bounds), padding })
    }

    /// The place, the id and the `features` of each member of a bag.
    #[inline(always)]
    fn members(&self, bag: usize, features: Range<usize>) -> impl Iterator<Item = (usize, i64, &[f32])> {
        let [start, end] = [bag, bag + 1].map(|edge| (self.bounds[edge] as usize).min(self.ids.len()));
        let members = (start..end).map(|place| (place, self.ids[place])).filter(|&(_, id)| Some(id) != self.padding);
        members.map(move |(place, id)| (place, id, &self.table[id as usize * self.width..][features.clone()]))
    }

    /// Calls `pool` with each bag, the first feature of each strip, and that strip of the output.
    #[inline(always)]
    fn for_strips<T: Element>(&self, output: &Array, pool: impl Fn(usize, usize, &mut [T]) + Sync) {
        let (bags, out) = (output.shape()[0], Pointer::<T>::of(output));
        threads::for_ranges(bags, TASK_ELEMENTS / (self.width * self.ids.len().div_ceil(bags)), |range| {
            vectorized(
                #[inline(always)]
                || {
                    for bag in range {
                        // SAFETY: the output is contiguous with a row for each bag, and each bag is in one range.
                        let (strips, rest) =
                            unsafe { out.slice_mut(bag * self.width, self.width) }.as_chunks_mut::<STRIP>();
                        for (nth, strip) in strips.iter_mut().enumerate() {
                            pool(bag, nth * STRIP, strip);
                        }
                        if !rest.is_empty() {
                            pool(bag, self.width - rest.len(), rest);
                        }
                    }
                },
            );
        });
    }
}

pub fn sums(padding: Option<i64>, inputs: &[Input], output: &Array) -> Result<()> {
    let (bags, scales) = (Bags::new(padding, inputs)?, inputs.get(3).and_then(Input::as_array).map(elements::<f32>));
    bags.for_strips(
        output,
        #[inline(always)]
        |bag, first, out: &mut [f32]| {
            let mut sums = [0.0; STRIP];
            for (place, _, row) in bags.members(bag, first..first + out.len()) {
                let scale = scales.map_or(1.0, |scales| scales[place]);
                for (sum, &value) in sums.iter_mut().zip(row) {
                    *sum += scale * value;
                }
            }
            out.copy_from_slice(&sums[..out.len()]);
        },
    );
    Ok(())
}

pub fn winners(padding: Option<i64>, inputs: &[Input], output: &Array) -> Result<()> {
    let bags = Bags::new(padding, inputs)?;
    bags.for_strips(
        output,
        #[inline(always)]
        |bag, first, out: &mut [i64]| {
            let mut best = [0.0; STRIP];
            out.fill(-1);
            for (_, id, row) in bags.members(bag, first..first + out.len()) {
                for ((best, winner), &value) in best.iter_mut().zip(out.iter_mut()).zip(row) {
                    let wins = (*winner < 0) | (value > *best) | (value.is_nan() & !f32::is_nan(*best));
                    (*best, *winner) =
                        (select_unpredictable(wins, value, *best), select_unpredictable(wins, id, *winner));
                }
            }
        },
    );
    Ok(())
}
