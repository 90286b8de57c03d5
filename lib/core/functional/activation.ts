import { ops } from '../bridge.js';
import { computeAs, type DTypeOptions } from '../methods/composed.js';
import type { Tensor } from '../tensor.js';

export interface GeluOptions {
  approximate?: 'none' | 'tanh';
}

export interface SoftplusOptions {
  beta?: number;
  /** Above this, the input is returned as it is. */
  threshold?: number;
}

export function relu(input: Tensor): Tensor {
  return ops.relu(input);
}

export function sigmoid(input: Tensor): Tensor {
  return ops.sigmoid(input);
}

export function tanh(input: Tensor): Tensor {
  return ops.tanh(input);
}

/** x * sigmoid(x). */
export function silu(input: Tensor): Tensor {
  return ops.silu(input);
}

export function leakyRelu(input: Tensor, negativeSlope = 0.01): Tensor {
  return ops.leakyRelu(input, negativeSlope);
}

export function elu(input: Tensor, alpha = 1): Tensor {
  return ops.elu(input, alpha);
}

export function gelu(input: Tensor, options?: GeluOptions): Tensor {
  const { approximate = 'none' } = options ?? {};
  return ops.gelu(input, approximate);
}

export function softplus(input: Tensor, options?: SoftplusOptions): Tensor {
  const { beta = 1, threshold = 20 } = options ?? {};
  return ops.softplus(input, beta, threshold);
}

export function softmax(input: Tensor, dim = -1, options?: DTypeOptions): Tensor {
  const dtype = options?.dtype;
  return dtype === undefined ? ops.softmax(input, dim) : computeAs(dtype, 'softmax', input, dim);
}

export function logSoftmax(input: Tensor, dim = -1, options?: DTypeOptions): Tensor {
  const dtype = options?.dtype;
  return dtype === undefined ? ops.logSoftmax(input, dim) : computeAs(dtype, 'logSoftmax', input, dim);
}

/** In training, zeroes each element with probability `p` and scales up the rest. */
export function dropout(input: Tensor, p = 0.5, training = true): Tensor {
  return ops.dropout(input, p, training);
}
