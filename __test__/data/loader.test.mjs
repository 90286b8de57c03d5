import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import * as ml from '@weft-ml/framework';

const { arange, DataLoader, manualSeed, randomSplit, Subset, tensor, TensorDataset, zeros } = ml;
const counting = (length) => Array.from({ length }, (_, index) => index);
const rows = (length) => new TensorDataset(arange(length));
const epochOf = (loader) => Array.from(loader, ([batch]) => batch.toArray());
const ascending = (a, b) => a - b;

test('an epoch visits every sample once, in batches of the size asked for', () => {
  const settings = fc.record({
    batchSize: fc.integer({ min: 1, max: 9 }),
    shuffle: fc.boolean(),
    dropLast: fc.boolean(),
  });
  const property = fc.property(fc.nat(30), settings, (length, options) => {
    const loader = new DataLoader(rows(length), options);
    const batches = epochOf(loader);
    const seen = batches.flat();
    assert.equal(batches.length, loader.length);
    assert.ok(batches.slice(0, -1).every((batch) => batch.length === options.batchSize));
    assert.equal(new Set(seen).size, length - (options.dropLast ? length % options.batchSize : 0));
    if (!options.shuffle) assert.deepEqual(seen, counting(seen.length));
  });
  fc.assert(property, { seed: 1 });
});

test('shuffling follows manualSeed or the seed option, and changes each epoch', () => {
  const loader = new DataLoader(rows(30), { batchSize: 30, shuffle: true });
  const twoEpochs = (seed, source) => (manualSeed(seed), [epochOf(source), epochOf(source)]);
  const [first, second] = twoEpochs(1, loader);
  assert.notDeepEqual(first, second);
  assert.deepEqual(twoEpochs(1, loader), [first, second]);
  assert.notDeepEqual(twoEpochs(2, loader)[0], first);
  const seeded = (seed) => new DataLoader(rows(30), { batchSize: 30, shuffle: true, seed });
  assert.deepEqual(twoEpochs(1, seeded(5)), twoEpochs(2, seeded(5)));
  assert.notDeepEqual(epochOf(seeded(5)), epochOf(seeded(5 + 2 ** 32)));
});

test('every order is about equally likely', () => {
  const loader = new DataLoader(counting(4), { batchSize: 4, shuffle: true, seed: 0, collate: String });
  const counts = new Map();
  for (let epoch = 0; epoch < 24_000; epoch++)
    for (const order of loader) counts.set(order, (counts.get(order) ?? 0) + 1);
  assert.equal(counts.size, 24);
  for (const count of counts.values()) assert.ok(Math.abs(count - 1000) < 130, `${count} of 24,000`);
});

test('a loader that does not shuffle leaves the random stream alone', () => {
  const before = ml.getRngState().toTypedArray();
  epochOf(new DataLoader(rows(3)));
  assert.deepEqual(ml.getRngState().toTypedArray(), before);
});

test('gathered batches equal stacked samples, and a subclass keeps its own get', () => {
  const [x, y] = [ml.randn([3, 10]).transpose(0, 1), arange(10)];
  const nested = new Subset(new Subset(new TensorDataset(x, y), [9, 7, 5, 3, -1]), [4, 2, 1]);
  const plain = { length: nested.length, get: (index) => nested.get(index) };
  const read = (dataset) => Array.from(new DataLoader(dataset, { batchSize: 2 }), (b) => b.map((t) => t.toArray()));
  assert.deepEqual(read(nested), read(plain));
  assert.deepEqual(read(nested)[0][1], [9, 5]);
  class Doubled extends TensorDataset {
    get(index) {
      return [super.get(index)[0].mul(2)];
    }
  }
  assert.deepEqual(epochOf(new DataLoader(new Subset(new Doubled(y), [1, 2]), { batchSize: 2 })), [[2, 4]]);
});

test('the default collate keeps the structure of a sample', () => {
  const sample = (n) => ({
    pair: [tensor([n]), n],
    vector: [n, 1],
    ids: Int32Array.of(n),
    y: n / 2,
    on: true,
    name: 'a',
  });
  const [{ pair, vector, ids, y, on, name }] = new DataLoader([sample(1), sample(2)], { batchSize: 2 });
  const describe = (t) => `${t.dtype} ${JSON.stringify(t.toArray())}`;
  assert.deepEqual([...pair, vector, ids, y, on].map(describe), [
    'float32 [[1],[2]]',
    'int64 [1,2]',
    'float32 [[1,1],[2,1]]',
    'int32 [[1],[2]]',
    'float32 [0.5,1]',
    'bool [true,true]',
  ]);
  assert.deepEqual(name, ['a', 'a']);
  const ragged = new DataLoader([[zeros([2])], [zeros([3])]], { batchSize: 2 });
  assert.throws(() => [...ragged], /sample\[0\] is a tensor of shape \[2\] in one and a tensor of shape \[3\]/);
  assert.throws(() => [...new DataLoader([undefined])], /got undefined/);
});

/** A sampler that draws from the global stream, as a user's would. */
const randomSampler = { length: 7, [Symbol.iterator]: () => ml.randint(0, 10, [7]).toArray().values() };
const noisy = { length: 10, get: (index, random) => [index + random()] };
const slowNoisy = {
  length: 10,
  async get(index, random) {
    for (let turn = 0; turn < index % 3; turn++) await setImmediate();
    return [index + random()];
  },
};

for (const [name, dataset, options] of [
  ['shuffled', rows(10), { shuffle: true }],
  ['seeded', rows(10), { shuffle: true, seed: 3, dropLast: true }],
  ['sampled', rows(10), { sampler: randomSampler }],
  ['augmented', noisy, {}],
  ['async', slowNoisy, { shuffle: true }],
]) {
  test(`a ${name} run resumes exactly from any batch or epoch's end`, async () => {
    async function run(from) {
      const loader = new DataLoader(dataset, { batchSize: 3, ...options });
      const [log, saves] = [[], []];
      const save = () =>
        saves.push({ done: log.length, json: JSON.stringify(loader.stateDict()), rng: ml.getRngState() });
      manualSeed(from ? 99 : 1);
      if (from) {
        loader.loadStateDict(JSON.parse(from.json));
        ml.setRngState(from.rng);
      }
      for (let epoch = loader.epoch; epoch < 3; epoch++) {
        for await (const [batch] of loader) {
          log.push([epoch, loader.position, batch.toArray(), ml.rand([]).item()]);
          save();
        }
        save();
      }
      return { log, saves };
    }
    const { log, saves } = await run();
    for (const save of saves) assert.deepEqual((await run(save)).log, log.slice(save.done));
  });
}

test('after a break the next loop is a new epoch, and a saved state still resumes', () => {
  const make = () => new DataLoader(rows(6), { batchSize: 2 });
  const [loader, resumed] = [make(), make()];
  const [first] = loader;
  resumed.loadStateDict(loader.stateDict());
  assert.deepEqual([first[0].toArray(), ...epochOf(resumed)], epochOf(loader));
  assert.deepEqual([loader.epoch, resumed.epoch], [2, 1]);
});

test('loadStateDict checks everything before it changes anything', () => {
  const loader = new DataLoader(rows(6), { batchSize: 2, shuffle: true, seed: 1 });
  const before = loader.stateDict();
  const good = { ...before, seed: 2, epoch: 4, pass: { seed: 1, position: 1, sampled: null } };
  for (const [change, cause] of [
    [{ batchSize: 3 }, /batchSize must match/],
    [{ datasetLength: 7 }, /datasetLength must match/],
    [{ order: 'sequential' }, /order must match/],
    [{ epoch: -1 }, /epoch/],
    [{ pass: { ...good.pass, position: 4 } }, /position must be a whole number from 0 to 3/],
    [{ pass: 1 }, /pass must be/],
  ]) {
    assert.throws(() => loader.loadStateDict({ ...good, ...change }), cause);
    assert.deepEqual(loader.stateDict(), before);
  }
  assert.throws(() => loader.loadStateDict({}), /stateDict\(\)/);
});

test('an async dataset loads ahead, and its failure arrives at its own batch', async () => {
  const asked = [];
  const get = async (index) => {
    asked.push(index);
    if (index === 4) throw new Error('sample 4 is broken');
    return index;
  };
  const loader = new DataLoader({ length: 20, get }, { batchSize: 2, prefetch: 2 });
  const askedByBatch = [];
  await assert.rejects(async () => {
    for await (const batch of loader) askedByBatch.push([batch.toArray()[0], asked.length, await setImmediate()]);
  }, /sample 4 is broken/);
  assert.deepEqual(askedByBatch, [
    [0, 6, undefined],
    [2, 8, undefined],
  ]);
  assert.throws(() => [...new DataLoader({ length: 20, get }, { batchSize: 8 })], /for await/);
});

test('randomSplit deals every sample once, by sizes or fractions', () => {
  const split = (lengths, options) => randomSplit(counting(10), lengths, options).map((part) => part.indices);
  const parts = split([0.34, 0.33, 0.33]);
  assert.deepEqual([parts.map((part) => part.length), parts.flat().sort(ascending)], [[4, 3, 3], counting(10)]);
  assert.deepEqual(split([7, 3], { seed: 1 }), split([0.7, 0.3], { seed: 1 }));
  assert.throws(() => split([7, 2]), /add up to the dataset's length, 10/);
  assert.throws(() => split([11, -1]), /negative/);
});

test('bad datasets and options are refused', () => {
  assert.throws(() => new TensorDataset(zeros([2]), zeros([3])), /equally many rows, got 2, 3/);
  assert.throws(() => new TensorDataset([1, 2]), /needs tensors/);
  assert.throws(() => rows(2).get(2), /below the length, 2/);
  assert.throws(() => new DataLoader(zeros([2])), /TensorDataset/);
  assert.throws(() => new DataLoader({ get() {} }), /length/);
  assert.throws(() => new DataLoader(rows(2), { batchsize: 1 }), /batchSize/);
  assert.throws(() => new DataLoader(rows(2), { batchSize: 0 }), /at least 1, got 0/);
  assert.throws(() => new DataLoader(rows(2), { shuffle: true, sampler: [0] }), /cannot be combined/);
  assert.throws(() => new DataLoader(rows(2), { sampler: [0].values() }), /again each epoch/);
  assert.throws(() => [...new DataLoader(rows(2), { sampler: [2] })], /from 0 to 1, got 2/);
});
