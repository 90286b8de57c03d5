import { nativeOp, ops } from '../bridge.js';
import { checkOptions } from '../options.js';
import type { Tensor } from '../tensor.js';

/** One dim or several. None means all. */
export type Dims = number | readonly number[] | null;

/** Values in order, and where each came from. */
export interface Ranked {
  values: Tensor;
  indices: Tensor;
}

const [sort, topk] = ['sort', 'topk'].map(nativeOp<Tensor[]>);

export abstract class ReductionMethods {
  sum(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.sum(this, dim, keepdim);
  }

  mean(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.mean(this, dim, keepdim);
  }

  prod(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return ops.prod(this, dim, keepdim);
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
  var(this: Tensor, dim?: Dims, keepdim = false, options?: { correction?: number }): Tensor {
    checkOptions('var', options, ['correction']);
    return ops.var(this, dim, keepdim, options?.correction ?? 1);
  }

  /** The standard deviation. It divides by the count less `correction`, which is 1 by default. */
  std(this: Tensor, dim?: Dims, keepdim = false, options?: { correction?: number }): Tensor {
    checkOptions('std', options, ['correction']);
    return ops.std(this, dim, keepdim, options?.correction ?? 1);
  }

  /** The vector norm. */
  norm(this: Tensor, ord = 2, dim?: Dims, keepdim = false): Tensor {
    return ops.norm(this, ord, dim, keepdim);
  }

  cumsum(this: Tensor, dim: number): Tensor {
    return ops.cumsum(this, dim);
  }

  cumprod(this: Tensor, dim: number): Tensor {
    return ops.cumprod(this, dim);
  }

  /** A stable sort, in which NaN is largest. */
  sort(this: Tensor, dim = -1, options?: { descending?: boolean }): Ranked {
    checkOptions('sort', options, ['descending']);
    const [values, indices] = sort(this, dim, options?.descending ?? false);
    return { values, indices };
  }

  argsort(this: Tensor, dim = -1, options?: { descending?: boolean }): Tensor {
    checkOptions('argsort', options, ['descending']);
    return ops.argsort(this, dim, options?.descending ?? false);
  }

  /** The `k` largest or smallest along a dim, in order. */
  topk(this: Tensor, k: number, dim = -1, options?: { largest?: boolean }): Ranked {
    checkOptions('topk', options, ['largest']);
    const [values, indices] = topk(this, k, dim, options?.largest ?? true);
    return { values, indices };
  }

  /** Draws `count` class indices from each row of weights. */
  multinomial(this: Tensor, count: number, options?: boolean | { replacement?: boolean }): Tensor {
    if (typeof options === 'boolean') return ops.multinomial(this, count, options);
    checkOptions('multinomial', options, ['replacement']);
    return ops.multinomial(this, count, options?.replacement ?? false);
  }
}
