// Gives each rank its share of a dataset.

import { check, count, flag, numberRule, readOptions, size } from '../core/rules.js';
import { mixSeeds, permutation, range, seededRandom, type Random } from '../data/random.js';
import { SHARE, type Share } from '../data/sharing.js';
import { initProcessGroup, type ProcessGroup } from './group.js';

export interface DistributedSamplerOptions {
  /** By default those of the process group. */
  numReplicas?: number;
  rank?: number;
  /** Takes a new order each epoch. Default true. */
  shuffle?: boolean;
  /** With the epoch it decides the order, so it must be the same on all ranks. Default 0. */
  seed?: number;
  /** Evens out the shares by leaving samples out, rather than by repeating some. */
  dropLast?: boolean;
}

const NAME = 'DistributedSampler';
type Options = DistributedSamplerOptions;

/** Deals a dataset's indices out to the ranks in turn. A `DataLoader` moves it on to each new epoch by itself. */
export class DistributedSampler implements Iterable<number> {
  readonly #samples: number;
  readonly #settings: Required<Options>;
  #epoch: number | undefined;

  constructor(dataset: { length: number }, options?: Options);
  constructor(dataset: { length: number }, group: ProcessGroup, options?: Options);
  constructor(dataset: { length: number }, first?: ProcessGroup | Options, second?: Options) {
    const hasGroup = typeof first === 'object' && first !== null && 'barrier' in first;
    const options = hasGroup ? second : first;
    const isPlaced = options?.rank !== undefined && options.numReplicas !== undefined;
    const group = hasGroup ? first : isPlaced ? undefined : initProcessGroup();
    this.#samples = check(NAME, "the dataset's length", dataset?.length, count);
    this.#settings = readOptions<Required<Options>>(NAME, options, {
      numReplicas: [size, group?.size],
      rank: [count, group?.rank],
      shuffle: [flag, true],
      seed: [count, 0],
      dropLast: [flag, false],
    });
    const { rank, numReplicas } = this.#settings;
    check(
      NAME,
      'rank',
      rank,
      numberRule(`below numReplicas, which is ${numReplicas}`, (n) => n < numReplicas),
    );
  }

  /** How many indices each rank gets. */
  get length(): number {
    return this.#shareOf(this.#samples);
  }

  /** Fixes the epoch, until the next call. */
  setEpoch(epoch: number): void {
    this.#epoch = check('setEpoch', 'epoch', epoch, count);
  }

  [Symbol.iterator](): Iterator<number> {
    return this[SHARE](0).indices[Symbol.iterator]();
  }

  /** @internal An epoch's order, for all ranks together. */
  protected shuffled(random: Random): Int32Array {
    return permutation(this.#samples, random);
  }

  #shareOf(samples: number): number {
    return (this.#settings.dropLast ? Math.floor : Math.ceil)(samples / this.#settings.numReplicas);
  }

  /** @internal */
  [SHARE](loadersEpoch: number, resumed?: { epoch: number; done: number }): Share {
    const [samples, { numReplicas: ranks, rank, shuffle, seed }] = [this.#samples, this.#settings];
    const { epoch, done } = resumed ?? { epoch: this.#epoch ?? loadersEpoch, done: 0 };
    const order = shuffle ? this.shuffled(seededRandom(mixSeeds(seed, epoch))) : range(0, samples);
    const turns = range(0, this.#shareOf(Math.max(0, samples - done)));
    return { epoch, done, rank, ranks, indices: turns.map((turn) => order[(done + turn * ranks + rank) % samples]) };
  }
}
