// PyTorch's short names for what other methods do.

import { describeValue, onBehalfOf } from '../options.js';
import { addMethods, ops, Tensor } from '../tensor.js';
import { tracing } from '../tracing.js';
import type { Dims } from './reduction.js';

function tensorGiven(op: string, other: Tensor): Tensor {
  if (!(other instanceof Tensor)) throw new Error(`${op}: other must be a tensor, got ${describeValue(other)}`);
  return other;
}

abstract class ShorthandMethods {
  /** A view with the dims in reverse order: for a matrix, its transpose. */
  get T(): Tensor {
    const x = this as unknown as Tensor;
    return ops.permute(x, [...x.shape.keys()].reverse());
  }

  /** A view with the last two dims swapped. */
  get mT(): Tensor {
    const x = this as unknown as Tensor;
    if (x.dims === 1) throw new Error(`mT: needs a matrix or a batch of them, got shape [${x.size}]`);
    return x.dims === 0 ? x.T : ops.transpose(x, -2, -1);
  }

  /** The same as `size`. */
  numel(this: Tensor): number {
    tracing.exporter?.sizeRead(this, ShorthandMethods.prototype.numel);
    return this.size;
  }

  /** `to('float32')`. */
  float(this: Tensor): Tensor {
    return this.to('float32');
  }

  /** `to('float64')`. */
  double(this: Tensor): Tensor {
    return this.to('float64');
  }

  /** `to('float16')`. */
  half(this: Tensor): Tensor {
    return this.to('float16');
  }

  /** `to('bfloat16')`. */
  bfloat16(this: Tensor): Tensor {
    return this.to('bfloat16');
  }

  /** `to('int64')`. */
  long(this: Tensor): Tensor {
    return this.to('int64');
  }

  /** `to('int32')`. */
  int(this: Tensor): Tensor {
    return this.to('int32');
  }

  /** `to('bool')`. */
  bool(this: Tensor): Tensor {
    return this.to('bool');
  }

  /** With the dtype of `other`, and on its device. */
  typeAs(this: Tensor, other: Tensor): Tensor {
    return onBehalfOf('typeAs', () => this.to(tensorGiven('typeAs', other)));
  }

  expandAs(this: Tensor, other: Tensor): Tensor {
    return onBehalfOf('expandAs', () => ops.expand(this, tensorGiven('expandAs', other).shape));
  }

  viewAs(this: Tensor, other: Tensor): Tensor {
    return onBehalfOf('viewAs', () => ops.reshape(this, tensorGiven('viewAs', other).shape));
  }

  reshapeAs(this: Tensor, other: Tensor): Tensor {
    return onBehalfOf('reshapeAs', () => this.viewAs(other));
  }

  /** The same as `max`. */
  amax(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return onBehalfOf('amax', () => ops.max(this, dim, keepdim));
  }

  /** The same as `min`. */
  amin(this: Tensor, dim?: Dims, keepdim = false): Tensor {
    return onBehalfOf('amin', () => ops.min(this, dim, keepdim));
  }
}

addMethods(ShorthandMethods);
declare module '../tensor.js' {
  interface Tensor extends ShorthandMethods {}
}
