// The fused ops on 16-bit floats, which must accumulate and keep their statistics in float32.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { assertNearFloat64, exact, relativeError } from '../helpers/precision.mjs';

const HALVES = ['float16', 'bfloat16'];
const labelsFor = (logits) => Array.from({ length: logits.shape[0] }, (_, row) => (row === 1 ? -100 : 3 * row));

/** Far from 0, so that a mean or a log-sum-exp rounded to 16 bits would show. */
const offCentre = (shape, dtype) => weft.randn(shape).add(20).to(dtype);
const centred = (shape, dtype) => weft.randn(shape).to(dtype);

// A GPU moves 8 elements at a time where the size allows, and one otherwise.
for (const size of [48, 45]) {
  for (const dtype of HALVES) {
    test(`softmax and cross entropy in ${dtype}, over ${size} classes`, () => {
      weft.manualSeed(size);
      const logits = offCentre([9, size], dtype);
      assertNearFloat64('softmax', (x) => x.softmax(), [logits]);
      assertNearFloat64('logSoftmax', (x) => x.logSoftmax(), [logits]);
      const loss = (x) => weft.crossEntropyLoss(x, labelsFor(x), { reduction: 'none' });
      assertNearFloat64('crossEntropyLoss', loss, [logits]);
      assertNearFloat64('crossEntropyLoss with createGraph', loss, [logits], { createGraph: true });
    });

    test(`norms in ${dtype} of ${size} channels, with parameters of that type or float32`, () => {
      weft.manualSeed(size);
      const norms = {
        layerNorm: [[70, size], weft.layerNorm],
        rmsNorm: [[70, size], (x, weight, bias) => weft.rmsNorm(x, weight, 1e-5).add(bias.to(x.dtype))],
        groupNorm: [[2, size, 35], (x, weight, bias) => weft.groupNorm(x, 3, { weight, bias })],
        batchNorm: [
          [2, size, 35],
          (x, weight, bias) => weft.batchNorm(x, undefined, undefined, { weight, bias, training: true }),
        ],
      };
      for (const [name, [shape, op]] of Object.entries(norms)) {
        for (const own of [dtype, 'float32']) {
          const inputs = [offCentre(shape, dtype), centred([size], own), centred([size], own)];
          for (const createGraph of [false, true]) assertNearFloat64(name, op, inputs, { createGraph });
        }
      }
    });

    test(`convolution, pooling and attention in ${dtype}, with ${size} features`, () => {
      weft.manualSeed(size);
      const images = centred([2, size, 7, 6], dtype);
      const parameters = [centred([8, size, 3, 3], dtype), centred([8], dtype)];
      assertNearFloat64('conv2d', (...inputs) => weft.conv2d(...inputs, { padding: 1 }), [images, ...parameters]);
      assertNearFloat64('maxPool2d', (x) => weft.maxPool2d(x, 3, { stride: 2, padding: 1 }), [images]);
      assertNearFloat64('avgPool2d', (x) => weft.avgPool2d(x, 3, { stride: 2, padding: 1 }), [images]);
      const qkv = [0, 1, 2].map(() => centred([1, 2, 70, size], dtype));
      assertNearFloat64('attention', (q, k, v) => weft.scaledDotProductAttention(q, k, v, { isCausal: true }), qkv);
    });
  }
}

test('cross entropy under autocast gives a float32 loss from 16-bit logits', () => {
  weft.manualSeed(0);
  const logits = offCentre([9, 40], 'bfloat16');
  const weight = weft.rand([40]);
  for (const options of [{}, { labelSmoothing: 0.1 }, { weight }]) {
    const loss = weft.autocast('bfloat16', () => weft.crossEntropyLoss(logits, labelsFor(logits), options));
    const exactOptions = options.weight ? { weight: exact(weight) } : options;
    assert.equal(loss.dtype, 'float32');
    assert.ok(relativeError(loss, weft.crossEntropyLoss(exact(logits), labelsFor(logits), exactOptions)) < 1e-5);
  }
});

test('batchNorm updates float32 running statistics from 16-bit input without rounding them', () => {
  weft.manualSeed(0);
  const x = offCentre([300, 8], 'bfloat16');
  const [mean, variance] = [weft.zeros([8]), weft.ones([8])];
  weft.batchNorm(x, mean, variance, { training: true, momentum: 1 });
  assert.ok(relativeError(mean, exact(x).mean(0)) < 1e-6);
  assert.ok(relativeError(variance, exact(x).var(0)) < 1e-5);
});
