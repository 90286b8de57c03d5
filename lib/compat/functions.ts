// That package's free functions, with its defaults.

import * as weft from '../index.js';
import { adopt, adopting, type Shape, type Tensor, withOneDim } from './tensor.js';

export const softmax = adopting(weft.softmax);
export const logsoftmax = adopting(weft.logSoftmax);
export const layerNorm = adopting(weft.layerNorm);
export const tile = adopting(weft.tile);
export const avgpool2d = adopting(weft.avgpool2d);
export const maxpool2d = adopting(weft.maxpool2d);

/** The tanh form. */
export function gelu(x: Tensor): Tensor {
  return adopt(weft.gelu(x, { approximate: 'tanh' }));
}

export function dropout(x: Tensor, rate = 0, inference = false): Tensor {
  return adopt(weft.dropout(x, rate, !inference));
}

/** Uniform in `[low, high)`. It requires a gradient. */
export function randRange(shape: Shape, low: number, high: number): Tensor {
  return adopt(weft.uniform(shape, low, high, { requiresGrad: true }));
}

export function mseLoss(...values: Parameters<typeof weft.mseLoss>): Tensor {
  return withOneDim(weft.mseLoss(...values));
}

/** Nested `targets` hold one label for each row of `logits`, however they are grouped. */
export function crossEntropyLoss(logits: Tensor, targets: number[][] | number[] | Tensor): Tensor {
  if (!Array.isArray(targets) || !(logits instanceof weft.Tensor))
    return withOneDim(weft.crossEntropyLoss(logits, targets));
  return withOneDim(weft.crossEntropyLoss(logits.reshape(-1, logits.shape.at(-1) ?? 1), targets.flat()));
}

/** `crossEntropyLoss` already runs on the logits' device. */
export const crossEntropyLossGpu = crossEntropyLoss;

/** On `[batch × heads, time, features]` or `[batch, heads, time, features]`. */
export function flashAttention(q: Tensor, k: Tensor, v: Tensor, scale: number, causal = true): Tensor {
  return adopt(weft.scaledDotProductAttention(q, k, v, { scale, isCausal: causal }));
}

export function residualLayerNorm(x: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor, eps = 1e-5): Tensor {
  return layerNorm(x.add(residual), gamma, beta, eps);
}

export function biasGelu(x: Tensor, bias: Tensor): Tensor {
  return gelu(x.add(bias));
}
