//! Group norm and batch norm, on channels-last data. One pass sums each channel, a little arithmetic turns
//! the sums into coefficients for each channel, and a second pass applies those.

use super::super::memory::elements;
use super::super::rows::{Scratch, column_sums, for_tiles, row};
use super::{Backward, Moments, store};
use crate::backend::{Array, Device, Norm, Output};
use crate::error::Result;
use std::ops::Range;

/// Data `[samples, positions, channels]`, with statistics for each of a sample's `groups` runs of channels.
#[derive(Clone, Copy)]
pub struct Groups {
    samples: usize,
    positions: usize,
    channels: usize,
    groups: usize,
}

impl Groups {
    /// Batch norm is group norm on a single sample, with a group for each channel.
    pub fn of(norm: Norm, x: &Array) -> Option<Groups> {
        match (norm, x.shape()) {
            (Norm::Group { groups }, &[samples, positions, channels]) => {
                Some(Groups { samples, positions, channels, groups })
            }
            (Norm::Batch, &[positions, channels]) => Some(Groups { samples: 1, positions, channels, groups: channels }),
            _ => None,
        }
    }

    /// Each sample's groups in the order of their statistics, as the sample and the channels.
    fn each(self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let size = self.channels / self.groups;
        (0..self.samples).flat_map(move |sample| (0..self.groups).map(move |g| (sample, g * size..(g + 1) * size)))
    }

    /// One over the number of elements in a group.
    fn share(self) -> f64 {
        self.groups as f64 / (self.positions * self.channels) as f64
    }

    /// One value for each channel of each sample.
    fn table(self, device: &Device) -> Result<Scratch<f32>> {
        Scratch::new(self.samples * self.channels, device)
    }

    /// Sums `[a, a * (x - centre)]` over positions, where `a` is `factors`' element, or else `x - centre` too.
    fn sums(self, x: &[f32], centres: &[f32], factors: Option<&[f32]>, device: &Device) -> Result<Scratch<f64>> {
        let width = self.channels;
        column_sums(
            [self.samples, self.positions, width],
            None,
            device,
            #[inline(always)]
            |sample, run, _, [firsts, seconds]| {
                for i in run {
                    let distances = row(x, i, width).iter().zip(row(centres, sample, width));
                    let distances = distances.map(|(&x, &centre)| x as f64 - centre as f64);
                    let columns = firsts.iter_mut().zip(seconds.iter_mut()).zip(distances);
                    for (((first, second), distance), &factor) in columns.zip(row(factors.unwrap_or(x), i, width)) {
                        let a = if factors.is_some() { factor as f64 } else { distance };
                        *first += a;
                        *second += a * distance;
                    }
                }
            },
        )
    }

    /// Calls `write` with each row's sample, index and place in `output`.
    #[inline(always)]
    fn for_rows(self, output: Output, write: impl Fn(usize, usize, &mut [f32]) + Sync) {
        for_tiles(
            [self.samples * self.positions, self.channels],
            [output],
            #[inline(always)]
            |tile, [part]| {
                for (i, out) in tile.zip(part.chunks_mut(self.channels)) {
                    write(if self.samples == 1 { 0 } else { i / self.positions }, i, out);
                }
            },
        );
    }

    pub fn forward(self, x: &Array, weight: &[f32], bias: &[f32], eps: f64, outputs: &[Output]) -> Result<()> {
        let (device, x, width) = (x.device(), elements::<f32>(x), self.channels);
        let mut tables = [self.table(device)?, self.table(device)?, self.table(device)?];
        let [centres, scales, shifts] = tables.each_mut().map(|table| &mut **table);
        let pivot = |sample: usize, group: &Range<usize>| x[sample * self.positions * width + group.start];
        for (sample, group) in self.each() {
            centres[sample * width..][group.clone()].fill(pivot(sample, &group));
        }
        let sums = self.sums(x, centres, None, device)?;
        let mut statistics = Scratch::<f64>::new(3 * self.samples * self.groups, device)?;
        let (sums, statistics) = (&*sums, statistics.as_chunks_mut::<3>().0);
        for ((sample, group), statistics) in self.each().zip(&mut *statistics) {
            let totals = [0, 1].map(|k| row(sums, 2 * sample + k, width)[group.clone()].iter().sum());
            let moments = Moments::around(pivot(sample, &group), totals, self.share());
            let ((mean, rest), inverse_std) = (moments.split_mean(), moments.inverse_std(eps));
            *statistics = [moments.mean, inverse_std, moments.variance];
            for channel in group {
                let (at, scale) = (sample * width + channel, inverse_std as f32 * weight[channel]);
                (centres[at], scales[at], shifts[at]) = (mean, scale, bias[channel] - rest * scale);
            }
        }
        for (k, &output) in outputs[1..].iter().enumerate() {
            store(output, |group| statistics[group][k]);
        }
        self.for_rows(
            outputs[0],
            #[inline(always)]
            |sample, i, y| {
                let coefficients = row(scales, sample, width).iter().zip(row(shifts, sample, width));
                let inputs = row(x, i, width).iter().zip(row(centres, sample, width));
                for ((y, (x, centre)), (scale, shift)) in y.iter_mut().zip(inputs).zip(coefficients) {
                    *y = (x - centre) * scale + shift;
                }
            },
        );
        Ok(())
    }

    pub fn backward(self, operands: Backward, device: &Device, outputs: &[Output]) -> Result<()> {
        let Backward { dy, x, weight, means, inverse_stds } = operands;
        let width = self.channels;
        let mut tables = [self.table(device)?, self.table(device)?, self.table(device)?, self.table(device)?];
        let [centres, scales, slopes, shifts] = tables.each_mut().map(|table| &mut **table);
        for ((sample, group), &mean) in self.each().zip(means) {
            centres[sample * width..][group].fill(mean);
        }
        let mut sums = self.sums(x, centres, Some(dy), device)?;
        let sums = &mut *sums;
        for ((sample, group), &inverse_std) in self.each().zip(inverse_stds) {
            let (dy_sums, dy_x_sums) = sums[2 * sample * width..].split_at_mut(width);
            let inverse_std = inverse_std as f64;
            dy_x_sums[group.clone()].iter_mut().for_each(|sum| *sum *= inverse_std);
            let weighted_mean =
                |sums: &[f64]| group.clone().map(|c| sums[c] * weight[c] as f64).sum::<f64>() * self.share();
            let (g_mean, gx_mean) = (weighted_mean(dy_sums), weighted_mean(dy_x_sums));
            for channel in group {
                let at = sample * width + channel;
                scales[at] = weight[channel] * inverse_std as f32;
                slopes[at] = (-gx_mean * inverse_std * inverse_std) as f32;
                shifts[at] = (-g_mean * inverse_std) as f32;
            }
        }
        let over_samples =
            |k: usize, channel: usize| (0..self.samples).map(|n| sums[(2 * n + k) * width + channel]).sum();
        store(outputs[1], |channel| over_samples(1, channel));
        store(outputs[2], |channel| over_samples(0, channel));
        self.for_rows(
            outputs[0],
            #[inline(always)]
            |sample, i, dx| {
                let direct = row(dy, i, width).iter().zip(row(scales, sample, width));
                let inputs = row(x, i, width).iter().zip(row(centres, sample, width));
                let line = row(slopes, sample, width).iter().zip(row(shifts, sample, width));
                for (((dx, (dy, scale)), (x, centre)), (slope, shift)) in
                    dx.iter_mut().zip(direct).zip(inputs).zip(line)
                {
                    *dx = dy * scale + ((x - centre) * slope + shift);
                }
            },
        );
        Ok(())
    }
}
