// Loss functions.

import { onBehalfOf } from '../options.js';
import { ops, type Tensor } from '../tensor.js';
import { asIndex, type Index } from './indexing.js';

/** How the losses of the elements combine. */
export type Reduction = 'none' | 'mean' | 'sum';

export interface LossOptions {
  reduction?: Reduction;
}

export interface WeightedLossOptions extends LossOptions {
  weight?: Tensor | null;
}

export interface NllOptions extends WeightedLossOptions {
  /** Rows with this label do not count. By default -100. */
  ignoreIndex?: number;
}

export interface CrossEntropyOptions extends NllOptions {
  labelSmoothing?: number;
}

export interface BceWithLogitsOptions extends WeightedLossOptions {
  /** Weights the positive examples of each class. */
  posWeight?: Tensor | null;
}

export interface CtcOptions extends LossOptions {
  /** The class that stands for no label. By default 0. */
  blank?: number;
  /** A sequence that is too short for its labels counts as 0, where its loss would be infinite. */
  zeroInfinity?: boolean;
}

/** For logits with the classes on the last dim, and a label or class probabilities for each row. */
export function crossEntropyLoss(input: Tensor, target: Index, options?: CrossEntropyOptions): Tensor {
  const { weight, ignoreIndex = -100, reduction = 'mean', labelSmoothing = 0 } = options ?? {};
  return ops.crossEntropyLoss(
    input,
    asIndex('crossEntropyLoss', target, input),
    weight,
    ignoreIndex,
    reduction,
    labelSmoothing,
  );
}

/** For log-probabilities with the classes on the last dim, and a label for each row. */
export function nllLoss(input: Tensor, target: Index, options?: NllOptions): Tensor {
  const { weight, ignoreIndex = -100, reduction = 'mean' } = options ?? {};
  return ops.nllLoss(input, asIndex('nllLoss', target, input), weight, ignoreIndex, reduction);
}

/**
 * Connectionist temporal classification. `logProbs` is `[time, batch, classes]`, from a `logSoftmax`.
 * `targets` has a padded row for each sequence, or holds them end to end.
 */
export function ctcLoss(
  logProbs: Tensor,
  targets: Index,
  inputLengths: Index | number,
  targetLengths: Index | number,
  options?: CtcOptions,
): Tensor {
  const { blank = 0, reduction = 'mean', zeroInfinity = false } = options ?? {};
  const [labels, steps, counts] = onBehalfOf('ctcLoss', () =>
    [targets, inputLengths, targetLengths].map((index) => asIndex('ctcLoss', index, logProbs)),
  );
  return ops.ctcLoss(logProbs, labels, steps, counts, blank, reduction, zeroInfinity);
}

export function mseLoss(input: Tensor, target: Tensor, options?: LossOptions): Tensor {
  const { reduction = 'mean' } = options ?? {};
  return ops.mseLoss(input, target, reduction);
}

export function l1Loss(input: Tensor, target: Tensor, options?: LossOptions): Tensor {
  const { reduction = 'mean' } = options ?? {};
  return ops.l1Loss(input, target, reduction);
}

export function smoothL1Loss(input: Tensor, target: Tensor, options?: LossOptions & { beta?: number }): Tensor {
  const { reduction = 'mean', beta = 1 } = options ?? {};
  return ops.smoothL1Loss(input, target, reduction, beta);
}

export function huberLoss(input: Tensor, target: Tensor, options?: LossOptions & { delta?: number }): Tensor {
  const { reduction = 'mean', delta = 1 } = options ?? {};
  return ops.huberLoss(input, target, reduction, delta);
}

/** For log-probabilities, and target probabilities or with `logTarget` their logarithms. */
export function klDivLoss(
  input: Tensor,
  target: Tensor,
  options?: { reduction?: Reduction | 'batchmean'; logTarget?: boolean },
): Tensor {
  const { reduction = 'mean', logTarget = false } = options ?? {};
  return ops.klDivLoss(input, target, reduction, logTarget);
}

/** Binary cross entropy of probabilities. */
export function bceLoss(input: Tensor, target: Tensor, options?: WeightedLossOptions): Tensor {
  const { weight, reduction = 'mean' } = options ?? {};
  return ops.bceLoss(input, target, weight, reduction);
}

/** Binary cross entropy of logits, which stays accurate where a sigmoid would saturate. */
export function bceWithLogitsLoss(input: Tensor, target: Tensor, options?: BceWithLogitsOptions): Tensor {
  const { weight, reduction = 'mean', posWeight } = options ?? {};
  return ops.bceWithLogitsLoss(input, target, weight, reduction, posWeight);
}

export interface GaussianNllOptions extends LossOptions {
  /** Adds the constant term. */
  full?: boolean;
  /** The least variance. */
  eps?: number;
}

export interface PoissonNllOptions extends LossOptions {
  /** Whether the input is the logarithm of the rate. By default it is. */
  logInput?: boolean;
  /** Adds Stirling's approximation of the term that only the target decides. */
  full?: boolean;
  /** Added to a rate before its logarithm is taken. */
  eps?: number;
}

/** The negative log-likelihood of `target` under normal distributions with the means `input`. */
export function gaussianNllLoss(
  input: Tensor,
  target: Tensor,
  variance: Tensor | number,
  options?: GaussianNllOptions,
): Tensor {
  const { full = false, eps = 1e-6, reduction = 'mean' } = options ?? {};
  return ops.gaussianNllLoss(input, target, variance, full, eps, reduction);
}

/** The negative log-likelihood of the counts `target` under Poisson distributions. */
export function poissonNllLoss(input: Tensor, target: Tensor, options?: PoissonNllOptions): Tensor {
  const { logInput = true, full = false, eps = 1e-8, reduction = 'mean' } = options ?? {};
  return ops.poissonNllLoss(input, target, logInput, full, eps, reduction);
}
