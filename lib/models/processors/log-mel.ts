// Whisper's features: the log of a short-time power spectrum, gathered into bands that are even in pitch.

import { tensor } from '../../core/index.js';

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

// Slaney's mel scale is linear up to 1 kHz, which is mel 15, and logarithmic above.
const MELS_PER_LOG = 27 / Math.log(6.4);
const toMel = (hertz: number) => (hertz < 1000 ? (3 * hertz) / 200 : 15 + Math.log(hertz / 1000) * MELS_PER_LOG);
const toHertz = (mel: number) => (mel < 15 ? (200 * mel) / 3 : 1000 * Math.exp((mel - 15) / MELS_PER_LOG));

/** Makes a function from samples to `[bands, frames]`. It works in float64, where quiet bands keep their digits. */
export function logMel({
  sampleRate,
  frameLength,
  hopLength,
  bands,
}: LogMelSettings): (samples: Float32Array) => Float32Array {
  const bins = Math.floor(frameLength / 2) + 1;
  // Frames are short, so the Fourier transform is one product with Hann-windowed cosines and sines.
  const waves = matrix(2 * bins, frameLength, (row, time) => {
    const angle = (2 * Math.PI * time) / frameLength;
    return (0.5 - 0.5 * Math.cos(angle)) * (row < bins ? Math.cos(row * angle) : Math.sin((row - bins) * angle));
  });
  // Each band is a triangle of area 1, from the centre of the band before it to that of the one after.
  const edges = Array.from({ length: bands + 2 }, (_, index) => toHertz((toMel(MAX_HERTZ) * index) / (bands + 1)));
  const filters = matrix(bands, bins, (band, bin) => {
    const [hertz, low, centre, high] = [
      (bin * Math.floor(sampleRate / 2)) / (bins - 1),
      ...edges.slice(band, band + 3),
    ];
    return (Math.max(0, Math.min((hertz - low) / (centre - low), (high - hertz) / (high - centre))) * 2) / (high - low);
  });

  return (samples) => {
    const last = samples.length - 1;
    // A frame is centred on its time, and the signal is mirrored at both ends.
    const frames = matrix(Math.floor(samples.length / hopLength), frameLength, (frame, time) => {
      const at = Math.abs(frame * hopLength + time - (bins - 1));
      return samples[at > last ? 2 * last - at : at];
    });
    const squares = toTensor(waves).matmul(toTensor(frames).transpose(0, 1)).pow(2);
    const power = squares.narrow(0, 0, bins).add(squares.narrow(0, bins, bins));
    const logs = toTensor(filters).matmul(power).clamp(1e-10).log().div(Math.LN10);
    return logs
      .clamp(logs.max().item() - DYNAMIC_RANGE)
      .add(4)
      .div(4)
      .toFloat32();
  };
}

function matrix(rows: number, columns: number, entry: (row: number, column: number) => number) {
  const values = new Float64Array(rows * columns);
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) values[row * columns + column] = entry(row, column);
  }
  return { values, shape: [rows, columns] };
}

function toTensor({ values, shape }: ReturnType<typeof matrix>) {
  return tensor(values, { shape, dtype: 'float64', device: 'cpu' });
}
