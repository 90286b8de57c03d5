//! The Resample kernel. Along each of two dims, every output is a weighted sum of a few inputs: its taps.

use super::matmul::matrix::share;
use super::memory::{Pointer, elements};
use super::rows::Scratch;
use super::simd::vectorized;
use super::threads;
use crate::backend::{Array, Resampling, host_vec};
use crate::error::Result;

const TASK_ELEMENTS: usize = 16 << 10;
/// The float32s of the widest vector.
const LANES: usize = 16;
/// Lines too narrow for a vector go this many at a time, and share the cost of reading the taps.
const TOGETHER: usize = 8;

/// A sparse matrix, by rows: output `i` has the taps `starts[i]..starts[i + 1]`.
struct Taps {
    starts: Vec<i64>,
    inputs: Vec<i64>,
    weights: Vec<f32>,
}

const A: f32 = Resampling::CUBIC_SLOPE as f32;

/// The distance to the `nth` of four elements, from a position that is `fraction` past the second.
#[inline(always)]
fn distance(fraction: f32, nth: usize) -> f32 {
    (fraction - (nth as f32 - 1.0)).abs()
}

/// That element's weight, by Keys' cubic.
#[inline(always)]
pub fn cubic_weight(fraction: f32, nth: usize) -> f32 {
    let d = distance(fraction, nth);
    if matches!(nth, 1 | 2) { ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0 } else { A * (((d - 5.0) * d + 8.0) * d - 4.0) }
}

/// The weight's derivative by `fraction`.
#[inline(always)]
pub fn cubic_slope(fraction: f32, nth: usize) -> f32 {
    let d = distance(fraction, nth);
    let slope = if matches!(nth, 1 | 2) {
        (3.0 * (A + 2.0) * d - 2.0 * (A + 3.0)) * d
    } else {
        A * ((3.0 * d - 10.0) * d + 8.0)
    };
    if nth < 2 { slope } else { -slope }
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
        Resampling::Cubic { step, centre } => {
            let source = (i as f32 + centre as f32) * step as f32 - centre as f32;
            for nth in 0..4 {
                let input = (source.floor() as isize + nth as isize - 1).clamp(0, length as isize - 1);
                tap(input as usize, cubic_weight(source - source.floor(), nth));
            }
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

    /// Each input of an output, as its offset among inputs of `width` values, and its weight.
    #[inline(always)]
    fn of(&self, output: usize, width: usize) -> impl Iterator<Item = (usize, f32)> + Clone {
        let taps = self.starts[output] as usize..self.starts[output + 1] as usize;
        self.inputs[taps.clone()]
            .iter()
            .zip(&self.weights[taps])
            .map(move |(&input, &weight)| (input as usize * width, weight))
    }

    /// Computes one output of at least [`LANES`] values, from inputs that wide.
    #[inline(always)]
    fn apply(&self, output: usize, x: &[f32], out: &mut [f32]) {
        let taps = self.of(output, out.len());
        if out.len() >= 4 * LANES {
            weighted_sums::<{ 4 * LANES }>(taps, x, out)
        } else {
            weighted_sums::<LANES>(taps, x, out)
        }
    }

    /// Resamples the middle dim of `x`, which is `[lines, from, width]`, to give `out`.
    fn pass(&self, x: &[f32], [from, to]: [usize; 2], width: usize, out: &mut [f32]) {
        let (line, new_line, lines) = (from * width, to * width, out.len() / (to * width));
        let together = if width < LANES && lines >= TOGETHER { TOGETHER } else { 1 };
        let (out, grain) = (Pointer(out.as_mut_ptr()), TASK_ELEMENTS * to / (together * line.max(new_line)));
        threads::for_ranges(lines.div_ceil(together) * to, grain, |units| {
            let (mut first, mut output) = (units.start / to * together, units.start % to);
            vectorized(
                #[inline(always)]
                move || {
                    for _ in units {
                        let (x, start) = (&x[first * line..], first * new_line + output * width);
                        // SAFETY: each unit has its own output of its own lines.
                        unsafe {
                            let at = out.at(start as isize);
                            match together.min(lines - first) {
                                _ if width >= LANES => self.apply(output, x, out.slice_mut(start, width)),
                                TOGETHER => self.apply_narrow::<TOGETHER>(output, x, [line, new_line, width], at),
                                few => (0..few).for_each(|i| {
                                    self.apply_narrow::<1>(
                                        output,
                                        &x[i * line..],
                                        [line, new_line, width],
                                        at.add(i * new_line),
                                    );
                                }),
                            }
                        }
                        (first, output) = if output + 1 == to { (first + together, 0) } else { (first, output + 1) };
                    }
                },
            );
        });
    }

    /// Computes one narrow output for each of `N` lines.
    ///
    /// # Safety
    /// `x` must hold those lines, and `out` be that output in the first, which no other thread touches in any.
    #[inline(always)]
    unsafe fn apply_narrow<const N: usize>(
        &self,
        output: usize,
        x: &[f32],
        [line, new_line, width]: [usize; 3],
        out: *mut f32,
    ) {
        for column in 0..width {
            let mut sums = [0.0; N];
            for (offset, weight) in self.of(output, width) {
                // SAFETY: a tap lies inside its line.
                (0..N).for_each(|i| sums[i] += weight * unsafe { x.get_unchecked(i * line + offset + column) });
            }
            // SAFETY: the caller's promise.
            (0..N).for_each(|i| unsafe { *out.add(i * new_line + column) = sums[i] });
        }
    }
}

/// Fills `out`, `N` values at a time. The last of them overlap those before.
#[inline(always)]
fn weighted_sums<const N: usize>(taps: impl Iterator<Item = (usize, f32)> + Clone, x: &[f32], out: &mut [f32]) {
    for piece in 0..out.len().div_ceil(N) {
        let (start, mut sums) = ((piece * N).min(out.len() - N), [0.0; N]);
        for (offset, weight) in taps.clone() {
            let values = x[offset + start..].first_chunk::<N>().expect("a tap lies inside the input");
            for lane in 0..N {
                sums[lane] += weight * values[lane];
            }
        }
        out[start..][..N].copy_from_slice(&sums);
    }
}

pub fn run(along: [Resampling; 2], transposed: bool, x: &Array, output: &Array) -> Result<()> {
    let (&[images, height, width, channels], &[_, new_height, new_width, _]) = (x.shape(), output.shape()) else {
        unreachable!("both are [n, h, w, c]")
    };
    let (heights, widths) = ([height, new_height], [width, new_width]);
    let (down, across) = (Taps::new(along[0], transposed, heights)?, Taps::new(along[1], transposed, widths)?);
    let (row, new_row, device) = (width * channels, new_width * channels, x.device());
    // SAFETY: the output is contiguous, and shares no memory with the input.
    let (x, out) = (elements::<f32>(x), unsafe { Pointer::of(output).slice_mut(0, output.size()) });
    if widths == [1, 1] && along[1] == Resampling::Mean {
        down.pass(x, heights, row, out);
    } else if channels >= LANES {
        // Each output row goes both ways while it is in the cache.
        let (rows, out) = (images * new_height, Pointer(out.as_mut_ptr()));
        let tasks = (rows * row.max(new_row) / TASK_ELEMENTS).clamp(1, rows.min(4 * threads::count()));
        let mut scratch = Scratch::<f32>::new(tasks * row, device)?;
        let rooms = Pointer(scratch.as_mut_ptr());
        threads::for_each(tasks, &|task| {
            for index in share(rows, 1, task, tasks) {
                // SAFETY: each task has its own room, and its own rows of the output.
                let (room, out) =
                    unsafe { (rooms.slice_mut(task * row, row), out.slice_mut(index * new_row, new_row)) };
                vectorized(
                    #[inline(always)]
                    || {
                        down.apply(index % new_height, &x[index / new_height * height * row..], room);
                        for (output, out) in out.chunks_exact_mut(channels).enumerate() {
                            across.apply(output, room, out);
                        }
                    },
                );
            }
        });
    } else if new_height > height {
        // With few channels, work along the width is the slow part, so it is done where there are fewer rows.
        let mut between = Scratch::<f32>::new(images * height * new_row, device)?;
        across.pass(x, widths, channels, &mut between);
        down.pass(&between, heights, new_row, out);
    } else {
        let mut between = Scratch::<f32>::new(images * new_height * row, device)?;
        down.pass(x, heights, row, &mut between);
        across.pass(&between, widths, channels, out);
    }
    Ok(())
}
