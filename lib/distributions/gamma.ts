// The gamma distribution, and the two whose samples are gamma samples divided by their sum.
import { oneHot, stack, where } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { floatLimits } from '../core/float-limits.js';
import { formatShape } from '../core/rules.js';
import { aboveZero, simplex, zeroOrMore, zeroToOne } from './constraints.js';
import { Distribution, type DistributionOptions } from './distribution.js';
import { drawGamma } from './gamma-sampler.js';
import { asFloats, broadcastAll, type Shape, type Values } from './values.js';

/** The sum of `concentration` waits of an `Exponential(rate)`, for any count above 0. */
export class Gamma extends Distribution {
  readonly concentration: Tensor;
  readonly rate: Tensor;

  constructor(concentration: Values, rate: Values, options?: DistributionOptions) {
    const given = broadcastAll('Gamma', { concentration, rate });
    super(given[0].shape, [], options);
    this.concentration = this.validate('concentration', given[0], aboveZero);
    this.rate = this.validate('rate', given[1], aboveZero);
  }

  override get mean(): Tensor {
    return this.concentration.div(this.rate);
  }

  override get mode(): Tensor {
    return this.concentration.sub(1).div(this.rate).clamp(0);
  }

  override get variance(): Tensor {
    return this.concentration.div(this.rate.square());
  }

  override rsample(sampleShape: Shape = []): Tensor {
    const { dtype } = this.concentration;
    const { scale, exponent } = drawGamma(this.concentration, this.extendedShape(sampleShape));
    // An underflow to 0 would have no finite log-density.
    return exponent.exp().mul(scale.div(this.rate)).to(dtype).clamp(floatLimits(dtype).tiny);
  }

  logProb(value: Values): Tensor {
    const { concentration: a, rate } = this;
    const x = this.outcomes(value, a, zeroOrMore);
    return a.xlogy(rate).add(a.sub(1).xlogy(x)).sub(rate.mul(x)).sub(a.lgamma());
  }

  override entropy(): Tensor {
    const a = this.concentration;
    return a.sub(this.rate.log()).add(a.lgamma()).sub(a.sub(1).mul(a.digamma()));
  }

  override expand(batchShape: Shape): Gamma {
    return new Gamma(this.widened(this.concentration, batchShape), this.widened(this.rate, batchShape), this.inherited);
  }
}

/** The logarithm of the multivariate beta function, which normalises a Dirichlet density. */
export function logBeta(concentration: Tensor): Tensor {
  return concentration.lgamma().sum(-1).sub(concentration.sum(-1).lgamma());
}

/** The mean of the logarithm of each share. */
export function meanLogShares(concentration: Tensor): Tensor {
  return concentration.digamma().sub(concentration.sum(-1, true).digamma());
}

/** Shares that add up to 1 along the last dim. */
export class Dirichlet extends Distribution {
  readonly concentration: Tensor;

  constructor(concentration: Values, options?: DistributionOptions) {
    const [given] = asFloats('Dirichlet', { concentration });
    if (!given.shape.at(-1)) {
      throw new Error(
        `Dirichlet: needs a concentration for each share on the last dim, got ${formatShape(given.shape)}`,
      );
    }
    super(given.shape.slice(0, -1), given.shape.slice(-1), options);
    this.concentration = this.validate('concentration', given, aboveZero);
  }

  override get mean(): Tensor {
    return this.concentration.div(this.concentration.sum(-1, true));
  }

  override get mode(): Tensor {
    const a = this.concentration;
    const corner = oneHot(a.argmax(-1), this.eventShape[0]).to(a.dtype);
    const excess = where(a.lt(1).all(-1, true), corner, a.sub(1).clamp(0));
    return excess.div(excess.sum(-1, true));
  }

  override get variance(): Tensor {
    const [a, total] = [this.concentration, this.concentration.sum(-1, true)];
    return a.div(total).mul(total.sub(a).div(total)).div(total.add(1));
  }

  override rsample(sampleShape: Shape = []): Tensor {
    const { dtype } = this.concentration;
    const { scale, exponent } = drawGamma(this.concentration, this.extendedShape(sampleShape));
    // With small concentrations, all the gamma samples themselves may underflow.
    const sizes = exponent.sub(exponent.max(-1, true)).exp().mul(scale);
    const { tiny, eps } = floatLimits(dtype);
    return sizes
      .div(sizes.sum(-1, true))
      .to(dtype)
      .clamp(tiny, 1 - eps / 2);
  }

  logProb(value: Values): Tensor {
    const a = this.concentration;
    return a
      .sub(1)
      .xlogy(this.outcomes(value, a, simplex))
      .sum(-1)
      .sub(logBeta(a));
  }

  override entropy(): Tensor {
    const a = this.concentration;
    return logBeta(a).sub(a.sub(1).mul(meanLogShares(a)).sum(-1));
  }

  override expand(batchShape: Shape): Dirichlet {
    return new Dirichlet(this.widened(this.concentration, batchShape, 1), this.inherited);
  }
}

/** A number from 0 to 1. `concentration1` draws it towards 1, and `concentration0` towards 0. */
export class Beta extends Distribution {
  readonly concentration1: Tensor;
  readonly concentration0: Tensor;

  constructor(concentration1: Values, concentration0: Values, options?: DistributionOptions) {
    const given = broadcastAll('Beta', { concentration1, concentration0 });
    super(given[0].shape, [], options);
    this.concentration1 = this.validate('concentration1', given[0], aboveZero);
    this.concentration0 = this.validate('concentration0', given[1], aboveZero);
  }

  /** @internal It is the first of two shares. */
  get shares(): Dirichlet {
    return new Dirichlet(stack([this.concentration1, this.concentration0], -1), { validateArgs: false });
  }

  override get mean(): Tensor {
    return this.shares.mean.select(-1, 0);
  }

  override get mode(): Tensor {
    return this.shares.mode.select(-1, 0);
  }

  override get variance(): Tensor {
    return this.shares.variance.select(-1, 0);
  }

  override rsample(sampleShape: Shape = []): Tensor {
    this.extendedShape(sampleShape);
    return this.shares.rsample(sampleShape).select(-1, 0);
  }

  logProb(value: Values): Tensor {
    const x = this.outcomes(value, this.concentration1, zeroToOne);
    return this.shares.logProb(stack([x, x.neg().add(1)], -1));
  }

  override entropy(): Tensor {
    return this.shares.entropy();
  }

  override expand(batchShape: Shape): Beta {
    return new Beta(
      this.widened(this.concentration1, batchShape),
      this.widened(this.concentration0, batchShape),
      this.inherited,
    );
  }
}
