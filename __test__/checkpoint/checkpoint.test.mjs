import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import * as ml from '@weft-ml/framework';
import { assertNear, snapshot, Tied, valuesOf } from '../helpers/modules.mjs';

const { Linear, loadCheckpoint, saveCheckpoint } = ml;
const folder = mkdtempSync(join(tmpdir(), 'weft-checkpoint-'));
const path = join(folder, 'run.safetensors');
const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
after(() => rmSync(folder, { recursive: true }));

function makeRun(width = 1) {
  const model = new Linear(2, width);
  const optimizer = new ml.Adam(model.parameters(), 0.1);
  const scheduler = new ml.ExponentialLR(optimizer, { gamma: 0.5 });
  const loader = new ml.DataLoader(new ml.TensorDataset(ml.ones([6 * width, 2])), { batchSize: 2, shuffle: true });
  return { model, optimizer, scheduler, loader, scaler: new ml.GradScaler() };
}

function trainOneStep({ model, optimizer, scheduler, loader }) {
  const [[x]] = loader;
  optimizer.zeroGrad();
  model.forward(x).sum().backward();
  optimizer.step();
  scheduler.step();
}

test('a run killed mid-epoch, and between epochs, ends bit for bit where an unbroken one does', () => {
  const run = (file, ...killAt) =>
    spawnSync(process.execPath, [beside('../helpers/training-run.mjs'), file, ...killAt]);
  const [unbroken, broken] = [join(folder, 'unbroken'), join(folder, 'broken')];
  assert.equal(String(run(unbroken).stderr), '');
  for (const step of [4, 6, 9]) {
    assert.notEqual(run(broken, String(step)).status, 0);
    assert.equal(loadCheckpoint(broken, {}).losses.length, step - 1);
  }
  assert.equal(run(broken).status, 0);
  assert.equal(loadCheckpoint(broken, {}).losses.length, 15);
  assert.deepEqual(ml.loadMetadata(broken), ml.loadMetadata(unbroken));
  const tensorsOf = (file) => snapshot({ stateDict: () => ml.load(file) });
  assert.equal(tensorsOf(broken), tensorsOf(unbroken));
});

test('fifty kills at random moments during saves leave a whole checkpoint', async () => {
  const model = new Linear(512, 512);
  const killRepeatedly = async (seed) => {
    const file = join(folder, `killed-${seed}`);
    for (const delay of fc.sample(fc.nat(25), { seed, numRuns: 25, unbiased: true })) {
      const stdio = ['ignore', 'pipe', 'inherit'];
      const child = spawn(process.execPath, [beside('../helpers/saving-forever.mjs'), file], { stdio });
      const exited = once(child, 'exit');
      await Promise.race([once(child.stdout, 'data'), exited]);
      await sleep(delay);
      assert.ok(child.kill('SIGKILL'));
      await exited;
      const { step } = loadCheckpoint(file, { model });
      for (const parameter of model.parameters()) assert.ok(parameter.eq(step).all().item());
    }
  };
  await Promise.all([1, 2].map(killRepeatedly));
});

test('a file of format version 1 still opens', () => {
  // Saved after one trainOneStep from weights [1, 2] and bias 3. This file must never be made again.
  const run = makeRun();
  const values = loadCheckpoint(beside('../fixtures/checkpoint-v1.safetensors'), run);
  assert.deepEqual(values, { epoch: 3, best: Infinity, notes: { $tag: 'first' } });
  assertNear(run.model.weight, [0.9, 1.9]);
  assertNear(run.optimizer.stateDict().state[1].expAvg, [0.2]);
  assert.deepEqual([run.optimizer.lr, run.scheduler.lastEpoch, run.loader.position], [0.05, 1, 1]);
  assert.deepEqual(
    valuesOf(ml.getRngState()),
    valuesOf(ml.load(beside('../fixtures/checkpoint-v1.safetensors')).randomState),
  );
  trainOneStep(run);
  assertNear(run.model.weight, [0.85, 1.85]);
});

test('a tied weight is stored once, loads in strict mode and stays tied', () => {
  const [saved, model] = [new Tied(), new Tied()];
  saveCheckpoint(path, { model: saved });
  assert.deepEqual(Object.keys(ml.load(path)).sort(), ['model.emb.weight', 'randomState']);
  loadCheckpoint(path, { model });
  assert.equal(snapshot(model), snapshot(saved));

  ml.save(path, { 'emb.weight': ml.ones([3, 2]) });
  model.loadStateDict(ml.load(path));
  assert.equal(model.head.weight, model.emb.weight);
  assert.equal(model.head.weight.sum().item(), 6);
});

test('plain values come back exactly', () => {
  const key = fc.oneof(fc.string(), fc.constantFrom('$tensor', '$$number', '$', '__proto__', '__metadata__', 'a.b'));
  const leaf = fc.oneof(
    fc.double(),
    fc.constantFrom(NaN, -Infinity, -0, null),
    fc.bigInt(),
    fc.string({ unit: 'binary' }),
  );
  const object = (value) => fc.array(fc.tuple(key, value), { maxLength: 4 }).map(Object.fromEntries);
  const { tree } = fc.letrec((tie) => ({
    tree: fc.oneof({ maxDepth: 3 }, leaf, fc.array(tie('tree'), { maxLength: 3 }), object(tie('tree'))),
  }));
  const property = fc.property(object(tree), (values) => {
    saveCheckpoint(path, values);
    assert.deepEqual(loadCheckpoint(path, {}), values);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('tensors whose paths read alike stay apart', () => {
  const [a, b, c, d] = [1, 2, 3, 4].map((n) => ml.tensor([n]));
  saveCheckpoint(path, { 'x.y': a, x: { y: b }, randomState: c, __metadata__: d, absent: undefined });
  const values = loadCheckpoint(path, { absent: undefined });
  assert.deepEqual(
    [values['x.y'], values.x.y, values.randomState, values.__metadata__].flatMap(valuesOf),
    [1, 2, 3, 4],
  );
});

test('the random state is restored unless asked not to be', () => {
  saveCheckpoint(path, {});
  const next = ml.rand([]).item();
  loadCheckpoint(path, {}, { randomState: false });
  assert.notEqual(ml.rand([]).item(), next);
  loadCheckpoint(path, {});
  assert.equal(ml.rand([]).item(), next);
});

/** A user's own part, which cannot check a state ahead of loading it. */
function counter(start, limit = Infinity) {
  const count = ml.tensor([start]);
  const loadStateDict = (state) => {
    count.copy_(state.count);
    if (count.item() > limit) throw new Error('too many');
  };
  return { stateDict: () => ({ count }), loadStateDict };
}

test('one part that does not fit leaves every part, and the random state, as it was', () => {
  const saved = { ...makeRun(), counter: counter(5) };
  trainOneStep(saved);
  saveCheckpoint(path, saved);
  class Picky extends Linear {
    loadStateDict(state) {
      if (!this.refused) throw (this.refused = new Error('not today'));
      super.loadStateDict(state);
    }
  }
  const wide = makeRun(2);
  const cases = [
    [{ model: wide.model, optimizer: wide.optimizer }, /model: .*wrong shapes.*optimizer: .*expAvg/s],
    [{ loader: wide.loader }, /loader: .*datasetLength/],
    [{ counter: counter(0, 4) }, /counter: too many/],
    [{ model: new Picky(2, 1) }, /model: not today/],
    [{ ema: new Linear(2, 1) }, /ema: the file has no such stateful part. It has: model, optimizer/],
    [{ epoch: 0 }, /epoch: the file has no such value/],
  ];
  for (const [misfit, message] of cases) {
    const parts = { ...makeRun(), counter: counter(0), ...misfit };
    const everything = () => [...Object.values(parts).filter(Boolean), { stateDict: ml.getRngState }].map(snapshot);
    const before = everything();
    assert.throws(() => loadCheckpoint(path, parts), message);
    assert.deepEqual(everything(), before);
  }
  const parts = { ...makeRun(), counter: counter(0) };
  loadCheckpoint(path, parts);
  assert.deepEqual(Object.values(parts).map(snapshot), Object.values(saved).map(snapshot));
});

test('a refused load does not make a loader resume an epoch that was left', () => {
  const run = makeRun();
  trainOneStep(run);
  saveCheckpoint(path, run);
  assert.throws(() => loadCheckpoint(path, { ...run, epoch: 0 }), /no such value/);
  assert.equal([...run.loader].length, 3);
});

test('a refused save leaves the previous file', () => {
  saveCheckpoint(path, { epoch: 1 });
  const loop = {};
  loop.self = loop;
  assert.throws(() => saveCheckpoint(path, { log: { at: new Date() } }), /log.at must be a JSON value or a tensor/);
  assert.throws(() => saveCheckpoint(path, { loop }), /loop.self contains itself/);
  assert.throws(() => saveCheckpoint(path, { models: [new ml.ReLU()] }), /a name of its own/);
  assert.throws(() => saveCheckpoint(path, new ml.ReLU()), /needs parts by name/);
  assert.deepEqual(loadCheckpoint(path, {}), { epoch: 1 });
});

test('files that are newer, damaged or not checkpoints are refused by name', () => {
  saveCheckpoint(path, { model: new Linear(2, 1) });
  const [tensors, metadata, bytes] = [ml.load(path), ml.loadMetadata(path), readFileSync(path)];
  const other = join(folder, 'other.safetensors');
  const rewrite = (changes) => () => ml.save(other, tensors, { ...metadata, ...changes });
  const cases = [
    [rewrite({ 'weft.checkpoint.version': '2' }), /other.safetensors has format version 2.*up to 1.*Upgrade/],
    [rewrite({ 'weft.checkpoint.version': 'one' }), /damaged: its version/],
    [rewrite({ 'weft.checkpoint.contents': '{"parts"' }), /other.safetensors is damaged/],
    [rewrite({ 'weft.checkpoint.contents': '{}' }), /damaged: its list of contents/],
    [() => ml.save(other, { randomState: tensors.randomState }, metadata), /the tensor 'model.weight' is missing/],
    [() => ml.save(other, tensors), /not a checkpoint.*loadStateDict/],
    [() => writeFileSync(other, bytes.subarray(0, -3)), /other.safetensors/],
    [() => rmSync(other), /other.safetensors/],
  ];
  for (const [prepare, message] of cases) {
    prepare();
    assert.throws(() => loadCheckpoint(other, {}), message);
  }
});
