// 3-d ops, grid sampling and the CTC loss, beyond the small cases that ops.test.mjs holds against PyTorch.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import * as weft from '@weft-ml/framework';
import { assertClose, assertRefuses, IN_FLOAT64, valuesOf } from '../helpers/compare.mjs';
import { assertLikeEager, repeat } from '../helpers/compiled.mjs';
import { between, property } from '../helpers/samples.mjs';

const { randn } = weft;

test.beforeEach(() => weft.manualSeed(0));

/** float32 runs as a kernel on the CPU, and float64 as the decomposition. Their values and gradients must agree. */
function assertLikeDecomposition(op, tensors) {
  const [fused, decomposed] = ['float32', 'float64'].map((dtype) => {
    const inputs = tensors.map((x) => x.to(dtype).detach().setRequiresGrad(true));
    const result = op(...inputs);
    const gradOutput = weft.arange(result.size).sin().reshape(result.shape).to(dtype);
    return [result, ...weft.grad(result, inputs, { gradOutput })];
  });
  fused.forEach((x, i) => assertClose(x, valuesOf(decomposed[i]), i ? `gradient ${i}` : 'result', 1e-4));
}

test("gridSample's kernel is its decomposition", IN_FLOAT64, () => {
  const options = fc.record({
    mode: fc.constantFrom('bilinear', 'nearest', 'bicubic'),
    paddingMode: fc.constantFrom('zeros', 'border', 'reflection'),
    alignCorners: fc.boolean(),
  });
  const sizes = fc.array(between(1, 9), { minLength: 2, maxLength: 3 });
  property(
    20,
    { options, sizes, n: between(1, 3), channels: between(1, 5), points: between(1, 150) },
    (drawn, draw) => {
      const { sizes, n, channels, points } = drawn;
      const grid = draw.tensor([n, ...sizes.slice(1).fill(1), points, sizes.length]).tensor;
      const op = (x, grid) => weft.gridSample(x, grid, drawn.options);
      assertLikeDecomposition(op, [draw.tensor([n, channels, ...sizes]).tensor, grid]);
    },
  );
});

test('gridSample reads NaN as -1, and stays inside the input at infinity', () => {
  const [x, grid] = [
    weft.tensor([
      [
        [
          [1, 2],
          [3, 4],
        ],
      ],
    ]),
    weft.tensor([
      [
        [
          [NaN, 1],
          [Infinity, -Infinity],
        ],
      ],
    ]),
  ];
  for (const mode of ['bilinear', 'nearest', 'bicubic']) {
    const sample = (paddingMode) => weft.gridSample(x, grid, { mode, paddingMode, alignCorners: true });
    assertClose(sample('zeros'), [3, 0]);
    assertClose(sample('border'), [3, 2]);
    assert.ok(sample('reflection').isFinite().all().item());
  }
});

test('an affine grid turns an image', () => {
  const image = randn([1, 2, 9, 9]);
  const grid = weft.affineGrid(
    weft.tensor([
      [
        [0, -1, 0],
        [1, 0, 0],
      ],
    ]),
    image.shape,
  );
  assertClose(weft.gridSample(image, grid), valuesOf(image.transpose(2, 3).flip([2])));
});

test("ctcLoss's kernel is its decomposition", IN_FLOAT64, () => {
  property(8, { time: between(1, 45), n: between(1, 4), classes: between(2, 20) }, ({ time, n, classes }, draw) => {
    const targets = draw.integers([n, time], classes - 1).tensor.add(1);
    const steps = repeat(n, () => draw.below(time + 1));
    const labels = steps.map((count) => draw.below(count + 1));
    const op = (x) => weft.ctcLoss(x.logSoftmax(), targets, steps, labels, { reduction: 'none', zeroInfinity: true });
    assertLikeDecomposition(op, [draw.tensor([time, n, classes]).tensor]);
  });
});

test('ctcLoss has a second derivative, which PyTorch lacks', IN_FLOAT64, () => {
  const slope = (x) => {
    const loss = weft.ctcLoss(
      x.logSoftmax(),
      [
        [1, 1],
        [2, 0],
      ],
      [4, 3],
      [2, 1],
    );
    return weft.grad(loss, [x], { createGraph: true })[0];
  };
  const [x, direction] = repeat(2, () => randn([4, 2, 3], { dtype: 'float64' }));
  const slopeAt = (step) => slope(x.add(direction.mul(step)).detach().setRequiresGrad(true));
  const expected = valuesOf(slopeAt(1e-5).sub(slopeAt(-1e-5)).div(2e-5));
  x.setRequiresGrad(true);
  assertClose(weft.grad(slope(x), [x], { gradOutput: direction })[0], expected, 'curvature', 1e-7);
});

test('ctcLoss refuses a label that is no class, but not padding', () => {
  const scores = randn([4, 1, 3]).logSoftmax();
  assertRefuses('ctcLoss', () => weft.ctcLoss(scores, [[1, 3]], [4], [2]), /from 0 to 2 for 3 classes/);
  assertClose(weft.ctcLoss(scores, [[1, -100]], [4], [1]), valuesOf(weft.ctcLoss(scores, [1], [4], [1])));
});

test('conv3d on the tuned kernels is a sum of 2-d convolutions', () => {
  const [x, weight] = [randn([1, 16, 4, 10, 10]), randn([16, 16, 3, 3, 3]).div(20)];
  const slice = (depth) =>
    repeat(3, (tap) => weft.conv2d(x.select(2, depth + tap), weight.select(2, tap), null, { padding: 1 })).reduce(
      (sum, term) => sum.add(term),
    );
  assertClose(weft.conv3d(x, weight, null, { padding: [0, 1, 1] }), valuesOf(weft.stack(repeat(2, slice), 2)));
});

test("instanceNorm's running statistics follow the examples' means", () => {
  const [runningMean, runningVar] = [weft.zeros([1]), weft.ones([1])];
  weft.instanceNorm(weft.tensor([[[1, 3]], [[10, 16]]]), { runningMean, runningVar, momentum: 0.25 });
  assertClose(runningMean, [0.25 * 7.5]);
  assertClose(runningVar, [0.75 + (0.25 * (2 + 18)) / 2]);
});

test('a compiled step replays 3-d layers, sampling and patches', () => {
  assertLikeEager((wrap) => {
    const parameters = [
      [4, 2, 3, 3, 3],
      [4, 2, 3, 2, 2],
      [2, 2, 3],
    ].map((shape) => randn(shape, { requiresGrad: true }));
    const [down, up, theta] = parameters;
    const step = wrap((x) => {
      const hidden = weft.maxPool3d(weft.instanceNorm(weft.conv3d(x.tanh(), down, null, { padding: 1 })).relu(), 2);
      const images = weft.avgPool3d(weft.convTranspose3d(hidden, up, null, { stride: 2 }), [5, 1, 1]).squeeze(2);
      const warped = weft.gridSample(images, weft.affineGrid(theta, [2, 2, 5, 5]), { paddingMode: 'reflection' });
      const folded = weft.fold(weft.unfold(warped, 3, { padding: 1 }).sin(), 5, 3, { padding: 1 });
      return weft.grad(weft.adaptiveMaxPool2d(folded, 3).mean(), parameters);
    });
    return repeat(5, () => step(randn([2, 2, 4, 6, 6])));
  }, 1e-3);
});

test('a compiled ctcLoss follows its lengths, and checks them', () => {
  const lossOf = (x, targets, steps, labels) => weft.ctcLoss(x.logSoftmax(), targets, steps, labels);
  const batch = (...labels) => [
    randn([8, 2, 4], { requiresGrad: true }),
    weft.randint(1, 4, [4]),
    weft.randint(7, 9, [2]),
    weft.tensor(labels, { dtype: 'int64' }),
  ];
  assertLikeEager((wrap) => {
    const step = wrap((x, ...rest) => weft.grad(lossOf(x, ...rest), [x])[0]);
    return repeat(5, (call) => step(...batch(call, 4 - call)));
  });
  const compiled = weft.compile((x, ...rest) => lossOf(x.detach(), ...rest));
  repeat(4, () => compiled(...batch(2, 2)));
  assert.throws(() => [compiled(...batch(9, -5)), weft.synchronize()], /targetLengths must be from 0 to 4|on the GPU/);
});
