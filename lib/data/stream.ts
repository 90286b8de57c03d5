// Datasets whose samples come one after another, from a file too large to index or from a generator with no end.

import { getRngState, setRngState } from '../core/index.js';
import { check, checkWhole } from '../io/checks.js';
import type { Dataset } from './dataset.js';
import type { Random } from './random.js';

/**
 * Subclass it with a `[Symbol.iterator]` or a `[Symbol.asyncIterator]`, which starts from the first sample each time.
 * A `DataLoader` passes either a `random` for the epoch: what is shuffled or augmented with it resumes exactly.
 */
export abstract class IterableDataset<Sample> {
  /** The number of samples, if it is known. */
  declare readonly length?: number;
  [Symbol.iterator]?(random?: Random): Iterator<Sample>;
  [Symbol.asyncIterator]?(random?: Random): AsyncIterator<Sample>;
}

/** An `IterableDataset`, any other iterable that can be read again, or a function that starts one, such as a generator. */
export type StreamLike<Sample> =
  IterableDataset<Sample> | ((random: Random) => Iterable<Sample> | AsyncIterable<Sample>);

const OP = 'DataLoader';

function isIterable(value: unknown): value is object {
  return typeof value === 'object' && value !== null && (Symbol.iterator in value || Symbol.asyncIterator in value);
}

/** One that can also be indexed is an ordinary dataset. */
export function isStream(source: unknown): boolean {
  if (typeof source === 'function') return true;
  return isIterable(source) && !('get' in source) && !Array.isArray(source) && !ArrayBuffer.isView(source);
}

/** A stream in the place of a loader's dataset. */
export class Stream<Sample> implements Dataset<Sample> {
  constructor(readonly source: StreamLike<Sample>) {
    const requirement = 'a dataset is read again each epoch, so pass the generator function rather than its result';
    check(!('next' in source), OP, requirement, source);
  }

  get length(): number {
    const length = typeof this.source === 'function' ? undefined : this.source.length;
    if (length === undefined) throw new Error(`${OP}: its length is unknown, since the dataset has no length`);
    return checkWhole(OP, "the dataset's length", length, 0);
  }

  get(): never {
    throw new Error(`${OP}: an iterable dataset has no indices`);
  }

  /** Lists of `size` samples, and a shorter last one. The first `skipped` lists are read and dropped. */
  *groups(size: number, skipped: number, random: Random): Generator<Sample[]> {
    const source = this.#start(random);
    const open = source[Symbol.iterator];
    if (!open) throw new Error(`${OP}: this dataset is async, so loop with \`for await\``);
    const grouping = new Grouping<Sample>(size, skipped);
    for (const sample of { [Symbol.iterator]: () => open.call(source, random) }) {
      if (sample instanceof Promise) throw new Error(`${OP}: this dataset is async, so loop with \`for await\``);
      yield* grouping.add(sample);
    }
    yield* grouping.finish();
  }

  async *asyncGroups(size: number, skipped: number, random: Random): AsyncGenerator<Awaited<Sample>[]> {
    const source = this.#start(random);
    const key = Symbol.asyncIterator in source ? Symbol.asyncIterator : Symbol.iterator;
    const grouping = new Grouping<Awaited<Sample>>(size, skipped);
    const samples = { [key]: () => source[key]!(random) } as unknown as AsyncIterable<Sample>;
    for await (const sample of samples) yield* grouping.add(sample);
    yield* grouping.finish();
  }

  #start(random: Random): IterableDataset<Sample> {
    const started = typeof this.source === 'function' ? this.source(random) : this.source;
    check(isIterable(started), OP, 'a function that stands for a dataset must return an iterable', started);
    return started;
  }
}

class Grouping<Sample> {
  readonly #group: Sample[] = [];
  #toSkip: number;
  /** The samples that are skipped drew their random numbers before the checkpoint, and must not draw them again. */
  readonly #randomState = getRngState();

  constructor(
    readonly size: number,
    skipped: number,
  ) {
    this.#toSkip = size * skipped;
  }

  /** Gives the group that `sample` completes, if any. */
  add(sample: Sample): Sample[][] {
    if (this.#toSkip === 0) return this.#group.push(sample) === this.size ? [this.#group.splice(0)] : [];
    if (--this.#toSkip === 0) setRngState(this.#randomState);
    return [];
  }

  finish(): Sample[][] {
    if (this.#toSkip >= this.size) {
      throw new Error(`${OP}: the dataset ended before the saved position, so it is not the one that was saved`);
    }
    if (this.#toSkip > 0) setRngState(this.#randomState);
    return this.#group.length > 0 ? [this.#group] : [];
  }
}
