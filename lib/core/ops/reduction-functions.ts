// The reductions and scans, as functions: `sum(x, 0)` is `x.sum(0)`.

import { ops, Tensor } from '../tensor.js';
import type { DTypeOptions } from './composed.js';
import type { Dims, Ranked, SortOptions, VarianceOptions } from './reduction.js';

export function sum(input: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
  return Tensor.prototype.sum.call(input, dim, keepdim, options);
}

export function mean(input: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
  return Tensor.prototype.mean.call(input, dim, keepdim, options);
}

export function prod(input: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
  return Tensor.prototype.prod.call(input, dim, keepdim, options);
}

export function std(input: Tensor, dim?: Dims, keepdim = false, options?: VarianceOptions): Tensor {
  return Tensor.prototype.std.call(input, dim, keepdim, options);
}

export function max(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return ops.max(input, dim, keepdim);
}

export function min(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return ops.min(input, dim, keepdim);
}

export function any(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return ops.any(input, dim, keepdim);
}

export function all(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return ops.all(input, dim, keepdim);
}

export function logsumexp(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return ops.logsumexp(input, dim, keepdim);
}

export function amax(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return Tensor.prototype.amax.call(input, dim, keepdim);
}

export function amin(input: Tensor, dim?: Dims, keepdim = false): Tensor {
  return Tensor.prototype.amin.call(input, dim, keepdim);
}

export function argmax(input: Tensor, dim?: number | null, keepdim = false): Tensor {
  return ops.argmax(input, dim, keepdim);
}

export function argmin(input: Tensor, dim?: number | null, keepdim = false): Tensor {
  return ops.argmin(input, dim, keepdim);
}

export function median(input: Tensor, dim?: number | null, keepdim = false): Tensor {
  return ops.median(input, dim, keepdim);
}

export function cumsum(input: Tensor, dim: number, options?: DTypeOptions): Tensor {
  return Tensor.prototype.cumsum.call(input, dim, options);
}

export function cumprod(input: Tensor, dim: number, options?: DTypeOptions): Tensor {
  return Tensor.prototype.cumprod.call(input, dim, options);
}

export function sort(input: Tensor, dim = -1, options?: SortOptions): Ranked {
  return Tensor.prototype.sort.call(input, dim, options);
}

export function argsort(input: Tensor, dim = -1, options?: SortOptions): Tensor {
  return Tensor.prototype.argsort.call(input, dim, options);
}

export function topk(input: Tensor, k: number, dim = -1, options?: { largest?: boolean; sorted?: boolean }): Ranked {
  return Tensor.prototype.topk.call(input, k, dim, options);
}
