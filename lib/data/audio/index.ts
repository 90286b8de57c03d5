// loadWav: a sound file as a tensor.

import { tensor, type DeviceLike, type Tensor } from '../../core/index.js';
import { checkFlag, checkPath, checkWhole, errorIn, type FilePath } from '../../io/checks.js';
import { readWholeFile } from '../../io/read.js';
import { resample, resampledLength } from './resample.js';
import { decodeWav, type Wav } from './wav.js';

export interface LoadWavOptions {
  /** Samples a second to resample to. Default: the file's own. */
  sampleRate?: number;
  /** Whether to average the channels. Default true. */
  mono?: boolean;
  device?: DeviceLike;
}

export interface LoadedWav {
  /** Float32 with full scale at -1 and 1: `[samples]`, or `[channels, samples]` with `mono: false`. */
  waveform: Tensor;
  sampleRate: number;
}

const OP = 'loadWav';
const MAX_SAMPLES = 2 ** 29;

/** Decodes a WAV file, or its bytes. */
export function loadWav(source: FilePath | Uint8Array, options: LoadWavOptions = {}): LoadedWav {
  const mono = checkFlag(OP, 'mono', options.mono ?? true);
  if (options.sampleRate !== undefined) checkWhole(OP, 'sampleRate', options.sampleRate, 1);
  const input = ArrayBuffer.isView(source) ? source : checkPath(OP, source);
  try {
    const isPath = typeof input === 'string';
    const wav = decodeWav(
      isPath ? readWholeFile(input) : Buffer.from(input.buffer, input.byteOffset, input.byteLength),
    );
    const { sampleRate = wav.sampleRate, device } = options;
    const [rows, length] = [mono ? 1 : wav.channels, resampledLength(wav.frames, wav.sampleRate, sampleRate)];
    if (rows * length > MAX_SAMPLES) {
      throw new Error(`a waveform may have ${MAX_SAMPLES} samples at most, got ${rows * length} at ${sampleRate} Hz`);
    }
    const values = new Float32Array(rows * length);
    for (let row = 0; row < rows; row++) {
      const samples = meanOfChannels(wav, row, mono ? wav.channels : 1);
      values.set(resample(samples, wav.sampleRate, sampleRate), row * length);
    }
    return { waveform: tensor(values, { shape: mono ? [length] : [rows, length], device }), sampleRate };
  } catch (cause) {
    throw errorIn(typeof input === 'string' ? `${OP}: ${input}` : OP, cause);
  }
}

function meanOfChannels({ frames, sample }: Wav, first: number, count: number): Float32Array {
  const mean = new Float32Array(frames);
  for (let frame = 0; frame < frames; frame++) {
    let sum = 0;
    for (let channel = first; channel < first + count; channel++) sum += sample(frame, channel);
    mean[frame] = sum / count;
  }
  return mean;
}
