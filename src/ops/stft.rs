//! The short-time Fourier transform, which takes the spectrum of each windowed frame of a signal, and its inverse.

use super::create::{full, zeros};
use super::elementwise::{div, gt, mul, square};
use super::fourier::{COMPLEX, REAL, REAL_INVERSE, fitted, needs_spectrum, transformed};
use super::join::stack;
use super::prelude::*;
use super::rearrange::{PadMode, pad, padded};
use super::reduce::require;
use super::sliding::Slide;
use super::transfer::widened;
use super::view::{expanded, narrowed};

struct Frames {
    slide: Slide,
    /// As long as a frame.
    window: Tensor,
}

impl Frames {
    /// The window gets the dtype of `x`. Without one, it is flat.
    fn new(
        x: &Tensor,
        size: usize,
        hop: Option<usize>,
        length: Option<usize>,
        window: Option<&Tensor>,
    ) -> Result<Frames> {
        let (hop, length) = (hop.unwrap_or(size / 4), length.unwrap_or(size));
        ensure!(size > 0 && hop > 0, "nFft and hopLength must be 1 or more, got {size} and {hop}");
        ensure!((1..=size).contains(&length), "winLength must be from 1 to nFft, which is {size}, got {length}");
        let window = match window {
            Some(window) => has_shape("window", window, &[length]).and_then(|()| cast(window, x.dtype()))?,
            None => full(&[length], Scalar::Int(1), x.dtype(), x.device().clone())?,
        };
        let margins = vec![(0, (size - length) / 2, (size - length).div_ceil(2))];
        let window = if length < size { padded(&window, margins, Scalar::Int(0))? } else { window };
        Ok(Frames { slide: Slide { size, stride: hop, dilation: 1 }, window })
    }
}

/// `x` in the dtype that it and the window promote to.
fn beside(x: &Tensor, window: Option<&Tensor>) -> Result<Tensor> {
    needs_float(x)?;
    cast(x, window.map_or(x.dtype(), |window| x.dtype().promote(window.dtype())))
}

#[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
fn stft(
    x: &Tensor,
    size: usize,
    hop: Option<usize>,
    length: Option<usize>,
    window: Option<&Tensor>,
    center: bool,
    mode: PadMode,
    normalized: bool,
    onesided: bool,
) -> Result<Tensor> {
    ensure!(matches!(x.dims(), 1 | 2), "input must be [batch, samples] or [samples], got shape {:?}", x.shape());
    widened(&beside(x, window)?, |x| {
        let (Frames { slide, window }, time) = (Frames::new(x, size, hop, length, window)?, x.dims() - 1);
        let signal = if center { pad(x, &[size as i64 / 2; 2], mode, None)? } else { x.clone() };
        ensure!(
            signal.shape()[time] >= size,
            "needs at least nFft samples, which is {size}, got shape {:?}",
            x.shape()
        );
        let frames = mul(&slide.windows(&contiguous(&signal)?, time)?, &window)?;
        let scale = if normalized { (size as f64).sqrt().recip() } else { 1.0 };
        let spectra = match onesided {
            true => transformed(&frames, REAL, time + 1, size, scale)?,
            false => {
                let complex = stack(&[&frames, &expanded(&zeros(&[], x)?, frames.shape())?], -1)?;
                transformed(&complex, COMPLEX, time + 1, size, scale)?
            }
        };
        Ok(transposed(&spectra, time, time + 1))
    })
}

#[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
fn istft(
    x: &Tensor,
    size: usize,
    hop: Option<usize>,
    length: Option<usize>,
    window: Option<&Tensor>,
    center: bool,
    normalized: bool,
    onesided: Option<bool>,
    samples: Option<usize>,
) -> Result<Tensor> {
    needs_spectrum(x)?;
    let has_form = matches!(x.dims(), 3 | 4) && x.shape()[x.dims() - 2] > 0;
    ensure!(has_form, "input must be [batch?, bins, frames, 2] with some frames, got shape {:?}", x.shape());
    let (time, length) = (x.dims() - 3, length.unwrap_or(size));
    let (bins, count) = (x.shape()[time], x.shape()[time + 1]);
    let needed = if onesided.unwrap_or(bins != size) { size / 2 + 1 } else { size };
    ensure!(bins == needed, "needs {needed} bins for an nFft of {size}, got {bins} in {:?}", x.shape());
    widened(&beside(x, window)?, |x| {
        let Frames { slide, window } = Frames::new(x, size, hop, Some(length), window)?;
        ensure!(slide.stride <= length, "hopLength must be at most winLength, which is {length}, got {}", slide.stride);
        let spectra = fitted(&transposed(x, time, time + 1), time + 1, size / 2 + 1)?;
        let scale = if normalized { (size as f64).sqrt() } else { size as f64 }.recip();
        let frames = mul(&transformed(&spectra, REAL_INVERSE, time + 1, size, scale)?, &window)?;

        // Each sample was weighted by the window twice, in every frame that holds it.
        let (whole, start) = (size + slide.stride * (count - 1), if center { size / 2 } else { 0 });
        let samples = samples.unwrap_or(whole - 2 * start);
        let joined = |frames: &Tensor, dim: usize| {
            slide.overlap_add(frames, dim, whole).map(|sum| narrowed(&sum, dim, start, samples.min(whole - start)))
        };
        let weights = joined(&expanded(&square(&window)?, &[count, size])?, 0)?;
        let message = "needs windows that overlap to cover every sample, got a sample that all of them weight by 0";
        require(&gt(&weights, 1e-11.into())?, message)?;
        fitted(&div(&joined(&frames, time)?, &weights)?, time, samples)
    })
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    stft(input, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided),
    #[autocast(Float32)]
    istft(input, n_fft, hop_length, win_length, window, center, normalized, onesided, length),
];
