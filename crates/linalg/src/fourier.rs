//! Fourier transforms of every lane along the middle dim of three.

use crate::batch::{CONTIGUOUS, TASK_WORK, filled, for_each};
use crate::{Failure, Real, Threads, Transform};
use bytemuck::Pod;
use ndarray::{ArrayView1, ArrayView3, ArrayViewMut1, ArrayViewMut3, Axis};
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftPlanner};

/// A planner keeps the tables of every length that it has met, so after this many it is replaced.
const KEPT_LENGTHS: usize = 16;

pub struct Planners<T: Real> {
    real: RealFftPlanner<T>,
    complex: FftPlanner<T>,
    lengths: Vec<usize>,
}

impl<T: Real> Planners<T> {
    pub fn new() -> Self {
        Planners { real: RealFftPlanner::new(), complex: FftPlanner::new(), lengths: Vec::new() }
    }

    fn plan<Plan>(length: usize, make: impl FnOnce(&mut Self) -> Plan) -> Plan {
        T::planners().with_borrow_mut(|planners| {
            if !planners.lengths.contains(&length) {
                if planners.lengths.len() == KEPT_LENGTHS {
                    *planners = Self::new();
                }
                planners.lengths.push(length);
            }
            make(planners)
        })
    }
}

pub fn run<T: Real>(
    transform: Transform,
    scale: f64,
    x: ArrayView3<T>,
    y: ArrayViewMut3<T>,
    threads: Threads,
) -> Result<(), Failure> {
    const FITS: &str = "the lanes have the plan's lengths";
    match transform {
        Transform::Real { paired } => {
            let length = x.dim().1;
            let plan = Planners::<T>::plan(length, |planners| planners.real.plan_fft_forward(length));
            for_lanes(x, y, plan.get_scratch_len(), threads, |signal, spectrum, scratch| {
                plan.process_with_scratch(signal, spectrum, scratch).expect(FITS);
                weigh(spectrum, length, scale, paired);
            })
        }
        Transform::RealInverse { paired } => {
            let length = y.dim().1;
            let plan = Planners::<T>::plan(length, |planners| planners.real.plan_fft_inverse(length));
            for_lanes(x, y, plan.get_scratch_len(), threads, |spectrum: &mut [Complex<T>], signal, scratch| {
                weigh(spectrum, length, scale, paired);
                // A real signal has nothing here.
                spectrum[0].im = T::zero();
                if length % 2 == 0 {
                    spectrum[length / 2].im = T::zero();
                }
                plan.process_with_scratch(spectrum, signal, scratch).expect(FITS);
            })
        }
        Transform::Complex { inverse } => {
            let (length, direction) = (x.dim().1, if inverse { FftDirection::Inverse } else { FftDirection::Forward });
            let plan = Planners::<T>::plan(length, |planners| planners.complex.plan_fft(length, direction));
            for_lanes(x, y, plan.get_outofplace_scratch_len(), threads, |from, to, scratch| {
                plan.process_outofplace_with_scratch(from, to, scratch);
                multiply(to, scale);
            })
        }
    }
}

fn multiply<T: Real>(values: &mut [Complex<T>], factor: f64) {
    if factor != 1.0 {
        let factor = T::rounded(factor);
        bytemuck::cast_slice_mut::<_, T>(values).iter_mut().for_each(|value| *value = *value * factor);
    }
}

/// Scales the spectrum of a real signal of `length`.
fn weigh<T: Real>(spectrum: &mut [Complex<T>], length: usize, scale: f64, paired: f64) {
    let middle = length.div_ceil(2);
    multiply(&mut spectrum[..1], scale);
    multiply(&mut spectrum[1..middle], scale * paired);
    multiply(&mut spectrum[middle..], scale);
}

/// Calls `transform` with a copy of each lane of `x`, which it may spoil, that lane of `y`, and working memory.
/// `From` and `To` are `T`, or complex numbers of it.
fn for_lanes<T: Real, From: Pod + Send + Sync, To: Pod + Send + Sync>(
    x: ArrayView3<T>,
    y: ArrayViewMut3<T>,
    scratch: usize,
    threads: Threads,
    transform: impl Fn(&mut [From], &mut [To], &mut [Complex<T>]) + Sync,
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
        let mut scratch = filled(scratch, Complex::new(T::zero(), T::zero()))?;
        let (mut from, mut to) = (filled(from_length, From::zeroed())?, filled(to_length, To::zeroed())?);
        for (source, mut target) in x.lanes(Axis(1)).into_iter().zip(y.lanes_mut(Axis(1))) {
            if let (Some(source), Some(target)) = (source.as_slice(), target.as_slice_mut()) {
                from.copy_from_slice(source);
                transform(&mut from, target, &mut scratch);
            } else {
                ArrayViewMut1::from(&mut from[..]).assign(&source);
                transform(&mut from, &mut to, &mut scratch);
                target.assign(&ArrayView1::from(&to[..]));
            }
        }
        Ok(())
    })
}
