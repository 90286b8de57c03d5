// Joined datasets, weighted sampling, and datasets that can only be read in order.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses } from '../helpers/compare.mjs';
import { scratchFile } from '../helpers/files.mjs';
import { assertNear, valuesOf } from '../helpers/modules.mjs';

const { DataLoader, WeightedRandomSampler } = ml;

test('ConcatDataset runs through its parts, empty ones too', () => {
  const joined = new ml.ConcatDataset([[1, 2], [], { length: 2, get: (i, random) => (random ? 3 + i : NaN) }, [5]]);
  assert.deepEqual([...new DataLoader(joined, { batchSize: 3 })].map(valuesOf), [
    [1, 2, 3],
    [4, 5],
  ]);
  assert.equal(joined.get(-1), 5);
  assertRefuses('ConcatDataset.get', () => joined.get(5));
});

test('WeightedRandomSampler draws in proportion, with and without replacement', () => {
  ml.manualSeed(0);
  const shares = (indices) => [0, 1, 2, 3].map((i) => indices.filter((index) => index === i).length / indices.length);
  assertNear(shares([...new WeightedRandomSampler(ml.tensor([0, 3, 1, 0]), 20_000)]), [0, 0.75, 0.25, 0], 0.01);
  const sampler = new WeightedRandomSampler([1, 0, 6, 3], 3, false);
  const draws = Array.from({ length: 2000 }, () => [...sampler]);
  assert.ok(draws.every((draw) => draw.toSorted().join() === '0,2,3'));
  assertNear(shares(draws.map(([first]) => first)), [0.1, 0, 0.6, 0.3], 0.03);
  assertRefuses('WeightedRandomSampler', () => new WeightedRandomSampler([1, 0], 2, false), /2 or more weights/);
  assertRefuses('WeightedRandomSampler', () => new WeightedRandomSampler([1, NaN], 2), /got NaN/);
});

const weighted = (options) =>
  new DataLoader([...Array(9).keys()], { sampler: new WeightedRandomSampler(Array(9).fill(1), 7), ...options });

test("a loader's seed decides a weighted order", () => {
  const [first, second] = [1, 2].map((seed) => (ml.manualSeed(seed), [...weighted({ seed: 5 })].map(valuesOf)));
  assert.deepEqual(first, second);
});

class Noisy extends ml.IterableDataset {
  length = 7;
  *[Symbol.iterator](random) {
    for (let i = 0; i < this.length; i++) yield [i, random(), ml.rand([]).item()];
  }
}

async function* slowly(random) {
  for (const sample of new Noisy()[Symbol.iterator](random)) yield await sample;
}

const SOURCES = {
  'a weighted sampler': (options) => weighted(options),
  'an IterableDataset': (options) => new DataLoader(new Noisy(), options),
  'an async generator': (options) => new DataLoader(slowly, options),
};

for (const [name, make] of Object.entries(SOURCES)) {
  test(`${name} resumes from a checkpoint at any batch`, async () => {
    const run = async (loader, afterBatch = () => {}) => {
      const batches = [];
      while (loader.epoch < 2) {
        for await (const batch of loader) afterBatch(batches.push(JSON.stringify([batch, ml.rand([])])));
      }
      return batches;
    };
    ml.manualSeed(0);
    const [loader, paths] = [make({ batchSize: 3 }), Array.from({ length: 7 }, () => scratchFile('run.safetensors'))];
    const whole = await run(loader, (count) => ml.saveCheckpoint(paths[count], { loader }));
    assert.equal(new Set(whole).size, 6);
    for (let count = 1; count <= 6; count++) {
      const resumed = make({ batchSize: 3 });
      ml.loadCheckpoint(paths[count], { loader: resumed });
      assert.deepEqual(await run(resumed), whole.slice(count));
    }
  });
}

test('an iterable is batched in order, and closed by a break', () => {
  assert.deepEqual([...new DataLoader(new Set([1, 2, 3]), { batchSize: 2, dropLast: true })].map(valuesOf), [[1, 2]]);
  assert.equal(new DataLoader(new Noisy(), { batchSize: 3 }).length, 3);
  let isClosed = false;
  function* endless() {
    try {
      for (let i = 0; ; i++) yield i;
    } finally {
      isClosed = true;
    }
  }
  const [first, second] = new DataLoader(endless, { batchSize: 2 });
  assert.deepEqual([valuesOf(first), valuesOf(second), isClosed], [[0, 1], [2, 3], true]);
  assertRefuses('DataLoader', () => new DataLoader(endless).length, /unknown/);
  assertRefuses('DataLoader', () => new DataLoader(endless()), /generator function/);
  assertRefuses('DataLoader', () => new DataLoader(endless, { shuffle: true }), /own order/);
  assertRefuses('DataLoader', () => [...new DataLoader(slowly)], /for await/);
});
