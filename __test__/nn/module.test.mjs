import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import * as ml from '@weft-ml/framework';
import { IN_FLOAT64 } from '../helpers/compare.mjs';
import { snapshot, Tied, valuesOf } from '../helpers/modules.mjs';

const { buffer, Linear, Module, ones, Parameter, ReLU, Sequential, tensor, zeros } = ml;
const one = () => new Parameter([1]);
const keys = (pairs) => pairs.map(([key]) => key);
const holding = (fields) => Object.assign(new Module(), fields);

test('state is found in fields, arrays, Maps, Sets, plain objects and registered private fields', () => {
  class Everything extends Module {
    direct = one();
    list = [one(), [null, new Linear(1, 1)]];
    map = new Map([['a', one()]]);
    set = new Set([one()]);
    object = { deep: { p: one() }, count: 3 };
    mean = buffer(zeros([1]));
    scratch = buffer(zeros([1]), { persistent: false });
    plain = zeros([1]);
    #hidden = this.register('hidden', one());
    forward() {
      return this.#hidden;
    }
  }
  const model = new Everything();
  const parameters = ['direct', 'list.0', 'list.1.1.weight', 'list.1.1.bias', 'map.a', 'set.0', 'object.deep.p'];
  assert.deepEqual(keys(model.namedParameters()), [...parameters, 'hidden']);
  assert.deepEqual(keys(model.namedBuffers()), ['mean', 'scratch']);
  assert.deepEqual(Object.keys(model.stateDict()), [...parameters, 'mean', 'hidden']);
  assert.equal(model.parameters().at(-1), model.forward());
  assert.throws(() => model.register('x', zeros([1])), /plain tensor/);
});

test('containers number their children, and changes are seen at once', () => {
  const model = new Sequential(new Linear(2, 2), new Sequential([new ReLU()]));
  model.at(-1).append(new Linear(2, 1, { bias: false }));
  assert.deepEqual(Object.keys(model.stateDict()), ['0.weight', '0.bias', '1.1.weight']);
  assert.deepEqual(keys(model.namedChildren()), ['0', '1']);
  assert.deepEqual(keys(model.namedModules()), ['', '0', '1', '1.0', '1.1']);
  assert.deepEqual(model.forward(zeros([3, 2])).shape, [3, 1]);
  assert.throws(() => model.at(2), /no index 2 among 2/);
  const list = new ml.ModuleList([...model]);
  assert.deepEqual(Object.keys(holding({ list }).stateDict()), ['list.0.weight', 'list.0.bias', 'list.1.1.weight']);
  assert.throws(() => list.forward(), /has no forward/);
  const lines = ['Sequential(', '  (0): Linear(2, 2)', '  (1): Sequential(', '    (0): ReLU()'];
  assert.equal(inspect(model), [...lines, '    (1): Linear(2, 1, bias: false)', '  )', ')'].join('\n'));
});

test('cycles end', () => {
  const parent = holding({ p: one(), loop: {} });
  parent.child = holding({ p: one(), parent });
  parent.loop.self = parent.loop;
  assert.deepEqual(Object.keys(parent.stateDict()), ['p', 'child.p']);
  assert.equal(parent.modules().length, 2);
  assert.equal(parent.eval().child.training, false);
  const order = [];
  parent.apply((module) => order.push(module === parent));
  assert.deepEqual(order, [false, true]);
  assert.match(String(parent), /shared/);
});

test('a tied weight is one parameter, stepped once, under both keys', () => {
  const p = one();
  const model = holding({ a: p, b: p });
  const optimizer = new ml.SGD([...model.parameters(), p], 0.1);
  model.a.mul(2).add(model.b.mul(3)).sum().backward();
  optimizer.step();
  assert.equal(model.parameters().length, 1);
  assert.equal(snapshot(model), '{"a":[0.5],"b":[0.5]}');
});

test('a tied weight loads from either key, and not from two that disagree', () => {
  const model = new Tied();
  model.loadStateDict({ 'head.weight': ones([3, 2]) });
  assert.equal(model.emb.weight.sum().item(), 6);
  model.loadStateDict({ 'emb.weight': ml.full([3, 2], NaN), 'head.weight': ml.full([3, 2], NaN) });
  assert.throws(() => model.loadStateDict({ 'emb.weight': ones([3, 2]), 'head.weight': zeros([3, 2]) }), /tied/);
  assert.throws(() => model.loadStateDict({}), /missing keys: emb.weight, head.weight/);
});

test('a load reports every problem together and changes nothing', () => {
  const model = new Sequential(new Linear(2, 3), new Linear(3, 1), new Linear(1, 1));
  const before = snapshot(model);
  const good = { '0.weight': ones([3, 2]), '2.weight': ones([1, 1]) };
  const state = { ...good, '1.weight': ones([3, 1]), '2.bias': [1], extra: ones([1]) };
  const message =
    /missing keys: 0.bias, 1.bias\n.*unexpected keys: extra\n.*needs \[1, 3\], got \[3, 1\]\n.*2.bias must/;
  assert.throws(() => model.loadStateDict(state), message);
  assert.throws(() => model.loadStateDict(state, { strict: false }), /wrong shapes/);
  const freed = ones([1]);
  freed.free();
  assert.throws(() => model.loadStateDict({ ...good, '2.bias': freed }, { strict: false }), /freed/);
  assert.equal(snapshot(model), before);
  assert.deepEqual(model.loadStateDict({ ...good, extra: ones([1]) }, { strict: false }), {
    missingKeys: ['0.bias', '1.weight', '1.bias', '2.bias'],
    unexpectedKeys: ['extra'],
  });
  assert.equal(model.at(0).weight.sum().item(), 6);
});

test("a load converts dtypes, takes the module's own state, and needs no batch counter", () => {
  const norm = new ml.BatchNorm1d(2);
  const { num_batches_tracked: counter, ...state } = norm.stateDict();
  norm.loadStateDict({ ...state, weight: tensor([2, 3], { dtype: 'float16' }) });
  assert.deepEqual([norm.weight.dtype, valuesOf(norm.weight), counter.item()], ['float32', [2, 3], 0]);
  assert.ok(norm.weight.requiresGrad && !state.weight.requiresGrad);
});

test('keys such as __proto__ stay data', () => {
  const model = new Module();
  const p = model.register('__proto__', one());
  assert.deepEqual(Object.keys(model.stateDict()), ['__proto__']);
  model.loadStateDict(Object.fromEntries([['__proto__', tensor([7])]]));
  assert.equal(p.item(), 7);
  assert.throws(() => holding({ constructor: one() }).loadStateDict({}), /missing keys: constructor/);
  assert.throws(() => holding({ 'a.b': one(), a: { b: one() } }).stateDict(), /two tensors have the key 'a.b'/);
});

test('hooks run in order on one instance, may replace values, and can be removed', () => {
  const [relu, other] = [new ReLU(), new ReLU()];
  const [model, x, seen] = [new Sequential(relu), tensor([-1, 2]), []];
  const handles = [
    relu.registerForwardHook(
      (module, [input], output) => void seen.push(module === relu, input.sum().item(), output.sum().item()),
    ),
    relu.registerForwardHook((_module, _inputs, output) => output.mul(10)),
    relu.registerForwardPreHook((_module, [input]) => [input.neg()]),
  ];
  assert.deepEqual(valuesOf(model.forward(x)), [10, 0]);
  assert.deepEqual(seen, [true, -1, 1]);
  assert.deepEqual(valuesOf(other.forward(x)), [0, 2]);
  handles[1].remove();
  assert.deepEqual(valuesOf(model.forward(x)), [1, 0]);
  for (const handle of handles) handle.remove();
  assert.equal(relu.forward, ReLU.prototype.forward);

  const arrow = holding({ forward: (n) => n + 1 });
  const once = arrow.registerForwardHook((_module, _inputs, output) => (once.remove(), output * 2));
  assert.deepEqual([arrow.forward(1), arrow.forward(1)], [4, 2]);
});

test("train and eval reach every module, through a subclass's override", () => {
  class FrozenBackbone extends Module {
    backbone = new Sequential(new ml.Dropout());
    train(mode) {
      super.train(mode);
      this.backbone.eval();
      return this;
    }
  }
  const model = new Sequential(new FrozenBackbone(), new ml.Dropout());
  assert.ok(
    model
      .eval()
      .modules()
      .every((module) => !module.training),
  );
  assert.deepEqual(
    model
      .train()
      .modules()
      .map((module) => module.training),
    [true, true, false, false, true],
  );
});

test('a frozen module gets no gradient and keeps none', () => {
  const model = new Sequential(new Linear(2, 2), new Linear(2, 1));
  const withGradients = () => {
    model
      .forward(ones([1, 2]))
      .sum()
      .backward();
    return model.parameters().map((p) => p.grad !== null);
  };
  withGradients();
  model.at(0).freeze();
  assert.deepEqual(withGradients(), [false, false, true, true]);
  model.unfreeze();
  assert.deepEqual(withGradients(), [true, true, true, true]);
  model.zeroGrad();
  assert.ok(model.parameters().every((p) => p.grad === null));
});

test('to converts floats in place and leaves integers', IN_FLOAT64, () => {
  const norm = new ml.BatchNorm1d(2);
  const { weight } = norm;
  norm
    .forward(ml.randn([3, 2]))
    .sum()
    .backward();
  assert.equal(norm.to('float64').to('cpu').to({ device: ml.defaultDevice() }), norm);
  assert.equal(norm.weight, weight);
  const tensors = [weight, weight.grad, norm.runningVar, norm.numBatchesTracked];
  assert.deepEqual(
    tensors.map((t) => t.dtype),
    ['float64', 'float64', 'float64', 'int64'],
  );
  assert.throws(() => norm.to('int32'), /dtype must be/);
  assert.throws(() => norm.to('tpu'), /tpu/);
  assert.throws(() => norm.to(), /Module.to/);
});

test('a Parameter is a leaf copy of its data', () => {
  const source = tensor([1, 2]).setRequiresGrad(true);
  const p = new Parameter(source.mul(2));
  assert.ok(p instanceof ml.Tensor && p.value === p && !(p.mul(2) instanceof Parameter));
  p.update(tensor([5, 6]));
  p.square().sum().backward();
  assert.deepEqual([valuesOf(p.grad), source.grad], [[10, 12], null]);
  assert.throws(() => p.update(tensor([1])), /needs shape \[2\], got \[1\]/);
  assert.equal(new Parameter([1], { requiresGrad: false }).requiresGrad, false);
});

test('optimizer state made inside a scope outlives it', () => {
  const model = new Linear(2, 1);
  const optimizer = new ml.Adam(model.parameters(), 0.1);
  const step = () => {
    optimizer.zeroGrad();
    model
      .forward(ones([1, 2]))
      .sum()
      .backward();
    optimizer.step();
  };
  ml.scope(step);
  ml.scope(step);
  assert.equal(optimizer.stateDict().state[0].step.item(), 2);
});
