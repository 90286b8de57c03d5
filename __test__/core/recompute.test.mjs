// A product after an RMS norm saves a recipe for the norm's result. In-place writes must not make that wrong.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { grad, noGrad, randn, rmsNorm } from '@weft-ml/framework';
import { assertNear } from '../helpers/modules.mjs';

function setUp() {
  const [x, weight] = [randn([3, 4], { requiresGrad: true }), randn([4, 2], { requiresGrad: true })];
  return { x, weight, normed: rmsNorm(x) };
}

/** The gradient of the sum of `input.matmul(weight)` for the weight. */
const columnSums = (input) => input.detach().sum(0).unsqueeze(1).expand(-1, 2).clone();

test('a view of the result is made again as that view', () => {
  const { weight, normed } = setUp();
  const rows = normed.slice([1]);
  assertNear(grad(rows.matmul(weight).sum(), weight)[0], columnSums(rows));
});

test('a write before the product counts', () => {
  for (const written of ['x', 'normed']) {
    const tensors = setUp();
    noGrad(() => tensors[written].add_(1));
    const { normed, weight } = tensors;
    assertNear(grad(normed.matmul(weight).sum(), weight)[0], columnSums(normed));
  }
});

test("a write to the norm's input after the product throws, unless the result was detached", () => {
  const { x, weight, normed } = setUp();
  const [attached, detached] = [normed, normed.detach()].map((input) => input.matmul(weight).sum());
  noGrad(() => x.add_(1));
  assert.throws(() => grad(attached, weight), /that its input was made from, but that has been modified in place/);
  assertNear(grad(detached, weight)[0], columnSums(normed));
});
