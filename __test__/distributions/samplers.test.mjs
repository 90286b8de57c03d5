// The samplers that need more than a formula, from tiny parameters to huge ones, against SciPy's quantiles.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { IN_FLOAT64 } from '../helpers/compare.mjs';
import { assertNear, pytorchCases, valuesOf } from '../helpers/modules.mjs';

const { gamma, poisson } = pytorchCases('distributions');
const COUNT = 20_000;

function assertShare(happened, expected, what) {
  const share = happened.float().mean().item();
  const allowed = 4.5 * Math.sqrt((expected * (1 - expected)) / COUNT) + 1 / COUNT;
  assert.ok(Math.abs(share - expected) < allowed, `${what}: a share of ${share}, expected ${expected}`);
}

test("Gamma has SciPy's quantiles, and each sample moves with its concentration as its quantile does", () => {
  ml.manualSeed(0);
  for (const { alpha, levels, logQuantiles, slopes } of gamma) {
    const concentration = ml.full([COUNT], alpha, { requiresGrad: true });
    const sample = new ml.Gamma(concentration, 1).rsample();
    sample.log().sum().backward();
    const [logs, found] = [valuesOf(sample).map(Math.log), valuesOf(concentration.grad)];
    assert.ok([...logs, ...found].every(Number.isFinite));
    const order = [...logs.keys()].sort((a, b) => logs[a] - logs[b]);
    levels.forEach((level, i) => {
      if (logQuantiles[i] < -85) return;
      assertShare(sample.le(Math.exp(logQuantiles[i])), level, `Gamma(${alpha})`);
      const above = order.findIndex((j) => logs[j] > logQuantiles[i]);
      const [low, high] = [order[above - 1], order[above]];
      const slope =
        found[low] + ((found[high] - found[low]) * (logQuantiles[i] - logs[low])) / (logs[high] - logs[low]);
      assertNear([slope / slopes[i]], [1], alpha < 0.01 ? 5e-3 : 3e-4, `the slope of Gamma(${alpha}) at ${level}`);
    });
  }
});

test('gamma samples have second derivatives', IN_FLOAT64, () => {
  // A sample keeps its quantile along its own path, so the mean of x'' is the mean's second derivative, 0.
  ml.manualSeed(0);
  const concentration = ml.full([2000], 1.5, { dtype: 'float64', requiresGrad: true });
  const [slope] = ml.grad(new ml.Gamma(concentration, 1).rsample().sum(), concentration, { createGraph: true });
  const [bend] = ml.grad(slope.sum(), concentration);
  assert.ok(bend.std().item() > 0.01 && Math.abs(bend.mean().item()) < bend.std().item() / 10);
});

test('Dirichlet and Beta stay right at the extremes', () => {
  ml.manualSeed(0);
  for (const tiny of [1e-3, 1e-20]) {
    const concentration = ml.tensor([tiny, 3 * tiny], { requiresGrad: true });
    const shares = new ml.Dirichlet(concentration).rsample([COUNT]);
    assertNear(shares.sum(1), Array(COUNT).fill(1));
    assertShare(shares.select(1, 0).gt(0.5), 0.25, `Dirichlet(${tiny})`);
    shares.select(1, 0).mean().backward();
    assert.ok(valuesOf(concentration.grad).every(Number.isFinite));
  }
  const narrow = new ml.Beta(1e9, 3e9);
  assertShare(narrow.sample([COUNT]).lt(narrow.mean.add(narrow.stddev)), 0.8413, 'Beta(1e9, 3e9)');
  const half = new ml.Beta(ml.tensor(0.01, { dtype: 'bfloat16' }), 0.01);
  assert.ok(
    half
      .logProb(half.sample([100]))
      .isFinite()
      .all()
      .item(),
  );
});

test("Poisson has SciPy's cdf and entropy", () => {
  ml.manualSeed(0);
  for (const { rate, counts, cdf, entropy } of poisson) {
    const sample = new ml.Poisson(rate).sample([COUNT]);
    counts.forEach((count, i) => assertShare(sample.le(count), cdf[i], `Poisson(${rate}) up to ${count}`));
    assertNear(new ml.Poisson(rate).entropy(), [entropy]);
  }
  assert.equal(new ml.Poisson(0).sample([100]).max().item(), 0);
});
