// The tape and the functions over it. Expected values are worked out by hand.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { IN_FLOAT64 } from '../helpers/compare.mjs';

const leaf = (data) => ml.tensor(data, { requiresGrad: true });
const values = (...tensors) => tensors.flat().map((t) => t?.toArray() ?? null);

test('the loss (x·w + b − 10)² and its gradient', () => {
  const [x, w, b] = [2, 3, 1].map(leaf);
  const loss = x.mul(w).add(b).sub(10).pow(2);
  loss.backward();
  assert.deepEqual(values(loss, w.grad, x.grad, b.grad), [9, -12, -18, -6]);
});

test('gradients accumulate, each in memory of its own', () => {
  const [a, b, upstream] = [leaf([1, 2]), leaf([3, 4]), ml.tensor([1, 10])];
  a.add(b).backward({ gradient: upstream });
  a.mul(2).sum().backward();
  assert.deepEqual(values(a.grad, b.grad, upstream), [
    [3, 12],
    [1, 10],
    [1, 10],
  ]);
});

test('a second pass needs retainGraph, and a failed one changes no gradient', () => {
  const [x, y] = [leaf(3), leaf(1)];
  const square = x.mul(x).retainGrad();
  square.backward({ retainGraph: true });
  square.mul(2).backward();
  assert.throws(() => square.add(y).backward(), /^Error: backward: .*mul saved.*retainGraph/);
  assert.deepEqual(values(x.grad, square.grad, y.grad), [18, 3, null]);
  assert.throws(() => leaf([1, 2]).backward(), /needs a scalar/);
  assert.throws(() => ml.tensor(1).backward(), /requires a gradient/);
});

test('modes return, nest, restore on a throw, and refuse async functions', () => {
  const x = leaf(1);
  assert.deepEqual(
    ml.noGrad(() => [ml.enableGrad(() => x.exp()).requiresGrad, x.exp().requiresGrad]),
    [true, false],
  );
  for (const within of [ml.noGrad, ml.detectAnomaly, (fn) => ml.autocast('float16', fn)]) {
    assert.throws(() => within(() => assert.fail('mine')), /mine/);
    assert.throws(() => within(async () => assert.fail('must not run')), /synchronous/);
    assert.throws(() => within(() => Promise.resolve()), /synchronous/);
  }
  const after = x
    .neg()
    .sqrt()
    .reshape(1)
    .matmul(ml.ones([1]));
  assert.deepEqual([after.requiresGrad, after.dtype], [true, 'float32']);
});

test('grad gives any order, leaves .grad alone, and reports unused inputs', () => {
  const [x, unused] = [leaf(2), leaf(1)];
  let y = x.pow(5);
  for (const expected of [80, 160, 240, 240, 120]) {
    [y] = ml.grad(y, [x], { createGraph: true });
    assert.equal(y.item(), expected);
  }
  const middle = x.mul(3);
  assert.deepEqual(values(ml.grad(middle.square(), [middle, x, unused], { allowUnused: true })), [12, 36, null]);
  assert.throws(() => ml.grad(x.exp(), [unused]), /allowUnused/);
  assert.equal(x.grad, null);
});

test('a gradient that is a constant can be differentiated again', () => {
  const derivatives = (fn, count) => {
    const x = leaf(3);
    let y = fn(x);
    return Array.from({ length: count }, () => (y = ml.grad(y, [x], { createGraph: true })[0]).item());
  };
  const found = [
    derivatives((x) => x.pow(2), 3),
    derivatives((x) => x.pow(3), 4),
    derivatives((x) => x.square(), 3),
    derivatives((x) => x.abs(), 2),
    derivatives((x) => x.relu(), 2),
  ];
  assert.deepEqual(found.map(String), ['6,2,0', '27,18,6,0', '6,2,0', '1,0', '1,0']);
});

test('a fused op whose inputs are made from each other has the right higher gradients', IN_FLOAT64, () => {
  ml.manualSeed(0);
  const x = ml.randn([1, 2, 3, 4]);
  const second = (dtype) => {
    const attend = (q) => ml.scaledDotProductAttention(q, q, ml.layerNorm(q.sin())).square().sum();
    return ml.hvp(attend, x.to(dtype), ml.onesLike(x.to(dtype)))[1];
  };
  assert.ok(second('float32').isClose(second('float64'), 1e-3).all().item());
});

test('vjp, jvp, jacobian, hessian and hvp', () => {
  const [x, v] = [ml.tensor([1, 2]), ml.tensor([1, 10])];
  const f = (x) => ml.stack([x.prod(), x.slice(0).square()]);
  assert.deepEqual(ml.jacobian(f, x).toArray(), [
    [2, 1],
    [2, 0],
  ]);
  assert.deepEqual(values(ml.vjp(f, x, v)), [
    [2, 1],
    [22, 1],
  ]);
  assert.deepEqual(values(ml.noGrad(() => ml.jvp(f, x, v))), [
    [2, 1],
    [12, 2],
  ]);
  const g = (x) => x.pow(3).sum().add(x.prod());
  assert.deepEqual(ml.hessian(g, x).toArray(), [
    [6, 1],
    [1, 12],
  ]);
  assert.deepEqual(values(ml.hvp(g, x, v)), [11, [16, 121]]);
  assert.deepEqual(values(ml.jacobian((a) => a.sum(), [x, v])), [
    [1, 1],
    [0, 0],
  ]);
  assert.deepEqual(ml.hessian((x) => x.sum(), x).toArray(), [
    [0, 0],
    [0, 0],
  ]);
  const p = leaf(2);
  assert.equal(
    ml
      .grad(
        ml.jacobian((x) => x.pow(3), p, { createGraph: true }),
        p,
      )[0]
      .item(),
    12,
  );
  assert.throws(() => ml.hessian(f, x), /^Error: hessian: .*scalar/);
  assert.throws(() => ml.vjp(f, x, ml.ones([3])), /^Error: vjp: v must have shape \[2\], got \[3\]/);
});

test('customOp runs its own backward, and gradcheck judges it', IN_FLOAT64, () => {
  const power = (slip) =>
    ml.customOp({
      forward: (x, n) => x.pow(n),
      backward: (g, [x, n]) => g.mul(x.pow(n - 1)).mul(n + slip),
    });
  assert.equal(ml.hessian((x) => power(0)(x, 3), ml.tensor(2)).item(), 12);
  assert.equal(
    ml.gradcheck((x) => power(0)(x, 3), [leaf([1, 2])]),
    true,
  );
  assert.throws(() => ml.gradcheck((x) => power(1)(x, 3), [leaf([1, 2])]), /^Error: gradcheck: .*element 0/);
  assert.equal(
    ml.gradcheck((x) => power(1)(x, 3), leaf([1]), { raiseException: false }),
    false,
  );
});

test("a customOp's mistakes and exceptions reach the caller", () => {
  const through = (backward) =>
    ml
      .customOp({ forward: (x) => x.neg(), backward })(leaf([1, 2]))
      .sum()
      .backward();
  const mine = new RangeError('mine');
  assert.throws(
    () =>
      through(() => {
        throw mine;
      }),
    (error) => error === mine,
  );
  assert.throws(() => through(() => ml.ones([3])), /shape \[2\], got \[3\]/);
  assert.throws(() => through(() => undefined), /must return a tensor or null/);
  assert.ok(ml.isGradEnabled());
});

test('checkpoint gives the same gradients, with dropout and closed-over weights, in less memory', () => {
  const run = (call) => {
    ml.manualSeed(2);
    const w = ml.randn([256], { requiresGrad: true });
    const layer = (x, rate) => ml.dropout(x.mul(w).tanh(), rate).sin().cos();
    const before = ml.memoryStats().liveBytes;
    const loss = ml.scope(() => call((x) => call(layer, layer(x, 0.2), 0.5), ml.randn([1024, 256])).sum());
    const held = ml.memoryStats().liveBytes - before;
    const [first] = ml.grad(loss, w, { createGraph: true });
    first.square().sum().backward();
    return { held, results: values(first, w.grad, ml.rand([2])) };
  };
  const [plain, saving] = [run((fn, ...inputs) => fn(...inputs)), run(ml.checkpoint)];
  assert.deepEqual(saving.results, plain.results);
  assert.ok(saving.held < plain.held / 2, `${saving.held} against ${plain.held}`);
});

test('checkpoint refuses a second run that cannot match the first', () => {
  const [x, w] = [leaf([1, 2]), leaf([3, 4])];
  const loss = ml.checkpoint((x) => x.mul(w).exp(), x).sum();
  ml.noGrad(() => w.add_(1));
  assert.throws(() => loss.backward(), /modified in place/);
  let calls = 0;
  assert.throws(
    () =>
      ml
        .checkpoint((x) => (calls++ ? x.exp().exp() : x.exp()), x)
        .sum()
        .backward(),
    /same ops/,
  );
});

test('detectAnomaly names the op that first made a NaN', () => {
  assert.throws(() => ml.detectAnomaly(() => ml.tensor([-1]).abs().neg().log().exp()), /^Error: log: .*NaN/);
  const loss = leaf([0]).sqrt().mul(0).sum();
  assert.throws(() => ml.detectAnomaly(() => loss.backward()), /gradient of sqrt made a NaN/);
});

test('autocast lowers products, keeps losses wide, and gives float32 gradients', IN_FLOAT64, () => {
  const w = leaf([[1 + 2 ** -10, 2]]);
  const [y, loss, double] = ml.autocast('bfloat16', () => {
    const y = ml.linear(ml.tensor([[1, 1]]), w);
    return [y, ml.mseLoss(y, ml.zeros([1, 1])), w.to('float64').matmul(ml.ones([2], { dtype: 'float64' }))];
  });
  loss.backward();
  assert.deepEqual(
    [y, loss, w.grad, double].map((t) => t.dtype),
    ['bfloat16', 'float32', 'float32', 'float64'],
  );
  assert.deepEqual(values(y, w.grad), [[[3]], [[6, 6]]]);
});

test('hotSwapDevice keeps identity and gradient', () => {
  const x = leaf([1]);
  x.mul(2).sum().backward();
  const pending = x.mul(3).sum();
  assert.equal(x.hotSwapDevice('cpu'), x);
  pending.backward();
  assert.deepEqual([String(x.device), x.grad.toArray(), x.isLeaf], ['cpu', [5], true]);
});
