// Ops that rank, count and search.

import { describeValue, onBehalfOf } from '../options.js';
import { check, flag, optional } from '../rules.js';
import { addMethods, type Operand, ops, Tensor } from '../tensor.js';
import { type DTypeOptions, withDType } from './composed.js';
import { asIndex, type Index } from './indexing.js';
import type { Dims, Ranked } from './reduction.js';

export interface QuantileOptions {
  /** What a fraction that falls between two elements gives. */
  interpolation?: 'linear' | 'lower' | 'higher' | 'midpoint' | 'nearest';
}

export interface CovOptions {
  /** Taken off the count of observations. By default 1. */
  correction?: number;
  /** How often each observation was made. */
  fweights?: Index | null;
  /** How much each observation counts. */
  aweights?: Tensor | null;
}

export interface UniqueOptions {
  /** Compares whole slices along this dim. */
  dim?: number | null;
  /** The values are in order either way. */
  sorted?: boolean;
}

export interface BucketizeOptions {
  /** A value goes after those that equal it. */
  right?: boolean;
  outInt32?: boolean;
}

export interface SearchsortedOptions extends BucketizeOptions {
  /** Another way to give `right`. */
  side?: 'left' | 'right';
  /** The positions that put an unsorted sequence in order. */
  sorter?: Index | null;
}

const ranked = ([values, indices]: Tensor[]): Ranked => ({ values, indices });

function asWanted(op: string, places: Tensor, options: BucketizeOptions | undefined): Tensor {
  return check(op, 'outInt32', options?.outInt32, optional(flag)) ? places.to('int32') : places;
}

/** Where each of `input` would go in the last dim of `sortedSequence`, to keep it in order. */
export function searchsorted(sortedSequence: Tensor, input: Operand, options?: SearchsortedOptions): Tensor {
  const { side, right = side === 'right', sorter } = options ?? {};
  if (side !== undefined && side !== (right ? 'right' : 'left')) {
    throw new Error(`searchsorted: side must be 'left' or 'right' and agree with right, got ${describeValue(side)}`);
  }
  const places = ops.searchsorted(sortedSequence, input, right, asIndex('searchsorted', sorter, sortedSequence));
  return asWanted('searchsorted', places, options);
}

/** The bucket of each element, among rising `boundaries`. */
export function bucketize(input: Operand, boundaries: Tensor, options?: BucketizeOptions): Tensor {
  return asWanted('bucketize', ops.bucketize(input, boundaries, options?.right ?? false), options);
}

/** Whether each of `elements` is among `testElements`. */
export function isin(
  elements: Operand,
  testElements: Operand,
  options?: { invert?: boolean; assumeUnique?: boolean },
): Tensor {
  check('isin', 'assumeUnique', options?.assumeUnique, optional(flag));
  return ops.isin(elements, testElements, options?.invert ?? false);
}

abstract class StatisticsMethods {
  /** PyTorch's `max(dim)`. The first of equal values counts, and takes the whole gradient. */
  maxWithIndices(this: Tensor, dim: number, keepdim = false): Ranked {
    return ranked(ops.maxWithIndices(this, dim, keepdim));
  }

  /** PyTorch's `min(dim)`. The first of equal values counts, and takes the whole gradient. */
  minWithIndices(this: Tensor, dim: number, keepdim = false): Ranked {
    return ranked(ops.minWithIndices(this, dim, keepdim));
  }

  /** The middle value, or the lower of two. */
  median(this: Tensor, dim?: number | null, keepdim = false): Tensor {
    return ops.median(this, dim, keepdim);
  }

  medianWithIndices(this: Tensor, dim: number, keepdim = false): Ranked {
    return ranked(ops.medianWithIndices(this, dim, keepdim));
  }

  /** The value that a fraction `q` of the elements lie below. Several fractions make a new first dim. */
  quantile(
    this: Tensor,
    q: number | readonly number[] | Tensor,
    dim?: number | null,
    keepdim = false,
    options?: QuantileOptions,
  ): Tensor {
    const listed = (): Tensor =>
      new Tensor(q, { dtype: this.dtype === 'float64' ? 'float64' : 'float32', device: this.device });
    const fractions = Array.isArray(q) ? onBehalfOf('quantile', listed) : (q as number | Tensor);
    return ops.quantile(this, fractions, dim, keepdim, options?.interpolation ?? 'linear');
  }

  /** The sum of the elements that are not NaN. */
  nansum(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    return withDType('nansum', this, options, (x) => ops.nansum(x, dim, keepdim));
  }

  /** The mean of the elements that are not NaN. */
  nanmean(this: Tensor, dim?: Dims, keepdim = false, options?: DTypeOptions): Tensor {
    return withDType('nanmean', this, options, (x) => ops.nanmean(x, dim, keepdim));
  }

  countNonzero(this: Tensor, dim?: Dims): Tensor {
    return ops.countNonzero(this, dim);
  }

  /** The largest value so far. */
  cummax(this: Tensor, dim: number): Tensor {
    return ops.cummax(this, dim, false)[0];
  }

  /** The smallest value so far. */
  cummin(this: Tensor, dim: number): Tensor {
    return ops.cummin(this, dim, false)[0];
  }

  cummaxWithIndices(this: Tensor, dim: number): Ranked {
    return ranked(onBehalfOf('cummaxWithIndices', () => ops.cummax(this, dim, true)));
  }

  cumminWithIndices(this: Tensor, dim: number): Ranked {
    return ranked(onBehalfOf('cumminWithIndices', () => ops.cummin(this, dim, true)));
  }

  /** `exp().cumsum(dim).log()`, without overflow. */
  logcumsumexp(this: Tensor, dim: number): Tensor {
    return ops.logcumsumexp(this, dim);
  }

  /** Each element less the one before it, `n` times over. */
  diff(this: Tensor, n = 1, dim = -1, options?: { prepend?: Tensor | null; append?: Tensor | null }): Tensor {
    return ops.diff(this, n, dim, options?.prepend, options?.append);
  }

  /** The covariance matrix of the rows. Each column is an observation. */
  cov(this: Tensor, options?: CovOptions): Tensor {
    return ops.cov(this, options?.correction ?? 1, asIndex('cov', options?.fweights, this), options?.aweights);
  }

  /** The distinct values, in order. `inverse` gives each input's place among them, and `counts` how often each occurs. */
  unique(this: Tensor, options?: UniqueOptions & { returnInverse?: false; returnCounts?: false }): Tensor;
  unique(
    this: Tensor,
    options: UniqueOptions & { returnInverse: true; returnCounts?: false },
  ): { values: Tensor; inverse: Tensor };
  unique(
    this: Tensor,
    options: UniqueOptions & { returnInverse?: false; returnCounts: true },
  ): { values: Tensor; counts: Tensor };
  unique(
    this: Tensor,
    options: UniqueOptions & { returnInverse: true; returnCounts: true },
  ): { values: Tensor; inverse: Tensor; counts: Tensor };
  unique(
    this: Tensor,
    options?: UniqueOptions & { returnInverse?: boolean; returnCounts?: boolean },
  ): Tensor | { values: Tensor; inverse?: Tensor; counts?: Tensor } {
    const { dim, sorted, returnInverse = false, returnCounts = false } = options ?? {};
    check('unique', 'sorted', sorted, optional(flag));
    const [values, inverse, counts] = ops.unique(this, dim, returnInverse, returnCounts);
    return inverse || counts ? { values: values!, ...(inverse && { inverse }), ...(counts && { counts }) } : values!;
  }

  /** How often each integer from 0 occurs, or the sum of its weights. */
  bincount(this: Tensor, options?: { weights?: Tensor | null; minlength?: number }): Tensor {
    return ops.bincount(this, options?.weights, options?.minlength ?? 0);
  }

  /** A histogram with bins of one width. Equal bounds stand for the least and the largest element. */
  histc(this: Tensor, bins = 100, min = 0, max = 0): Tensor {
    return ops.histc(this, bins, min, max);
  }
}

addMethods(StatisticsMethods);
declare module '../tensor.js' {
  interface Tensor extends StatisticsMethods {}
}
