// The base of every distribution, and the one that regroups another's dims.
import { noGrad } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { check, count, flag, formatShape, listOf, numberRule, readOptions, sameShape } from '../core/rules.js';
import type { Rule } from '../core/rules.js';
import { demand, type Constraint } from './constraints.js';
import { asFloats, broadcastShapes, expanded, type Shape, type Values } from './values.js';

export interface DistributionOptions {
  /** Whether parameters and outcomes are checked, which waits for the device. Default true. */
  validateArgs?: boolean;
}

const aShape = listOf(count);

/**
 * A batch of independent distributions. A sample has the shape `[...sampleShape, ...batchShape, ...eventShape]`.
 * A subclass overrides what it can compute.
 */
export abstract class Distribution {
  readonly validateArgs: boolean;

  constructor(
    readonly batchShape: Shape = [],
    readonly eventShape: Shape = [],
    options?: DistributionOptions,
  ) {
    check(new.target.name, 'batchShape', batchShape, aShape);
    check(new.target.name, 'eventShape', eventShape, aShape);
    this.validateArgs = readOptions(new.target.name, options, { validateArgs: [flag, true] }).validateArgs;
  }

  get mean(): Tensor {
    throw lacks(this, 'mean');
  }

  /** The most likely outcome. */
  get mode(): Tensor {
    throw lacks(this, 'mode');
  }

  get variance(): Tensor {
    throw lacks(this, 'variance');
  }

  get stddev(): Tensor {
    return this.variance.sqrt();
  }

  get hasRsample(): boolean {
    return this.rsample !== Distribution.prototype.rsample;
  }

  /** Draws outcomes, which carry no gradient. */
  sample(sampleShape: Shape = []): Tensor {
    if (!this.hasRsample) throw lacks(this, 'sample');
    return noGrad(() => this.rsample(sampleShape));
  }

  /** Draws outcomes through which gradients reach the parameters. */
  rsample(sampleShape: Shape = []): Tensor {
    this.extendedShape(sampleShape);
    throw lacks(this, 'rsample, since its outcomes do not move with its parameters. Use sample and logProb');
  }

  /** The logarithm of the probability, or of the density, of each outcome. */
  abstract logProb(value: Values): Tensor;

  entropy(): Tensor {
    throw lacks(this, 'entropy');
  }

  /** The same distribution, repeated to fill a larger batch. */
  expand(batchShape: Shape): Distribution {
    this.checkExpansion(batchShape);
    throw lacks(this, 'expand');
  }

  toString(): string {
    return `${this.constructor.name}(batchShape: ${formatShape(this.batchShape)}, eventShape: ${formatShape(this.eventShape)})`;
  }

  /** The shape of a draw. */
  protected extendedShape(sampleShape: Shape): number[] {
    return [
      ...check(this.constructor.name, 'sampleShape', sampleShape, aShape),
      ...this.batchShape,
      ...this.eventShape,
    ];
  }

  /** @internal */
  protected validate(name: string, values: Tensor, constraint: Constraint): Tensor {
    if (this.validateArgs) demand(this.constructor.name, name, values, constraint);
    return values;
  }

  /** @internal `value` as outcomes of this distribution, which go with the parameter `like`. */
  protected outcomes(value: Values, like: Tensor, support: Constraint): Tensor {
    const { name } = this.constructor;
    const [x] = asFloats(name, { value }, like);
    const leading = x.dims - this.eventShape.length;
    if (leading < 0 || !sameShape(x.shape.slice(leading), this.eventShape)) {
      throw new Error(
        `${name}: an outcome's shape must end in ${formatShape(this.eventShape)}, got ${formatShape(x.shape)}`,
      );
    }
    broadcastShapes(name, x.shape.slice(0, leading), this.batchShape);
    return this.validate('each outcome', x, support);
  }

  /** @internal A parameter for `expand`. Its last `ownDims` dims are not the batch's. */
  protected widened(parameter: Tensor, batchShape: Shape, ownDims = 0): Tensor {
    this.checkExpansion(batchShape);
    return expanded(parameter, [...batchShape, ...parameter.shape.slice(parameter.dims - ownDims)]);
  }

  /** @internal The options for a distribution that is made from this one. */
  protected get inherited(): DistributionOptions {
    return { validateArgs: this.validateArgs };
  }

  private checkExpansion(batchShape: Shape): void {
    const { name } = this.constructor;
    check(name, 'batchShape', batchShape, aShape);
    if (sameShape(broadcastShapes(name, batchShape, this.batchShape), batchShape)) return;
    throw new Error(`${name}: cannot expand a batch of ${formatShape(this.batchShape)} to ${formatShape(batchShape)}`);
  }
}

function lacks(distribution: Distribution, what: string): Error {
  return new Error(`${distribution.constructor.name}: has no ${what}`);
}

export const aDistribution: Rule = { needs: 'a Distribution', accepts: (value) => value instanceof Distribution };

export function sumOfLast(x: Tensor, dims: number): Tensor {
  return dims === 0 ? x : x.flatten(-dims).sum(-1);
}

/** Makes the last batch dims of `baseDist` part of one outcome, so that `logProb` and `entropy` add over them. */
export class Independent<Base extends Distribution = Distribution> extends Distribution {
  constructor(
    readonly baseDist: Base,
    readonly reinterpretedBatchNdims: number,
    options?: DistributionOptions,
  ) {
    const { batchShape, eventShape } = check('Independent', 'the base', baseDist, aDistribution);
    const needs = `a whole number up to the ${batchShape.length} batch dims of the base`;
    const dims = numberRule(needs, (n) => count.accepts(n) && n <= batchShape.length);
    const kept = batchShape.length - check('Independent', 'reinterpretedBatchNdims', reinterpretedBatchNdims, dims);
    super(batchShape.slice(0, kept), [...batchShape.slice(kept), ...eventShape], options);
  }

  override get mean(): Tensor {
    return this.baseDist.mean;
  }

  override get mode(): Tensor {
    return this.baseDist.mode;
  }

  override get variance(): Tensor {
    return this.baseDist.variance;
  }

  override get hasRsample(): boolean {
    return this.baseDist.hasRsample;
  }

  override sample(sampleShape: Shape = []): Tensor {
    return this.baseDist.sample(sampleShape);
  }

  override rsample(sampleShape: Shape = []): Tensor {
    return this.baseDist.rsample(sampleShape);
  }

  logProb(value: Values): Tensor {
    return sumOfLast(this.baseDist.logProb(value), this.reinterpretedBatchNdims);
  }

  override entropy(): Tensor {
    return sumOfLast(this.baseDist.entropy(), this.reinterpretedBatchNdims);
  }

  override expand(batchShape: Shape): Independent {
    const dims = this.reinterpretedBatchNdims;
    const whole = [...check('Independent', 'batchShape', batchShape, aShape), ...this.eventShape.slice(0, dims)];
    return new Independent(this.baseDist.expand(whole), dims, this.inherited);
  }
}
