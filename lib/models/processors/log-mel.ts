// Whisper's features: the log of a short-time power spectrum, gathered into bands that are even in pitch.

import { hannWindow, melFilters, stft, tensor } from '../../core/index.js';

export interface LogMelSettings {
  sampleRate: number;
  /** The samples in a frame, and from one frame to the next. */
  frameLength: number;
  hopLength: number;
  bands: number;
}

const MAX_HERTZ = 8000;
/** What is quieter than the loudest value by more than this many powers of ten is raised to that. */
const DYNAMIC_RANGE = 8;
const ON_HOST = { dtype: 'float64', device: 'cpu' } as const;

/** Makes a function from samples to `[bands, frames]`. It works in float64, where quiet bands keep their digits. */
export function logMel({
  sampleRate,
  frameLength,
  hopLength,
  bands,
}: LogMelSettings): (samples: Float32Array) => Float32Array {
  const bins = Math.floor(frameLength / 2) + 1;
  return (samples) => {
    const filters = melFilters(bins, bands, sampleRate, {
      fMax: MAX_HERTZ,
      melScale: 'slaney',
      norm: 'slaney',
      ...ON_HOST,
    });
    const spectra = stft(tensor(samples, ON_HOST), frameLength, {
      hopLength,
      window: hannWindow(frameLength, ON_HOST),
    });
    const power = spectra
      .narrow(1, 0, Math.floor(samples.length / hopLength))
      .square()
      .sum(-1);
    const logs = filters.transpose().matmul(power).clamp(1e-10).log().div(Math.LN10);
    return logs
      .clamp(logs.max().item() - DYNAMIC_RANGE)
      .add(4)
      .div(4)
      .toFloat32();
  };
}
