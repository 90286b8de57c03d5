// Whisper's processor: a waveform at any rate, as the log-mel features of 30 seconds.

import { Tensor } from '../../core/index.js';
import { describeValue } from '../../core/options.js';
import { finite, formatShape, isFloat, isPlainObject, numberRule, oneOf, size } from '../../core/rules.js';
import { resample, resampledLength } from '../../data/audio/resample.js';
import type { Features } from './image.js';
import { logMel } from './log-mel.js';
import type { Settings } from './settings.js';

export interface AudioOptions {
  /** The rate of waveforms that do not carry their own. Default: the model's. */
  sampleRate?: number;
  /** What to do with sound that is longer than the model hears at once: 'split' gives a row for each part. Default: throw. */
  longAudio?: 'split' | 'truncate';
}

const upTo = (most: number) => numberRule(`a whole number from 1 to ${most}`, (n) => size.accepts(n) && n <= most);
/** Of the model's own rate. This is over 4 hours at 16 kHz. */
const MAX_SAMPLES = 2 ** 28;

export function audioProcessor(settings: Settings): (sound: unknown, options: AudioOptions) => Features[] {
  const sampleRate = settings.read('sampling_rate', upTo(192_000), 16_000);
  const seconds = settings.read('chunk_length', upTo(600), 30);
  const hopLength = settings.read('hop_length', size, 160);
  const bands = settings.read('feature_size', upTo(1024), 80);
  const frameLength = settings.read('n_fft', upTo(4096), 400);
  const silence = settings.read('padding_value', finite, 0);
  settings.read('padding_side', oneOf('right'), 'right');
  // Python computes the first three from the settings above, and the model does not read a mask.
  settings.ignore('mel_filters', 'n_samples', 'nb_max_frames', 'return_attention_mask');
  settings.refuseTheRest();
  const [window, featuresOf] = [seconds * sampleRate, logMel({ sampleRate, frameLength, hopLength, bands })];

  function toRows(samples: Float32Array, rate: number, longAudio: AudioOptions['longAudio']): Features[] {
    if (!samples.every(Number.isFinite)) throw new Error('needs finite samples, got NaN or an infinity');
    // The resampler looks a little past the last sample that is kept.
    if (longAudio === 'truncate') samples = samples.subarray(0, (seconds + 1) * rate);
    const length = resampledLength(samples.length, rate, sampleRate);
    if (length > window && longAudio === undefined) {
      const advice = "Set longAudio to 'split' for a row for each part, or to 'truncate'";
      throw new Error(
        `the model hears ${seconds} s at once, got ${Math.ceil((100 * length) / sampleRate) / 100} s. ${advice}`,
      );
    }
    if (length > MAX_SAMPLES)
      throw new Error(`needs ${MAX_SAMPLES} samples at most at ${sampleRate} Hz, got ${length}`);
    const resampled = resample(samples, rate, sampleRate);
    return Array.from({ length: longAudio === 'split' ? Math.ceil(length / window) || 1 : 1 }, (_, part) => {
      const padded = new Float32Array(window).fill(silence);
      padded.set(resampled.subarray(part * window, (part + 1) * window));
      return { values: featuresOf(padded), shape: [bands, Math.floor(window / hopLength)] };
    });
  }

  return (sound, options) => {
    if (!isPlainObject(sound)) {
      return toWaveforms(sound).flatMap((samples) =>
        toRows(samples, options.sampleRate ?? sampleRate, options.longAudio),
      );
    }
    const { waveform, sampleRate: rate } = sound;
    if (!size.accepts(rate) || rate !== (options.sampleRate ?? rate)) {
      const needs = options.sampleRate === undefined ? size.needs : `${options.sampleRate}, as the option says`;
      throw new Error(`the sound's sampleRate must be ${needs}, got ${describeValue(rate)}`);
    }
    // Here rows are channels, as `loadWav` gives them.
    const [samples] = toWaveforms(waveform instanceof Tensor && waveform.dims === 2 ? waveform.mean(0) : waveform);
    return toRows(samples, rate as number, options.longAudio);
  };
}

function toWaveforms(sound: unknown): Float32Array[] {
  if (ArrayBuffer.isView(sound) && sound.constructor.name === 'Float32Array') return [sound as Float32Array];
  if (!(sound instanceof Tensor)) {
    throw new Error(
      `needs a sound: a tensor, a Float32Array, or a WAV file's path or bytes, got ${describeValue(sound)}`,
    );
  }
  if (!isFloat(sound) || ![1, 2].includes(sound.dims)) {
    throw new Error(`needs float [samples] or [batch, samples], got ${sound.dtype} ${formatShape(sound.shape)}`);
  }
  if (sound.dims === 1) return [sound.toFloat32()];
  if (sound.shape[0] > sound.shape[1])
    throw new Error(`needs [batch, samples], got ${formatShape(sound.shape)}. Transpose it`);
  return Array.from({ length: sound.shape[0] }, (_, row) => sound.select(0, row).toFloat32());
}
