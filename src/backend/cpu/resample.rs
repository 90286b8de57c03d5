//! The Resample kernel. Along each of two dims, every output is a weighted sum of a few inputs: its taps.

use super::memory::{Pointer, elements};
use super::rows::Scratch;
use super::simd::vectorized;
use super::threads;
use crate::backend::{Array, Resampling, host_vec};
use crate::error::Result;
use std::ops::Range;

const TASK_ELEMENTS: usize = 16 << 10;
/// With fewer channels than this, work along the width is not vector code.
const LANES: usize = 16;

/// A sparse matrix, by rows: output `i` has the taps `starts[i]..starts[i + 1]`.
struct Taps {
    starts: Vec<i64>,
    inputs: Vec<i64>,
    weights: Vec<f32>,
}

/// Calls `tap` with each input of output `i` of `size`, and its weight. The arithmetic is PyTorch's, in float32.
fn for_taps(rule: Resampling, [length, size]: [usize; 2], i: usize, mut tap: impl FnMut(usize, f32)) {
    match rule {
        Resampling::Nearest { step } => tap(((i as f32 * step as f32) as usize).min(length - 1), 1.0),
        Resampling::Linear { step, centre } => {
            let source = ((i as f32 + centre as f32) * step as f32 - centre as f32).max(0.0);
            let (below, weight) = (source as usize, source - source.floor());
            tap(below.min(length - 1), 1.0 - weight);
            tap((below + 1).min(length - 1), weight);
        }
        Resampling::Mean => {
            let window = i * length / size..((i + 1) * length).div_ceil(size);
            window.clone().for_each(|input| tap(input, 1.0 / window.len() as f32));
        }
    }
}

impl Taps {
    /// From `from` elements to `to`. If `transposed`, `rule` describes the way back, from `to` to `from`.
    fn new(rule: Resampling, transposed: bool, [from, to]: [usize; 2]) -> Result<Taps> {
        let sizes = if transposed { [to, from] } else { [from, to] };
        let for_all = |visit: &mut dyn FnMut([usize; 2], f32)| {
            for i in 0..sizes[1] {
                for_taps(rule, sizes, i, |j, weight| visit(if transposed { [j, i] } else { [i, j] }, weight));
            }
        };
        // A counting sort by output. Each count starts two places on, and the filling moves it back by one.
        let mut starts = host_vec::<i64>(to + 2)?;
        for_all(&mut |[output, _], _| starts[output + 2] += 1);
        (2..to + 2).for_each(|i| starts[i] += starts[i - 1]);
        let (mut inputs, mut weights) = (host_vec(starts[to + 1] as usize)?, host_vec(starts[to + 1] as usize)?);
        for_all(&mut |[output, input], weight| {
            let at = starts[output + 1] as usize;
            (inputs[at], weights[at], starts[output + 1]) = (input as i64, weight, at as i64 + 1);
        });
        Ok(Taps { starts, inputs, weights })
    }

    fn of(&self, outputs: &Range<usize>) -> Range<usize> {
        self.starts[outputs.start] as usize..self.starts[outputs.end] as usize
    }

    /// The inputs that some outputs read.
    fn reach(&self, outputs: &Range<usize>) -> Range<usize> {
        let inputs = self.inputs[self.of(outputs)].iter().map(|&input| input as usize);
        inputs.clone().min().unwrap_or(0)..inputs.max().map_or(0, |last| last + 1)
    }

    /// Computes `outputs`, each of `width` values, from inputs of that width. `x` holds those from number `first` on.
    #[inline(always)]
    fn apply(&self, outputs: Range<usize>, x: &[f32], first: usize, width: usize, out: &mut [f32]) {
        for (output, out) in outputs.zip(out.chunks_exact_mut(width)) {
            let taps = self.of(&(output..output + 1));
            let taps = self.inputs[taps.clone()].iter().zip(&self.weights[taps]);
            let taps = taps.map(|(&input, &weight)| ((input as usize - first) * width, weight));
            let mut done = 0;
            if width >= LANES {
                done = weighted_sums::<{ 4 * LANES }>(taps.clone(), x, done, out);
                done = weighted_sums::<LANES>(taps.clone(), x, done, out);
            }
            weighted_sums::<1>(taps, x, done, out);
        }
    }
}

/// Fills `out` from `start` on, `N` values at a time while there are so many. Gives where it stopped.
#[inline(always)]
fn weighted_sums<const N: usize>(
    taps: impl Iterator<Item = (usize, f32)> + Clone,
    x: &[f32],
    mut start: usize,
    out: &mut [f32],
) -> usize {
    while let Some(out) = out[start..].first_chunk_mut::<N>() {
        let mut sums = [0.0; N];
        for (offset, weight) in taps.clone() {
            let values = x[offset + start..].first_chunk::<N>().expect("a tap lies inside the input");
            sums = std::array::from_fn(
                #[inline(always)]
                |lane| sums[lane] + weight * values[lane],
            );
        }
        (*out, start) = (sums, start + N);
    }
    start
}

pub fn run(along: [Resampling; 2], transposed: bool, x: &Array, output: &Array) -> Result<()> {
    let (&[images, height, width, channels], &[_, new_height, new_width, _]) = (x.shape(), output.shape()) else {
        unreachable!("both are [n, h, w, c]")
    };
    let down = Taps::new(along[0], transposed, [height, new_height])?;
    let across = Taps::new(along[1], transposed, [width, new_width])?;
    let (row, new_row) = (width * channels, new_width * channels);
    // Where work along the width is slow, it is done while there are fewer rows.
    let is_across_first = channels < LANES && new_height > height;
    let band = if is_across_first { (TASK_ELEMENTS / new_row).max(16).min(new_height) } else { 1 };
    let bands = new_height.div_ceil(band);
    let rows_of = |index: usize| index * band..new_height.min((index + 1) * band);
    let most_rows = || (0..bands).map(|index| down.reach(&rows_of(index)).len()).max().unwrap_or(0);
    let room_size = if is_across_first { most_rows() * new_row } else { row };

    let units = images * bands;
    let tasks = (x.size().max(output.size()) / TASK_ELEMENTS).clamp(1, units.min(4 * threads::count()));
    let mut scratch = Scratch::<f32>::new(tasks * room_size, x.device())?;
    let (x, out, rooms) = (elements::<f32>(x), Pointer::<f32>::of(output), Pointer(scratch.as_mut_ptr()));
    threads::for_each(tasks, &|task| {
        for unit in units * task / tasks..units * (task + 1) / tasks {
            let (image, rows) = (unit / bands, rows_of(unit % bands));
            let x = &x[image * height * row..][..height * row];
            // SAFETY: each task has its own room, and each unit its own rows of the contiguous output.
            let (room, out) = unsafe {
                let first_row = image * new_height + rows.start;
                (rooms.slice_mut(task * room_size, room_size), out.slice_mut(first_row * new_row, rows.len() * new_row))
            };
            vectorized(
                #[inline(always)]
                || {
                    if !is_across_first {
                        down.apply(rows, x, 0, row, room);
                        return across.apply(0..new_width, room, 0, channels, out);
                    }
                    let reach = down.reach(&rows);
                    for (source, room) in reach.clone().zip(room.chunks_exact_mut(new_row)) {
                        across.apply(0..new_width, &x[source * row..][..row], 0, channels, room);
                    }
                    down.apply(rows, room, reach.start, new_row, out);
                },
            );
        }
    });
    Ok(())
}
