//! Group norm and batch norm, on channels-last data. One pass sums each channel, a little arithmetic turns
//! the sums into coefficients for each channel, and a second pass applies those.

use super::super::memory::elements;
use super::super::rows::{Scratch, column_sums, for_tiles, part, row};
use super::{Backward, Moments, store, strips};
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
            |sample, run, _, sums| {
                let factors = factors.map(|factors| part(factors, &run, width));
                strips::add_moments(part(x, &run, width), row(centres, sample, width), factors, sums);
            },
        )
    }

    /// Fills `output` from the inputs' elements, and from the coefficients for their sample and channel.
    #[inline(always)]
    fn map<const I: usize, const C: usize>(
        self,
        inputs: [&[f32]; I],
        coefficients: [&[f32]; C],
        output: Output,
        function: impl Fn([f32; I], [f32; C]) -> f32 + Copy + Sync,
    ) {
        let (width, Some(_)) = (self.channels, output) else { return };
        for_tiles(
            [self.samples * self.positions, width],
            [output],
            #[inline(always)]
            |tile, [out]| {
                for sample in tile.start / self.positions..tile.end.div_ceil(self.positions) {
                    let rows = tile.start.max(sample * self.positions)..tile.end.min((sample + 1) * self.positions);
                    let out = &mut out[(rows.start - tile.start) * width..][..rows.len() * width];
                    strips::map(
                        inputs.map(|x| part(x, &rows, width)),
                        coefficients.map(|c| row(c, sample, width)),
                        out,
                        function,
                    );
                }
            },
        );
    }

    pub fn forward(self, x: &Array, weight: &[f32], bias: &[f32], eps: f64, outputs: &[Output]) -> Result<()> {
        let (device, x, width) = (x.device(), elements::<f32>(x), self.channels);
        let mut tables = [self.table(device)?, self.table(device)?, self.table(device)?];
        let [centres, scales, shifts] = tables.each_mut().map(|table| &mut **table);
        for (sample, group) in self.each() {
            centres[sample * width..][group.clone()].fill(x[sample * self.positions * width + group.start]);
        }
        let moments_of = |sums: &[f64], centres: &[f32], sample: usize, group: &Range<usize>| {
            let totals = [0, 1].map(|k| row(sums, 2 * sample + k, width)[group.clone()].iter().sum());
            Moments::around(centres[sample * width + group.start], totals, self.share())
        };
        let mut sums = self.sums(x, centres, None, device)?;
        // A first element that is an outlier makes a poor centre. Then the mean that it gave serves for another pass.
        let is_far = |(sample, group): (usize, Range<usize>)| {
            let moments = moments_of(&sums, centres, sample, &group);
            (moments.mean - f64::from(centres[sample * width + group.start])).powi(2) > 36.0 * moments.variance
        };
        if self.each().any(is_far) {
            for (sample, group) in self.each() {
                let mean = moments_of(&sums, centres, sample, &group).mean as f32;
                centres[sample * width..][group].fill(mean);
            }
            sums = self.sums(x, centres, None, device)?;
        }
        let mut statistics = Scratch::<f64>::new(3 * self.samples * self.groups, device)?;
        let (sums, statistics) = (&*sums, statistics.as_chunks_mut::<3>().0);
        for ((sample, group), statistics) in self.each().zip(&mut *statistics) {
            let moments = moments_of(sums, centres, sample, &group);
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
        self.map([x], [centres, scales, shifts], outputs[0], |[x], [centre, scale, shift]| {
            (x - centre) * scale + shift
        });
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
        self.map([dy, x], [centres, scales, slopes, shifts], outputs[0], |[dy, x], [centre, scale, slope, shift]| {
            dy * scale + ((x - centre) * slope + shift)
        });
        Ok(())
    }
}
