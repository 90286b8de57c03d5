// Each of these changes the tensor and returns it. src/ops/in_place.rs has the rules for gradients.

import { asMask } from '../masks.js';
import { onBehalfOf } from '../options.js';
import { isFloat } from '../rules.js';
import { addMethods, type Operand, ops, type Tensor } from '../tensor.js';
import { type AddOptions, divideRounding, type DivOptions, scaled } from './composed.js';
import { addsUp, asIndex, asSubscripts, type Index, type SliceIndex, type Subscript } from './indexing.js';
import type { ValueOptions } from './special.js';

abstract class InPlaceMethods {
  /** Writes to what `slice(...index)` reads. `x.set([0, [1, 3]], v)` is `x[0, 1:3] = v`. */
  set<T extends Tensor>(this: T, index: number | readonly SliceIndex[], value: Operand): T {
    return ops.set(this, index, value) as T;
  }

  /** Writes to what `index(...indices)` reads. With `accumulate` it adds, once for each time that an element is named. */
  indexPut_<T extends Tensor>(
    this: T,
    indices: readonly Subscript[],
    values: Operand,
    options?: { accumulate?: boolean },
  ): T {
    return ops.indexPut_(this, asSubscripts('indexPut_', indices, this), values, options?.accumulate ?? false) as T;
  }

  scatter_<T extends Tensor>(this: T, dim: number, index: Index, src: Operand, options?: { reduce?: 'add' }): T {
    return ops.scatter_(this, dim, asIndex('scatter_', index, this), src, addsUp('scatter_', options)) as T;
  }

  scatterAdd_<T extends Tensor>(this: T, dim: number, index: Index, src: Operand): T {
    return onBehalfOf('scatterAdd_', () => this.scatter_(dim, index, src, { reduce: 'add' }));
  }

  indexAdd_<T extends Tensor>(this: T, dim: number, index: Index, source: Tensor, options?: AddOptions): T {
    return ops.indexAdd_(this, dim, asIndex('indexAdd_', index, this), scaled('indexAdd_', source, options)) as T;
  }

  maskedFill_<T extends Tensor>(this: T, mask: Tensor, value: Operand): T {
    return ops.maskedFill_(this, asMask(mask), value) as T;
  }

  add_<T extends Tensor>(this: T, other: Operand, options?: AddOptions): T {
    return ops.add_(this, scaled('add_', other, options)) as T;
  }

  sub_<T extends Tensor>(this: T, other: Operand, options?: AddOptions): T {
    return ops.sub_(this, scaled('sub_', other, options)) as T;
  }

  mul_<T extends Tensor>(this: T, other: Operand): T {
    return ops.mul_(this, other) as T;
  }

  div_<T extends Tensor>(this: T, other: Operand, options?: DivOptions): T {
    const mode = options?.roundingMode ?? undefined;
    if (mode === undefined) return ops.div_(this, other) as T;
    const quotient = divideRounding('div_', this, other, mode);
    // uint8 with a whole number gives float32, whose values are whole all the same.
    if (isFloat(quotient) && !isFloat(this) && !(Number.isInteger(other) && (other as number) > 0)) {
      throw new Error(`div_: the result is ${quotient.dtype}, which a tensor of ${this.dtype} cannot hold`);
    }
    return onBehalfOf('div_', () => ops.copy_(this, quotient) as T);
  }

  lerp_<T extends Tensor>(this: T, end: Operand, weight: Operand): T {
    return ops.lerp_(this, end, weight) as T;
  }

  addcmul_<T extends Tensor>(this: T, tensor1: Tensor, tensor2: Tensor, options?: ValueOptions): T {
    return ops.addcmul_(this, tensor1, tensor2, options?.value ?? 1) as T;
  }

  addcdiv_<T extends Tensor>(this: T, tensor1: Tensor, tensor2: Tensor, options?: ValueOptions): T {
    return ops.addcdiv_(this, tensor1, tensor2, options?.value ?? 1) as T;
  }

  clamp_<T extends Tensor>(this: T, min?: Operand | null, max?: Operand | null): T {
    return ops.clamp_(this, min, max) as T;
  }

  /** Copies `src` in, broadcast and converted. */
  copy_<T extends Tensor>(this: T, src: Tensor): T {
    return ops.copy_(this, src) as T;
  }

  fill_<T extends Tensor>(this: T, value: Operand): T {
    return ops.fill_(this, value) as T;
  }

  zero_<T extends Tensor>(this: T): T {
    return onBehalfOf('zero_', () => ops.fill_(this, 0) as T);
  }

  relu_<T extends Tensor>(this: T): T {
    return ops.relu_(this) as T;
  }

  leakyRelu_<T extends Tensor>(this: T, negativeSlope = 0.01): T {
    return ops.leakyRelu_(this, negativeSlope) as T;
  }

  uniform_<T extends Tensor>(this: T, from = 0, to = 1): T {
    return ops.uniform_(this, from, to) as T;
  }

  normal_<T extends Tensor>(this: T, mean = 0, std = 1): T {
    return ops.normal_(this, mean, std) as T;
  }
}

addMethods(InPlaceMethods);
declare module '../tensor.js' {
  interface Tensor extends InPlaceMethods {}
}
