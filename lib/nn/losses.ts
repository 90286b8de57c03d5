// Losses as modules. Their weights are buffers, so they follow `to()`.
import { bceLoss, bceWithLogitsLoss, crossEntropyLoss, ctcLoss, gaussianNllLoss, huberLoss } from '../core/index.js';
import { klDivLoss, l1Loss, mseLoss, nllLoss, poissonNllLoss, smoothL1Loss } from '../core/index.js';
import type { BceWithLogitsOptions, CrossEntropyOptions, Index, LossOptions, NllOptions } from '../core/index.js';
import type { CtcOptions, GaussianNllOptions, PoissonNllOptions, Tensor, WeightedLossOptions } from '../core/index.js';
import { aTensor, count, either, flag, fraction, integer, nonNegative, oneOf, optional } from '../core/rules.js';
import { positive, readOptions } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { Module } from './module.js';
import { buffer } from './parameter.js';

const aWeight = optional(either(aTensor, oneOf(null)));

function asBuffer(tensor?: Tensor | null): Tensor | undefined {
  return tensor ? buffer(tensor.detach()) : undefined;
}

/** A loss function with its options. Each takes `reduction`, and `own` has the rules for the others. */
export abstract class Loss<Options extends { reduction?: string }> extends Module {
  protected readonly lossOptions: Options;

  protected constructor(name: string, options: Options | undefined, own: Schema<Omit<Options, 'reduction'>>) {
    super();
    const schema = { reduction: [oneOf('mean', 'sum', 'none'), 'mean'], ...own };
    this.lossOptions = readOptions(name, options, schema as unknown as Schema<Options>);
  }
}

/** A loss that may weight its classes or its elements. */
export abstract class WeightedLoss<Options extends WeightedLossOptions> extends Loss<Options> {
  readonly weight: Tensor | undefined;

  protected constructor(
    name: string,
    options: Options | undefined,
    own: Schema<Omit<Options, 'reduction' | 'weight'>>,
  ) {
    super(name, options, { weight: [aWeight], ...own } as unknown as Schema<Omit<Options, 'reduction'>>);
    this.weight = asBuffer(this.lossOptions.weight);
    delete this.lossOptions.weight;
  }
}

/** Softmax and negative log-likelihood in one, with the classes on the last dim. */
export class CrossEntropyLoss extends WeightedLoss<CrossEntropyOptions> {
  constructor(options?: CrossEntropyOptions) {
    super('CrossEntropyLoss', options, { ignoreIndex: [integer, -100], labelSmoothing: [fraction, 0] });
  }

  forward(logits: Tensor, target: Index): Tensor {
    return crossEntropyLoss(logits, target, { ...this.lossOptions, weight: this.weight });
  }
}

/** Minus the target's log-probability, with the classes on the last dim. */
export class NLLLoss extends WeightedLoss<NllOptions> {
  constructor(options?: NllOptions) {
    super('NLLLoss', options, { ignoreIndex: [integer, -100] });
  }

  forward(input: Tensor, target: Index): Tensor {
    return nllLoss(input, target, { ...this.lossOptions, weight: this.weight });
  }
}

/** Binary cross entropy of probabilities. */
export class BCELoss extends WeightedLoss<WeightedLossOptions> {
  constructor(options?: WeightedLossOptions) {
    super('BCELoss', options, {});
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return bceLoss(input, target, { ...this.lossOptions, weight: this.weight });
  }
}

/** Sigmoid and binary cross entropy in one. */
export class BCEWithLogitsLoss extends WeightedLoss<BceWithLogitsOptions> {
  readonly posWeight: Tensor | undefined;

  constructor(options?: BceWithLogitsOptions) {
    super('BCEWithLogitsLoss', options, { posWeight: [aWeight] });
    this.posWeight = asBuffer(this.lossOptions.posWeight);
    delete this.lossOptions.posWeight;
  }

  forward(logits: Tensor, target: Tensor): Tensor {
    return bceWithLogitsLoss(logits, target, { ...this.lossOptions, weight: this.weight, posWeight: this.posWeight });
  }

  protected override stateKey(field: string): string {
    return field === 'posWeight' ? 'pos_weight' : field;
  }
}

/** The squared error. */
export class MSELoss extends Loss<LossOptions> {
  constructor(options?: LossOptions) {
    super('MSELoss', options, {});
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return mseLoss(input, target, this.lossOptions);
  }
}

/** The absolute error. */
export class L1Loss extends Loss<LossOptions> {
  constructor(options?: LossOptions) {
    super('L1Loss', options, {});
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return l1Loss(input, target, this.lossOptions);
  }
}

export interface SmoothL1LossOptions extends LossOptions {
  beta?: number;
}

/** The absolute error, rounded to a parabola within `beta` of 0. */
export class SmoothL1Loss extends Loss<SmoothL1LossOptions> {
  constructor(options?: SmoothL1LossOptions) {
    super('SmoothL1Loss', options, { beta: [nonNegative, 1] });
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return smoothL1Loss(input, target, this.lossOptions);
  }
}

export interface HuberLossOptions extends LossOptions {
  delta?: number;
}

/** Half the squared error within `delta` of 0, and straight beyond. */
export class HuberLoss extends Loss<HuberLossOptions> {
  constructor(options?: HuberLossOptions) {
    super('HuberLoss', options, { delta: [positive, 1] });
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return huberLoss(input, target, this.lossOptions);
  }
}

export interface KlDivLossOptions {
  reduction?: LossOptions['reduction'] | 'batchmean';
  logTarget?: boolean;
}

/** The Kullback-Leibler divergence, for an input of log-probabilities. */
export class KLDivLoss extends Loss<KlDivLossOptions> {
  constructor(options?: KlDivLossOptions) {
    const own = { reduction: [oneOf('mean', 'batchmean', 'sum', 'none'), 'mean'], logTarget: [flag, false] } as const;
    super('KLDivLoss', options, own);
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return klDivLoss(input, target, this.lossOptions);
  }
}

/** Minus the log-likelihood of `target` under a normal distribution with a predicted mean and variance. */
export class GaussianNLLLoss extends Loss<GaussianNllOptions> {
  constructor(options?: GaussianNllOptions) {
    super('GaussianNLLLoss', options, { full: [flag, false], eps: [nonNegative, 1e-6] });
  }

  forward(input: Tensor, target: Tensor, variance: Tensor): Tensor {
    return gaussianNllLoss(input, target, variance, this.lossOptions);
  }
}

/** Minus the log-likelihood of counts, for a predicted rate or by default its logarithm. */
export class PoissonNLLLoss extends Loss<PoissonNllOptions> {
  constructor(options?: PoissonNllOptions) {
    super('PoissonNLLLoss', options, { logInput: [flag, true], full: [flag, false], eps: [nonNegative, 1e-8] });
  }

  forward(input: Tensor, target: Tensor): Tensor {
    return poissonNllLoss(input, target, this.lossOptions);
  }
}

/** Connectionist temporal classification, for log-probabilities of `[time, batch, classes]`. */
export class CTCLoss extends Loss<CtcOptions> {
  constructor(options?: CtcOptions) {
    super('CTCLoss', options, { blank: [count, 0], zeroInfinity: [flag, false] });
  }

  forward(logProbs: Tensor, targets: Index, inputLengths: Index, targetLengths: Index): Tensor {
    return ctcLoss(logProbs, targets, inputLengths, targetLengths, this.lossOptions);
  }
}
