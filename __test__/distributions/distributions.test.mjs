import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses } from '../helpers/compare.mjs';
import { assertLikeEager, repeat } from '../helpers/compiled.mjs';
import { assertNear, pytorchCases, revive, valuesOf } from '../helpers/modules.mjs';

const { Categorical, Independent, klDivergence, MultivariateNormal, Normal, tensor, zeros } = ml;
const { distributions, others, divergences } = pytorchCases('distributions');

/** A distribution, and its parameters. */
function make(spec) {
  const [name, args, options] = revive(spec);
  const inputs = [...args, ...Object.values(options)].map((x) => x.setRequiresGrad(true));
  return [new ml[name](...args, options), inputs];
}

function assertMatches(result, inputs, recorded, what) {
  const { value, grads } = revive(recorded);
  assertNear(result, value, 5e-5, what);
  if (!grads) return;
  const loss = result.reshape(-1).mul(ml.arange(result.size).cos()).sum();
  const found = ml.grad(loss, inputs, { allowUnused: true });
  grads.forEach((expected, i) =>
    assertNear(found[i] ?? ml.zerosLike(expected), expected, 2e-4, `${what}, gradient ${i}`),
  );
}

describe("distributions give PyTorch's values and gradients", () => {
  for (const { spec, value, level, results, ...facts } of distributions) {
    test(`${spec[0]} ${Object.keys(spec[2])}`, () => {
      const given = { logProb: [revive(value)], cdf: [revive(value)], icdf: [revive(level)], entropy: [] };
      for (const [key, recorded] of Object.entries(results)) {
        const [d, inputs] = make(spec);
        assertMatches(key in given ? d[key](...given[key]) : d[key], inputs, recorded, key);
      }
      const [d] = make(spec);
      for (const [key, fact] of Object.entries(facts)) assert.deepEqual(d[key], fact);
      const sample = d.sample([2]);
      assert.deepEqual([sample.shape, sample.dtype, sample.requiresGrad], [value.shape, value.dtype, false]);
      assert.deepEqual(d.sample([0]).shape, value.shape.with(0, 0));
      assertNear(d.expand([2, ...d.batchShape]).logProb(sample), d.logProb(sample));
    });
  }

  test('klDivergence, for every pair that PyTorch knows', () => {
    for (const { p, q, ...recorded } of divergences) {
      const [[own, first], [other, second]] = [make(distributions[p].spec), make(others[q])];
      const found = klDivergence(own, other);
      assertMatches(found, [...first, ...second], recorded, `${own} and ${other}`);
    }
    assert.ok(divergences.length > 50);
  });
});

test('samples have the mean and variance that are stated, and so do their gradients', () => {
  ml.manualSeed(0);
  const count = 20_000;
  for (const { spec } of distributions.filter(({ spec }) => spec[0] !== 'Categorical')) {
    const [d, inputs] = make(spec);
    const sample = d.hasRsample ? d.rsample([count]) : d.sample([count]);
    assert.ok(sample.mean(0).sub(d.mean).div(d.stddev).abs().max().item() < 4.5 / Math.sqrt(count), `${d}`);
    assertNear(sample.var(0).div(d.variance), Array(d.mean.size).fill(1), 0.06, `${d}`);
    if (!d.hasRsample) continue;
    const slopes = (squares) => ml.grad(squares.select(-1, 0).sum(), inputs, { retainGraph: true });
    const exact = slopes(d.variance.add(d.mean.square()));
    slopes(sample.square().mean(0)).forEach((found, i) => assertNear(found, exact[i], 0.15, `${d}`));
  }
});

test('a masked class is never drawn, and spoils no gradient', () => {
  const logits = tensor(
    [
      [0, -Infinity, Math.log(3)],
      [-Infinity, 5, -Infinity],
    ],
    { requiresGrad: true },
  );
  const policy = new Categorical({ logits });
  const actions = policy.sample([4000]);
  assertNear(ml.oneHot(actions, 3).float().mean(0), [0.25, 0, 0.75, 0, 1, 0], 0.02);
  const divergence = klDivergence(policy, new Categorical([1, 1, 1]));
  assertNear(divergence.add(policy.entropy()), [Math.log(3), Math.log(3)]);
  policy.logProb(actions).mean().add(policy.entropy().sum()).add(divergence.sum()).backward();
  assert.ok(valuesOf(logits.grad).every(Number.isFinite));
  assert.deepEqual(valuesOf(klDivergence(new Categorical([1, 1, 1]), policy)), [Infinity, Infinity]);
});

test('Independent normals are a multivariate normal with a diagonal covariance', () => {
  const [loc, scale, x] = [ml.randn([2, 3]), ml.rand([3]).add(0.5), ml.randn([4, 1, 3])];
  const apart = [new Normal(loc, scale), new Normal(zeros([3]), 1)].map((d) => new Independent(d, 1));
  const joint = [
    new MultivariateNormal(loc, { scaleTril: scale.diag() }),
    new MultivariateNormal([0, 0, 0], ml.eye(3)),
  ];
  assert.deepEqual([apart[0].batchShape, apart[0].eventShape, apart[1].expand([5]).batchShape], [[2], [3], [5]]);
  assertNear(apart[0].logProb(x), joint[0].logProb(x));
  assertNear(apart[0].entropy(), joint[0].entropy());
  assertNear(klDivergence(...apart), klDivergence(...joint));
});

test('bad parameters and outcomes are refused', () => {
  assertRefuses('Normal', () => new Normal(0, [1, -2]), /scale must be above 0, got -2/);
  assertRefuses('Normal', () => new Normal(zeros([2]), [1, 1, 1]), /broadcast, got \[2\] and \[3\]/);
  assertRefuses('Normal', () => new Normal('0', 1), /loc must be a tensor/);
  assertRefuses('Normal', () => new Normal(0, 1).sample(3), /sampleShape must be an array/);
  assertRefuses('Uniform', () => new ml.Uniform(1, 1), /high must be above low/);
  assertRefuses('Gamma', () => new ml.Gamma(1, 1).logProb(-1), /0 or more, got -1/);
  assertRefuses('Dirichlet', () => new ml.Dirichlet([1, 1]).logProb([0.5, 0.6]), /add up to 1/);
  assertRefuses('Bernoulli', () => new ml.Bernoulli({ probs: 0.5, logits: 0 }), /got both/);
  assertRefuses('Categorical', () => new Categorical([0, 0]), /above 0/);
  assertRefuses('Categorical', () => new Categorical([1, 1]).logProb(2), /from 0 to 1, got 2/);
  assertRefuses('Poisson', () => new ml.Poisson(1).rsample(), /no rsample/);
  assertRefuses(
    'MultivariateNormal',
    () =>
      new MultivariateNormal(
        [0, 0],
        [
          [1, 2],
          [2, 1],
        ],
      ),
    /definite/,
  );
  assertRefuses(
    'MultivariateNormal',
    () =>
      new MultivariateNormal(
        [0, 0],
        [
          [1, 0.5],
          [0, 1],
        ],
      ),
    /symmetric/,
  );
  assertRefuses('klDivergence', () => klDivergence(new Normal(0, 1), new ml.Poisson(1)), /Normal and Poisson/);
  assert.ok(Number.isNaN(new Normal(0, -1, { validateArgs: false }).entropy().item()));
});

test('a subclass can bring its own divergence', () => {
  class Point extends ml.Distribution {
    logProb = (x) => x.eq(0).float().log();
  }
  ml.registerKl(Point, ml.Poisson, (_, q) => q.logProb(0).neg());
  assertNear(klDivergence(new Point(), new ml.Poisson(2)), [2]);
  assertRefuses('Point', () => new Point().sample(), /no sample/);
});

test('they sample, differentiate and validate inside compile', () => {
  assertLikeEager((wrap) => {
    const step = wrap((a) => {
      const smooth = [new Normal(a, a), new ml.Beta(a, 2), new ml.Laplace(0, a), new MultivariateNormal(a, a.diag())];
      const discrete = [new Categorical(a), new ml.Poisson(a.mul(20)), new ml.Bernoulli({ logits: a })];
      const terms = [...smooth.map((d) => d.rsample()), ...discrete.map((d) => d.logProb(d.sample()))];
      return ml.grad(ml.stack(terms.map((term) => term.square().sum())).sum(), a);
    });
    return repeat(5, () => step(ml.rand([3]).add(0.5).setRequiresGrad(true)));
  }, 1e-3);
  const entropy = ml.compile((scale) => new Normal(0, scale).entropy());
  repeat(4, () => entropy(tensor(1)));
  assert.throws(() => entropy(tensor(-1)).item(), /Normal: scale must be above 0/);
});
