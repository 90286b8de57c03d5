import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import * as old from '@weft-ml/framework/compat';
import { assertClose, assertRefuses, valuesOf } from '../helpers/compare.mjs';

const { Adam, KvCache, native, Parameter, Tensor } = old;
const from = (values, shape = [values.length]) => Tensor.fromFloat32(Float32Array.from(values), shape);

test('a GPT trainer and sampler in the other style type-checks, learns its text, and recites it', () => {
  const program = '__test__/programs/compat-gpt.ts';
  execFileSync(
    'npx',
    ['tsc', '--noEmit', '--strict', '--skipLibCheck', '--module', 'node16', '--target', 'es2022', program],
    { stdio: 'inherit' },
  );
  const { losses, plain, cached } = JSON.parse(execFileSync(process.execPath, ['--import', 'tsx', program]));
  assert.ok(losses[0] > 2.5 && losses.at(-1) < 0.3, `${losses[0]} to ${losses.at(-1)}`);
  assert.deepEqual([plain, cached], Array(2).fill('the quick brown fox jump'));
});

test('the main entry is left alone', () => {
  const result = from([1, 2]).add(1);
  assert.ok(result instanceof Tensor && result instanceof weft.Tensor);
  assert.deepEqual(result.data.storage, Float32Array.of(2, 3));
  assert.ok(!('data' in weft.ones([1]).add(result)) && !('_id' in weft.ones([1])));
  assertClose(weft.dropout(weft.ones([3]), 1, true), [0, 0, 0]);
  assertClose(weft.gelu(weft.tensor([1])), [0.8413447]);
});

test('functions and layers have the other meanings', () => {
  assertClose(old.dropout(from([1, 2]), 1, true), [1, 2]);
  assertClose(old.dropout(from([1, 2]), 1), [0, 0]);
  assertClose(old.gelu(from([1])), [0.841192]);
  assertClose(old.biasGelu(from([3]), from([-2])), [0.841192]);
  assertClose(old.logsoftmax(from([0, 0]), 0), [-Math.LN2, -Math.LN2]);
  assertClose(old.residualLayerNorm(from([1, 0]), from([0, 5]), from([2, 2]), from([1, 1]), 0), [-1, 3]);
  assertClose(
    old.crossEntropyLoss(Tensor.zeros([4, 2]), [
      [0, 1],
      [1, 1],
    ]),
    [Math.LN2],
  );
  const [zeros, values] = [Tensor.zeros([1, 2, 1]), from([2, 6], [1, 2, 1])];
  assertClose(old.flashAttention(zeros, zeros, values, 1), [2, 4]);
  assertClose(old.flashAttention(zeros, zeros, values, 1, false), [4, 4]);

  const linear = new old.Linear(2, 3);
  linear.weight.update(from([1, 2, 3, 4, 5, 6], [2, 3]));
  linear.bias.update(from([0, 0, 1]));
  assertClose(linear.forward(from([1, 10], [1, 2])), [41, 52, 64]);
  const largest = new old.Embedding(500, 16).weight.value.abs().max().item();
  assert.ok(largest > 0.24 && largest <= 0.25);
  assert.deepEqual(new old.Conv2d(2, 3, 3, 2, 1).forward(Tensor.ones([1, 2, 8, 8])).shape, [1, 3, 4, 4]);
  assert.deepEqual(new old.Conv1d(2, 3, 3).forward(Tensor.ones([1, 2, 8])).shape, [1, 3, 6]);
  assert.deepEqual([new old.Conv1d(1, 1, 5).kernelSize, new old.Conv2d(1, 1, 3).kernelSize], [5, 3]);
});

test('a module lists a shared parameter once, under its field', () => {
  const model = new old.Module();
  model.list = [new old.Linear(1, 1)];
  [model.first, model.tied] = [model.list[0], new Parameter(from([1]))];
  model.first.bias = model.tied;
  assert.deepEqual(
    model.namedParameters().map(([name]) => name),
    ['tied', 'first.weight'],
  );
  model.eval();
  assert.equal(model.first.training, false);
});

test("a child's own methods are called, and it may refer to its parent", () => {
  const [hidden, calls] = [new Parameter(from([1])), []];
  class Child extends old.Module {
    layer = new old.Linear(1, 1);
    parameters = () => [hidden, ...super.parameters()];
    namedParameters = () => [['hidden', hidden], ...super.namedParameters()];
    eval = () => calls.push('eval');
    train = () => calls.push('train');
  }
  const [model, middle, child] = [new old.Module(), new old.Module(), new Child()];
  [model.middle, middle.list, middle.same, middle.parent, child.root] = [middle, [child], child, model, model];
  const found = [hidden, child.layer.weight, child.layer.bias];
  assert.deepEqual(
    model.parameters().map((parameter) => found.indexOf(parameter)),
    [0, 1, 2],
  );
  assert.deepEqual(
    model.namedParameters().map(([name]) => name),
    ['middle.same.hidden', 'middle.same.layer.weight', 'middle.same.layer.bias'],
  );
  model.eval();
  assert.deepEqual([middle.training, child.training, model.modules().length], [false, true, 4]);
  model.train();
  assert.deepEqual(calls, ['eval', 'train']);
});

test('reductions keep their dim, and a full one has shape [1]', () => {
  const x = from([1, 2, 3, 6], [2, 2]);
  const results = [x.sum(1), x.mean(0), x.max(-1), x.sum(), x.mean(), x.max(), x.sum().sum(0), old.mseLoss(x, x)];
  assert.deepEqual(
    results.map((result) => result.toArray()),
    [[[3], [9]], [[2, 4]], [[2], [6]], [12], [3], [6], [12], [0]],
  );
  assertClose(x.sub(x.mean(1)), [-0.5, 0.5, -1.5, 1.5]);
  assert.deepEqual(old.crossEntropyLoss(x, [[0], [1]]).shape, [1]);
  assert.deepEqual([x.sum(1, false).shape, x.sum(1, true).shape, x.sum([0, 1]).shape], [[2], [2, 1], []]);
});

test('comparisons give floats, which serve as masks', () => {
  const x = from([1, 2, 3]);
  assert.deepEqual(
    ['lt', 'eq', 'gt', 'le', 'ne', 'ge', 'isClose'].map((name) => x[name](2).toArray().join('')),
    ['100', '010', '001', '110', '101', '011', '010'],
  );
  assertClose(x.gt(1).add(x.gt(2)), [0, 1, 2]);
  assertClose(x.gt(1).sub(x.gt(2)).neg().mean(), [-1 / 3]);
  for (const mask of [x.gt(1), x.gt(1).mul(5), x.gt(1).logicalAnd(x.lt(9)), from([0, 1, 1])]) {
    for (const values of [x, weft.tensor([1, 2, 3])]) {
      assertClose(values.maskedFill(mask, 9), [1, 9, 9]);
      assertClose(values.where(mask, 9), [9, 2, 3]);
      assertClose(weft.where(mask, values, 9), [9, 2, 3]);
      assertClose(values.maskedSelect(mask), [2, 3]);
    }
  }
  assertRefuses('maskedFill', () => x.maskedFill(weft.ones([3]), 9), /bool/);
});

test('attention reads a comparison as bools, and adds other floats to its scores', () => {
  const [x, layer, places] = [weft.randn([1, 3, 4]), new weft.MultiHeadAttention(4, 2), from([0, 1, 2])];
  const earlier = places.unsqueeze(1).ge(places);
  for (const attend of [
    (attnMask) => weft.scaledDotProductAttention(x, x, x, { attnMask }),
    (attnMask) => layer.forward(x, { attnMask }),
    (mask) => layer.forward(x, { keyPaddingMask: mask.select(0, 0) }),
  ]) {
    const plain = (mask, dtype) => valuesOf(attend(weft.tensor(mask.toArray(), { dtype })));
    for (const mask of [earlier, earlier.transpose(0, 1).mul(places.ne(1))])
      assertClose(attend(mask), plain(mask, 'bool'));
    for (const scores of [earlier.mul(1), earlier.clone().add_(0)])
      assertClose(attend(scores), plain(scores, 'float32'));
  }
});

test("the main entry's functions keep their meaning on these tensors", () => {
  const x = new Parameter(from([3])).value;
  const slope = weft.jacobian((v) => v.pow(3), x, { createGraph: true });
  assertClose(weft.grad(slope.sum(), [x])[0], [18]);

  const inputs = from([-1, 1, -2, 2], [4, 1]);
  const [plain, own] = [weft.tensor([0, 1, 0, 1]), inputs.gt(0).squeeze(1)].map((labels) => {
    weft.manualSeed(0);
    return weft.train(new weft.Linear(1, 2), inputs, labels, { epochs: 3, progress: false });
  });
  assert.deepEqual(own, plain);
});

test('they keep their meaning into and out of a compiled function', () => {
  const step = weft.compile((x, mask) => x.maskedFill(mask, 0).sum(1));
  const attend = weft.compile((x, attnMask) => weft.scaledDotProductAttention(x, x, x, { attnMask }));
  const [x, plain] = [from([1, 2, 3, 4], [2, 2]), weft.tensor([1, 2, 3, 4]).reshape(2, 2)];
  for (let call = 0; call < 4; call++) {
    assert.deepEqual(step(x, x.gt(3)).sum(0).toArray(), [[6]]);
    assert.deepEqual(step(plain, plain.gt(3)).toArray(), [3, 3]);
    assertClose(attend(x, x.lt(2).add(x.gt(3)).gt(0)), [1, 2, 3, 4]);
  }
});

test('clone cuts the tape, and backward starts from ones at any shape', () => {
  const x = new Parameter(from([1, 2])).value;
  x.mul(x.clone()).backward();
  assertClose(x.grad, [1, 2]);
  native.zeroGrad([x._id]);
  x.mul(3).backward({ gradient: from([1, 10]) });
  assertClose(x.grad, [3, 30]);
  x.clone().fill_(0);
  assertClose(x, [1, 2]);
});

test('Adam follows its formula when t is written, a tensor is replaced, and a gradient is missing', () => {
  const parameters = [new Parameter(from([1])), new Parameter(from([-2]))];
  const optimizer = new Adam(parameters, { weightDecay: 10 });
  const expected = [1, -2].map((value) => ({ value, m: 0, v: 0 }));
  let t = 0;
  for (let step = 0; step < 8; step++) {
    if (step === 2) optimizer.t = t = 50;
    if (step === 4) parameters[0].update(from([(expected[0].value = 3)]));
    const used = step === 0 || step === 5 ? 1 : 2;
    optimizer.zeroGrad();
    for (const { value } of parameters.slice(0, used)) value.mul(value).sum().backward();
    const norm = 2 * Math.hypot(...expected.slice(0, used).map(({ value }) => value));
    assert.ok(Math.abs(optimizer.step(3) - norm) < 1e-4);
    t++;
    for (const one of expected.slice(0, used)) {
      const slope = 2 * one.value * Math.min(1, 3 / norm);
      [one.m, one.v] = [0.9 * one.m + 0.1 * slope, 0.95 * one.v + 0.05 * slope ** 2];
      one.value -= 6e-4 * (10 * one.value + one.m / (1 - 0.9 ** t) / Math.sqrt(one.v / (1 - 0.95 ** t)));
    }
    parameters.forEach(({ value }, i) => assertClose(value, [expected[i].value], `step ${step}`, 1e-6));
  }
  assert.equal(optimizer.t, t);
});

test('a scaler skips an overflow and halves its scale', () => {
  const x = from([3]);
  const [optimizer, scaler] = [new old.SGD([new Parameter(x)], 0.5), new old.GradScaler({ initScale: 8 })];
  scaler.scaleLoss(x.mul(Infinity).sum()).backward();
  assert.deepEqual([scaler.unscaleAndStep(optimizer).skipped, scaler.getScale(), x.item()], [true, 4, 3]);
  scaler.scaleLoss(x.mul(2).sum()).backward();
  assert.deepEqual([scaler.unscaleAndStep(optimizer), x.item()], [{ gradNorm: 2, skipped: false }, 2]);
});

test('native switches gradients, and finds them by id', () => {
  const x = new Parameter(from([3, 4])).value;
  assert.equal(native.getGrad(x._id), null);
  native.noGradStart();
  native.noGradStart();
  native.noGradEnd();
  assert.equal(x.mul(2).requiresGrad, false);
  native.noGradEnd();
  x.mul(x).sum().backward();
  native.gcTensors([native.getGrad(x._id)]);
  assert.equal(native.gradNorm([x._id]), 10);
  native.clipGradNorm([x._id], 5);
  assertClose(x.grad, [3, 4]);
});

test('a cache decodes as attention does, and refuses what it cannot take', () => {
  const [q, k, v] = [0, 1, 2].map(() => Tensor.randn([1, 2, 3, 4]));
  const token = (x, at) => x.narrow(2, at, 1);
  for (const quantized of [false, true]) {
    const cache = new KvCache(1, 2, 4, 3, quantized);
    for (const at of [0, 1]) cache.append(token(k, at), token(v, at));
    assertRefuses('KvCache.append', () => cache.append(k, v), /one token/);
    assertRefuses('KvCache.decodeStep', () => cache.decodeStep(Tensor.ones([1, 2, 1, 5]), token(k, 2), token(v, 2), 1));
    const decoded = cache.decodeStep(token(q, 2), token(k, 2), token(v, 2), 0.5);
    assertClose(decoded, valuesOf(token(old.flashAttention(q, k, v, 0.5), 2)), 'decoded', quantized ? 0.03 : 1e-5);
    assert.deepEqual([cache.length(), cache.isQuantized()], [3, quantized]);
    assertRefuses('KvCache.append', () => cache.append(token(k, 0), token(v, 0)), /room for 3/);
    cache.reset();
    assert.equal(cache.length(), 0);
    cache.free();
    assertRefuses('KvCache.length', () => cache.length(), /freed/);
  }
});

test('parameters, and so modules, are deeply equal only if their values are', () => {
  assert.deepEqual(new Parameter(from([1, 2])), new Parameter(from([1, 2])));
  assert.notDeepEqual(new Parameter(from([1, 2])), new Parameter(from([1, 3])));
  assert.notDeepEqual(new old.Linear(2, 2), new old.Linear(2, 2));
});
