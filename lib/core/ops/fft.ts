// The `fft` namespace. A complex tensor has a last dim of 2, real then imaginary, which `dim` does not count.

import { ops, type Tensor } from '../tensor.js';

/** Which direction divides by the number of points. With `'ortho'` both divide by its root. */
export type FftNorm = 'backward' | 'forward' | 'ortho';

export interface FftOptions {
  /** The signal's length. The input is cut, or padded with zeros, to suit it. */
  n?: number | null;
  dim?: number;
  norm?: FftNorm | null;
}

export interface Fft2Options {
  /** The signal's length in each dim. */
  s?: readonly number[] | null;
  dim?: readonly number[];
  norm?: FftNorm | null;
}

/** The spectrum of a real signal, up to its middle: `n / 2 + 1` bins. */
export function rfft(input: Tensor, options?: FftOptions): Tensor {
  return ops.rfft(input, options?.n, options?.dim ?? -1, options?.norm ?? 'backward');
}

/** The real signal of such a spectrum. Give `n` for one of odd length. */
export function irfft(input: Tensor, options?: FftOptions): Tensor {
  return ops.irfft(input, options?.n, options?.dim ?? -1, options?.norm ?? 'backward');
}

/** The spectrum of a complex signal. */
export function fft(input: Tensor, options?: FftOptions): Tensor {
  return ops.fft(input, options?.n, options?.dim ?? -1, options?.norm ?? 'backward');
}

export function ifft(input: Tensor, options?: FftOptions): Tensor {
  return ops.ifft(input, options?.n, options?.dim ?? -1, options?.norm ?? 'backward');
}

export function rfft2(input: Tensor, options?: Fft2Options): Tensor {
  return ops.rfft2(input, options?.s, options?.dim ?? [-2, -1], options?.norm ?? 'backward');
}

export function irfft2(input: Tensor, options?: Fft2Options): Tensor {
  return ops.irfft2(input, options?.s, options?.dim ?? [-2, -1], options?.norm ?? 'backward');
}

export function fft2(input: Tensor, options?: Fft2Options): Tensor {
  return ops.fft2(input, options?.s, options?.dim ?? [-2, -1], options?.norm ?? 'backward');
}

export function ifft2(input: Tensor, options?: Fft2Options): Tensor {
  return ops.ifft2(input, options?.s, options?.dim ?? [-2, -1], options?.norm ?? 'backward');
}
