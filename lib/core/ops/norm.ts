// Normalisation.

import { ops, type Tensor } from '../tensor.js';
import type { Dims } from './reduction.js';

export interface GroupNormFunctionOptions {
  weight?: Tensor | null;
  bias?: Tensor | null;
  eps?: number;
}

export interface BatchNormFunctionOptions extends GroupNormFunctionOptions {
  /** Uses the batch's own statistics, and moves the running ones towards them. */
  training?: boolean;
  momentum?: number;
}

export interface InstanceNormFunctionOptions extends GroupNormFunctionOptions {
  runningMean?: Tensor | null;
  runningVar?: Tensor | null;
  /** Uses each example's own statistics, and moves any running ones towards them. True by default. */
  useInputStats?: boolean;
  momentum?: number;
}

/** Normalises as many trailing dims as `weight` has, or the last. */
export function layerNorm(input: Tensor, weight?: Tensor | null, bias?: Tensor | null, eps = 1e-5): Tensor {
  return ops.layerNorm(input, weight, bias, eps);
}

/** Divides by the root mean square of as many trailing dims as `weight` has, or of the last. */
export function rmsNorm(input: Tensor, weight?: Tensor | null, eps?: number | null): Tensor {
  return ops.rmsNorm(input, weight, eps);
}

/** Normalises each group of channels of `[batch, channels, ...]`. */
export function groupNorm(input: Tensor, numGroups: number, options?: GroupNormFunctionOptions): Tensor {
  const { weight, bias, eps = 1e-5 } = options ?? {};
  return ops.groupNorm(input, numGroups, weight, bias, eps);
}

/** Normalises each channel of `[batch, channels, ...]`. */
export function batchNorm(
  input: Tensor,
  runningMean?: Tensor | null,
  runningVar?: Tensor | null,
  options?: BatchNormFunctionOptions,
): Tensor {
  const { weight, bias, training = false, momentum = 0.1, eps = 1e-5 } = options ?? {};
  return ops.batchNorm(input, runningMean, runningVar, weight, bias, training, momentum, eps);
}

/** Normalises each channel of each example in `[batch, channels, ...]`. */
export function instanceNorm(input: Tensor, options?: InstanceNormFunctionOptions): Tensor {
  const { runningMean, runningVar, weight, bias, useInputStats = true, momentum = 0.1, eps = 1e-5 } = options ?? {};
  return ops.instanceNorm(input, runningMean, runningVar, weight, bias, useInputStats, momentum, eps);
}

/** Scales to unit length along a dim. */
export function normalize(input: Tensor, options?: { p?: number; dim?: Dims; eps?: number }): Tensor {
  const { p = 2, dim = 1, eps = 1e-12 } = options ?? {};
  return ops.normalize(input, p, dim, eps);
}

export function cosineSimilarity(x1: Tensor, x2: Tensor, options?: { dim?: number; eps?: number }): Tensor {
  const { dim = 1, eps = 1e-8 } = options ?? {};
  return ops.cosineSimilarity(x1, x2, dim, eps);
}
