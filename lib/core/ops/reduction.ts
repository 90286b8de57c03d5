// Ops along dims: reductions, running sums and sorting.

import { checkOptions, describeValue, onBehalfOf } from '../options.js';
import { check, flag, optional } from '../rules.js';
import { addMethods, ops, Tensor } from '../tensor.js';
import { withDType, type DTypeOptions } from './composed.js';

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
  const unbiased = check(op, 'unbiased', options?.unbiased, optional(flag));
  if (unbiased === undefined) return options?.correction ?? 1;
  if (options?.correction !== undefined) throw new Error(`${op}: needs correction or unbiased, got both`);
  return unbiased ? 1 : 0;
}

abstract class ReductionMethods {
  sum(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    return withDType('sum', this, options, (x) => ops.sum(x, dim, keepdim));
  }

  mean(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    return withDType('mean', this, options, (x) => ops.mean(x, dim, keepdim));
  }

  prod(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    return withDType('prod', this, options, (x) => ops.prod(x, dim, keepdim));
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

  /** Whether the shapes and the values are the same. As in PyTorch, the dtypes may differ, and NaN equals nothing. */
  equal(this: Tensor, other: Tensor): boolean {
    if (!(other instanceof Tensor)) throw new Error(`equal: needs a tensor, got ${describeValue(other)}`);
    return onBehalfOf('equal', () => String(this.shape) === String(other.shape) && this.eq(other).all().item() === 1);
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
    const p = options?.p;
    if (p !== undefined && ord !== undefined) throw new Error('norm: needs ord or p, got both');
    return withDType('norm', this, options, (x) => ops.norm(x, p ?? (ord === undefined ? 2 : ord), dim, keepdim));
  }

  cumsum(this: Tensor, dim: number, options?: DTypeOptions): Tensor {
    return withDType('cumsum', this, options, (x) => ops.cumsum(x, dim));
  }

  cumprod(this: Tensor, dim: number, options?: DTypeOptions): Tensor {
    return withDType('cumprod', this, options, (x) => ops.cumprod(x, dim));
  }

  /** A stable sort, in which NaN is largest. */
  sort(this: Tensor, dim = -1, options?: SortOptions): Ranked {
    check('sort', 'stable', options?.stable, optional(flag));
    const [values, indices] = ops.sort(this, dim, options?.descending ?? false);
    return { values, indices };
  }

  argsort(this: Tensor, dim = -1, options?: SortOptions): Tensor {
    check('argsort', 'stable', options?.stable, optional(flag));
    return ops.argsort(this, dim, options?.descending ?? false);
  }

  /** The `k` largest or smallest along a dim, in order whatever `sorted` says. */
  topk(this: Tensor, k: number, dim = -1, options?: { largest?: boolean; sorted?: boolean }): Ranked {
    check('topk', 'sorted', options?.sorted, optional(flag));
    const [values, indices] = ops.topk(this, k, dim, options?.largest ?? true);
    return { values, indices };
  }

  /** Draws `numSamples` class indices from each row of weights. */
  multinomial(this: Tensor, numSamples: number, replacement?: boolean | { replacement?: boolean }): Tensor {
    if (typeof replacement === 'boolean') return ops.multinomial(this, numSamples, replacement);
    checkOptions('multinomial', replacement, ['replacement']);
    return ops.multinomial(this, numSamples, replacement?.replacement ?? false);
  }
}

addMethods(ReductionMethods);
declare module '../tensor.js' {
  interface Tensor extends ReductionMethods {}
}
