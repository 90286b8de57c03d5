// Faults that other tensor libraries have shipped, each with PyTorch's result.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { Worker } from 'node:worker_threads';
import * as weft from '@weft-ml/framework';
import { assertClose, assertRefuses, offered, ON_GPU } from '../helpers/compare.mjs';
import { runWithWeft } from '../helpers/processes.mjs';

const { tensor, ones } = weft;
const variable = (data, shape) => tensor(data, { shape, requiresGrad: true });

test('broadcast batches are paired rightly', () => {
  const product = tensor([1, 2], { shape: [2, 1, 1, 1] }).matmul(tensor([1, 10, 100], { shape: [3, 1, 1] }));
  assert.deepEqual(product.shape, [2, 3, 1, 1]);
  assertClose(product, [1, 10, 100, 2, 20, 200]);
});

test("a shared operand's gradient is summed over the batch", () => {
  const b = variable([[1], [2]]);
  tensor([0, 1, 2, 3], { shape: [2, 1, 2] })
    .matmul(b)
    .sum()
    .backward();
  assertClose(b.grad, [2, 4]);
});

test('reshaping a stride-0 view keeps its gradient', () => {
  const x = variable([[1, 2]]);
  x.expand(3, 2).reshape(6).mul(weft.arange(6)).sum().backward();
  assertClose(x.grad, [6, 9]);
});

test('a strided, padded convolution has the right gradients', () => {
  const [x, w] = [
    [1, 1, 4, 5],
    [1, 1, 3, 3],
  ].map((shape) => ones(shape, { requiresGrad: true }));
  weft.conv2d(x, w, undefined, { stride: 2, padding: 1 }).sum().backward();
  assertClose(
    x.grad,
    [1, 2, 1, 1].flatMap((times) => [1, 2, 1, 2, 1].map((value) => value * times)),
  );
  assertClose(w.grad, [2, 3, 2, 4, 6, 4, 4, 6, 4]);
});

test('a fully masked attention row gives zeros', () => {
  const [q, k, v] = [
    [1, 1],
    [1, 1],
    [2, 6],
  ].map((data) => variable(data, [1, 1, 2, 1]));
  const out = weft.scaledDotProductAttention(q, k, v, {
    attnMask: tensor([
      [true, true],
      [false, false],
    ]),
  });
  out.sum().backward();
  assertClose(out, [4, 0]);
  assertClose(q.grad, [0, 0]);
  assertClose(v.grad, [0.5, 0.5]);
});

test('float32 sums do not stall at 2^24', () => {
  const count = 20_000_000;
  const x = ones([count]);
  assert.equal(x.sum().item(), count);
  assert.equal(x.mean().item(), 1);
  assert.equal(x.cumsum(0).get([count - 1]), count);
  assertClose(x.unsqueeze(1).expand(count, 2).sum(0), [count, count], 'column sums', 0);
});

test('sums by index do not stall either', () => {
  for (const [dtype, count] of [
    ['bfloat16', 4096],
    ['float16', 4096],
    ['float32', 20_000_000],
  ]) {
    const table = ones([1, 1], { dtype, requiresGrad: true });
    const [ids, terms] = [tensor([0], { dtype: 'int64' }).expand(count), ones([1], { dtype }).expand(count)];
    weft.embedding(ids, table).backward({ gradient: terms.unsqueeze(1) });
    assert.equal(table.grad.item(), count);
    assert.equal(weft.zeros([1], { dtype }).indexAdd(0, ids, terms).item(), count);
  }
});

test('ties share the gradient', () => {
  const [x, a, b] = [
    [1, 3, 3],
    [2, 5],
    [2, 1],
  ].map((data) => variable(data));
  x.max().backward();
  a.maximum(b).sum().backward();
  assertClose(x.grad, [0, 0.5, 0.5]);
  assertClose(a.grad, [0.5, 1]);
  assertClose(b.grad, [0.5, 0]);
});

const LOGITS = [
  [1, 2, 3],
  [4, 5, 9],
];

test('ignored labels are not counted', () => {
  const logits = variable(LOGITS);
  const loss = weft.crossEntropyLoss(logits, [0, -100]);
  loss.backward();
  assertClose(loss, [2.407606]);
  assertClose(logits.grad.select(0, 1), [0, 0, 0], 'gradient', 0);
});

test('a label out of range is an error that names it and the class count', () => {
  for (const op of ['crossEntropyLoss', 'nllLoss']) {
    for (const dtype of offered(['float32', 'float64', 'bfloat16'])) {
      for (const [labels, named] of [
        // A GPU that finds it in a gather knows the count only as a dim's size.
        [[3, 0], ON_GPU ? /\b3\b.*got 3/ : /3 classes.*3|3.*3 classes/],
        [[0, -1], ON_GPU ? /\b3\b.*got -1/ : /3 classes.*-1|-1.*3 classes/],
      ]) {
        assertRefuses(op, () => weft[op](tensor(LOGITS, { dtype }), labels).item(), named);
      }
    }
  }
});

test("a typed array's byteOffset is respected", () => {
  const floats = Float32Array.of(9, 8, 1.5, -2);
  assertClose(tensor(new Float32Array(floats.buffer, 8)), [1.5, -2]);
  assertClose(weft.Tensor.fromFloat32(floats.subarray(2), [2]), [1.5, -2]);
  assertClose(tensor(Buffer.from([9, 8, 7, 6]).subarray(1, 3)), [8, 7]);
});

test('tanh and its GELU do not overflow', () => {
  assertClose(tensor([-100, 44, 100]).tanh(), [-1, 1, 1]);
  const x = variable([-100, -15, 15, 100]);
  const y = weft.gelu(x, { approximate: 'tanh' });
  y.sum().backward();
  assertClose(y, [0, 0, 15, 100]);
  assertClose(x.grad, [0, 0, 1, 1]);
});

test('very large launches reach every element', () => {
  const only = (t) => [t.min().item(), t.max().item()];
  assert.deepEqual(
    weft.scope(() => only(ones([16_776_961]).add(1))),
    [2, 2],
  );
  assert.deepEqual(
    weft.scope(() => only(ones([70_000, 1, 2]).matmul(ones([70_000, 2, 1])))),
    [2, 2],
  );
  try {
    assert.deepEqual(
      weft.scope(() => only(ones([2 ** 25 + 1]).mul(3))),
      [3, 3],
    );
  } catch (error) {
    assert.match(
      error.message,
      /^ones: a tensor on the WebGPU adapter .* at most 134217728 bytes, got one of 134217732/,
    );
  }
});

test('repeated indices add up', () => {
  const weight = ones([3, 1], { requiresGrad: true });
  weft.embedding([2, 0, 2, 2], weight).backward({ gradient: tensor([[0.5], [1], [0.25], [-2]]) });
  assertClose(weight.grad, [1, 0, -1.25]);
});

test('the log of a saturated probability stays finite', () => {
  assertClose(weft.bceWithLogitsLoss(tensor([60, -60]), tensor([0, 1])), [60]);
  assertClose(weft.logSoftmax(tensor([0, 200])), [-200, 0]);
});

test('a fused kernel records its backward', () => {
  const x = variable([1, 2, 4]);
  weft.layerNorm(x).select(0, 0).backward();
  assertClose(x.grad, [0.2290823, -0.3436199, 0.1145376]);
});

test('an empty typed array makes an empty tensor', () => {
  const empty = tensor(new Float32Array(0));
  assert.deepEqual([empty.shape, empty.sum().item()], [[0], 0]);
});

test('a graph 100,000 deep can be walked, and dropped with or without a walk', { skip: ON_GPU }, () => {
  const x = variable(1);
  for (const walked of [true, false]) {
    weft.scope(() => {
      let y = x;
      for (let i = 0; i < 100_000; i++) y = y.mul(1);
      if (walked) y.backward({ retainGraph: true });
    });
  }
  assert.equal(x.grad.item(), 1);
});

test('unrelated losses have their own tapes', () => {
  const [a, b] = [variable(2), variable(3)];
  const [first, second] = [a.mul(a), b.mul(b)];
  first.backward();
  assert.deepEqual([a.grad.item(), b.grad], [4, null]);
  second.backward();
  assert.deepEqual([a.grad.item(), b.grad.item()], [4, 6]);
});

test('threads that a product starts do not go on flushing tiny values to 0', () => {
  // The first op of a process that is shared out starts the pool, and a new thread inherits the float mode.
  const { stdout, stderr } = runWithWeft(
    `weft.setNumThreads(4);
    weft.ones([512, 512]).matmul(weft.ones([512, 512]));
    const tiny = weft.tensor(new Float32Array(1 << 22).fill(1e-40));
    const logs = weft.stack(Array.from({ length: 4 }, () => tiny.log()));
    console.log(logs.min().item().toFixed(4), logs.max().item().toFixed(4));`,
    { WEFT_DEVICE: 'cpu' },
  );
  assert.equal(stdout.trim(), '-92.1034 -92.1034', stderr);
});

test('two workers training at once each get their own gradients', async () => {
  const source = `
    const { parentPort, workerData: { entry, target, gate } } = require('node:worker_threads');
    const { grad, noGrad, zeros } = require(entry);
    const w = zeros([100000], { requiresGrad: true });
    if (Atomics.add(gate, 0, 1) === 0) Atomics.wait(gate, 0, 1, 10000);
    Atomics.notify(gate, 0);
    const slopes = [];
    for (let step = 0; step < 200; step++) {
      const [slope] = grad(w.sub(target).square().sum(), [w]);
      noGrad(() => w.sub_(slope.mul(0.01)));
      slopes.push(slope.mean().item());
    }
    parentPort.postMessage(slopes);`;
  const entry = createRequire(import.meta.url).resolve('@weft-ml/framework');
  const gate = new Int32Array(new SharedArrayBuffer(4));
  const train = async (target) => {
    const [slopes] = await once(new Worker(source, { eval: true, workerData: { entry, target, gate } }), 'message');
    assertClose(
      tensor(slopes),
      slopes.map((_, step) => -2 * target * 0.98 ** step),
    );
  };
  await Promise.all([3, -5].map(train));
});
