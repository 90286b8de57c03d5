import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import * as ml from '@weft-ml/framework';

const MIB = 2 ** 20;
const program = (name) => fileURLToPath(new URL(`../programs/${name}.mjs`, import.meta.url));
// Resident memory measures tensors only on the CPU.
const run = (name, ...args) =>
  JSON.parse(
    execFileSync(process.execPath, [program(name), ...args], {
      encoding: 'utf8',
      env: { ...process.env, WEFT_DEVICE: 'cpu' },
    }),
  );

test('100,000 training steps that never yield stay flat, under 200 MiB', () => {
  const { early, late, peak, loss } = run('endless-loop', 'training');
  assert.ok(peak < 200 * MIB, `peak ${peak / MIB} MiB`);
  assert.ok(late < early + 16 * MIB, `grew from ${early / MIB} to ${late / MIB} MiB`);
  assert.ok(loss < 0.01);
});

for (const kind of ['large', 'long-lived', 'unused-graphs', 'callbacks', 'self-referring']) {
  test(`a loop of ${kind} tensors stays bounded`, () => {
    const { peak } = run('endless-loop', kind);
    assert.ok(peak < 300 * MIB, `peak ${peak / MIB} MiB`);
  });
}

test('tensors survive the collections that run inside ops', () => {
  const big = ml.ones([MIB / 4]);
  const kept = [];
  for (let n = 0; n < 3000; n++) {
    assert.equal(big.mul(n).add(big.add(1)).get([7]), n + 2);
    if (n % 100 === 0) kept.push(ml.full([3], n));
  }
  kept.forEach((t, i) => assert.deepEqual(t.toArray(), [i * 100, i * 100, i * 100]));
});

test('free releases memory at once, and later use throws', () => {
  const x = ml.zeros([MIB]);
  const before = ml.memoryStats();
  x.free();
  x.free();
  assert.ok(ml.memoryStats().liveBytes <= before.liveBytes - 4 * MIB);
  assert.ok(before.peakBytes >= before.liveBytes);
  const reusingTheSlot = Array.from({ length: 10 }, () => ml.ones([2]));
  assert.throws(() => x.add(1), /^Error: add: .*freed/);
  assert.throws(() => reusingTheSlot[0].add(x), /^Error: add: .*freed/);
  assert.throws(() => x.shape, /freed/);
  assert.equal(String(x), 'Tensor(freed)');
  const y = ml.ones([2]);
  y[Symbol.dispose]();
  assert.throws(() => y.toArray(), /^Error: toArray: .*freed/);
});

test('a view and the tape outlive a freed tensor', () => {
  const w = ml.tensor([2, 3], { requiresGrad: true });
  const x = ml.tensor([5, 7]);
  const [view, loss] = [x.slice([1, 2]), w.mul(x).sum()];
  x.free();
  loss.backward();
  assert.deepEqual(w.grad.toArray(), [5, 7]);
  assert.deepEqual(view.toArray(), [7]);
});

test('scope frees all but its result, also when nested or thrown out of', () => {
  const seen = {};
  const result = ml.scope(() => {
    seen.temporary = ml.ones([2]);
    seen.kept = ml.keep(ml.ones([1]));
    seen.inner = ml.scope(() => seen.temporary.add(1));
    return { list: [new Map([['sum', seen.inner.sum()]])] };
  });
  assert.equal(result.list[0].get('sum').item(), 4);
  assert.equal(seen.kept.item(), 1);
  assert.throws(() => seen.temporary.toArray(), /freed/);
  assert.throws(() => seen.inner.toArray(), /freed/);
  const failing = () => {
    seen.lost = ml.ones([1]);
    throw new RangeError('mine');
  };
  assert.throws(() => ml.scope(failing), RangeError);
  assert.throws(() => seen.lost.item(), /freed/);
  assert.throws(() => ml.scope(async () => 1), /scope: needs a synchronous function/);
});

test('a rule that closes over its result lives as long as a tensor that needs it', () => {
  const w = ml.tensor([0, 0], { requiresGrad: true });
  const exp = (x) => {
    const result = ml.customOp({ forward: (x) => x.exp(), backward: (g) => g.mul(result) })(x);
    return result;
  };
  const losses = [exp(w).sum(), exp(w).add(exp(w).mul(2)).sum(), ml.checkpoint((x) => exp(x).mul(4), w).sum()];
  for (let n = 0; n < 3; n++) ml.memoryStats();
  for (const loss of losses) loss.backward();
  assert.deepEqual(w.grad.toArray(), [8, 8]);
});

test('a rule and several hooks on one node all outlive a collection', () => {
  const w = ml.tensor(1, { requiresGrad: true });
  const makeLoss = () => {
    const y = ml.customOp({ forward: (x) => x.neg(), backward: (g) => g.mul(2) })(w);
    for (const factor of [3, 5]) y.registerHook((g) => g.mul(factor));
    return y.sum();
  };
  const loss = makeLoss();
  ml.memoryStats();
  loss.backward();
  assert.equal(w.grad.item(), 30);
});

test("a compiled function's temporaries never read another tensor", () => {
  const kept = [];
  const step = ml.compile((x) => (kept.push(x.mul(2)), kept.at(-1).add(1)));
  for (let n = 0; n < 2; n++) step(ml.tensor([1, 2]));
  ml.memoryStats();
  const later = Array.from({ length: 5000 }, () => ml.tensor([777]));
  assert.throws(() => kept[1].toArray(), /compiled function made and did not return/);
  kept[1].free();
  assert.ok(later.every((x) => x.item() === 777));
});

test('a scope around compiled calls keeps their results', () => {
  const step = ml.compile((x) => x.mul(2).add(1).sum());
  const results = ml.scope(() => Array.from({ length: 3000 }, (_, i) => step(ml.tensor([i, 0]))));
  results.forEach((result, i) => assert.equal(result.item(), 2 * i + 2));
});

test('training inside scopes gives the same weights as outside', () => {
  const train = (wrap) => {
    ml.manualSeed(1);
    const model = wrap(() => new ml.Sequential(new ml.Linear(3, 4), new ml.BatchNorm1d(4)));
    const optimizer = new ml.Adam(model.parameters(), 0.1);
    for (let n = 0; n < 3; n++) {
      wrap(() => {
        optimizer.zeroGrad();
        model
          .forward(ml.randn([5, 3]))
          .exp()
          .mean()
          .backward();
        optimizer.step();
      });
    }
    return Object.values(model.stateDict()).map((t) => t.toArray());
  };
  assert.deepEqual(
    train(ml.scope),
    train((fn) => fn()),
  );
});

test('an allocation larger than memory throws, and other tensors live on', () => {
  const x = ml.tensor([1, 2]);
  assert.throws(() => ml.zeros([2 ** 20, 2 ** 20]), /^Error: zeros: (out of memory|.* can take at most)/);
  assert.throws(() => ml.zeros([2 ** 40, 2 ** 40]), /^Error: zeros: .*too large/);
  const huge = x.expand(2 ** 40, 2);
  assert.throws(() => huge.add(1), /^Error: add: (out of memory|.* can take at most)/);
  assert.throws(() => huge.toTypedArray(), /^Error: toTypedArray: /);
  assert.throws(() => huge.toArray(), /^Error: toArray: /);
  assert.match(String(huge), /\.\.\./);
  assert.deepEqual(x.add(1).toArray(), [2, 3]);
});

test('workers train at once, each with its own store, tape and generator', async () => {
  const start = (slope) => new Worker(program('worker'), { workerData: slope });
  const doomed = start(Infinity);
  const results = await Promise.all([2, -5].map(async (slope) => (await once(start(slope), 'message'))[0]));
  await doomed.terminate();
  assert.deepEqual(
    results.map((r) => r.wrongGradients),
    [0, 0],
  );
  assert.deepEqual(
    results.map((r) => Math.round(r.weight)),
    [2, -5],
  );
  assert.deepEqual(results[0].draws, results[1].draws);
  assert.equal(ml.ones([3]).sum().item(), 3);
});
