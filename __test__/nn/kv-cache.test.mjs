import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import * as ml from '@weft-ml/framework';
import { assertNear, valuesOf } from '../helpers/modules.mjs';

const { cat, KvCache, noGrad, randn, zeros } = ml;

test('a causal block gives the same output however its input is fed through a cache', () => {
  ml.manualSeed(0);
  const block = new ml.TransformerBlock(8, 2, { causal: true }).eval();
  const cache = new KvCache(2, 2, 4, 20);
  const property = fc.property(fc.array(fc.integer({ min: 1, max: 4 }), { minLength: 1, maxLength: 5 }), (sizes) => {
    const x = randn([2, sizes.reduce((a, b) => a + b), 8]);
    cache.reset();
    const pieces = noGrad(() => x.split(sizes, 1).map((piece) => block.forward(piece, { cache })));
    assertNear(cat(pieces, 1), block.forward(x));
    assert.equal(cache.length, x.shape[1]);
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
});

test('a padding mask covers the cached keys too, and a bad one leaves the cache alone', () => {
  const attention = new ml.MultiHeadAttention(4, 1, { causal: true }).freeze();
  const [x, cache] = [randn([1, 4, 4]), new KvCache(1, 1, 4, 4)];
  const keyPaddingMask = ml.tensor([[false, true, false, false]]);
  attention.forward(x.narrow(1, 0, 2), { cache });
  assert.throws(() => attention.forward(x.narrow(1, 2, 2), { cache, keyPaddingMask: keyPaddingMask.narrow(1, 0, 2) }));
  const last = attention.forward(x.narrow(1, 2, 2), { cache, keyPaddingMask });
  assertNear(last, attention.forward(x, { keyPaddingMask }).narrow(1, 2, 2));
});

test('causalMask lines the queries up with the last keys', () => {
  const cache = new KvCache(1, 1, 1, 8);
  cache.append(zeros([1, 1, 3, 1]), zeros([1, 1, 3, 1]));
  assert.deepEqual(valuesOf(cache.causalMask(2)), [1, 1, 0, 1, 1, 1]);
  assert.throws(() => cache.causalMask(4), /holds 3 tokens, got 4 queries/);
});

test('the int8 mode is within half a level of each token, whatever its magnitude', () => {
  const tokens = randn([2, 3, 4, 16]).mul(ml.tensor([[1e-4], [1], [0], [1e5]]));
  const cache = new KvCache(2, 3, 16, 6, { quantized: true });
  const [{ keys, values }] = tokens
    .split([3, 1], 2)
    .map((part) => cache.append(part, part.neg()))
    .slice(-1);
  const allowed = tokens
    .abs()
    .max(-1, true)
    .mul(0.501 / 127);
  assert.equal(keys.dtype, 'float32');
  assert.ok(keys.sub(tokens).abs().le(allowed).all().item());
  assert.ok(values.add(tokens).abs().le(allowed).all().item());
});

test('a 16-bit cache returns the dtype that it was given', () => {
  const token = ml.tensor([1.001, -3], { shape: [1, 1, 1, 2] });
  const { keys } = new KvCache(1, 1, 2, 2, { dtype: 'bfloat16' }).append(token, token);
  assert.deepEqual([keys.dtype, valuesOf(keys)], ['float32', [1, -3]]);
});

test('a refused append changes nothing', () => {
  const cache = new KvCache(1, 2, 4, 3);
  const two = randn([1, 2, 2, 4]);
  cache.append(two, two);
  assert.throws(() => cache.append(two, two), /room for 3 tokens, got 2 more after 2/);
  assert.throws(() => cache.append(zeros([1, 1, 1, 4]), two), /keys must be floats of shape \[1, 2, time, 4\]/);
  assert.throws(() => cache.append(zeros([1, 2, 1, 4]), two), /values must be floats of shape \[1, 2, 1, 4\]/);
  assert.throws(() => cache.append(two.clone().setRequiresGrad(true), two), /noGrad/);
  assert.equal(cache.length, 2);
  assert.throws(() => new KvCache(1, 2, 4), /maxLength must be a whole number/);
});
