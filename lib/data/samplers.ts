// Samplers that choose an epoch's indices at random.

import { Tensor } from '../core/index.js';
import { check, checkFlag, checkWhole } from '../io/checks.js';
import { firstAbove } from './dataset.js';
import { drawSeed, seededRandom, type Random } from './random.js';

export const MAX_SAMPLED = 50_000_000;

/** Draws each index with a probability in proportion to its weight. Every loop over it draws anew. */
export class WeightedRandomSampler implements Iterable<number> {
  /** How many indices a loop gives. */
  readonly length: number;
  readonly #weights: Float64Array;
  readonly #replacement: boolean;

  constructor(weights: Tensor | ArrayLike<number>, numSamples: number, replacement = true) {
    const op = 'WeightedRandomSampler';
    const given: unknown = weights instanceof Tensor ? weights.toArray() : weights;
    check(Array.isArray(given) || ArrayBuffer.isView(given), op, 'needs a list of weights', weights);
    this.#weights = Float64Array.from(given as ArrayLike<number>, (weight) => {
      check(Number.isFinite(weight) && weight >= 0, op, 'each weight must be a finite number of 0 or more', weight);
      return weight;
    });
    this.length = checkWhole(op, 'numSamples', numSamples, 1, MAX_SAMPLED);
    this.#replacement = checkFlag(op, 'replacement', replacement);
    const possible = this.#weights.reduce((total, weight) => total + Math.sign(weight), 0);
    const needed = replacement ? 1 : numSamples;
    check(possible >= needed, op, `needs ${needed} or more weights above 0`, possible);
  }

  [Symbol.iterator](): Iterator<number> {
    return this.draw(seededRandom(drawSeed())).values();
  }

  /** @internal A loader passes its own stream, so that its `seed` decides the order. */
  draw(random: Random): Int32Array {
    const largest = this.#weights.reduce((a, b) => Math.max(a, b));
    const weights = this.#weights.map((weight) => weight / largest);
    if (!this.#replacement) {
      // Each index waits an exponential time at its own rate, and they arrive in the order of the draws.
      const waits = weights.map((weight) => (weight > 0 ? -Math.log1p(-random()) / weight : Infinity));
      return Int32Array.from(weights.keys())
        .sort((a, b) => waits[a] - waits[b] || 0)
        .subarray(0, this.length);
    }
    let sum = 0;
    const totals = weights.map((weight) => (sum += weight));
    return new Int32Array(this.length).map(() => firstAbove(totals, random() * sum));
  }
}
