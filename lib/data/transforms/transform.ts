// What a transform is, how transforms combine, and the checks and draws that they share.

import { Tensor, tensor } from '../../core/index.js';
import { check } from '../../io/checks.js';
import { drawSeed, seededRandom, type Random } from '../random.js';

/** A random transform draws from `random`, or without it from the stream that `manualSeed` sets. */
export type Transform = (image: Tensor, random?: Random) => Tensor;

export type Pair = readonly [number, number];

/** Applies each of `steps` in turn. */
export function compose(...steps: Transform[]): Transform {
  for (const step of steps) check(typeof step === 'function', 'compose', 'needs a transform as each argument', step);
  return (image, random) => steps.reduce((result, step) => step(result, random), image);
}

/** Applies all of `steps` with probability `p`, and otherwise none. */
export function randomApply(steps: readonly Transform[], p = 0.5): Transform {
  const valid = Array.isArray(steps) && steps.every((step) => typeof step === 'function');
  check(valid, 'randomApply', 'needs an array of transforms', steps);
  checkProbability('randomApply', p);
  const all = compose(...steps);
  return makeTransform('randomApply', (image, _, random) => (random() < p ? all(image, random) : image));
}

/** Checks the image, and gives `apply` its height and width and a random stream. */
export function makeTransform(
  op: string,
  apply: (image: Tensor, sides: number[], random: Random) => Tensor,
): Transform {
  return (image, random) => {
    const isImage = image instanceof Tensor && image.dims >= 2 && image.size > 0;
    check(isImage, op, 'needs a tensor of shape [..., height, width] with pixels in it', image);
    // `images.map(transform)` passes an index here. Seeding waits for a draw, so fixed transforms use no randomness.
    let stream = typeof random === 'function' ? random : undefined;
    return apply(image, image.shape.slice(-2), () => (stream ??= seededRandom(drawSeed()))());
  };
}

export function randomCorner(sides: readonly number[], cut: readonly number[], random: Random): number[] {
  return sides.map((side, dim) => Math.floor(random() * (side - cut[dim] + 1)));
}

export function between([low, high]: Pair, random: Random): number {
  return low + random() * (high - low);
}

export function checkProbability(op: string, p: number): void {
  check(typeof p === 'number' && p >= 0 && p <= 1, op, 'p must be from 0 to 1', p);
}

export function isPair(value: unknown): value is Pair {
  return Array.isArray(value) && value.length === 2 && value.every(Number.isFinite);
}

export function checkPositiveRange(op: string, name: string, range: Pair): Pair {
  check(isPair(range) && 0 < range[0] && range[0] <= range[1], op, `${name} must be [low, high], above 0`, range);
  return range;
}

/** One value for all channels, or one for each, in a form that broadcasts over `image`. */
export function perChannel(op: string, values: readonly number[], image: Tensor): number | Tensor {
  const { dtype, device, dims, shape } = image;
  if (values.length === 1) return values[0];
  if (values.length === shape[dims - 3]) return tensor(values, { shape: [values.length, 1, 1], dtype, device });
  throw new Error(`${op}: has values for ${values.length} channels, got an image of shape [${shape.join(', ')}]`);
}

export function checkChannelValues(op: string, name: string, given: number | readonly number[]): number[] {
  const values = [given].flat();
  check(
    values.length > 0 && values.every(Number.isFinite),
    op,
    `${name} must be a number, or one for each channel`,
    given,
  );
  return values;
}
