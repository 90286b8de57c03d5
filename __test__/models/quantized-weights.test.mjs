// Every format's kernels and decomposition, against the floats that it stands for. gguf.test.mjs has those from Python.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { quantize } from '@weft-ml/framework/models';
import { finishing, ON_GPU } from '../helpers/compare.mjs';
import { assertNear } from '../helpers/modules.mjs';

// The class is not exported, and a GGUF file is the only public way to most formats.
const QuantizedWeight = quantize(new ml.Sequential(new ml.Linear(1, 1)), 'int8').at(0).weight.constructor;

/** The root mean square error on normal weights. llama.cpp's own rounding gives 0.086 for Q4_0 and 0.043 for Q5_0. */
const ERRORS = { Q8_0: 0.006, Q4_0: 0.084, Q5_0: 0.042, Q4_K: 0.074, Q5_K: 0.038, Q6_K: 0.019, F16: 3e-4, BF16: 2e-3 };

const rms = (x) => x.square().mean().sqrt().item();
const widthsOf = (format) => (format.endsWith('K') ? [256, 768] : [5, 70, 544]);

/** It is loaded only when a test wants it, since that starts esbuild, which cannot run under QEMU. */
let registered;
const plainDevice = () =>
  (registered ??= import('../helpers/backend.mjs').then(({ plainBackend }) =>
    ml.registerBackend('withoutUnpack', plainBackend),
  ));

function packed(format, rows, columns) {
  ml.manualSeed(rows + columns);
  const floats = ml.randn([rows, columns]);
  const weight = QuantizedWeight.quantize(floats, format);
  return { floats, weight, exact: weight.unpack() };
}

for (const [format, error] of Object.entries(ERRORS)) {
  test(`${format} comes close to its floats, and converts to GGUF's blocks and back`, () => {
    const { floats, weight, exact } = packed(format, 37, 512);
    assert.ok(rms(exact.sub(floats)) < error, `the error is ${rms(exact.sub(floats))}`);
    const bytes = weight.toBlocks();
    assert.deepEqual(QuantizedWeight.fromBlocks(format, weight.shape, (into) => into.set(bytes)).unpack(), exact);
  });

  test(`${format} holds rows that are zero, constant, one-sided or tiny`, () => {
    const ramp = ml.linspace(1, 2, 256);
    const rows = ml.stack([ramp.mul(0), ml.full([256], 3), ml.full([256], -3), ramp, ramp.neg(), ramp.mul(1e-38)]);
    assert.ok(QuantizedWeight.quantize(rows, format).unpack().sub(rows).abs().max().item() < 0.13);
  });

  test(`${format} unpacks to the same values on the CPU and on a back end without the kernel`, async () => {
    const { weight, exact } = packed(format, 21, widthsOf(format)[1]);
    // prettier-ignore
    const ids = [[20, 0], [15, 16]];
    for (const device of [ml.defaultDevice(), 'cpu', await plainDevice()]) {
      const parts = Object.values(weight.parts).map((part) => part.to(device));
      const moved = new QuantizedWeight(format, weight.shape, parts);
      assert.deepEqual(moved.unpack(), exact);
      assert.deepEqual(moved.unpack(ids), ml.embedding(ids, exact));
      for (const id of [21, -1])
        assert.throws(
          finishing(() => moved.unpack([id])),
          /size 21, got -?\d+/,
        );
    }
  });

  test(`${format} multiplies one row, a few and many`, () => {
    for (const columns of widthsOf(format)) {
      const [{ weight, exact }, bias] = [packed(format, 83, columns), ml.randn([83])];
      for (const rows of [0, 1, 6, 70]) {
        const x = ml.randn([columns, rows]).transpose();
        const [found, expected] = [ml.noGrad(() => weight.linear(x, bias)), ml.linear(x, exact, bias)];
        // The CPU rounds x to 8 bits.
        const allowed = ON_GPU || format.endsWith('16') ? 1e-5 : 0.012;
        assert.deepEqual(found.shape, [rows, 83]);
        if (rows > 0) assert.ok(rms(found.sub(expected)) < allowed * rms(expected), `${rows} by ${columns}`);
      }
    }
  });
}

/** A result, its gradients, and the gradients of a function of those. */
function twoOrders(linear, x, bias) {
  const y = linear(x, bias);
  const first = ml.grad(y.tanh().sum(), [x, bias], { createGraph: true });
  return [y, ...first, ...ml.grad(first[0].square().sum(), [x, bias])];
}

test('gradients of two orders are exact, over several slabs of rows too', () => {
  for (const [rows, columns] of [
    [19, 40],
    [2070, 1024],
  ]) {
    const { weight, exact } = packed('Q8_0', rows, columns);
    const inputs = [ml.randn([2, 1, columns]).div(columns), ml.randn([rows])].map((x) => x.setRequiresGrad());
    const expected = twoOrders((x, bias) => ml.linear(x, exact, bias), ...inputs);
    const found = twoOrders((x, bias) => weight.linear(x, bias), ...inputs);
    found.forEach((x, i) => assert.ok(rms(x.sub(expected[i])) < 1e-5 * rms(expected[i]), `result ${i}`));
  }
});

test('results have the dtype that linear gives, and autocast leaves the scales alone', () => {
  const { weight, exact } = packed('Q4_0', 16, 64);
  const x = ml.randn([3, 64], { requiresGrad: true });
  assert.equal(weight.linear(x.to('float16')).dtype, 'float16');
  const mixed = ml.autocast('bfloat16', () => weight.linear(x));
  assert.equal(mixed.dtype, 'bfloat16');
  assertNear(mixed, ml.linear(x, exact), 4e-3);
  mixed.sum().backward();
  assertNear(x.grad, exact.sum(0).expand(3, 64));
});

test('bad inputs are named', () => {
  const { weight } = packed('Q8_0', 4, 8);
  assert.throws(() => weight.linear(ml.ones([9])), /last size must be 8 to match weight \[4, 8\], got \[9\]/);
  assert.throws(() => weight.linear(ml.ones([8], { dtype: 'int32' })), /needs a float tensor/);
  assert.throws(() => weight.linear(ml.ones([8]), ml.ones([5])), /bias must have shape \[4\]/);
  assert.throws(() => QuantizedWeight.quantize(ml.ones([4, 8]), 'Q4_K'), /multiple of 256, got 8/);
  for (const value of [NaN, -Infinity, 1e9]) {
    assert.throws(() => QuantizedWeight.quantize(ml.full([4, 8], value), 'Q4_0'), /needs weights no larger than/);
  }
});
