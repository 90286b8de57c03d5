// DataLoader: batches of a dataset, an epoch a loop, from a position that can be saved and restored.

import { checkOptions } from '../core/options.js';
import { check, checkFlag, checkWhole, isPlainObject } from '../io/checks.js';
import { collate, type Collated } from './collate.js';
import { gatherBatch, toDataset, type Dataset, type DatasetLike } from './dataset.js';
import { drawSeed, mixSeeds, peekSeed, permutation, range, seededRandom } from './random.js';
import { MAX_SAMPLED, WeightedRandomSampler } from './samplers.js';
import { isSharing, SHARE, type Share } from './sharing.js';
import { isStream, Stream, type StreamLike } from './stream.js';

export interface DataLoaderOptions<Sample, Batch> {
  /** Default 1. */
  batchSize?: number;
  /** Takes a new random order each epoch. */
  shuffle?: boolean;
  /** Makes the order depend on this and the epoch alone. Without it, the order follows `manualSeed`. */
  seed?: number;
  /** Leaves out a last batch that is short. */
  dropLast?: boolean;
  /** The indices to visit, in order. It is read to its end at the start of each epoch. */
  sampler?: Iterable<number>;
  /** Makes a batch from its samples, in place of stacking each field. */
  collate?: (samples: Sample[]) => Batch;
  /** How many batches of an async dataset load ahead of the loop. Default 2. */
  prefetch?: number;
}

/** A loader's position, as plain JSON. */
export type DataLoaderState = {
  /** These three must match the loader that the state is loaded into, but a distributed one may change its batch size. */
  datasetLength: number;
  batchSize: number;
  order: 'sequential' | 'shuffled' | 'sampled' | 'distributed' | 'streamed';
  seed: number | null;
  epoch: number;
  /** The epoch under way, or null between epochs. */
  pass: { seed: number; position: number; sampled: number[] | null; shared?: { epoch: number; done: number } } | null;
};

/** One pass over the dataset: its order and how far it has got. */
interface EpochState {
  seed: number;
  /** Absent when the samples come in order. */
  order?: Int32Array;
  share?: Share;
  /** Batches handed out so far. */
  position: number;
}

const OP = 'DataLoader';

/** Each `for` loop over it is one epoch. Loop with `for await` if the dataset is async. */
export class DataLoader<Sample, Batch = Collated<Awaited<Sample>>> implements Iterable<Batch>, AsyncIterable<Batch> {
  readonly dataset: Dataset<Sample>;
  readonly batchSize: number;
  readonly #order: DataLoaderState['order'];
  readonly #dropLast: boolean;
  readonly #sampler?: Iterable<number> & { length?: number };
  readonly #collate?: (samples: Awaited<Sample>[]) => Batch;
  readonly #prefetch: number;
  #seed: number | null;
  #epoch = 0;
  #pass?: EpochState;
  /** Only a restored pass is continued. One left by `break` is abandoned, as in PyTorch. */
  #resuming = false;

  constructor(
    dataset: DatasetLike<Sample> | StreamLike<Sample>,
    options: DataLoaderOptions<Awaited<Sample>, Batch> = {},
  ) {
    checkOptions(OP, options, ['batchSize', 'shuffle', 'seed', 'dropLast', 'sampler', 'collate', 'prefetch']);
    const { batchSize = 1, shuffle = false, seed, dropLast = false, sampler, collate, prefetch = 2 } = options;
    this.dataset = isStream(dataset)
      ? new Stream(dataset as StreamLike<Sample>)
      : toDataset(OP, dataset as Dataset<Sample>);
    this.batchSize = checkWhole(OP, 'batchSize', batchSize, 1);
    this.#dropLast = checkFlag(OP, 'dropLast', dropLast);
    this.#prefetch = checkWhole(OP, 'prefetch', prefetch, 0);
    this.#seed = seed === undefined ? null : checkWhole(OP, 'seed', seed, 0);
    this.#order = checkFlag(OP, 'shuffle', shuffle) ? 'shuffled' : sampler ? 'sampled' : 'sequential';
    check(collate === undefined || typeof collate === 'function', OP, 'collate must be a function', collate);
    this.#collate = collate;
    if (sampler !== undefined) {
      if (shuffle) throw new Error(`${OP}: a sampler sets the order, so it cannot be combined with shuffle`);
      const reusable = typeof sampler?.[Symbol.iterator] === 'function' && !('next' in Object(sampler));
      check(reusable, OP, 'sampler must be an iterable that can be read again each epoch, such as an array', sampler);
      this.#sampler = sampler;
      if (isSharing(sampler)) this.#order = 'distributed';
    }
    if (this.dataset instanceof Stream) {
      if (this.#order !== 'sequential' || options.prefetch) {
        throw new Error(
          `${OP}: an iterable dataset is read in its own order, so it takes no shuffle, sampler or prefetch`,
        );
      }
      this.#order = 'streamed';
    }
  }

  /** The number of batches in an epoch. */
  get length(): number {
    const samples = this.#sampler ? this.#sampler.length : this.dataset.length;
    if (samples === undefined) throw new Error(`${OP}: its length is unknown, since the sampler has no length`);
    return this.#batchesIn(samples);
  }

  /** The epoch under way, or between epochs the next one, counting from 0. */
  get epoch(): number {
    return this.#epoch;
  }

  /** How many batches of the epoch under way have been handed out. */
  get position(): number {
    return this.#pass?.position ?? 0;
  }

  *[Symbol.iterator](): Iterator<Batch> {
    const pass = this.#begin();
    if (this.dataset instanceof Stream) {
      const groups = this.dataset.groups(this.batchSize, pass.position, seededRandom(pass.seed));
      for (const samples of groups) yield* this.#handOut(pass, samples);
      return this.#finish(pass);
    }
    while (pass.position < this.#batchesOf(pass)) {
      const { batch, pending } = this.#load(pass, pass.position);
      if (pending) throw new Error(`${OP}: this dataset is async, so loop with \`for await\``);
      pass.position++;
      yield batch as Batch;
    }
    this.#finish(pass);
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Batch> {
    const pass = this.#begin();
    if (this.dataset instanceof Stream) {
      const groups = this.dataset.asyncGroups(this.batchSize, pass.position, seededRandom(pass.seed));
      for await (const samples of groups) yield* this.#handOut(pass, samples);
      return this.#finish(pass);
    }
    const count = this.#batchesOf(pass);
    const queue: PendingBatch<Batch>[] = [];
    while (pass.position < count) {
      if (queue.length === 0) queue.push(this.#load(pass, pass.position));
      // Loading ahead gains nothing for a sync dataset, and would move the global random stream too early.
      while (queue[0].pending && queue.length <= this.#prefetch && pass.position + queue.length < count) {
        queue.push(this.#load(pass, pass.position + queue.length));
      }
      const batch = await (queue[0].pending ?? (queue[0].batch as Batch));
      queue.shift();
      pass.position++;
      yield batch;
    }
    this.#finish(pass);
  }

  /** The position after the last batch handed out. */
  stateDict(): DataLoaderState {
    const pass = this.#pass;
    const state = { ...this.#settings(), seed: this.#seed, epoch: this.#epoch };
    if (!pass) return { ...state, pass: null };
    const { seed, position, order, share } = pass;
    if (!share)
      return { ...state, pass: { seed, position, sampled: this.#sampler && order ? Array.from(order) : null } };
    const done = share.done + Math.min(position * this.batchSize, share.indices.length) * share.ranks;
    return { ...state, pass: { seed, position: 0, sampled: null, shared: { epoch: share.epoch, done } } };
  }

  /** Makes the next loop hand out what was left of the saved epoch, which is nothing after its last batch. */
  loadStateDict(state: DataLoaderState): void {
    [this.#seed, this.#epoch, this.#pass] = this.#readState(state);
    this.#resuming = true;
  }

  /** Throws what `loadStateDict` would, and changes nothing. */
  checkStateDict(state: DataLoaderState): void {
    this.#readState(state);
  }

  #readState(state: DataLoaderState): [seed: number | null, epoch: number, pass: EpochState | undefined] {
    const op = `${OP}.loadStateDict`;
    check(isPlainObject(state) && 'pass' in state, op, "needs the result of a DataLoader's stateDict()", state);
    for (const [name, value] of Object.entries(this.#settings())) {
      if (name === 'batchSize' && this.#order === 'distributed') continue;
      const saved = state[name as keyof DataLoaderState];
      check(saved === value, op, `the saved ${name} must match this loader's, which is ${value}`, saved);
    }
    const seed = state.seed === null ? null : checkWhole(op, 'seed', state.seed, 0);
    const epoch = checkWhole(op, 'epoch', state.epoch, 0);
    const pass = state.pass === null ? undefined : this.#restorePass(op, state.pass);
    return [seed, epoch, pass];
  }

  #settings() {
    const datasetLength = this.#order === 'streamed' ? 0 : this.dataset.length;
    return { datasetLength, batchSize: this.batchSize, order: this.#order };
  }

  #restorePass(op: string, saved: NonNullable<DataLoaderState['pass']>): EpochState {
    check(isPlainObject(saved), op, 'pass must be an object or null', saved);
    if (isSharing(this.#sampler)) {
      const [epoch, done] = (['epoch', 'done'] as const).map((key) =>
        checkWhole(op, key, saved.shared?.[key] as number, 0),
      );
      return sharedPass(checkWhole(op, 'pass.seed', saved.seed, 0), this.#sampler[SHARE](epoch, { epoch, done }));
    }
    check(!this.#sampler || Array.isArray(saved.sampled), op, 'pass.sampled must be an array', saved.sampled);
    const pass = this.#makePass(op, checkWhole(op, 'pass.seed', saved.seed, 0), saved.sampled ?? []);
    const batches = this.#order === 'streamed' ? Infinity : this.#batchesOf(pass);
    pass.position = checkWhole(op, 'pass.position', saved.position, 0, batches);
    return pass;
  }

  #makePass(op: string, seed: number, sampled: Iterable<number>): EpochState {
    if (this.#order === 'sequential' || this.#order === 'streamed') return { seed, position: 0 };
    const { length } = this.dataset;
    if (this.#order === 'shuffled') return { seed, position: 0, order: permutation(length, seededRandom(seed)) };
    if (isSharing(this.#sampler)) return sharedPass(seed, this.#sampler[SHARE](this.#epoch));
    const indices: number[] = [];
    for (const index of sampled) {
      if (indices.length === MAX_SAMPLED) throw new Error(`${op}: a sampler must end within ${MAX_SAMPLED} indices`);
      indices.push(checkWhole(op, "the sampler's index", index, 0, length - 1));
    }
    return { seed, position: 0, order: Int32Array.from(indices) };
  }

  #begin(): EpochState {
    if (this.#pass && !this.#resuming) this.#finish(this.#pass);
    this.#resuming = false;
    if (this.#pass) return this.#pass;
    const [seed, sampler = []] = [this.#seedForEpoch(), this.#sampler];
    const sampled = isWeighted(sampler) ? sampler.draw(seededRandom(seed)) : sampler;
    return (this.#pass = this.#makePass(OP, seed, sampled));
  }

  #seedForEpoch(): number {
    if (this.#seed !== null) return mixSeeds(this.#seed, this.#epoch);
    // A loader that does not shuffle leaves the global stream alone, so evaluating never changes training.
    return this.#order === 'shuffled' || isWeighted(this.#sampler) ? drawSeed() : mixSeeds(peekSeed(), this.#epoch);
  }

  #finish(pass: EpochState): void {
    if (this.#pass !== pass) return;
    this.#pass = undefined;
    this.#epoch++;
  }

  #batchesIn(samples: number): number {
    return (this.#dropLast ? Math.floor : Math.ceil)(samples / this.batchSize);
  }

  #batchesOf(pass: EpochState): number {
    return this.#batchesIn((pass.order ?? this.dataset).length);
  }

  /** The batch of a stream's next samples, unless it is a short one to drop. */
  #handOut(pass: EpochState, samples: Awaited<Sample>[]): Batch[] {
    if (this.#dropLast && samples.length < this.batchSize) return [];
    const batch = this.#makeBatch(samples);
    pass.position++;
    return [batch];
  }

  #makeBatch(samples: Awaited<Sample>[]): Batch {
    const join = this.#collate ?? collate;
    return join(samples) as Batch;
  }

  #load(pass: EpochState, position: number): PendingBatch<Batch> {
    const start = position * this.batchSize;
    const end = Math.min(start + this.batchSize, (pass.order ?? this.dataset).length);
    const indices = pass.order?.subarray(start, end) ?? range(start, end);
    const gathered = !this.#collate && gatherBatch(this.dataset, indices);
    if (gathered) return { batch: gathered as Batch };

    const samples = Array.from(indices, (index, offset) => {
      const { done = 0, ranks = 1, rank = 0 } = pass.share ?? {};
      const sample = this.dataset.get(index, seededRandom(mixSeeds(pass.seed, done + (start + offset) * ranks + rank)));
      if (sample instanceof Promise) ignoreUnhandledRejection(sample);
      return sample;
    });
    const isAsync = samples.some((sample) => sample instanceof Promise);
    if (isAsync)
      return { pending: ignoreUnhandledRejection(Promise.all(samples).then((loaded) => this.#makeBatch(loaded))) };
    return { batch: this.#makeBatch(samples as Awaited<Sample>[]) };
  }
}

/** A subclass with an order of its own is read like any other sampler. */
function isWeighted(sampler: Iterable<number> | undefined): sampler is WeightedRandomSampler {
  return sampler?.[Symbol.iterator] === WeightedRandomSampler.prototype[Symbol.iterator];
}

function sharedPass(seed: number, share: Share): EpochState {
  return { seed, position: 0, order: share.indices, share };
}

type PendingBatch<Batch> = { batch?: Batch; pending?: Promise<Batch> };

/** The loop may end before it awaits this promise, and a rejection that nobody handles would end the process. */
function ignoreUnhandledRejection<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}
