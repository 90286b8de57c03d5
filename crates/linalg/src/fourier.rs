//! Fourier transforms of every lane along the middle dim of three.
//!
//! A real signal of even length is read as a complex one of half that length, and its spectrum is then untangled.

use crate::batch::{CONTIGUOUS, TASK_WORK, filled, for_each};
use crate::{Failure, Real, Threads, Transform};
use bytemuck::Pod;
use ndarray::{ArrayView3, ArrayViewMut3, Axis};
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftPlanner};
use std::f64::consts::PI;
use std::sync::Arc;

/// A plan's tables are as long as its signal, so only the latest few are kept.
const KEPT_PLANS: usize = 16;
/// Lanes that lie side by side are copied out and back so many at a time, which is a cache line of them.
const TOGETHER: usize = 8;

pub struct Plan<T> {
    points: usize,
    inverse: bool,
    fft: Arc<dyn Fft<T>>,
    /// What [`untangle`] needs for a real signal of twice as many points, if that is what it is for.
    twiddles: Vec<Complex<T>>,
}

impl<T: Real> Plan<T> {
    fn get(points: usize, inverse: bool, is_halved: bool) -> Arc<Plan<T>> {
        T::plans().with_borrow_mut(|plans| {
            let key = |plan: &Plan<T>| (plan.points, plan.inverse, !plan.twiddles.is_empty());
            let known = plans.iter().position(|plan| key(plan) == (points, inverse, is_halved));
            let plan = known.map_or_else(|| Arc::new(Plan::new(points, inverse, is_halved)), |at| plans.remove(at));
            plans.truncate(KEPT_PLANS - 1);
            plans.insert(0, plan.clone());
            plan
        })
    }

    fn new(points: usize, inverse: bool, is_halved: bool) -> Plan<T> {
        let (direction, sign) = if inverse { (FftDirection::Inverse, 1.0) } else { (FftDirection::Forward, -1.0) };
        let twiddle = |bin: usize| {
            let (sin, cos) = (PI * bin as f64 / points as f64).sin_cos();
            Complex::new(T::rounded(0.5 - 0.5 * sin), T::rounded(0.5 * sign * cos))
        };
        let twiddles = (0..if is_halved { points } else { 0 }).map(twiddle).collect();
        Plan { points, inverse, fft: FftPlanner::new().plan_fft(points, direction), twiddles }
    }

    /// Turns the spectrum of the halved signal into the real one's, or back, in all bins but the first.
    /// Each mixes a bin with the mirror image of its opposite.
    fn untangle(&self, from: &[Complex<T>], factor: f64, to: &mut [Complex<T>]) {
        let (from, factor) = (&from[1..self.points], T::rounded(factor));
        let bins = from.iter().zip(from.iter().rev()).zip(&self.twiddles[1..]).zip(&mut to[1..]);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (((&own, opposite), &twiddle), to) in bins {
                    let mirrored = opposite.conj();
                    *to = (mirrored + twiddle * (own - mirrored)).scale(factor);
                }
            },
        );
    }
}

pub fn run<T: Real>(
    transform: Transform,
    scale: f64,
    x: ArrayView3<T>,
    y: ArrayViewMut3<T>,
    threads: Threads,
) -> Result<(), Failure> {
    let (length, inverse) = match transform {
        Transform::Real { .. } => (x.dim().1, false),
        Transform::RealInverse { .. } => (y.dim().1, true),
        Transform::Complex { inverse } => (x.dim().1, inverse),
    };
    let is_halved = length.is_multiple_of(2) && !matches!(transform, Transform::Complex { .. });
    let plan = Plan::<T>::get(if is_halved { length / 2 } else { length }, inverse, is_halved);
    let (fft, points, factor) = (&plan.fft, plan.points, T::rounded(scale));
    let room = points + fft.get_immutable_scratch_len().max(fft.get_inplace_scratch_len());
    let real = |value: T| Complex::new(value, T::zero());
    match (transform, is_halved) {
        (Transform::Complex { .. }, _) => for_lanes(x, y, room, threads, |from, to: &mut [Complex<T>], room| {
            fft.process_immutable_with_scratch(from, to, room);
            if scale != 1.0 {
                to.iter_mut().for_each(|value| *value = value.scale(factor));
            }
        }),
        (Transform::Real { paired }, true) => for_lanes(x, y, room, threads, |signal: &[T], spectrum, room| {
            let (halved, room) = room.split_at_mut(points);
            fft.process_immutable_with_scratch(bytemuck::cast_slice(signal), halved, room);
            plan.untangle(halved, scale * paired, spectrum);
            let Complex { re: evens, im: odds } = halved[0].scale(factor);
            (spectrum[0], spectrum[points]) = (real(evens + odds), real(evens - odds));
        }),
        (Transform::RealInverse { paired }, true) => {
            for_lanes(x, y, room, threads, |spectrum, signal: &mut [T], room| {
                let (halved, room) = room.split_at_mut(points);
                plan.untangle(spectrum, 2.0 * scale * paired, halved);
                let (first, middle) = (spectrum[0].re, spectrum[points].re);
                halved[0] = Complex::new(first + middle, first - middle).scale(factor);
                fft.process_immutable_with_scratch(halved, bytemuck::cast_slice_mut(signal), room);
            })
        }
        (Transform::Real { paired }, false) => {
            for_lanes(x, y, room, threads, |signal, spectrum: &mut [Complex<T>], room| {
                let (whole, room) = room.split_at_mut(points);
                whole.iter_mut().zip(signal).for_each(|(to, &value)| *to = real(value));
                fft.process_with_scratch(whole, room);
                spectrum.iter_mut().zip(&*whole).for_each(|(to, bin)| *to = bin.scale(T::rounded(scale * paired)));
                spectrum[0] = real(whole[0].re * factor);
            })
        }
        (Transform::RealInverse { paired }, false) => {
            for_lanes(x, y, room, threads, |spectrum: &[Complex<T>], signal, room| {
                // The bins beyond the middle would add the conjugate of what those before it do.
                let (whole, room) = room.split_at_mut(points);
                whole.fill(real(T::zero()));
                whole.iter_mut().zip(spectrum).for_each(|(to, bin)| *to = bin.scale(T::rounded(2.0 * scale * paired)));
                whole[0] = real(spectrum[0].re * factor);
                fft.process_with_scratch(whole, room);
                signal.iter_mut().zip(&*whole).for_each(|(to, value)| *to = value.re);
            })
        }
    }
}

/// Calls `transform` with each lane of `x`, that lane of `y`, and `room` values of working memory.
/// `From` and `To` are `T`, or complex numbers of it.
fn for_lanes<T: Real, From: Pod + Send + Sync, To: Pod + Send + Sync>(
    x: ArrayView3<T>,
    y: ArrayViewMut3<T>,
    room: usize,
    threads: Threads,
    transform: impl Fn(&[From], &mut [To], &mut [Complex<T>]) + Sync,
) -> Result<(), Failure> {
    let ((before, from_length, _), to_length) = (x.dim(), y.dim().1);
    let x: &[From] = bytemuck::cast_slice(x.to_slice().expect(CONTIGUOUS));
    let y: &mut [To] = bytemuck::cast_slice_mut(y.into_slice().expect(CONTIGUOUS));
    let after = x.len() / (before * from_length);
    let x = ArrayView3::from_shape((before, from_length, after), x).expect(CONTIGUOUS);
    let mut y = ArrayViewMut3::from_shape((before, to_length, after), y).expect(CONTIGUOUS);

    // Neighbours in the last dim share cache lines, so they stay in one task.
    let (axis, least) = if after > 16 * before { (Axis(2), 16) } else { (Axis(0), 1) };
    let step = (TASK_WORK / 4).div_ceil(x.len() / x.len_of(axis)).next_multiple_of(least);
    let pieces = x.axis_chunks_iter(axis, step).zip(y.axis_chunks_iter_mut(axis, step));
    for_each(threads, [pieces.len(), TASK_WORK], pieces.enumerate(), |(x, mut y)| {
        let mut room = filled(room, Complex::new(T::zero(), T::zero()))?;
        if after == 1 {
            let (x, y) = (x.to_slice().expect(CONTIGUOUS), y.into_slice().expect(CONTIGUOUS));
            let lanes = x.chunks(from_length).zip(y.chunks_mut(to_length));
            lanes.for_each(|(source, target)| transform(source, target, &mut room));
            return Ok(());
        }
        let together = TOGETHER.min(after);
        let (mut from, mut to) =
            (filled(together * from_length, From::zeroed())?, filled(together * to_length, To::zeroed())?);
        for (x, mut y) in x.outer_iter().zip(y.outer_iter_mut()) {
            for (source, mut target) in
                x.axis_chunks_iter(Axis(1), together).zip(y.axis_chunks_iter_mut(Axis(1), together))
            {
                for (point, row) in source.rows().into_iter().enumerate() {
                    let values = row.to_slice().expect(CONTIGUOUS).iter().enumerate();
                    values.for_each(|(lane, &value)| from[lane * from_length + point] = value);
                }
                let lanes = from.chunks(from_length).zip(to.chunks_mut(to_length)).take(source.ncols());
                lanes.for_each(|(source, target)| transform(source, target, &mut room));
                for (point, row) in target.rows_mut().into_iter().enumerate() {
                    let values = row.into_slice().expect(CONTIGUOUS).iter_mut().enumerate();
                    values.for_each(|(lane, value)| *value = to[lane * to_length + point]);
                }
            }
        }
        Ok(())
    })
}
