// Datasets: anything with a length whose samples can be fetched by index.

import { Tensor, tensor } from '../core/index.js';
import { check, checkWhole } from '../io/checks.js';
import { drawSeed, mixSeeds, permutation, seededRandom, type Random } from './random.js';

export const MAX_SAMPLES = 2 ** 31 - 1;

/** Subclass it with a `length` and a `get`, which may be async. */
export abstract class Dataset<Sample> {
  abstract readonly length: number;

  /**
   * The sample at `index`. A `DataLoader` passes `random`, a stream for this sample alone: augmentations that
   * draw from it repeat exactly on a resumed run, in whatever order async samples finish.
   */
  abstract get(index: number, random?: Random): Sample;
}

/** A `Dataset`, any object with its two members, or an array of samples. */
export type DatasetLike<Sample> = Dataset<Sample> | readonly Sample[];

export function toDataset<Sample>(op: string, source: DatasetLike<Sample>): Dataset<Sample> {
  if (Array.isArray(source)) return { length: source.length, get: (index) => source[index] as Sample };
  const dataset = source as Dataset<Sample> | undefined;
  check(!(source instanceof Tensor), op, 'needs a dataset, such as new TensorDataset(x)', source);
  check(typeof dataset?.get === 'function', op, 'needs an array, or a dataset with length and get(index)', source);
  checkWhole(op, "the dataset's length", dataset.length, 0, MAX_SAMPLES);
  return dataset;
}

/** The position that `index` names, counting from the end if it is negative. */
export function resolveIndex(op: string, index: number, length: number): number {
  const inRange = Number.isInteger(index) && index >= -length && index < length;
  check(inRange, op, `the index must be a whole number below the length, ${length}`, index);
  return index < 0 ? index + length : index;
}

/** Sample `i` is row `i` of each tensor. */
export class TensorDataset<Tensors extends Tensor[] = Tensor[]> extends Dataset<Tensors> {
  readonly tensors: Tensors;
  readonly length: number;

  constructor(...tensors: Tensors) {
    super();
    check(tensors.length > 0, 'TensorDataset', 'needs at least one tensor', tensors);
    for (const field of tensors) {
      check(field instanceof Tensor && field.dims > 0, 'TensorDataset', 'needs tensors with a row a sample', field);
    }
    const rows = tensors.map((field) => field.shape[0]);
    if (rows.some((count) => count !== rows[0])) {
      throw new Error(`TensorDataset: the tensors must have equally many rows, got ${rows.join(', ')}`);
    }
    this.tensors = tensors;
    this.length = rows[0];
  }

  get(index: number): Tensors {
    const row = resolveIndex('TensorDataset.get', index, this.length);
    return this.tensors.map((field) => field.select(0, row)) as Tensors;
  }
}

/** The samples of `dataset` at `indices`. */
export class Subset<Sample> extends Dataset<Sample> {
  readonly dataset: Dataset<Sample>;
  readonly indices: readonly number[];
  readonly length: number;

  constructor(dataset: DatasetLike<Sample>, indices: ArrayLike<number>) {
    super();
    this.dataset = toDataset('Subset', dataset);
    check(Array.isArray(indices) || ArrayBuffer.isView(indices), 'Subset', 'needs an array of indices', indices);
    this.indices = Array.from(indices, (index) => resolveIndex('Subset', index, this.dataset.length));
    this.length = this.indices.length;
  }

  get(index: number, random?: Random): Sample {
    return this.dataset.get(this.indices[resolveIndex('Subset.get', index, this.length)], random);
  }
}

/** The samples of several datasets, one dataset after another. */
export class ConcatDataset<Sample> extends Dataset<Sample> {
  readonly datasets: readonly Dataset<Sample>[];
  /** Where each dataset ends. */
  readonly cumulativeSizes: readonly number[];
  readonly length: number;

  constructor(datasets: readonly DatasetLike<Sample>[]) {
    super();
    check(Array.isArray(datasets) && datasets.length > 0, 'ConcatDataset', 'needs an array of datasets', datasets);
    this.datasets = datasets.map((dataset: DatasetLike<Sample>) => toDataset('ConcatDataset', dataset));
    let end = 0;
    this.cumulativeSizes = this.datasets.map(({ length }) => (end += length));
    this.length = checkWhole('ConcatDataset', 'the joint length', end, 0, MAX_SAMPLES);
  }

  get(index: number, random?: Random): Sample {
    const position = resolveIndex('ConcatDataset.get', index, this.length);
    const part = firstAbove(this.cumulativeSizes, position);
    return this.datasets[part].get(position - (this.cumulativeSizes[part - 1] ?? 0), random);
  }
}

/** A binary search of running totals, whose last is above `level`. */
export function firstAbove(totals: ArrayLike<number>, level: number): number {
  let [low, high] = [0, totals.length - 1];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (totals[middle] > level) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** A whole batch in one op per tensor, or undefined where the samples must be fetched one by one. */
export function gatherBatch(dataset: Dataset<unknown>, indices: Int32Array): Tensor[] | undefined {
  // A subclass with a `get` of its own, to augment samples say, must not be bypassed.
  if (dataset instanceof Subset && dataset.get === Subset.prototype.get) {
    const inParent = indices.map((index) => dataset.indices[index]);
    return gatherBatch(dataset.dataset, inParent);
  }
  if (dataset instanceof TensorDataset && dataset.get === TensorDataset.prototype.get) {
    return dataset.tensors.map((field: Tensor) => field.indexSelect(0, tensor(indices, { device: field.device })));
  }
  return undefined;
}

/** Splits the samples at random into subsets of the given sizes, or of fractions that add up to 1. */
export function randomSplit<Sample>(
  dataset: DatasetLike<Sample>,
  lengths: readonly number[],
  options: { /** Without it, the split follows `manualSeed`. */ seed?: number } = {},
): Subset<Sample>[] {
  const source = toDataset('randomSplit', dataset);
  const sizes = splitSizes(lengths, source.length);
  const seed = options.seed === undefined ? drawSeed() : mixSeeds(checkWhole('randomSplit', 'seed', options.seed, 0));
  const order = permutation(source.length, seededRandom(seed));
  let end = 0;
  return sizes.map((size) => new Subset(source, order.subarray(end, (end += size))));
}

function splitSizes(lengths: readonly number[], total: number): readonly number[] {
  const valid = Array.isArray(lengths) && lengths.every((length) => typeof length === 'number' && length >= 0);
  check(valid, 'randomSplit', 'needs an array of sizes or fractions, none of them negative', lengths);
  const sum = (values: readonly number[]) => values.reduce((a, b) => a + b, 0);
  if (sum(lengths) === total && lengths.every(Number.isInteger)) return lengths;
  if (Math.abs(sum(lengths) - 1) > 1e-9) {
    const needs = `sizes must add up to the dataset's length, ${total}, or fractions to 1`;
    throw new Error(`randomSplit: ${needs}, got [${lengths.join(', ')}]`);
  }
  // As in PyTorch, the remainder after rounding down goes to the subsets in turn, from the first.
  const sizes = lengths.map((fraction) => Math.floor(fraction * total));
  for (let left = total - sum(sizes), next = 0; left > 0; left--) sizes[next++ % sizes.length]++;
  return sizes;
}
