// The Kullback-Leibler divergence, in closed form for each pair of distributions that has one.
import { linalg, where, zerosLike } from '../core/index.js';
import type { Operand, Tensor } from '../core/index.js';
import { callable, check, formatShape, sameShape } from '../core/rules.js';
import { Exponential, Laplace, LOG_TWO_PI, Normal, Uniform } from './continuous.js';
import { Bernoulli, Categorical } from './discrete.js';
import { aDistribution, Distribution, Independent, sumOfLast } from './distribution.js';
import { Beta, Dirichlet, Gamma, logBeta, meanLogShares } from './gamma.js';
import { MultivariateNormal } from './multivariate-normal.js';
import { Poisson } from './poisson.js';
import { broadcastShapes, expanded } from './values.js';

type Kind<D extends Distribution = Distribution> = abstract new (...args: never[]) => D;

/** Later entries win. */
const formulas: { p: Kind; q: Kind; compute(p: Distribution, q: Distribution): Tensor }[] = [];

/** Has `klDivergence` use `compute` for instances of the classes `p` and `q`, in place of any earlier formula. */
export function registerKl<P extends Distribution, Q extends Distribution>(
  p: Kind<P>,
  q: Kind<Q>,
  compute: (p: P, q: Q) => Tensor,
): void {
  const aKind = {
    needs: 'a subclass of Distribution',
    accepts: (v: unknown) => (v as Kind)?.prototype instanceof Distribution,
  };
  for (const kind of [p, q]) check('registerKl', 'each class', kind, aKind);
  formulas.push({ p, q, compute: check('registerKl', 'the formula', compute, callable) });
}

/** `KL(p ‖ q)` for each member of the batch: how much worse `q` describes the outcomes of `p` than `p` does. */
export function klDivergence(p: Distribution, q: Distribution): Tensor {
  check('klDivergence', 'p', p, aDistribution);
  check('klDivergence', 'q', q, aDistribution);
  if (!sameShape(p.eventShape, q.eventShape)) {
    throw new Error(
      `klDivergence: needs one event shape, got ${formatShape(p.eventShape)} and ${formatShape(q.eventShape)}`,
    );
  }
  const shape = broadcastShapes('klDivergence', p.batchShape, q.batchShape);
  const registered = formulas.findLast((formula) => p instanceof formula.p && q instanceof formula.q);
  if (registered) return registered.compute(p, q);
  const divergence = withinFamily(p, q) ?? acrossFamilies(p, q);
  if (divergence) return expanded(divergence, shape);
  const pair = `${p.constructor.name} and ${q.constructor.name}`;
  throw new Error(`klDivergence: has no formula for ${pair}. Add one with registerKl, or estimate it from samples`);
}

function withinFamily(p: Distribution, q: Distribution): Tensor | undefined {
  if (p instanceof Normal && q instanceof Normal) {
    const [ratio, shift] = [p.scale.div(q.scale), p.loc.sub(q.loc).div(q.scale)];
    return ratio.square().add(shift.square()).sub(1).div(2).sub(ratio.log());
  }
  if (p instanceof MultivariateNormal && q instanceof MultivariateNormal) {
    const spread = linalg.solveTriangular(q.factor, p.factor, { upper: false }).square().sum([-2, -1]);
    return spread.add(q.squaredDistance(p.loc)).sub(p.eventShape[0]).div(2).add(q.logVolume()).sub(p.logVolume());
  }
  if (p instanceof Laplace && q instanceof Laplace) {
    const [ratio, distance] = [p.scale.div(q.scale), p.loc.sub(q.loc).abs()];
    return distance.div(p.scale).neg().exp().mul(ratio).add(distance.div(q.scale)).sub(ratio.log()).sub(1);
  }
  if (p instanceof Categorical && q instanceof Categorical) {
    const [own, other] = [p.logits, q.logits];
    if (own.shape.at(-1) !== other.shape.at(-1)) {
      throw new Error(`klDivergence: needs equally many classes, got ${own.shape.at(-1)} and ${other.shape.at(-1)}`);
    }
    return outcomeTerm(p.probs, own.sub(other), q.probs.eq(0)).sum(-1);
  }
  if (p instanceof Bernoulli && q instanceof Bernoulli) {
    const [own, other, yes] = [p.logits, q.logits, p.probs];
    const no = outcomeTerm(yes.neg().add(1), own.neg().logSigmoid().sub(other.neg().logSigmoid()), q.probs.eq(1));
    return outcomeTerm(yes, own.logSigmoid().sub(other.logSigmoid()), q.probs.eq(0)).add(no);
  }
  if (p instanceof Poisson && q instanceof Poisson) {
    return p.rate.xlogy(p.rate).sub(p.rate.xlogy(q.rate)).sub(p.rate).add(q.rate);
  }
  if (p instanceof Beta && q instanceof Beta) return klDivergence(p.shares, q.shares);
  if (p instanceof Dirichlet && q instanceof Dirichlet) {
    const [a, b] = [p.concentration, q.concentration];
    return a.sub(b).mul(meanLogShares(a)).sum(-1).sub(logBeta(a)).add(logBeta(b));
  }
  if (p instanceof Independent && q instanceof Independent && p.reinterpretedBatchNdims === q.reinterpretedBatchNdims) {
    return sumOfLast(klDivergence(p.baseDist, q.baseDist), p.reinterpretedBatchNdims);
  }
  return undefined;
}

/** One outcome's share of the sum. It has none if `p` rules it out, and an infinite one if only `q` does. */
function outcomeTerm(probability: Tensor, logRatio: Tensor, isRuledOut: Tensor): Tensor {
  const happens = probability.gt(0);
  const term = probability.mul(where(happens.logicalAnd(isRuledOut.logicalNot()), logRatio, 0));
  return term.maskedFill(happens.logicalAnd(isRuledOut), Infinity);
}

/** Minus the entropy of `p`, minus the mean of `q`'s log-density under `p`. */
function acrossFamilies(p: Distribution, q: Distribution): Tensor | undefined {
  if (p instanceof Bernoulli && q instanceof Poisson) return q.rate.sub(p.probs.xlogy(q.rate)).sub(p.entropy());
  if (p instanceof Poisson && q instanceof Bernoulli) return where(p.rate.gt(0), Infinity, q.logProb(0).neg());
  const [own, other] = [supportOf(p), supportOf(q)];
  if (!own || !other) return undefined;
  const entropy = p.entropy();
  const [low, high] = own.map((bound) => zerosLike(entropy).add(bound));
  const sticksOut = low.lt(other[0]).logicalOr(high.gt(other[1]));
  const mean = meanLogDensity(p, q);
  return mean && where(sticksOut, Infinity, entropy.add(mean).neg());
}

function supportOf(d: Distribution): [low: Operand, high: Operand] | undefined {
  if (d instanceof Normal || d instanceof Laplace) return [-Infinity, Infinity];
  if (d instanceof Exponential || d instanceof Gamma) return [0, Infinity];
  if (d instanceof Uniform) return [d.low, d.high];
  return d instanceof Beta ? [0, 1] : undefined;
}

/** Only where the support of `q` covers that of `p`. */
function meanLogDensity(p: Distribution, q: Distribution): Tensor | undefined {
  if (q instanceof Normal) {
    const squares = p.variance.add(p.mean.sub(q.loc).square()).div(q.variance);
    return squares.add(LOG_TWO_PI).mul(-0.5).sub(q.scale.log());
  }
  if (q instanceof Exponential) return q.rate.log().sub(q.rate.mul(p.mean));
  if (q instanceof Gamma) {
    const { concentration: a, rate } = q;
    return a
      .mul(rate.log())
      .sub(a.lgamma())
      .add(a.sub(1).mul(meanLog(p)))
      .sub(rate.mul(p.mean));
  }
  if (q instanceof Beta) {
    const rest = p instanceof Uniform ? meanLogBetween(p.high.neg().add(1), p.low.neg().add(1)) : 0;
    const fromRest = q.concentration0.sub(1).mul(rest);
    return q.concentration1.sub(1).mul(meanLog(p)).add(fromRest).sub(logBeta(q.shares.concentration));
  }
  if (q instanceof Laplace) {
    if (!(p instanceof Normal)) return undefined;
    const z = p.loc.sub(q.loc).div(p.scale).div(Math.SQRT2);
    const folded = z.square().neg().exp().div(Math.sqrt(Math.PI)).add(z.mul(z.erf()));
    return folded.mul(p.scale).mul(-Math.SQRT2).div(q.scale).sub(q.scale.mul(2).log());
  }
  return q.entropy().neg();
}

const EULER = 0.5772156649015329;

/** The mean of the logarithm. One that can be negative has none, and its result is not used. */
function meanLog(p: Distribution): Operand {
  if (p instanceof Gamma) return p.concentration.digamma().sub(p.rate.log());
  if (p instanceof Exponential) return p.rate.log().add(EULER).neg();
  if (p instanceof Beta) return meanLogShares(p.shares.concentration).select(-1, 0);
  return p instanceof Uniform ? meanLogBetween(p.low, p.high) : 0;
}

function meanLogBetween(low: Tensor, high: Tensor): Tensor {
  const [from, to] = [low, high].map((x) => x.abs().xlogy(x.abs()));
  return to.sub(from).div(high.sub(low)).sub(1);
}
