// That ops reach WebGPU's fused kernels as they are. src/backend/webgpu/tests checks each kernel's variants.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { smallLlama } from '../../helpers/generation.mjs';

const kernelsOf = (work) => ml.profile(work).rows.map(({ kernel }) => kernel);

for (const dtype of ['float16', 'bfloat16']) {
  test(`${dtype} operands of fused ops are not copied`, () => {
    const [rows, heads, filters] = [
      [3, 40],
      [1, 2, 5, 8],
      [4, 2, 3, 3],
    ].map((shape) => ml.randn(shape, { dtype }));
    const images = ml.randn([2, 6, 6, 2], { dtype }).permute([0, 3, 1, 2]);
    for (const [kernel, work] of [
      ['Softmax', () => ml.softmax(rows, -1)],
      ['Norm', () => ml.layerNorm(rows)],
      ['Norm', () => ml.groupNorm(images, 2)],
      ['Attention', () => ml.scaledDotProductAttention(heads, heads, heads)],
      ['Conv', () => ml.conv2d(images, filters)],
      ['MaxPool', () => ml.maxPool2d(images, 2)],
    ]) {
      assert.deepEqual(kernelsOf(work), [kernel]);
    }
  });
}

test('group and batch norm are one kernel in each direction', () => {
  for (const norm of [new ml.GroupNorm(2, 4), new ml.BatchNorm2d(4)]) {
    const images = ml.randn([3, 4, 5, 5], { requiresGrad: true });
    const kernels = kernelsOf(() => norm.forward(images).backward({ gradient: ml.randn(images.shape) }));
    assert.deepEqual(kernels.filter((kernel) => /Norm|Reduce/.test(kernel)).sort(), ['Norm', 'NormBackward']);
  }
});

test('generation attends to its cache in place, and writes what the CPU does', () => {
  const model = smallLlama();
  const write = () => model.generate([1, 5, 9, 2, 7, 3], { maxNewTokens: 6, eosTokenId: null });
  const kernels = kernelsOf(write);
  assert.ok(kernels.includes('CachedAttention') && !kernels.includes('Scatter'), kernels.join());
  const written = write();
  model.to('cpu');
  assert.deepEqual(written, write());
});

test("a large batch of tiny products, and their gradients, are the CPU's", () => {
  for (const [dtype, rows, depth, columns] of [
    ['float32', 3, 3, 3],
    ['float32', 1, 64, 64],
    ['bfloat16', 8, 5, 7],
  ]) {
    // Small whole numbers, so that sums are exact in any order.
    const whole = (...shape) => ml.randint(-2, 3, shape, { device: 'cpu' }).to(dtype);
    const operands = [whole(130, depth, rows), whole(130, depth, columns), whole(130, rows, columns)];
    const [found, expected] = ['webgpu', 'cpu'].map((device) => {
      const [a, b, gradient] = operands.map((x) => x.to(device).detach().setRequiresGrad(true));
      const product = a.transpose(1, 2).matmul(b);
      product.backward({ gradient });
      return [product, a.grad, b.grad].map((x) => x.toArray());
    });
    assert.deepEqual(found, expected);
  }
});
