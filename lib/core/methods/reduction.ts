import { nativeOp, ops } from '../bridge.js';
import { checkFlag, checkOptions } from '../options.js';
import type { Tensor } from '../tensor.js';
import { computeAs, type DTypeOptions } from './composed.js';

/** One dim or several. None means all. */
export type Dims = number | readonly number[] | null;

/** Values in order, and where each came from. */
export interface Ranked {
  values: Tensor;
  indices: Tensor;
}

export interface VarianceOptions {
  correction?: number;
  /** False is a `correction` of 0. */
  unbiased?: boolean;
}

export interface SortOptions {
  descending?: boolean;
  /** The sort is stable either way. */
  stable?: boolean;
}

function correctionOf(op: string, options: VarianceOptions | undefined): number {
  const unbiased = checkFlag(op, 'unbiased', options?.unbiased);
  if (unbiased === undefined) return options?.correction ?? 1;
  if (options?.correction !== undefined) throw new Error(`${op}: needs correction or unbiased, got both`);
  return unbiased ? 1 : 0;
}

const [sort, topk] = ['sort', 'topk'].map(nativeOp<Tensor[]>);

export abstract class ReductionMethods {
  sum(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.sum(this, dim, keepdim) : computeAs(dtype, 'sum', this, dim, keepdim);
  }

  mean(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.mean(this, dim, keepdim) : computeAs(dtype, 'mean', this, dim, keepdim);
  }

  prod(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.prod(this, dim, keepdim) : computeAs(dtype, 'prod', this, dim, keepdim);
  }

  /** The largest values, without their positions: see `argmax`. */
  max(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.max(this, dim, keepdim);
  }

  /** The smallest values, without their positions: see `argmin`. */
  min(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.min(this, dim, keepdim);
  }

  any(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.any(this, dim, keepdim);
  }

  all(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.all(this, dim, keepdim);
  }

  logsumexp(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.logsumexp(this, dim, keepdim);
  }

  /** The first position of the largest value; with no `dim`, in the flattened tensor. */
  argmax(this: Tensor, dim?: number | null, keepdim = false): Tensor {
    return ops.argmax(this, dim, keepdim);
  }

  /** The first position of the smallest value; with no `dim`, in the flattened tensor. */
  argmin(this: Tensor, dim?: number | null, keepdim = false): Tensor {
    return ops.argmin(this, dim, keepdim);
  }

  /** The variance. It divides by the count less `correction`, which is 1 by default. */
  var(this: Tensor, dim?: Dims, keepdim = false, options?: VarianceOptions): Tensor {
    return ops.var(this, dim, keepdim, correctionOf('var', options));
  }

  /** The standard deviation. It divides by the count less `correction`, which is 1 by default. */
  std(this: Tensor, dim?: Dims, keepdim = false, options?: VarianceOptions): Tensor {
    return ops.std(this, dim, keepdim, correctionOf('std', options));
  }

  /** The vector norm, by default of order 2. `p` is another name for `ord`. */
  norm(this: Tensor, ord?: number, dim?: Dims, keepdim = false, options?: DTypeOptions & { p?: number }): Tensor {
    const { p, dtype } = options ?? {};
    if (p !== undefined && ord !== undefined) throw new Error('norm: needs ord or p, got both');
    const values = [p ?? (ord === undefined ? 2 : ord), dim, keepdim];
    return dtype === undefined ? ops.norm(this, ...values) : computeAs(dtype, 'norm', this, ...values);
  }

  cumsum(this: Tensor, dim: number, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.cumsum(this, dim) : computeAs(dtype, 'cumsum', this, dim);
  }

  cumprod(this: Tensor, dim: number, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.cumprod(this, dim) : computeAs(dtype, 'cumprod', this, dim);
  }

  /** A stable sort, in which NaN is largest. */
  sort(this: Tensor, dim = -1, options?: SortOptions): Ranked {
    checkFlag('sort', 'stable', options?.stable);
    const [values, indices] = sort(this, dim, options?.descending ?? false);
    return { values, indices };
  }

  argsort(this: Tensor, dim = -1, options?: SortOptions): Tensor {
    checkFlag('argsort', 'stable', options?.stable);
    return ops.argsort(this, dim, options?.descending ?? false);
  }

  /** The `k` largest or smallest along a dim, in order whatever `sorted` says. */
  topk(this: Tensor, k: number, dim = -1, options?: { largest?: boolean; sorted?: boolean }): Ranked {
    checkFlag('topk', 'sorted', options?.sorted);
    const [values, indices] = topk(this, k, dim, options?.largest ?? true);
    return { values, indices };
  }

  /** Draws `numSamples` class indices from each row of weights. */
  multinomial(this: Tensor, numSamples: number, replacement?: boolean | { replacement?: boolean }): Tensor {
    if (typeof replacement === 'boolean') return ops.multinomial(this, numSamples, replacement);
    checkOptions('multinomial', replacement, ['replacement']);
    return ops.multinomial(this, numSamples, replacement?.replacement ?? false);
  }
}
