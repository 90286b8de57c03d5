//! Layer norm, and RMS norm, which is the same without centring. A row is read from memory once.

use super::super::memory::elements;
use super::super::rows::{TILE_ROWS, column_sums, for_tiles, row, sums};
use super::{Backward, Moments, store};
use crate::backend::{Array, Device, Output};
use crate::error::Result;

pub fn forward(centred: bool, x: &Array, weight: &[f32], bias: &[f32], eps: f64, outputs: &[Output]) {
    let (x, width) = (elements::<f32>(x), weight.len());
    let share = 1.0 / width as f64;
    for_tiles(
        [x.len() / width, width],
        [outputs[0], outputs[1], outputs[2]],
        #[inline(always)]
        |tile, [y, means, inverse_stds]| {
            // All of a tile's statistics come first, so that one row's square root overlaps the next row's sums.
            let mut statistics = [(0.0, 0.0, 0.0); TILE_ROWS];
            for (i, statistics) in tile.clone().zip(&mut statistics) {
                let moments = moments(centred, row(x, i, width), share);
                let (mean, rest) = moments.split_mean();
                *statistics = (mean, rest, moments.inverse_std(eps) as f32);
            }
            for ((i, y), &(mean, rest, inverse_std)) in tile.zip(y.chunks_mut(width)).zip(&statistics) {
                for (((y, x), weight), bias) in y.iter_mut().zip(row(x, i, width)).zip(weight).zip(bias) {
                    *y = (x - mean - rest) * inverse_std * weight + bias;
                }
            }
            means.iter_mut().zip(&statistics).for_each(|(mean, statistics)| *mean = statistics.0);
            inverse_stds.iter_mut().zip(&statistics).for_each(|(inverse, statistics)| *inverse = statistics.2);
        },
    );
}

#[inline(always)]
fn moments(centred: bool, x: &[f32], share: f64) -> Moments {
    if !centred {
        return Moments { mean: 0.0, variance: sums([x], |[x]| [x as f64 * x as f64])[0] * share };
    }
    let pivot = x[0];
    let sums = sums([x], |[x]| {
        let distance = x as f64 - pivot as f64;
        [distance, distance * distance]
    });
    Moments::around(pivot, sums, share)
}

pub fn backward(centred: bool, operands: Backward, device: &Device, outputs: &[Output]) -> Result<()> {
    let Backward { dy, x, weight, means, inverse_stds } = operands;
    let width = weight.len();
    let sums = column_sums(
        [1, x.len() / width, width],
        outputs[0],
        device,
        #[inline(always)]
        |_, run, dx, [dweight, dbias]| {
            let mut dx_rows = dx.chunks_mut(width);
            for i in run {
                let (dy, x, inverse_std) = (row(dy, i, width), row(x, i, width), inverse_stds[i]);
                let mean = if centred { means[i] } else { 0.0 };
                let normalize = |x: f32| (x - mean) * inverse_std;
                let [g_sum, gx_sum] =
                    sums([dy, x, weight], |[dy, x, weight]| [dy * weight, dy * weight * normalize(x)].map(f64::from));
                for (((dweight, dbias), &dy), &x) in dweight.iter_mut().zip(dbias.iter_mut()).zip(dy).zip(x) {
                    *dweight += (dy * normalize(x)) as f64;
                    *dbias += dy as f64;
                }
                let Some(dx) = dx_rows.next() else { continue };
                let g_mean = if centred { g_sum as f32 / width as f32 } else { 0.0 };
                let gx_mean = gx_sum as f32 / width as f32;
                for (((dx, dy), &x), weight) in dx.iter_mut().zip(dy).zip(x).zip(weight) {
                    *dx = (dy * weight - g_mean - normalize(x) * gx_mean) * inverse_std;
                }
            }
        },
    )?;
    let sums = &*sums;
    store(outputs[1], |column| sums[column]);
    store(outputs[2], |column| sums[width + column]);
    Ok(())
}
