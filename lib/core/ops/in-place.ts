// Each of these changes the tensor and returns it. src/ops/in_place.rs has the rules for gradients.

import { onBehalfOf } from '../options.js';
import { isFloat } from '../rules.js';
import { addMethods, type Operand, ops, type Tensor } from '../tensor.js';
import { type AddOptions, divideRounding, type DivOptions, scaled } from './composed.js';
import type { SliceIndex } from './indexing.js';

abstract class InPlaceMethods {
  /** Writes to what `slice(...index)` reads. `x.set([0, [1, 3]], v)` is `x[0, 1:3] = v`. */
  set<T extends Tensor>(this: T, index: number | readonly SliceIndex[], value: Operand): T {
    return ops.set(this, index, value) as T;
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
