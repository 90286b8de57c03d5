//! Loops over channels-last rows that go down a strip of channels, so that what belongs to those stays in registers.
//! A strip is `N` channels wide, and the last overlaps the one before it.

use crate::backend::cpu::matmul::prefetch::prefetch;

/// Rows that a strip goes down at a time. They stay in the first-level cache for the next strip.
const ROWS: usize = 16;

#[inline(always)]
fn lanes<const N: usize, T: Copy>(values: &[T], start: usize) -> [T; N] {
    *values[start..].first_chunk().expect("a strip lies inside its row")
}

/// Like [`lanes`], and asks for the same place `ahead`: the processor does not foresee this order of reading.
#[inline(always)]
fn streamed<const N: usize>(values: &[f32], start: usize, ahead: usize) -> [f32; N] {
    prefetch(values.as_ptr().wrapping_add(start + ahead));
    lanes(values, start)
}

/// Each strip's first channel, and how many of its channels the one before has covered.
#[inline(always)]
fn strips<const N: usize>(width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..width.div_ceil(N)).map(move |strip| ((strip * N).min(width - N), (strip * N + N).saturating_sub(width)))
}

/// Adds `[a, a * (x - centre)]` to each channel's sums, where `a` is `factors`' element, or else `x - centre` too.
/// A few rows are summed in float32, which is precise enough while the centre is near the mean.
#[inline(always)]
pub fn add_moments(x: &[f32], centres: &[f32], factors: Option<&[f32]>, sums: [&mut [f64]; 2]) {
    match (centres.len(), factors) {
        (16.., Some(factors)) => add_moments_in::<16>(x, centres, Some(factors), sums),
        (16.., None) => add_moments_in::<16>(x, centres, None, sums),
        (4.., _) => add_moments_in::<4>(x, centres, factors, sums),
        _ => add_moments_in::<1>(x, centres, factors, sums),
    }
}

#[inline(always)]
fn add_moments_in<const N: usize>(x: &[f32], centres: &[f32], factors: Option<&[f32]>, sums: [&mut [f64]; 2]) {
    let (width, [all_firsts, all_seconds]) = (centres.len(), sums);
    for (block, rows) in x.chunks(ROWS * width).enumerate() {
        let count = rows.len() / width;
        for (start, covered) in strips::<N>(width) {
            let (centres, mut firsts, mut seconds) = (lanes::<N, _>(centres, start), [0f32; N], [0f32; N]);
            for at in (0..count).map(|row| (block * ROWS + row) * width + start) {
                let (x, given) =
                    (streamed::<N>(x, at, ROWS * width), streamed::<N>(factors.unwrap_or(x), at, ROWS * width));
                for lane in 0..N {
                    let distance = x[lane] - centres[lane];
                    let a = if factors.is_some() { given[lane] } else { distance };
                    firsts[lane] += a;
                    seconds[lane] += a * distance;
                }
            }
            for (all, own) in [(&mut *all_firsts, firsts), (&mut *all_seconds, seconds)] {
                let mut totals = lanes::<N, _>(all, start);
                for lane in 0..N {
                    totals[lane] += if lane < covered { 0.0 } else { f64::from(own[lane]) };
                }
                all[start..][..N].copy_from_slice(&totals);
            }
        }
    }
}

/// `out = function(inputs, coefficients)` at each element. The inputs are shaped like `out`, and the coefficients like a row.
#[inline(always)]
pub fn map<const I: usize, const C: usize>(
    inputs: [&[f32]; I],
    coefficients: [&[f32]; C],
    out: &mut [f32],
    function: impl Fn([f32; I], [f32; C]) -> f32,
) {
    match coefficients[0].len() {
        16.. => map_in::<16, I, C>(inputs, coefficients, out, function),
        4.. => map_in::<4, I, C>(inputs, coefficients, out, function),
        _ => map_in::<1, I, C>(inputs, coefficients, out, function),
    }
}

#[inline(always)]
fn map_in<const N: usize, const I: usize, const C: usize>(
    inputs: [&[f32]; I],
    coefficients: [&[f32]; C],
    out: &mut [f32],
    function: impl Fn([f32; I], [f32; C]) -> f32,
) {
    let width = coefficients[0].len();
    let count = out.len() / width;
    for (start, _) in strips::<N>(width) {
        let coefficients: [[f32; N]; C] = std::array::from_fn(|c| lanes(coefficients[c], start));
        for at in (0..count).map(|row| row * width + start) {
            let inputs: [[f32; N]; I] = std::array::from_fn(|i| streamed(inputs[i], at, out.len()));
            prefetch(out.as_ptr().wrapping_add(at + out.len()));
            let mut results = [0.0; N];
            for (lane, result) in results.iter_mut().enumerate() {
                *result =
                    function(std::array::from_fn(|i| inputs[i][lane]), std::array::from_fn(|c| coefficients[c][lane]));
            }
            out[at..][..N].copy_from_slice(&results);
        }
    }
}
