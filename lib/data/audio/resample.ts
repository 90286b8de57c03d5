// Band-limited resampling. Each output sample is the input convolved with a Kaiser-windowed sinc, at that sample's time.

// Together these keep the lowest 90% of the band that both rates can hold, and lower what is above it by 100 dB.
const ZERO_CROSSINGS = 64;
const ROLLOFF = 0.95;
const KAISER_BETA = 10;

const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));
const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

/** The modified Bessel function of the first kind and order 0, by its power series. */
function besselI0(x: number): number {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-10 * sum; k++) {
    term *= (x * x) / (4 * k * k);
    sum += term;
  }
  return sum;
}

const KAISER_PEAK = besselI0(KAISER_BETA);
const kaiser = (x: number): number =>
  Math.abs(x) < 1 ? besselI0(KAISER_BETA * Math.sqrt(1 - x * x)) / KAISER_PEAK : 0;

export function resampledLength(length: number, from: number, to: number): number {
  return Math.ceil((length * to) / from);
}

/** The first sample keeps its time, and the signal is taken as silent beyond both ends. */
export function resample(input: Float32Array, from: number, to: number): Float32Array {
  if (from === to) return input;
  const [up, down] = [to / gcd(from, to), from / gcd(from, to)];
  const output = new Float32Array(resampledLength(input.length, from, to));
  const cutoff = ROLLOFF * Math.min(1, to / from);
  const radius = Math.min(Math.ceil(ZERO_CROSSINGS / cutoff), input.length);
  const taps = new Float64Array(2 * radius + 1);
  // Outputs that are `up` apart lie at the same fraction between two inputs, so they share one set of taps.
  for (let phase = 0; phase < Math.min(up, output.length); phase++) {
    const time = (phase * down) / up;
    for (let tap = 0; tap < taps.length; tap++) {
      const distance = cutoff * (tap - radius - (time % 1));
      taps[tap] = cutoff * sinc(distance) * kaiser(distance / ZERO_CROSSINGS);
    }
    for (let at = phase, first = Math.floor(time) - radius; at < output.length; at += up, first += down) {
      output[at] = dotAt(input, first, taps);
    }
  }
  return output;
}

/** The dot product of `taps` with the samples from `first` on, where those exist. */
function dotAt(samples: Float32Array, first: number, taps: Float64Array): number {
  const end = Math.min(taps.length, samples.length - first);
  let sum = 0;
  for (let tap = Math.max(0, -first); tap < end; tap++) sum += taps[tap] * samples[first + tap];
  return sum;
}
