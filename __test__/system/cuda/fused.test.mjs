// The fused kernels: their results, which on a GPU are often cuDNN's, their memory, and errors that arrive late.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { assertClose, valuesOf } from '../../helpers/compare.mjs';
import { assertNearFloat64, relativeError } from '../../helpers/precision.mjs';

weft.setDefaultDevice('cuda');
beforeEach(() => weft.manualSeed(0));

const random = (dtype, ...shapes) => shapes.map((shape) => weft.randn(shape).to(dtype));

test("a GPT block's bfloat16 gradients are as close to float64 as PyTorch's", () => {
  // The worst parameter's error under PyTorch's autocast on a CPU was 0.0058 to 0.0063 over 5 seeds.
  const bound = 0.008;
  const block = new weft.TransformerBlock(128, 2, { causal: true });
  const reference = new weft.TransformerBlock(128, 2, { causal: true }).to({ device: 'cpu', dtype: 'float64' });
  reference.loadStateDict(block.stateDict());
  const [x, dy] = random('float32', [2, 128, 128], [2, 128, 128]);
  weft.autocast('bfloat16', () => block.forward(x)).backward({ gradient: dy });
  const [exactX, exactDy] = [x, dy].map((tensor) => tensor.to({ device: 'cpu', dtype: 'float64' }));
  reference.forward(exactX).backward({ gradient: exactDy });
  const expected = reference.parameters();
  block.namedParameters().forEach(([name, parameter], i) => {
    const error = relativeError(parameter.grad, expected[i].grad);
    assert.ok(error < bound, `${name} is out by ${error}`);
  });
});

test("attention in each of cuDNN's forms", () => {
  const cases = [
    { dtype: 'bfloat16', keyHeads: 2, queries: 128, keys: 128, isCausal: true },
    { dtype: 'bfloat16', keyHeads: 1, queries: 100, keys: 100, isCausal: true },
    { dtype: 'float16', keyHeads: 2, queries: 64, keys: 197, isCausal: false },
    { dtype: 'float16', keyHeads: 2, queries: 70, keys: 256, isCausal: true },
  ];
  for (const { dtype, keyHeads, queries, keys, isCausal } of cases) {
    const inputs = random(dtype, [2, 2, queries, 32], [2, keyHeads, keys, 32], [2, keyHeads, keys, 32]);
    const op = (q, k, v) => weft.scaledDotProductAttention(q, k, v, { isCausal, enableGqa: true });
    assertNearFloat64(`${queries} queries on ${keys} keys`, op, inputs);
  }
});

test('attention on views: packed, misaligned and broadcast', () => {
  const attend = (q, k, v) => weft.scaledDotProductAttention(q, k, v);
  const packed = (qkv) => attend(...[0, 1, 2].map((part) => qkv.slice(null, null, part).transpose(1, 2)));
  assertNearFloat64('packed', packed, random('bfloat16', [2, 64, 3, 2, 16]));
  const misaligned = (...inputs) => attend(...inputs.map((x) => x.slice(null, null, null, [1, 17])));
  assertNearFloat64('misaligned', misaligned, random('bfloat16', [1, 2, 64, 20], [1, 2, 64, 20], [1, 2, 64, 20]));
  assertNearFloat64('broadcast', attend, random('bfloat16', [2, 2, 64, 16], [1, 2, 64, 16], [1, 2, 64, 16]));
});

test("attention's gradient is finite where all scores are far below 0 and the keys overhang a block", () => {
  const [q, k] = [4, -4].map((value) => weft.full([1, 1, 192, 64], value).to('bfloat16').setRequiresGrad(true));
  const [v] = random('bfloat16', [1, 1, 192, 64]);
  weft.scaledDotProductAttention(q, k, v).sum().backward();
  for (const { grad } of [q, k]) assert.ok(grad.toFloat32().every(Number.isFinite));
});

test('convolutions: strided, grouped, unevenly padded, misaligned and transposed', () => {
  for (const dtype of ['float32', 'bfloat16']) {
    const check = (name, op, ...shapes) => assertNearFloat64(name, op, random(dtype, ...shapes));
    const conv = (options) => (x, weight) => weft.conv2d(x, weight, undefined, options);
    check('stem', conv({ stride: 2, padding: 3 }), [2, 3, 20, 20], [16, 3, 7, 7]);
    check('pointwise', conv({ stride: 2 }), [2, 16, 8, 8], [32, 16, 1, 1]);
    check('depthwise', conv({ groups: 8, dilation: 2, padding: 2 }), [2, 8, 9, 9], [8, 1, 3, 3]);
    check('uneven', conv({ padding: 'same' }), [2, 8, 9, 9], [8, 8, 2, 4]);
    check('misaligned', (x, weight) => weft.conv2d(x.slice([1, 3]), weight), [3, 1, 7, 7], [8, 1, 3, 3]);
    const transposed = (x, weight) => weft.convTranspose2d(x, weight, undefined, { stride: 2, outputPadding: 1 });
    check('transposed', transposed, [2, 8, 5, 5], [8, 16, 3, 3]);
  }
});

/** How far `work` takes the peak of memory above what is live now. `floor` hides all earlier peaks. */
function growthOf(work) {
  const floor = weft.empty([weft.memoryStats().peakBytes + 1], { dtype: 'uint8' });
  const before = weft.memoryStats().peakBytes;
  work();
  const growth = weft.memoryStats().peakBytes - before;
  floor.free();
  return growth;
}

test('cross entropy under autocast makes no float32 copy of the logits', () => {
  const logits = random('bfloat16', [256, 4096])[0].setRequiresGrad(true);
  const labels = weft.randint(0, 4096, [256]);
  const growth = growthOf(() => weft.autocast('bfloat16', () => weft.crossEntropyLoss(logits, labels)).backward());
  assert.ok(growth < 4 * logits.size, `took ${growth} bytes`);
});

test('attention with a mask or dropout does not store its scores', () => {
  const length = 512;
  const x = random('float32', [1, 1, length, 8])[0].setRequiresGrad(true);
  const options = { attnMask: weft.rand([1, length]).gt(0.1), dropoutP: 0.1 };
  const growth = growthOf(() => weft.scaledDotProductAttention(x, x, x, options).sum().backward());
  assert.ok(growth < length * length, `took ${growth} bytes`);
});

test('a label out of range throws by the next read, and the device works afterwards', () => {
  const logits = weft.zeros([2, 3]);
  assert.throws(() => weft.crossEntropyLoss(logits, [0, 7]).item(), /for 3 classes, got 7/);
  assert.ok(Math.abs(weft.crossEntropyLoss(logits, [0, 2]).item() - Math.log(3)) < 1e-6);
});

/** Checks `op`'s result and gradients against the CPU's kernels, NaN and infinities included. */
function assertSameAsCpu(name, op, ...inputs) {
  const [expected, found] = ['cpu', 'cuda'].map((device) => {
    const leaves = inputs.map((input) => input.to(device).detach().setRequiresGrad(true));
    weft.manualSeed(1);
    const result = op(...leaves);
    return [result, ...weft.grad(result, leaves, { gradOutput: weft.randn(result.shape, { device }) })];
  });
  found.forEach((tensor, i) => assertClose(tensor, valuesOf(expected[i]), `${name}, tensor ${i}`, 1e-4));
}

test('NaN and infinities give what they do on the CPU', () => {
  const rows = weft.tensor([
    [1, -Infinity, 2, 0],
    [-Infinity, -Infinity, -Infinity, -Infinity],
    [Infinity, 1, 2, 3],
    [NaN, 1, NaN, -Infinity],
  ]);
  assertSameAsCpu('softmax', (x) => x.softmax(), rows);
  assertSameAsCpu('logSoftmax', (x) => x.logSoftmax(), rows);
  assertSameAsCpu('crossEntropyLoss', (x) => weft.crossEntropyLoss(x, [0, 0, 1, 1], { reduction: 'none' }), rows);
  assertSameAsCpu('maxPool2d', (x) => weft.maxPool2d(x, [1, 3], { stride: 1 }), rows.unsqueeze(0));
});

test("attention with masks, dropout and wide heads equals the CPU's", () => {
  const inputs = random('float32', [2, 2, 66, 70], [2, 1, 130, 70], [2, 1, 130, 131]);
  // The first query sees nothing, and the second has a log-sum-exp too large for float32 to hold exactly.
  const terms = weft.randn([2, 1, 66, 130]);
  terms.slice(null, null, 0).fill_(-Infinity);
  terms.slice(null, null, 1).fill_(-1e9);
  const attend = (options) => (q, k, v) =>
    weft.scaledDotProductAttention(q, k, v, { enableGqa: true, ...options(q.device) });
  const variants = {
    'a float mask': (device) => ({ attnMask: terms.to(device) }),
    dropout: () => ({ dropoutP: 0.3, isCausal: true }),
  };
  for (const [name, options] of Object.entries(variants)) assertSameAsCpu(name, attend(options), ...inputs);
});

test('a compiled step draws a new attention dropout mask on every call', () => {
  const [x] = random('float32', [1, 1, 8, 8]);
  const attend = (input) => weft.scaledDotProductAttention(input, input, input, { dropoutP: 0.5 });
  const [eager, compiled] = [attend, weft.compile(attend)].map((step) => {
    weft.manualSeed(2);
    return Array.from({ length: 7 }, () => step(x).toArray());
  });
  assert.deepEqual(compiled, eager);
});
