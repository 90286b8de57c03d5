// No argument is dropped: it has PyTorch's meaning, or the call is refused.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import * as models from '@weft-ml/framework/models';
import { assertClose, assertRefuses } from '../helpers/compare.mjs';

const { tensor, ones, zeros } = ml;
const same = (found, expected) => assert.deepEqual(found.toArray(), expected);

/** The names of what the types keep users from calling, and of the methods that the language calls. */
function hiddenNames() {
  const lib = new URL('../../lib/', import.meta.url);
  const files = readdirSync(lib, { recursive: true }).filter((file) => file.endsWith('.ts'));
  const source = files.map((file) => readFileSync(new URL(file, lib), 'utf8')).join('\n');
  const hidden =
    /(?:private|protected|abstract class|@internal[^]*?\*\/)\s+(?:(?:private|protected|static|override|abstract|async|readonly) )*\*?(\w+)/g;
  return new Set(['constructor', 'toJSON', ...Array.from(source.matchAll(hidden), (match) => match[1])]);
}

/** Each function, constructor and method that the entries lead to, with a way to call it. */
function callables() {
  const [found, hidden] = [new Map(), hiddenNames()];
  const visitMembers = (name, object, receiver) => {
    for (const [key, { value }] of Object.entries(Object.getOwnPropertyDescriptors(object))) {
      if (typeof value === 'function' && !hidden.has(key)) visit(`${name}.${key}`, value, receiver);
    }
  };
  const visit = (name, value, receiver) => {
    if (found.has(value)) return;
    if (typeof value === 'object') return visitMembers(name, value, value);
    if (typeof value !== 'function') return;
    if (!/^class\b/.test(value)) return found.set(value, [name, (values) => value.apply(receiver, values)]);
    if (!hidden.has(name)) found.set(value, [name, (values) => new value(...values)]);
    for (let type = value; type.prototype; type = Object.getPrototypeOf(type)) {
      visitMembers(type.name, type, value);
      visitMembers(type.name, type.prototype, Object.create(value.prototype));
    }
  };
  for (const [name, value] of Object.entries({ ...ml, ...models })) if (name !== 'default') visit(name, value);
  return found;
}

test('every export refuses more arguments than it has parameters', async () => {
  const surplus = Array.from({ length: 16 }, (_, i) => Symbol(`argument ${i}`));
  const [all, dropping] = [callables(), []];
  for (const [fn, [name, call]] of all) {
    const error = await (async () => void (await call(surplus)))().catch((thrown) => thrown);
    if (/: takes (no arguments|only \(.*\)), got .*argument 15/.test(error?.message)) continue;
    // A function with a rest parameter judges its own arguments. The next test tries those with valid ones.
    const isVariadic = /^[^{]*\.\.\.\w+\)/.test(fn) || /^class\b/.test(fn);
    if (!error || !isVariadic) dropping.push(`${name}: ${error?.message ?? 'no error'}`);
  }
  assert.deepEqual(dropping, []);
  assert.ok(all.size > 400, `found only ${all.size}`);
});

test('so do the functions that take any number', () => {
  const params = [ones([1], { requiresGrad: true })];
  const attempts = [
    () => ml.arange(0, 4, 1, {}, 1),
    () => ml.eye(2, 2, {}, 1),
    () => ml.Tensor.zeros([1], {}, 1),
    () => ones([1]).slice(0, 0),
    () => ones([2]).reshape([2], 1),
    () => ones([1, 2]).squeeze(0, { keepdim: true }),
    () => ml.einsum('i->', ones([1]), ones([1])),
    () => new ml.Conv2d(1, 1, 1, 1, 0, 1, 1, true, 'zeros', 1),
    () => new ml.MaxPool2d(2, 2, 0, 1, false, false, 1),
    () => new ml.Flatten(0, 1, 2),
    () => new ml.Adam(params, 0.1, 0.9, 0.9, 1e-8, 0, true, 1),
    () => new ml.Linear(1, 1).namedParameters('', true, true, 1),
    () => new ml.Adam([{ params, decoupledWeightDecay: true }]),
  ];
  for (const attempt of attempts) assertRefuses(undefined, attempt);
  const optimizer = new ml.SGD(params, 1);
  assertRefuses('LRScheduler.step', () => new ml.StepLR(optimizer, { stepSize: 1 }).step(1, 2));
  assertRefuses('ReduceLROnPlateau.step', () => new ml.ReduceLROnPlateau(optimizer).step(1, 2, 3));
});

test('a parameter can be named in the trailing object', () => {
  const x = ml.arange(6, { dtype: 'float32' }).reshape(2, 3);
  same(x.sum({ dim: 1, keepdim: true }), [[3], [12]]);
  same(x.max(0, { keepdim: true }), [[3, 4, 5]]);
  same(x.clamp({ min: 4 }).flatten({ startDim: 0 }), [4, 4, 4, 4, 4, 5]);
  same(x.var({ dim: 0, correction: 0 }), [2.25, 2.25, 2.25]);
  same(x.topk(1, { dim: 0, largest: false }).values, [[0, 1, 2]]);
  same(ml.softmax(zeros([2, 1]), { dim: 0 }), [[0.5], [0.5]]);
  same(ml.arange(1, 6, { step: 2 }), [1, 3, 5]);
  assert.deepEqual(ml.cat([x, x], { dim: 1 }).shape, [2, 6]);
  assert.deepEqual(x.reshape({ shape: [3, 2] }).shape, [3, 2]);
  assertRefuses('sum', () => x.sum(1, { dim: 0 }), /dim is given both/);
  assertRefuses('sum', () => x.sum({ dim: 0 }, true), /must come last/);
  assertRefuses('relu', () => x.relu({ inplace: true }), /unknown option 'inplace'/);
  assertRefuses('relu', () => ml.relu(x, true), /takes only \(input\), got also true/);
});

// The expected values are those of PyTorch.
test('the rarer options of ops have their meaning', () => {
  const [integers, counts] = [tensor([7, -7], { dtype: 'int64' }), tensor([200, 100], { dtype: 'uint8' })];
  same(zeros([2]).scatter(0, [0, 0, 1], tensor([5, 2, 3]), { reduce: 'add' }), [7, 3]);
  same(zeros([2]).indexAdd(0, [0, 1], ones([2]), { alpha: 3 }), [3, 3]);
  same(
    ones([1])
      .sub(tensor([2]), { alpha: 3 })
      .add_(1, { alpha: 2 }),
    [-3],
  );
  same(integers.div(2, { roundingMode: 'trunc' }), [3, -3]);
  same(integers.clone().div_(2, { roundingMode: 'floor' }), [3, -4]);
  assertClose(tensor([1.46, 1250]).round({ decimals: 1 }), [1.5, 1250]);
  same(tensor([1.46, 1250]).round({ decimals: -2 }), [0, 1200]);
  assert.deepEqual(
    ml
      .eye(2)
      .nonzero({ asTuple: true })
      .map((t) => t.toArray()),
    [
      [0, 1],
      [0, 1],
    ],
  );
  same(zeros([2]).bernoulli(1), [1, 1]);
  assert.deepEqual(ones([1, 2, 1, 1]).squeeze(0, 2).shape, [2, 1]);
  same(counts.sum({ dtype: 'uint8' }), 44);
  same(tensor([0.6, 1.6]).cumsum(0, { dtype: 'int32' }), [0, 1]);
  assert.equal(counts.softmax(0, { dtype: 'float32' }).dtype, 'float32');
  assertRefuses('scatter', () => zeros([1]).scatter(0, [0], 1, { reduce: 'multiply' }), /multiply/);
  assertRefuses('mean', () => ones([1]).mean({ dtype: 'int64' }));
});

test("so do those of a module's methods", () => {
  const model = new (class extends ml.Module {
    scale = new ml.Parameter([2]);
    inner = new ml.Linear(1, 1);
    forward(x) {
      return this.inner.forward(x).mul(this.scale);
    }
  })();
  assert.equal(model.parameters({ recurse: false }).length, 1);
  assert.deepEqual(
    model.namedParameters('net', false).map(([key]) => key),
    ['net.scale'],
  );
  model.forward(ones([1])).backward();
  model.zeroGrad({ setToNone: false });
  same(model.scale.grad, [0]);
  assert.equal(model.to(ml.defaultDevice(), 'float16').scale.dtype, 'float16');
});

test('a function can be the callback of a collection', () => {
  const tensors = [tensor(-1), tensor(2), tensor(3)];
  const items = (results) => results.map((result) => result.item());
  assert.deepEqual(items(tensors.map(ml.relu)), [0, 2, 3]);
  assert.deepEqual(items(Array.from(tensors, ml.relu)), [0, 2, 3]);
  assert.deepEqual(items([1, 2].map(tensor)), [1, 2]);
  assertClose(ml.stack(tensors.map(ml.leakyRelu)), [-0.01, 2, 3]);
  same([ml.eye(1), ones([1, 2])].reduce(ml.matmul), [[1, 1]]);
  new Set(tensors).forEach(ml.keep);
});

test("objects pass through a user's own layers and constructors", () => {
  class Unpack extends ml.ReLU {
    constructor(...settings) {
      super(...settings);
    }
    forward({ input }) {
      return super.forward(input);
    }
  }
  same(new ml.Sequential(new Unpack('mine')).forward({ input: tensor([-1]), other: 1 }), [0]);
});

test('a known option is suggested only for a near miss', () => {
  assertRefuses('sum', () => ones([1]).sum({ keepDims: true }), /Did you mean 'keepdim'/);
  assertRefuses('zeros', () => zeros([1], { dytpe: 'int32' }), /Did you mean 'dtype'/);
  assertRefuses('Linear', () => new ml.Linear(1, 1, { batchFirst: true }), /'batchFirst'\. It takes/);
  assertRefuses('sum', () => ones([1]).sum({ out: 1 }), /'out'\. It takes/);
});
