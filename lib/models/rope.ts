// Rotary positions (Su et al., 2021). Each pair of a query's or key's features is turned by an angle that grows with
// its position, so that the product of a query and a key depends only on how far apart they are.

import { tensor, type DType, type Tensor } from '../core/index.js';
import { check, oneOf, positive, readOptions, text, type Schema } from '../nn/rules.js';

/** Slows the turning, so that a model reads longer texts than it was first trained on. */
export type RopeScaling =
  | { ropeType: 'linear'; factor: number }
  | {
      ropeType: 'llama3';
      factor: number;
      lowFreqFactor: number;
      highFreqFactor: number;
      originalMaxPositionEmbeddings: number;
    };

/** Turns `[batch, heads, time, headDim]` queries or keys. */
export type Rotation = (x: Tensor) => Tensor;

/** The numbers that each type of scaling has. */
const FACTORS = new Map([
  ['linear', ['factor']],
  ['llama3', ['factor', 'lowFreqFactor', 'highFreqFactor', 'originalMaxPositionEmbeddings']],
]);

export function scalingSchema(ropeType: unknown): Schema<Record<string, unknown>> {
  const factors = FACTORS.get(ropeType as string) ?? [];
  return { ropeType: [text], ...Object.fromEntries(factors.map((name) => [name, [positive]])) };
}

export function readRopeScaling(given: RopeScaling): RopeScaling {
  const op = 'Llama: ropeScaling';
  check(op, 'ropeType', given.ropeType, oneOf(...FACTORS.keys()));
  const scaling = readOptions(op, given, scalingSchema(given.ropeType)) as RopeScaling;
  if (scaling.ropeType === 'llama3' && scaling.highFreqFactor <= scaling.lowFreqFactor) {
    const got = `${scaling.highFreqFactor} and ${scaling.lowFreqFactor}`;
    throw new Error(`${op}: highFreqFactor must be above lowFreqFactor, got ${got}`);
  }
  return scaling;
}

/** The angle that each feature turns by from one position to the next. Feature `i` pairs with `i + headDim / 2`. */
export function ropeRates(headDim: number, theta: number, scaling: RopeScaling | null): Float32Array {
  const rates = Array.from({ length: headDim / 2 }, (_, pair) => slowed(theta ** ((-2 * pair) / headDim), scaling));
  // A turn takes (a, b) to (a cos - b sin, b cos + a sin). Negative angles give the first half that minus sign.
  return Float32Array.from([...rates.map((rate) => -rate), ...rates]);
}

function slowed(rate: number, scaling: RopeScaling | null): number {
  if (!scaling) return rate;
  if (scaling.ropeType === 'linear') return rate / scaling.factor;
  // Llama 3 keeps the pairs that turn often within the original context, slows the rest, and blends between.
  const turns = (rate * scaling.originalMaxPositionEmbeddings) / (2 * Math.PI);
  const blend = (turns - scaling.lowFreqFactor) / (scaling.highFreqFactor - scaling.lowFreqFactor);
  const kept = Math.min(Math.max(blend, 0), 1);
  return kept * rate + ((1 - kept) * rate) / scaling.factor;
}

/** The rotation for `[batch, time]` positions. Its sines and cosines serve every layer. */
export function rotationAt(positions: Tensor, rates: Float32Array, dtype: DType): Rotation {
  // The angles are float32 in any model: 16 bits cannot tell late positions apart.
  const angles = positions
    .unsqueeze(1)
    .unsqueeze(3)
    .mul(tensor(rates, { device: positions.device }));
  const [cos, sin] = [angles.cos(), angles.sin()].map((values) => values.to(dtype));
  return (x) => {
    const partners = x.roll(rates.length / 2, -1);
    return x.mul(cos).add(partners.mul(sin)).to(x.dtype);
  };
}
