// The kernels that must pass a trial: each is right, and under emulation is seen to be the one that runs.
import { EMULATED, eventsOf, kernelsOf, warningsOf } from './emulator/watch.mjs';
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { ops } from '../../../dist/bundle/weft.js';
import { assertNearFloat64, exact, relativeError } from '../../helpers/precision.mjs';

weft.setDefaultDevice('cuda');
beforeEach(() => weft.manualSeed(0));

const BOUNDS = { float32: 2e-5, float16: 1.5e-3, bfloat16: 1.2e-2 };
const random = (dtype, ...shapes) => shapes.map((shape) => weft.randn(shape).to(dtype));

function assertNear(name, found, expected, dtype = found.dtype) {
  const error = relativeError(found, expected);
  assert.ok(error < BOUNDS[dtype], `${name} in ${dtype} is out by ${error}`);
}

/** Runs `check`, which fails no trial. Then `again` must launch these kernels and no plain one. */
async function assertTakes(kernels, check, again = check) {
  const warnings = await warningsOf(check);
  assert.deepEqual(
    warnings.filter((warning) => !warning.includes('cuDNN')),
    [],
  );
  if (!EMULATED.skip) assert.deepEqual(kernelsOf(again), kernels);
}

const FLASH = ['attention_queries', 'flash_attention', 'flash_backward_key', 'flash_backward_query'];

/** `options` is a function of the device, since the reference runs on the CPU. */
function assertFlash(name, inputs, options) {
  const attend = (q, k, v) => {
    weft.manualSeed(3);
    return weft.scaledDotProductAttention(q, k, v, { enableGqa: true, ...options(q.device) });
  };
  const kernels = options('cpu').attnMask ? [...FLASH, 'mask_effects'] : FLASH;
  return assertTakes(kernels, () => assertNearFloat64(name, attend, inputs));
}

test('attention with padding stays on tensor cores', async () => {
  const isText = weft.arange(150).lt(weft.tensor([[150], [61], [0]]));
  const inputs = random('bfloat16', [3, 2, 70, 16], [3, 1, 150, 16], [3, 1, 150, 16]);
  await assertFlash('padding', inputs, (device) => ({ attnMask: isText.reshape(3, 1, 1, 150).to(device) }));
});

test('attention over a sliding window stays on tensor cores', async () => {
  const attnMask = weft.ones([200, 200], { dtype: 'bool' }).tril().triu(-40);
  const inputs = random('bfloat16', [1, 1, 200, 16], [1, 1, 200, 16], [1, 1, 200, 16]);
  await assertFlash('window', inputs, (device) => ({ attnMask: attnMask.to(device), isCausal: true }));
});

test('attention with a bias stays on tensor cores, on views that are not aligned too', async () => {
  const [bias, ...wide] = random('float16', [1, 2, 65, 66], [2, 65, 2, 27], [2, 66, 2, 27], [2, 66, 2, 27]);
  bias.slice(null, null, 0).fill_(-Infinity);
  const inputs = wide.map((x) => x.narrow(3, 1, 24).transpose(1, 2));
  await assertFlash('bias', inputs, (device) => ({ attnMask: bias.to(device) }));
});

test("attention with dropout stays on tensor cores, and drops what the CPU's does", async () => {
  const inputs = random('float16', [1, 2, 130, 24], [1, 1, 130, 24], [1, 1, 130, 24]);
  const attend = (device, dtype) => {
    const leaves = inputs.map((x) => x.to({ device, dtype }).detach().setRequiresGrad(true));
    weft.manualSeed(3);
    const y = weft.scaledDotProductAttention(...leaves, { enableGqa: true, isCausal: true, dropoutP: 0.2 });
    return [y, ...weft.grad(y, leaves, { gradOutput: inputs[0].to({ device, dtype }) })];
  };
  const expected = attend('cpu', 'float32');
  await assertTakes(FLASH, () =>
    attend('cuda', 'float16').forEach((x, i) => assertNear(`tensor ${i}`, x, expected[i])),
  );
});

test('one query takes a kernel of its own, with any mask', async () => {
  const attnMask = weft.rand([2, 1, 1, 300]).gt(0.3);
  const attend = (q, k, v) =>
    weft.scaledDotProductAttention(q, k, v, { enableGqa: true, attnMask: attnMask.to(q.device) });
  const inputs = random('float32', [2, 6, 1, 40], [2, 2, 300, 40], [2, 2, 300, 40]);
  const check = () => assertNearFloat64('one query', attend, inputs);
  await assertTakes(['attend_one_query', 'merge_bands'], check, () => attend(...inputs));
});

/** Two texts in the lanes 2 and 0 of a cache that holds NaN past their ends. Gives the result and the cache. */
function attendToCache(device, { dtype, cacheDtype = dtype, time, ends, counts, window, hasBias }) {
  weft.manualSeed(5);
  const draw = (shape, type) => weft.randn(shape, { device: 'cpu' }).to({ device, dtype: type });
  const whole = (numbers) => numbers && weft.tensor(numbers, { dtype: 'int64', device });
  const [q, k, v] = [4, 2, 2].map((heads) => draw([2, time, heads, 16], dtype).transpose(1, 2));
  const cache = [0, 1].map(() => draw([3, 2, 300, 16], cacheDtype));
  for (const x of cache) [2, 0].forEach((lane, row) => x.slice(lane, null, [Math.min(ends[row], 299)]).fill_(NaN));
  const table = ops.rotaryTable(draw([2, 1, time, 8], 'float32'), false);
  const bias = hasBias ? draw([2, 4, time, 280], dtype) : undefined;
  const places = [ends, counts, [2, 0]].map(whole);
  const y = ops.cachedAttention(q, k, v, ...cache, ...places, ...table, bias, 0.25, window, 280);
  const text = (counts ?? [time, time]).map((count, row) => y.slice(row, null, [time - count]));
  return [weft.cat(text, 1), ...cache.map((x) => x.nanToNum())];
}

test('attention over a cache agrees with the CPU, for one token and for a prompt', async () => {
  const one = ['append_to_cache', 'attend_one_query', 'merge_bands'];
  const cases = [
    [one, { dtype: 'bfloat16', time: 1, ends: [277, 1] }],
    [one, { dtype: 'float32', cacheDtype: 'float16', time: 1, ends: [200, 9], hasBias: true }],
    [one.slice(0, 2), { dtype: 'bfloat16', time: 1, ends: [277, 30], window: 50 }],
    [
      ['append_to_cache', 'flash_attention'],
      { dtype: 'bfloat16', time: 70, ends: [260, 5], counts: [70, 5], window: 90 },
    ],
    [
      ['append_to_cache', 'attention'],
      { dtype: 'float32', cacheDtype: 'float16', time: 70, ends: [260, 9], counts: [70, 5], window: 90 },
    ],
  ];
  for (const [kernels, settings] of cases) {
    const expected = attendToCache('cpu', settings);
    const compare = (x, i) =>
      assertNear(`${JSON.stringify(settings)}, tensor ${i}`, x, expected[i], settings.cacheDtype);
    await assertTakes(kernels, () => attendToCache('cuda', settings).forEach(compare));
  }
});

test('a place outside the cache throws by the next read', () => {
  const settings = { dtype: 'bfloat16', time: 1, ends: [301, 1] };
  assert.throws(() => attendToCache('cuda', settings)[0].toArray(), /size 300, got 300/);
});

test('a few vectors times a weight take a kernel of their own', async () => {
  for (const [dtype, rows, depth] of [
    ['float32', 1, 4100],
    ['bfloat16', 3, 264],
    ['float16', 2, 1032],
  ]) {
    const inputs = random(dtype, [rows, depth], [67, depth], [67]);
    const expected = weft.linear(...inputs.map(exact));
    await assertTakes(['multiply_vectors'], () => assertNear(`${rows} rows`, weft.linear(...inputs), expected));
  }
});

test('softmax and cross entropy over an odd number of classes move whole packs', async () => {
  const labels = weft.tensor([0, 1000, -100, 7, 8, 500, 999, 3, 1], { dtype: 'int64' });
  const loss = (x) => weft.crossEntropyLoss(x, labels.to(x.device), { reduction: 'none' });
  for (const dtype of ['float32', 'bfloat16']) {
    const inputs = random(dtype, [9, 1001]);
    await assertTakes(['cross_entropy', 'cross_entropy_backward', 'softmax', 'softmax_backward'], () => {
      assertNearFloat64('softmax', (x) => x.softmax(), inputs);
      assertNearFloat64('logSoftmax', (x) => x.logSoftmax(), inputs);
      assertNearFloat64('crossEntropyLoss', loss, inputs);
    });
  }
});

/** Whether cuBLASLt could have used its fastest kernels for every product of `work`. */
function assertAligned(work) {
  if (EMULATED.skip) return;
  const products = eventsOf(work).filter((line) => line.startsWith('product'));
  assert.deepEqual([...new Set(products)], ['product aligned']);
}

test('a large product with an odd size is padded, and so are its gradients', async () => {
  const inputs = random('bfloat16', [256, 128], [4099, 128], [4099]).map((x) => x.setRequiresGrad(true));
  const [dy] = random('bfloat16', [256, 4099]);
  const results = (operands, gradOutput) => {
    const y = weft.linear(...operands);
    return [y, ...weft.grad(y, operands, { gradOutput })];
  };
  const wide = (x) => x.detach().to({ device: 'cpu', dtype: 'float32' }).setRequiresGrad(true);
  const expected = results(inputs.map(wide), wide(dy));
  const check = () => results(inputs, dy).forEach((x, i) => assertNear(`tensor ${i}`, x, expected[i]));
  await assertTakes([], check, () => assertAligned(() => results(inputs, dy)));
});

test("a language model's loss pads its vocabulary, and still knows its true size", () => {
  const inputs = [...random('float32', [16, 8], [1027, 8], [1027])];
  const labels = weft.cat([weft.randint(0, 1027, [14]), weft.tensor([-100, 1026], { dtype: 'int64' })]);
  for (const cap of [undefined, 3]) {
    const loss = (...operands) => ops.linearCrossEntropy(...operands, labels.to(operands[0].device), cap);
    assertNearFloat64(`a cap of ${cap}`, loss, inputs);
    assertAligned(() => assertNearFloat64('again', loss, inputs));
  }
  for (const label of [1027, -1]) {
    const bad = weft.full([16], label, { dtype: 'int64' });
    assert.throws(() => ops.linearCrossEntropy(...inputs, bad).item(), new RegExp(`for 1027 classes, got ${label}`));
  }
});
