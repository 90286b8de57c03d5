// The Poisson distribution. Small rates use a table of its probabilities, and large ones series around the normal.
import { arange, noGrad, where } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { wholeBelow, zeroOrMore } from './constraints.js';
import { LOG_TWO_PI } from './continuous.js';
import { Distribution, type DistributionOptions } from './distribution.js';
import { broadcastAll, normalNoise, polynomial, uniformNoise, workingType, type Shape, type Values } from './values.js';

/** Up to this rate, counts past the table's end have a probability below 1e-10. Above it, the series are good to 1e-5. */
const [LARGEST_TABULATED, TABLE_LENGTH] = [24, 64];

/** The probabilities of the counts from 0, on a new last dim. */
function table(rate: Tensor): Tensor {
  const column = rate.clamp(null, LARGEST_TABULATED).unsqueeze(-1);
  const counts = arange(TABLE_LENGTH, { dtype: rate.dtype, device: rate.device });
  return where(counts.eq(0), column.neg().exp(), column.div(counts.clamp(1))).cumprod(-1);
}

/** Counts the running totals that a uniform number passes. */
function drawSmall(rate: Tensor, shape: Shape): Tensor {
  const totals = table(rate).cumsum(-1);
  const level = uniformNoise([...shape, 1], rate).mul(totals.narrow(-1, TABLE_LENGTH - 1, 1));
  return totals.lt(level).sum(-1).to(rate.dtype);
}

/** The quantile as a series in the normal one, from Giles's "Algorithm 955". Unlike rejection, it needs no loop. */
function drawLarge(rate: Tensor, shape: Shape): Tensor {
  const [z, spread] = [normalNoise(shape, rate), rate.sqrt()];
  const square = z.square();
  const offset = z
    .mul(spread)
    .add(polynomial(square, [1 / 3, 1 / 6]))
    .sub(
      polynomial(square, [1 / 36, 1 / 72])
        .mul(z)
        .div(spread),
    )
    .add(polynomial(square, [-8 / 405, 7 / 810, 1 / 270]).div(rate));
  // Adding the whole part last keeps the fraction from being rounded away.
  const whole = rate.floor();
  return offset.add(rate.sub(whole)).floor().add(whole).clamp(0);
}

/** The number of events in a unit of time, if they happen independently at `rate`. */
export class Poisson extends Distribution {
  readonly rate: Tensor;

  constructor(rate: Values, options?: DistributionOptions) {
    const given = broadcastAll('Poisson', { rate });
    super(given[0].shape, [], options);
    this.rate = this.validate('rate', given[0], zeroOrMore);
  }

  override get mean(): Tensor {
    return this.rate;
  }

  override get mode(): Tensor {
    return this.rate.floor();
  }

  override get variance(): Tensor {
    return this.rate;
  }

  override sample(sampleShape: Shape = []): Tensor {
    const shape = this.extendedShape(sampleShape);
    return noGrad(() => {
      const rate = this.rate.to(workingType(this.rate));
      return where(rate.le(LARGEST_TABULATED), drawSmall(rate, shape), drawLarge(rate, shape)).to(this.rate.dtype);
    });
  }

  logProb(value: Values): Tensor {
    const x = this.outcomes(value, this.rate, wholeBelow(Infinity));
    return x.xlogy(this.rate).sub(this.rate).sub(x.add(1).lgamma());
  }

  override entropy(): Tensor {
    const rate = this.rate.to(workingType(this.rate));
    const [odds, large] = [table(rate), rate.clamp(LARGEST_TABULATED)];
    const summed = odds.mul(odds.clamp(1e-30).log()).sum(-1).neg();
    const series = polynomial(large.reciprocal(), [(1 + LOG_TWO_PI) / 2, -1 / 12, -1 / 24, -19 / 360, -9 / 80]);
    return where(rate.le(LARGEST_TABULATED), summed, series.add(large.log().div(2))).to(this.rate.dtype);
  }

  override expand(batchShape: Shape): Poisson {
    return new Poisson(this.widened(this.rate, batchShape), this.inherited);
  }
}
