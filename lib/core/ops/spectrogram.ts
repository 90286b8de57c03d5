// The spectra of a signal's frames, and the windows and filters that go with them.

import { onBehalfOf } from '../options.js';
import { check, count, flag, floatType, nonNegative, numberRule, oneOf, positive, size } from '../rules.js';
import { ops, Tensor, type TensorOptions } from '../tensor.js';

interface FrameOptions {
  /** The samples from one frame to the next. By default a quarter of `nFft`. */
  hopLength?: number | null;
  /** The window's length, if that is below `nFft`. It lies in the middle of the frame. */
  winLength?: number | null;
  /** Without one, every sample counts alike. */
  window?: Tensor | null;
  /** Pads the signal, so that frame `t` is centred on sample `t * hopLength`. True by default. */
  center?: boolean;
  /** Divides each spectrum by the root of `nFft`. */
  normalized?: boolean;
  /** Whether a spectrum stops at its middle. The rest would mirror it. */
  onesided?: boolean;
}

export interface StftOptions extends FrameOptions {
  padMode?: 'reflect' | 'constant' | 'replicate' | 'circular';
}

export interface IstftOptions extends FrameOptions {
  /** How many samples to give. */
  length?: number | null;
}

/** The spectrum of each frame of `[batch?, samples]`, as `[batch?, bins, frames, 2]`: real, then imaginary. */
export function stft(input: Tensor, nFft: number, options?: StftOptions): Tensor {
  const { hopLength, winLength, window, center = true, padMode = 'reflect', normalized = false } = options ?? {};
  return ops.stft(input, nFft, hopLength, winLength, window, center, padMode, normalized, options?.onesided ?? true);
}

/** The signal whose `stft` with these settings is nearest to `input`. */
export function istft(input: Tensor, nFft: number, options?: IstftOptions): Tensor {
  const { hopLength, winLength, window, center = true, normalized = false, onesided, length } = options ?? {};
  return ops.istft(input, nFft, hopLength, winLength, window, center, normalized, onesided, length);
}

/** The most values in a window or in a bank of filters, which are worked out in JS. */
const MOST_VALUES = 2 ** 27;

function table(op: string, shape: number[], options: TensorOptions, value: (index: number) => number): Tensor {
  const dtype = check(op, 'dtype', options.dtype ?? 'float32', floatType);
  const length = shape.reduce((a, b) => a * b);
  if (length > MOST_VALUES) throw new Error(`${op}: can make at most ${MOST_VALUES} values, got ${length}`);
  const values = new Float64Array(length).map((_, index) => value(index));
  return onBehalfOf(op, () => new Tensor(values, { ...options, shape, dtype }));
}

/** One period of a raised cosine. Unless it is `periodic`, as for `stft`, it ends on 0 as it begins. */
export function hannWindow(windowLength: number, options?: TensorOptions & { periodic?: boolean }): Tensor {
  const { periodic = true, ...placement } = options ?? {};
  check('hannWindow', 'windowLength', windowLength, count);
  const period = check('hannWindow', 'periodic', periodic, flag) ? windowLength : windowLength - 1;
  return table('hannWindow', [windowLength], placement, (index) =>
    windowLength === 1 ? 1 : 0.5 - 0.5 * Math.cos((2 * Math.PI * index) / period),
  );
}

// Slaney's scale is linear up to 1 kHz, which is mel 15, and logarithmic above.
const MELS_PER_LOG = 27 / Math.log(6.4);
const MEL_SCALES = {
  htk: {
    toMel: (hertz: number) => 2595 * Math.log10(1 + hertz / 700),
    toHertz: (mel: number) => 700 * (10 ** (mel / 2595) - 1),
  },
  slaney: {
    toMel: (hertz: number) => (hertz < 1000 ? (3 * hertz) / 200 : 15 + Math.log(hertz / 1000) * MELS_PER_LOG),
    toHertz: (mel: number) => (mel < 15 ? (200 * mel) / 3 : 1000 * Math.exp((mel - 15) / MELS_PER_LOG)),
  },
};

export interface MelOptions extends TensorOptions {
  /** The range that the bands cover, in hertz. By default from 0 to half the sample rate. */
  fMin?: number;
  fMax?: number;
  melScale?: 'htk' | 'slaney';
  /** `'slaney'` gives each band an area of 1, rather than a peak of 1. */
  norm?: 'slaney' | null;
}

/** `[nFreqs, nMels]`: the weights that gather a spectrum's bins into bands that are even in pitch. */
export function melFilters(nFreqs: number, nMels: number, sampleRate: number, options?: MelOptions): Tensor {
  const op = 'melFilters';
  const highest = Math.floor(check(op, 'sampleRate', sampleRate, positive) / 2);
  const { fMin = 0, fMax = highest, melScale = 'htk', norm = null, ...placement } = options ?? {};
  check(op, 'fMin', fMin, nonNegative);
  const aboveMin = numberRule(`a number above fMin, which is ${fMin}`, (hertz) => hertz > fMin);
  const { toMel, toHertz } = MEL_SCALES[check(op, 'melScale', melScale, oneOf('htk', 'slaney'))];
  const [first, last] = [toMel(fMin), toMel(check(op, 'fMax', fMax, aboveMin))];
  const hasUnitArea = check(op, 'norm', norm, oneOf('slaney', null)) === 'slaney';
  const edge = (index: number) => toHertz(first + ((last - first) * index) / (nMels + 1));

  // Each band is a triangle, from the centre of the band before it to that of the one after.
  return table(op, [check(op, 'nFreqs', nFreqs, size), check(op, 'nMels', nMels, size)], placement, (index) => {
    const [hertz, band] = [(Math.floor(index / nMels) * highest) / Math.max(nFreqs - 1, 1), index % nMels];
    const [low, centre, high] = [edge(band), edge(band + 1), edge(band + 2)];
    const height = Math.max(0, Math.min((hertz - low) / (centre - low), (high - hertz) / (high - centre)));
    return hasUnitArea ? (2 * height) / (high - low) : height;
  });
}
