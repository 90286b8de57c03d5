// The distributions whose samples are a simple function of uniform or normal noise.
import { fullLike, where, zerosLike } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { floatLimits } from '../core/float-limits.js';
import { aboveZero, real, zeroOrMore } from './constraints.js';
import { Distribution, type DistributionOptions } from './distribution.js';
import { asFloats, broadcastAll, normalNoise, uniformNoise, type Shape, type Values } from './values.js';

export const LOG_TWO_PI = Math.log(2 * Math.PI);

/** The bell curve, with mean `loc` and standard deviation `scale`. */
export class Normal extends Distribution {
  readonly loc: Tensor;
  readonly scale: Tensor;

  constructor(loc: Values, scale: Values, options?: DistributionOptions) {
    const given = broadcastAll('Normal', { loc, scale });
    super(given[0].shape, [], options);
    this.loc = this.validate('loc', given[0], real);
    this.scale = this.validate('scale', given[1], aboveZero);
  }

  override get mean(): Tensor {
    return this.loc;
  }

  override get mode(): Tensor {
    return this.loc;
  }

  override get variance(): Tensor {
    return this.scale.square();
  }

  override get stddev(): Tensor {
    return this.scale;
  }

  override rsample(sampleShape: Shape = []): Tensor {
    return this.loc.add(normalNoise(this.extendedShape(sampleShape), this.loc).to(this.loc.dtype).mul(this.scale));
  }

  logProb(value: Values): Tensor {
    return this.standardised(value).square().add(LOG_TWO_PI).mul(-0.5).sub(this.scale.log());
  }

  override entropy(): Tensor {
    return this.scale.log().add((1 + LOG_TWO_PI) / 2);
  }

  /** The probability of an outcome below `value`. */
  cdf(value: Values): Tensor {
    return this.standardised(value).div(-Math.SQRT2).erfc().div(2);
  }

  /** The inverse of `cdf`. */
  icdf(value: Values): Tensor {
    const [p] = asFloats('Normal', { value }, this.loc);
    return p.mul(2).sub(1).erfinv().mul(Math.SQRT2).mul(this.scale).add(this.loc);
  }

  private standardised(value: Values): Tensor {
    return this.outcomes(value, this.loc, real).sub(this.loc).div(this.scale);
  }

  override expand(batchShape: Shape): Normal {
    return new Normal(this.widened(this.loc, batchShape), this.widened(this.scale, batchShape), this.inherited);
  }
}

/** Even over `[low, high)`. */
export class Uniform extends Distribution {
  readonly low: Tensor;
  readonly high: Tensor;

  constructor(low: Values, high: Values, options?: DistributionOptions) {
    const given = broadcastAll('Uniform', { low, high });
    super(given[0].shape, [], options);
    this.low = this.validate('low', given[0], real);
    this.high = this.validate('high', given[1], { needs: 'above low', holds: (x) => x.gt(given[0]) });
  }

  override get mean(): Tensor {
    return this.low.add(this.high).div(2);
  }

  override get mode(): Tensor {
    return fullLike(this.low, NaN);
  }

  override get variance(): Tensor {
    return this.high.sub(this.low).square().div(12);
  }

  override rsample(sampleShape: Shape = []): Tensor {
    const x = this.icdf(uniformNoise(this.extendedShape(sampleShape), this.low)).to(this.low.dtype);
    // Rounding can reach the open end.
    return where(x.lt(this.high), x, this.low);
  }

  logProb(value: Values): Tensor {
    const { low, high } = this;
    const x = this.outcomes(value, low, { needs: 'from low to high', holds: (x) => x.ge(low).logicalAnd(x.le(high)) });
    return where(x.ge(low).logicalAnd(x.lt(high)), this.entropy().neg(), -Infinity);
  }

  override entropy(): Tensor {
    return this.high.sub(this.low).log();
  }

  /** The probability of an outcome below `value`. */
  cdf(value: Values): Tensor {
    return this.outcomes(value, this.low, real).sub(this.low).div(this.high.sub(this.low)).clamp(0, 1);
  }

  /** The inverse of `cdf`. */
  icdf(value: Values): Tensor {
    return asFloats('Uniform', { value }, this.low)[0].mul(this.high.sub(this.low)).add(this.low);
  }

  override expand(batchShape: Shape): Uniform {
    return new Uniform(this.widened(this.low, batchShape), this.widened(this.high, batchShape), this.inherited);
  }
}

/** The wait for an event that happens `rate` times in a unit of time. */
export class Exponential extends Distribution {
  readonly rate: Tensor;

  constructor(rate: Values, options?: DistributionOptions) {
    const given = broadcastAll('Exponential', { rate });
    super(given[0].shape, [], options);
    this.rate = this.validate('rate', given[0], aboveZero);
  }

  override get mean(): Tensor {
    return this.rate.reciprocal();
  }

  override get mode(): Tensor {
    return zerosLike(this.rate);
  }

  override get variance(): Tensor {
    return this.rate.pow(-2);
  }

  override get stddev(): Tensor {
    return this.rate.reciprocal();
  }

  override rsample(sampleShape: Shape = []): Tensor {
    return this.icdf(uniformNoise(this.extendedShape(sampleShape), this.rate)).to(this.rate.dtype);
  }

  logProb(value: Values): Tensor {
    return this.rate.log().sub(this.rate.mul(this.outcomes(value, this.rate, zeroOrMore)));
  }

  override entropy(): Tensor {
    return this.rate.log().neg().add(1);
  }

  /** The probability of an outcome below `value`. */
  cdf(value: Values): Tensor {
    return this.outcomes(value, this.rate, zeroOrMore).mul(this.rate).neg().expm1().neg();
  }

  /** The inverse of `cdf`. */
  icdf(value: Values): Tensor {
    return asFloats('Exponential', { value }, this.rate)[0].neg().log1p().neg().div(this.rate);
  }

  override expand(batchShape: Shape): Exponential {
    return new Exponential(this.widened(this.rate, batchShape), this.inherited);
  }
}

/** An exponential tail of mean `scale` on each side of `loc`. */
export class Laplace extends Distribution {
  readonly loc: Tensor;
  readonly scale: Tensor;

  constructor(loc: Values, scale: Values, options?: DistributionOptions) {
    const given = broadcastAll('Laplace', { loc, scale });
    super(given[0].shape, [], options);
    this.loc = this.validate('loc', given[0], real);
    this.scale = this.validate('scale', given[1], aboveZero);
  }

  override get mean(): Tensor {
    return this.loc;
  }

  override get mode(): Tensor {
    return this.loc;
  }

  override get variance(): Tensor {
    return this.scale.square().mul(2);
  }

  override get stddev(): Tensor {
    return this.scale.mul(Math.SQRT2);
  }

  override rsample(sampleShape: Shape = []): Tensor {
    const noise = uniformNoise(this.extendedShape(sampleShape), this.loc);
    return this.icdf(noise.clamp(floatLimits(noise.dtype).eps / 2)).to(this.loc.dtype);
  }

  logProb(value: Values): Tensor {
    const distance = this.outcomes(value, this.loc, real).sub(this.loc).abs();
    return distance.div(this.scale).add(this.scale.mul(2).log()).neg();
  }

  override entropy(): Tensor {
    return this.scale.mul(2).log().add(1);
  }

  /** The probability of an outcome below `value`. */
  cdf(value: Values): Tensor {
    const z = this.outcomes(value, this.loc, real).sub(this.loc).div(this.scale);
    return z.abs().neg().expm1().mul(z.sign()).mul(-0.5).add(0.5);
  }

  /** The inverse of `cdf`. */
  icdf(value: Values): Tensor {
    const side = asFloats('Laplace', { value }, this.loc)[0].mul(2).sub(1);
    return this.loc.sub(side.abs().neg().log1p().mul(side.sign()).mul(this.scale));
  }

  override expand(batchShape: Shape): Laplace {
    return new Laplace(this.widened(this.loc, batchShape), this.widened(this.scale, batchShape), this.inherited);
  }
}
