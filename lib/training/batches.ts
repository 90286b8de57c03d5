// Which samples each step and each rank get. It follows from the seed and the step, so a checkpoint needs no position.

import { Subset, toDataset, type Dataset, type DatasetLike } from '../data/dataset.js';
import { DataLoader } from '../data/loader.js';
import { mixSeeds, range } from '../data/random.js';
import { DistributedSampler, LengthGroupedSampler } from '../distributed/index.js';
import type { Settings } from './options.js';
import type { Ranks } from './ranks.js';

export function readDataset(name: string, data: DatasetLike<unknown>): Dataset<unknown> {
  const dataset = toDataset(`Trainer: ${name}`, data);
  if (dataset.length === 0) throw new Error(`Trainer: ${name} needs at least one sample, got none`);
  return dataset;
}

/** Deals `indices` to the ranks a batch at a time, and loads this rank's. No sample is repeated to even them out. */
export async function* loadShare(
  dataset: Dataset<unknown>,
  indices: Int32Array,
  { rank, size }: Ranks,
  { batchSize, collate, seed }: Pick<Settings, 'batchSize' | 'collate'> & { seed: number },
): AsyncGenerator<{ batch: unknown; samples: number }> {
  const own = indices.filter((_, place) => Math.floor(place / batchSize) % size === rank);
  let left = own.length;
  for await (const batch of new DataLoader(new Subset(dataset, own), { batchSize, collate, seed })) {
    yield { batch, samples: Math.min(batchSize, left) };
    left -= batchSize;
  }
}

export class StepOrder {
  readonly dataset: Dataset<unknown>;
  /** Over all ranks. */
  readonly samplesPerStep: number;
  readonly stepsPerEpoch: number;
  readonly #settings: Settings;
  #current: { key: number; order: Int32Array } | undefined;

  constructor(settings: Settings, ranks: Ranks) {
    this.dataset = readDataset('trainData', settings.trainData);
    const [{ length }, { lengths }] = [this.dataset, settings];
    if (lengths && lengths.length !== length) {
      throw new Error(`Trainer: lengths needs an entry for each of the ${length} samples, got ${lengths.length}`);
    }
    this.samplesPerStep = settings.batchSize * settings.gradientAccumulationSteps * ranks.size;
    this.stepsPerEpoch = Math.ceil(length / this.samplesPerStep);
    this.#settings = settings;
  }

  /** The samples of one step, counted from 0. An epoch's last may have fewer. */
  indices(seed: number, step: number): Int32Array {
    const key = mixSeeds(seed, Math.floor(step / this.stepsPerEpoch));
    if (this.#current?.key !== key) this.#current = { key, order: this.#order(key) };
    const start = (step % this.stepsPerEpoch) * this.samplesPerStep;
    return this.#current.order.subarray(start, start + this.samplesPerStep);
  }

  #order(seed: number): Int32Array {
    const { lengths, shuffle } = this.#settings;
    if (!shuffle) return range(0, this.dataset.length);
    const whole = { seed, numReplicas: 1, rank: 0 };
    return Int32Array.from(
      lengths ? new LengthGroupedSampler(lengths, whole) : new DistributedSampler(this.dataset, whole),
    );
  }
}
