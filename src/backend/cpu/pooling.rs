//! Max and average pooling on channels-last images: a vector holds neighbouring channels of one pixel.
//!
//! A task writes whole image rows. In backward, a row of `dx` collects from the windows that cover it,
//! so overlapping windows never race.

use super::memory::elements;
use super::rows::{for_tiles, row};
use crate::backend::{Array, Input, Output, Window};
use crate::error::Result;
use std::array::from_fn;

/// Runs `$body` over all channels in blocks `$first..$first + $lanes`, whose constant lengths compile to vectors.
macro_rules! for_channel_blocks {
    ($channels:expr, |$first:ident, $lanes:ident| $body:block) => {
        let mut $first = 0;
        for_channel_blocks!($channels, $first, $lanes, $body, 16 4 1);
    };
    ($channels:expr, $first:ident, $lanes:ident, $body:block, $($length:literal)+) => {$(
        while $channels - $first >= $length {
            const $lanes: usize = $length;
            $body
            $first += $length;
        }
    )+};
}

#[inline(always)]
fn block<T: Copy, const LANES: usize>(values: &[T], start: usize) -> [T; LANES] {
    values[start..start + LANES].try_into().expect("the slice has that length")
}

/// The window's path along the height or the width.
#[derive(Clone, Copy)]
struct Axis {
    inputs: usize,
    outputs: usize,
    size: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
}

/// The input positions that one window reads along an axis.
#[derive(Clone, Copy)]
struct Taps {
    first: usize,
    count: usize,
    step: usize,
}

impl Taps {
    #[inline(always)]
    fn each(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |tap| self.first + tap * self.step)
    }
}

impl Axis {
    #[inline(always)]
    fn taps(self, output: usize) -> Taps {
        let (start, end) = (output * self.stride, self.padding + self.inputs);
        let skipped = if start < self.padding { (self.padding - start).div_ceil(self.dilation) } else { 0 };
        let fits = start + (self.size - 1) * self.dilation < end;
        let reached = if fits { self.size } else { end.saturating_sub(start).div_ceil(self.dilation) };
        let first = start + skipped * self.dilation - self.padding;
        Taps { first, count: reached.saturating_sub(skipped), step: self.dilation }
    }

    /// The outputs whose windows read `input`.
    #[inline(always)]
    fn readers(self, input: usize) -> impl Iterator<Item = usize> {
        let at = input + self.padding;
        let first = at.saturating_sub((self.size - 1) * self.dilation).div_ceil(self.stride);
        (first..self.outputs.min(at / self.stride + 1))
            .filter(move |output| (at - output * self.stride).is_multiple_of(self.dilation))
    }

    #[inline(always)]
    fn divisor(self, output: usize, count_padding: bool) -> usize {
        let padded = self.inputs + 2 * self.padding;
        if count_padding { self.size.min(padded - output * self.stride) } else { self.taps(output).count }
    }
}

struct Geometry {
    samples: usize,
    down: Axis,
    across: Axis,
    channels: usize,
}

impl Geometry {
    fn new(window: &Window, x: &Array, y: &Array) -> Geometry {
        let [down, across] = [0, 1].map(|d| Axis {
            inputs: x.shape()[d + 1],
            outputs: y.shape()[d + 1],
            size: window.size[d],
            stride: window.stride[d],
            padding: window.padding[d],
            dilation: window.dilation[d],
        });
        Geometry { samples: x.shape()[0], down, across, channels: x.shape()[3] }
    }

    /// Calls `pool` for each output pixel with its input image, its `[row, column]`, and where its channels go.
    #[inline(always)]
    fn for_windows<const N: usize>(
        &self,
        x: &[f32],
        outputs: [Output; N],
        pool: impl Fn(&[f32], [usize; 2], usize, &mut [&mut [f32]; N]) + Sync,
    ) {
        let Geometry { samples, down, across, channels } = *self;
        let input_row = across.inputs * channels;
        for_tiles(
            [samples * down.outputs, down.size.min(down.inputs) * input_row],
            outputs,
            #[inline(always)]
            |tile, mut parts| {
                for (nth, i) in tile.enumerate() {
                    let (image, r) = (row(x, i / down.outputs, down.inputs * input_row), i % down.outputs);
                    for c in 0..across.outputs {
                        pool(image, [r, c], (nth * across.outputs + c) * channels, &mut parts);
                    }
                }
            },
        );
    }

    /// Zeroes `dx`, then calls `spread` for each window and each input row in it, with the window's `[row, column]`,
    /// where its channels start in `dy`, and the input row's number and gradient.
    #[inline(always)]
    fn for_covered_rows(&self, dx: Output, spread: impl Fn([usize; 2], usize, usize, &mut [f32]) + Sync) {
        let Geometry { samples, down, across, channels } = *self;
        let input_row = across.inputs * channels;
        for_tiles(
            [samples * down.inputs, input_row],
            [dx],
            #[inline(always)]
            |tile, [dx]| {
                dx.fill(0.0);
                for (i, dx) in tile.zip(dx.chunks_mut(input_row)) {
                    let (sample, h) = (i / down.inputs, i % down.inputs);
                    for r in down.readers(h) {
                        for c in 0..across.outputs {
                            spread([r, c], ((sample * down.outputs + r) * across.outputs + c) * channels, h, dx);
                        }
                    }
                }
            },
        );
    }
}

fn wanted<'a>(output: Output<'a>) -> &'a Array {
    output.expect("the kernel's contract needs this output")
}

pub fn max(window: &Window, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let geometry @ Geometry { down, across, channels, .. } =
        Geometry::new(window, inputs[0].array(), wanted(outputs[0]));
    let pixels = down.inputs * across.inputs;
    ensure!(i32::try_from(pixels).is_ok(), "an image can have at most 2^31 - 1 pixels, got {pixels}");
    geometry.for_windows(
        elements(inputs[0].array()),
        [outputs[0], outputs.get(1).copied().flatten()],
        #[inline(always)]
        |image, [r, c], at, [y, places]| {
            let (rows, columns) = (down.taps(r), across.taps(c));
            for_channel_blocks!(channels, |first, LANES| {
                let mut best = [f32::NEG_INFINITY; LANES];
                let mut best_place = [(rows.first * across.inputs + columns.first) as i32; LANES];
                for h in rows.each() {
                    for w in columns.each() {
                        let place = h * across.inputs + w;
                        let x: [f32; LANES] = block(image, place * channels + first);
                        let wins: [bool; LANES] = from_fn(|i| (x[i] > best[i]) | x[i].is_nan());
                        best = from_fn(|i| if wins[i] { x[i] } else { best[i] });
                        best_place = from_fn(|i| if wins[i] { place as i32 } else { best_place[i] });
                    }
                }
                y[at + first..][..LANES].copy_from_slice(&best);
                if !places.is_empty() {
                    places[at + first..][..LANES].copy_from_slice(bytemuck::cast_slice(&best_place));
                }
            });
        },
    );
    Ok(())
}

pub fn max_backward(window: &Window, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let geometry @ Geometry { across, channels, .. } = Geometry::new(window, wanted(outputs[0]), inputs[0].array());
    let (dy, places) = (elements::<f32>(inputs[0].array()), elements::<i32>(inputs[1].array()));
    geometry.for_covered_rows(
        outputs[0],
        #[inline(always)]
        |[_, c], at, h, dx| {
            let columns = across.taps(c);
            for_channel_blocks!(channels, |first, LANES| {
                let (dy, places): ([f32; LANES], [i32; LANES]) = (block(dy, at + first), block(places, at + first));
                for w in columns.each() {
                    let place = (h * across.inputs + w) as i32;
                    let shares: [f32; LANES] = from_fn(|i| if places[i] == place { dy[i] } else { 0.0 });
                    add_block(dx, w * channels + first, shares);
                }
            });
        },
    );
    Ok(())
}

#[inline(always)]
fn add_block<const LANES: usize>(values: &mut [f32], start: usize, terms: [f32; LANES]) {
    let before: [f32; LANES] = block(values, start);
    values[start..start + LANES].copy_from_slice(&from_fn::<_, LANES, _>(|i| before[i] + terms[i]));
}

pub fn average(window: &Window, count_padding: bool, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let geometry @ Geometry { down, across, channels, .. } =
        Geometry::new(window, inputs[0].array(), wanted(outputs[0]));
    geometry.for_windows(
        elements(inputs[0].array()),
        [outputs[0]],
        #[inline(always)]
        |image, [r, c], at, [y]| {
            let (rows, columns) = (down.taps(r), across.taps(c));
            let share = 1.0 / (down.divisor(r, count_padding) as f64 * across.divisor(c, count_padding) as f64);
            for_channel_blocks!(channels, |first, LANES| {
                let mut sums = [0.0; LANES];
                for h in rows.each() {
                    for w in columns.each() {
                        let x: [f32; LANES] = block(image, (h * across.inputs + w) * channels + first);
                        sums = from_fn(|i| sums[i] + x[i] as f64);
                    }
                }
                y[at + first..][..LANES].copy_from_slice(&from_fn::<_, LANES, _>(|i| (sums[i] * share) as f32));
            });
        },
    );
    Ok(())
}

pub fn average_backward(window: &Window, count_padding: bool, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let geometry @ Geometry { down, across, channels, .. } =
        Geometry::new(window, wanted(outputs[0]), inputs[0].array());
    let dy = elements::<f32>(inputs[0].array());
    geometry.for_covered_rows(
        outputs[0],
        #[inline(always)]
        |[r, c], at, _, dx| {
            let columns = across.taps(c);
            let share = 1.0 / (down.divisor(r, count_padding) as f32 * across.divisor(c, count_padding) as f32);
            for_channel_blocks!(channels, |first, LANES| {
                let dy: [f32; LANES] = block(dy, at + first);
                let shares: [f32; LANES] = from_fn(|i| dy[i] * share);
                for w in columns.each() {
                    add_block(dx, w * channels + first, shares);
                }
            });
        },
    );
    Ok(())
}
