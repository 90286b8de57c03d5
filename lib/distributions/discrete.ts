// One of two outcomes, and one of several. Both are given by probabilities or by logits.
import { bceWithLogitsLoss, fullLike, noGrad, where, zeros } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { floatLimits } from '../core/float-limits.js';
import { formatShape, nameArguments, readOptions, unchecked } from '../core/rules.js';
import { real, wholeBelow, zeroOrMore, zeroToOne } from './constraints.js';
import { Distribution, type DistributionOptions } from './distribution.js';
import { asFloats, broadcastShapes, expanded, uniformNoise, type Shape, type Values } from './values.js';

/** Exactly one of `probs` and `logits`. */
export interface OddsOptions extends DistributionOptions {
  probs?: Values;
  logits?: Values;
}

type OddsArguments = [options: OddsOptions] | [probs: Values, options?: DistributionOptions];

function readOdds(
  owner: string,
  args: OddsArguments,
): { odds: Tensor; areLogits: boolean; options: DistributionOptions } {
  const { probs, logits, ...options } = readOptions<OddsOptions>(owner, nameArguments(owner, args, ['probs']), {
    probs: [unchecked],
    logits: [unchecked],
    validateArgs: [unchecked],
  });
  if ((probs === undefined) === (logits === undefined)) {
    throw new Error(`${owner}: needs either probs or logits, got ${probs === undefined ? 'neither' : 'both'}`);
  }
  const [odds] = asFloats(owner, logits === undefined ? { probs: probs! } : { logits });
  return { odds, areLogits: logits !== undefined, options };
}

/** As in PyTorch, certainty gives a large logit rather than an infinite one. */
function shortOfCertain(probs: Tensor): Tensor {
  const { eps } = floatLimits(probs.dtype);
  return probs.clamp(eps, 1 - eps);
}

/** 1 with probability `probs`, or else 0. */
export class Bernoulli extends Distribution {
  private readonly odds: Tensor;
  private readonly areLogits: boolean;

  constructor(...args: OddsArguments) {
    const { odds, areLogits, options } = readOdds('Bernoulli', args);
    super(odds.shape, [], options);
    this.odds = areLogits ? this.validate('logits', odds, real) : this.validate('probs', odds, zeroToOne);
    this.areLogits = areLogits;
  }

  get probs(): Tensor {
    return this.areLogits ? this.odds.sigmoid() : this.odds;
  }

  get logits(): Tensor {
    return this.areLogits ? this.odds : shortOfCertain(this.odds).logit();
  }

  override get mean(): Tensor {
    return this.probs;
  }

  override get mode(): Tensor {
    const { probs } = this;
    return probs.gt(0.5).to(probs.dtype).maskedFill(probs.eq(0.5), NaN);
  }

  override get variance(): Tensor {
    const { probs } = this;
    return probs.mul(probs.neg().add(1));
  }

  override sample(sampleShape: Shape = []): Tensor {
    return noGrad(() => uniformNoise(this.extendedShape(sampleShape), this.odds).lt(this.probs).to(this.odds.dtype));
  }

  logProb(value: Values): Tensor {
    const x = this.outcomes(value, this.odds, wholeBelow(2));
    const shape = broadcastShapes('Bernoulli', x.shape, this.batchShape);
    return bceWithLogitsLoss(expanded(this.logits, shape), expanded(x, shape), { reduction: 'none' }).neg();
  }

  override entropy(): Tensor {
    return bceWithLogitsLoss(this.logits, this.probs, { reduction: 'none' });
  }

  override expand(batchShape: Shape): Bernoulli {
    return new Bernoulli({
      [this.areLogits ? 'logits' : 'probs']: this.widened(this.odds, batchShape),
      ...this.inherited,
    });
  }
}

/** The index of a class, as int64. The classes lie on the last dim, and their odds need not be normalised. */
export class Categorical extends Distribution {
  private readonly odds: Tensor;
  private readonly areLogits: boolean;

  constructor(...args: OddsArguments) {
    const { odds, areLogits, options } = readOdds('Categorical', args);
    if (!odds.shape.at(-1))
      throw new Error(`Categorical: needs classes on the last dim, got ${formatShape(odds.shape)}`);
    super(odds.shape.slice(0, -1), [], options);
    this.areLogits = areLogits;
    if (!areLogits) this.validate('probs', odds, zeroOrMore);
    this.odds = areLogits ? odds.logSoftmax() : odds.div(odds.sum(-1, true));
    const needs = `finite, with a class in each row that is ${areLogits ? 'not -Infinity' : 'above 0'}`;
    this.validate(areLogits ? 'logits' : 'probs', this.odds, { needs, holds: (x) => real.holds(x).all(-1) });
  }

  get probs(): Tensor {
    return this.areLogits ? this.odds.exp() : this.odds;
  }

  /** The logarithms of `probs`. */
  get logits(): Tensor {
    return this.areLogits ? this.odds : shortOfCertain(this.odds).log();
  }

  /** NaN, since classes have no order. */
  override get mean(): Tensor {
    return fullLike(this.odds.select(-1, 0), NaN);
  }

  override get mode(): Tensor {
    return this.odds.argmax(-1);
  }

  override get variance(): Tensor {
    return this.mean;
  }

  override sample(sampleShape: Shape = []): Tensor {
    const shape = this.extendedShape(sampleShape);
    if (shape.includes(0)) return zeros(shape, { dtype: 'int64', device: this.odds.device });
    const draws = sampleShape.reduce((a, b) => a * b, 1);
    const rows = noGrad(() => this.probs.reshape([-1, this.odds.shape.at(-1)!]));
    return rows.multinomial(draws, true).transpose().reshape(shape);
  }

  logProb(value: Values): Tensor {
    const classes = this.odds.shape.at(-1)!;
    // A 16-bit float cannot hold every index.
    const like = this.odds.dtype === 'float64' ? this.odds : zeros([], { device: this.odds.device });
    const x = this.outcomes(value, like, wholeBelow(classes));
    const shape = broadcastShapes('Categorical', x.shape, this.batchShape);
    const index = expanded(x.detach().to('int64'), shape).unsqueeze(-1);
    return expanded(this.logits, [...shape, classes])
      .gather(-1, index)
      .squeeze(-1);
  }

  override entropy(): Tensor {
    const { probs, logits } = this;
    return probs
      .mul(where(logits.eq(-Infinity), 0, logits))
      .sum(-1)
      .neg();
  }

  override expand(batchShape: Shape): Categorical {
    const odds = this.widened(this.odds, batchShape, 1);
    return new Categorical({ [this.areLogits ? 'logits' : 'probs']: odds, ...this.inherited });
  }
}
