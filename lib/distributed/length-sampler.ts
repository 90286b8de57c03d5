// An order in which neighbours have similar lengths, so that batches need little padding.

import { check, count, listOf, nonNegative, optional, readOptions, size, unchecked } from '../core/rules.js';
import { permutation, type Random } from '../data/random.js';
import { DistributedSampler, type DistributedSamplerOptions } from './sampler.js';

export interface LengthGroupedSamplerOptions extends Omit<DistributedSamplerOptions, 'shuffle'> {
  /** How many samples are sorted together. More means less padding, and a less random order. Default 512, or a quarter of fewer than 2,048. */
  groupSize?: number;
}

const NAME = 'LengthGroupedSampler';

/**
 * Shuffles the samples each epoch, and sorts each group of them by length. The order depends on neither the batch size nor
 * the number of ranks, so a run can resume with others.
 */
export class LengthGroupedSampler extends DistributedSampler {
  readonly #lengths: readonly number[];
  readonly #groupSize: number;

  /** `lengths` has one for each sample, in any unit: a text's `length` serves nearly as well as its count of tokens. */
  constructor(lengths: readonly number[], options?: LengthGroupedSamplerOptions) {
    check(NAME, 'lengths', lengths, listOf(nonNegative));
    const { groupSize, ...sharing } = readOptions<LengthGroupedSamplerOptions>(NAME, options, {
      groupSize: [optional(size)],
      seed: [optional(count)],
      numReplicas: [unchecked],
      rank: [unchecked],
      dropLast: [unchecked],
    });
    super(lengths, sharing);
    this.#lengths = [...lengths];
    this.#groupSize = groupSize ?? Math.min(512, Math.ceil(lengths.length / 4));
  }

  /** @internal */
  protected override shuffled(random: Random): Int32Array {
    const lengths = this.#lengths;
    const order = permutation(lengths.length, random);
    // The longest sample comes first, so a batch that is too large for the memory fails at once.
    const longest = order.reduce((best, index, at) => (lengths[index] > lengths[order[best]] ? at : best), 0);
    [order[0], order[longest]] = [order[longest], order[0]];
    // Lengths fall and rise by turns, so a batch that spans two groups is even too.
    for (let start = 0, sign = -1; start < order.length; start += this.#groupSize, sign = -sign) {
      order.subarray(start, start + this.#groupSize).sort((a, b) => sign * (lengths[a] - lengths[b]));
    }
    return order;
  }
}
