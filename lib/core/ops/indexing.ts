// Methods that read or write chosen elements.

import { Device } from '../device.js';
import { type HostData, isList, upload } from '../host-data.js';
import { asMask } from '../masks.js';
import { describeValue, onBehalfOf } from '../options.js';
import { check, flag, optional } from '../rules.js';
import { addMethods, blank, type Operand, ops, Tensor } from '../tensor.js';
import { type AddOptions, scaled } from './composed.js';

/** An int32 or int64 tensor, or (nested) arrays of whole numbers. */
export type Index = Tensor | HostData;

/** For one dim: an index, `[start, end, step]`, or null for all of it. Negative numbers count from the end. */
export type SliceIndex = number | readonly (number | null | undefined)[] | null;

/** For `index`: what `slice` takes, a tensor or a typed array of positions, a mask, or `'...'` for the dims between. */
export type Subscript = SliceIndex | Tensor | Int32Array | BigInt64Array | '...';

/** @internal A plain array is a range here, so only a typed one lists positions. */
export function asSubscripts(op: string, indices: readonly Subscript[], like: Tensor): unknown[] {
  if (!Array.isArray(indices)) throw new Error(`${op}: indices must be an array, got ${describeValue(indices)}`);
  return indices.map((index: unknown) => (ArrayBuffer.isView(index) ? asIndex(op, index, like) : index));
}

/** @internal Whether a scatter adds. */
export function addsUp(op: string, options: { reduce?: 'add' } | undefined): boolean {
  const reduce = options?.reduce;
  if (reduce === undefined || reduce === 'add') return reduce === 'add';
  throw new Error(`${op}: reduce can only be 'add', got ${describeValue(reduce)}`);
}

/** @internal An index argument as a tensor on the device of `like`. A value of another kind passes, for the op to refuse. */
export function asIndex(op: string, index: unknown, like?: { device: Device }): Tensor {
  if (!isList(index) && typeof index !== 'number') return index as Tensor;
  const device = like?.device instanceof Device ? like.device.toString() : undefined;
  return upload(op, blank(), index, { dtype: 'int64', device, wholeOnly: true });
}

abstract class IndexingMethods {
  /** A view: for each dim an index, `[start, end, step]` or null. `x.slice(0, [1, -1])` is `x[0, 1:-1]`. */
  slice(this: Tensor, ...index: SliceIndex[]): Tensor {
    return ops.slice(this, index);
  }

  /** Indexing by tensors. `x.index(rows, '...', [1, 3])` is `x[rows, ..., 1:3]`. With no tensor it gives a view. */
  index(this: Tensor, ...indices: Subscript[]): Tensor {
    return ops.index(this, asSubscripts('index', indices, this));
  }

  /** The slices along `dim` that a list of indices names. */
  indexSelect(this: Tensor, dim: number, index: Index): Tensor {
    return ops.indexSelect(this, dim, asIndex('indexSelect', index, this));
  }

  /** A copy with the slices of `source` added at `index`. */
  indexAdd(this: Tensor, dim: number, index: Index, source: Tensor, options?: AddOptions): Tensor {
    return ops.indexAdd(this, dim, asIndex('indexAdd', index, this), scaled('indexAdd', source, options));
  }

  /** A copy with the slices of `source` written at `index`. */
  indexCopy(this: Tensor, dim: number, index: Index, source: Tensor): Tensor {
    return ops.indexCopy(this, dim, asIndex('indexCopy', index, this), source);
  }

  /** A copy with `value` in the slices at `index`. */
  indexFill(this: Tensor, dim: number, index: Index, value: Operand): Tensor {
    return ops.indexFill(this, dim, asIndex('indexFill', index, this), value);
  }

  /** `gather`, with broadcasting in the other dims. With no `dim`, from the flattened tensor. */
  takeAlongDim(this: Tensor, indices: Index, dim?: number | null): Tensor {
    return ops.takeAlongDim(this, asIndex('takeAlongDim', indices, this), dim);
  }

  /** `out[i][j] = this[index[i][j]][j]`, for dim 0. */
  gather(this: Tensor, dim: number, index: Index): Tensor {
    return ops.gather(this, dim, asIndex('gather', index, this));
  }

  /** A copy with `out[index[i][j]][j] = src[i][j]`, for dim 0. */
  scatter(this: Tensor, dim: number, index: Index, src: Operand, options?: { reduce?: 'add' }): Tensor {
    if (!addsUp('scatter', options)) return ops.scatter(this, dim, asIndex('scatter', index, this), src);
    return onBehalfOf('scatter', () => this.scatterAdd(dim, index, src));
  }

  /** Like `scatter`, adding. */
  scatterAdd(this: Tensor, dim: number, index: Index, src: Operand): Tensor {
    return ops.scatterAdd(this, dim, asIndex('scatterAdd', index, this), src);
  }

  /** Like `scatter`, combining all that falls on an element. That includes its own value, unless `includeSelf` is false. */
  scatterReduce(
    this: Tensor,
    dim: number,
    index: Index,
    src: Tensor,
    reduce: 'sum' | 'prod' | 'mean' | 'amax' | 'amin',
    options?: { includeSelf?: boolean },
  ): Tensor {
    return ops.scatterReduce(
      this,
      dim,
      asIndex('scatterReduce', index, this),
      src,
      reduce,
      options?.includeSelf ?? true,
    );
  }

  /** A copy with the elements of `source`, in order, where `mask` is true. */
  maskedScatter(this: Tensor, mask: Tensor, source: Tensor): Tensor {
    return ops.maskedScatter(this, asMask(mask), source);
  }

  /** The elements where `mask` is true, in one dim. */
  maskedSelect(this: Tensor, mask: Tensor): Tensor {
    return ops.maskedSelect(this, asMask(mask));
  }

  /** The coordinates of the elements that are not 0: as `[count, dims]`, or with `asTuple` as a tensor for each dim. */
  nonzero(this: Tensor, options: { asTuple: true }): Tensor[];
  nonzero(this: Tensor, options?: { asTuple?: false }): Tensor;
  nonzero(this: Tensor, options?: { asTuple?: boolean }): Tensor | Tensor[] {
    if (!check('nonzero', 'asTuple', options?.asTuple, optional(flag))) return ops.nonzero(this);
    return ops.nonzero(this.dims === 0 ? this.reshape(1) : this).unbind(1);
  }
}

addMethods(IndexingMethods);
declare module '../tensor.js' {
  interface Tensor extends IndexingMethods {}
}
