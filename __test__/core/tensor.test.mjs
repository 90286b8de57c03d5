// Making, reading, printing and seeding tensors.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { inspect } from 'node:util';
import * as ml from '@weft-ml/framework';

const facts = (t) => [t.dtype, t.shape, t.toArray()];

test('import and require give the same package', () => {
  const required = createRequire(import.meta.url)('@weft-ml/framework');
  for (const name of Object.keys(required)) assert.equal(ml[name], required[name], name);
});

test('data decides the dtype unless one is given', () => {
  assert.deepEqual(facts(ml.tensor(2)), ['float32', [], 2]);
  assert.deepEqual(facts(new ml.Tensor([[1], [2]])), ['float32', [2, 1], [[1], [2]]]);
  assert.deepEqual(facts(ml.tensor([true, false])), ['bool', [2], [true, false]]);
  assert.deepEqual(facts(ml.tensor([true, 2])), ['float32', [2], [1, 2]]);
  assert.deepEqual(facts(ml.tensor([[], []])), ['float32', [2, 0], [[], []]]);
  assert.deepEqual(facts(ml.tensor(Float64Array.of(0.1), { device: 'cpu' })), ['float64', [1], [0.1]]);
  assert.deepEqual(facts(ml.tensor([Int32Array.of(1), Int32Array.of(2)])), ['int32', [2, 1], [[1], [2]]]);
  assert.deepEqual(facts(ml.tensor(Int16Array.of(-3))), ['int32', [1], [-3]]);
  assert.deepEqual(facts(ml.tensor([1.9, -1.9], { dtype: ml.DType.INT32 })), ['int32', [2], [1, -1]]);
  assert.deepEqual(facts(ml.tensor([1 + 2 ** -9], { dtype: 'bfloat16' })), ['bfloat16', [1], [1]]);
  assert.deepEqual(facts(ml.Tensor.fromFloat32(Float32Array.of(1, 2), [1, 2])), ['float32', [1, 2], [[1, 2]]]);
});

test('a tensor is a copy of its data, and a typed array a copy of its tensor', () => {
  const data = Float32Array.of(1, 2);
  const x = ml.tensor(data);
  const y = ml.tensor(x, { shape: [2, 1] });
  data[0] = x.toTypedArray()[1] = 9;
  y.zero_();
  x.shape.push(3);
  assert.deepEqual(facts(x), ['float32', [2], [1, 2]]);
});

test('int64 is exact, or reading it throws', () => {
  const x = ml.tensor([2n ** 62n, -(2n ** 62n)]).add(1n);
  assert.deepEqual(x.toTypedArray(), BigInt64Array.of(2n ** 62n + 1n, 1n - 2n ** 62n));
  assert.throws(() => x.toArray(), /toTypedArray/);
  assert.throws(() => x.get([0]), /toTypedArray/);
});

test('the factories follow PyTorch', () => {
  assert.deepEqual(facts(ml.arange(3)), ['int64', [3], [0, 1, 2]]);
  assert.deepEqual(facts(ml.arange(5, 0, -2, { dtype: 'int32' })), ['int32', [3], [5, 3, 1]]);
  assert.deepEqual(facts(ml.arange(0, 1, 0.5)), ['float32', [2], [0, 0.5]]);
  assert.deepEqual(facts(ml.linspace(0, 1, 3)), ['float32', [3], [0, 0.5, 1]]);
  assert.deepEqual(ml.linspace(4, 9, 1).toArray(), [4]);
  assert.deepEqual(ml.eye(2, 3).toArray(), [
    [1, 0, 0],
    [0, 1, 0],
  ]);
  assert.deepEqual(facts(ml.full([1], 7)), ['float32', [1], [7]]);
  assert.deepEqual(facts(ml.onesLike(ml.arange(2))), ['int64', [2], [1, 1]]);
  assert.ok(ml.Tensor.zeros([1], { requiresGrad: true }).requiresGrad);
});

test('bad data and options say what is wrong', () => {
  assert.throws(
    () => ml.tensor([[1, 2], [3]]),
    /^Error: tensor: .*ragged: needs an array of 2 at \[1\], got an array of 1/,
  );
  assert.throws(() => ml.tensor([1, '2']), /^Error: tensor: needs numbers or booleans, got '2'/);
  assert.throws(() => ml.tensor([1, 2], { shape: [3] }), /^Error: tensor: shape \[3\] needs 3 values, got 2/);
  assert.throws(() => ml.tensor([300], { dtype: 'uint8' }), /uint8 can hold, got 300/);
  assert.throws(() => ml.tensor([1], { requires_grad: true }), /Did you mean 'requiresGrad'/);
  assert.throws(() => ml.zeros([1.5]), /^Error: zeros: shape must be a whole number/);
  assert.throws(() => ml.zeros(2, 3), /^Error: zeros: needs an options object/);
  assert.throws(() => ml.arange(0, 3, 0), /^Error: arange: /);
  assert.throws(() => ml.ones([1]).to('float8'), /^Error: to: dtype must be one of/);
  assert.throws(() => ml.ones([1]).to('tpu'), /^Error: to: .*'tpu'/);
  const cycle = [];
  cycle.push(cycle);
  assert.throws(() => ml.tensor(cycle), /at most 64 dims/);
  assert.throws(() => ml.ones([1]).add(cycle), /^Error: add: other must be a tensor or a number/);
});

test('a device that cannot be had is an error at import', () => {
  const env = { ...process.env, WEFT_DEVICE: 'tpu' };
  const { status, stderr } = spawnSync(process.execPath, ['-e', "require('@weft-ml/framework')"], {
    env,
    encoding: 'utf8',
  });
  assert.equal(status, 1);
  assert.match(stderr, /WEFT_DEVICE.*tpu/);
});

test('tensors print their values, and large ones only the ends', () => {
  const on = { device: 'cpu' };
  assert.equal(String(ml.tensor(1.5, on)), 'Tensor(1.5000)');
  assert.equal(
    inspect(
      ml.tensor(
        [
          [1, -20],
          [3, 4],
        ],
        { ...on, requiresGrad: true, name: 'w' },
      ),
    ),
    'Tensor([[  1, -20],\n        [  3,   4]], shape: [2, 2], requiresGrad: true, name: "w")',
  );
  assert.equal(
    String(ml.arange(2000, on)),
    'Tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape: [2000], dtype: int64)',
  );
  assert.equal(String(ml.tensor([NaN, 1e-6], on)), 'Tensor([      NaN, 1.0000e-6], shape: [2])');
  assert.equal(String(ml.zeros([0, 2], on)), 'Tensor([], shape: [0, 2])');
  assert.ok(String(ml.zeros([1]).expand(Array(30).fill(2))).length < 200_000);
});

test('a seed gives one stream, whatever the threads and the layout', () => {
  const threads = ml.getNumThreads();
  const draw = (count, x) => {
    ml.setNumThreads(count);
    ml.manualSeed(3);
    return [ml.randn([100_000]), ml.randperm(1000), ml.dropout(x, 0.5)].map((t) => t.toTypedArray());
  };
  assert.deepEqual(draw(1, ml.ones([300, 200])), draw(3, ml.ones([200, 300]).transpose()));
  ml.setNumThreads(threads);
  const state = ml.getRngState();
  const [first, second] = [ml.rand([3]).toArray(), ml.rand([3]).toArray()];
  ml.setRngState(state);
  assert.deepEqual(ml.rand([3]).toArray(), first);
  assert.notDeepEqual(first, second);
});

test('random draws have the right distributions', () => {
  ml.manualSeed(0);
  const n = 200_000;
  const near = (t, expected, tolerance = 0.01) =>
    [t.toArray()].flat().forEach((value, i) => assert.ok(Math.abs(value - [expected].flat()[i]) < tolerance, `${t}`));
  const shares = (classes, count) => ml.oneHot(classes.flatten(), count).sum(0).div(classes.size);
  const normal = ml.randn([n]);
  near(ml.stack([normal.mean(), normal.std(), normal.abs().lt(1).sum().div(n)]), [0, 1, 0.6827]);
  near(ml.uniform([n], 2, 4).mean(), 3);
  assert.ok(ml.rand([n], { dtype: 'bfloat16' }).max().item() < 1);
  near(shares(ml.randint(-1, 2, [n]).add(1), 3), [1 / 3, 1 / 3, 1 / 3]);
  near(ml.full([n], 0.2).bernoulli().mean(), 0.2);
  near(
    ml
      .dropout(ml.ones([n]), 0.25)
      .eq(0)
      .sum()
      .div(n),
    0.25,
  );
  const weights = ml.tensor([0, 1, 0, 3, 0]);
  near(shares(weights.multinomial(n, true), 5), [0, 0.25, 0, 0.75, 0]);
  near(shares(weights.expand(n, 5).multinomial(2).slice(null, 1), 5), [0, 0.75, 0, 0.25, 0]);
  assert.throws(() => weights.multinomial(3), /^Error: multinomial: /);
  assert.deepEqual(ml.randperm(50).sort().values.toArray(), ml.arange(50).toArray());
});

test("PyTorch's options on arithmetic work or throw, and a scalar compares as its value", () => {
  const x = ml.tensor([1, 2]);
  assert.deepEqual(x.add(x, { alpha: 2 }).sub_(1, { alpha: 0.5 }).toArray(), [2.5, 5.5]);
  assert.throws(() => x.div(2, { out: x }), /^Error: div: unknown option/);
  assert.ok(x.sum() < 4 && x.sum() > 2);
  assert.throws(() => x < 4, /one element/);
});
