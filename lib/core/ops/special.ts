// The rarer ops on each element: special functions, rests, multiply-adds and bits.

import { addMethods, type Operand, ops, type Tensor } from '../tensor.js';

export interface ValueOptions {
  /** Multiplies what is added first. */
  value?: number;
}

abstract class SpecialMethods {
  asinh(this: Tensor): Tensor {
    return ops.asinh(this);
  }

  acosh(this: Tensor): Tensor {
    return ops.acosh(this);
  }

  atanh(this: Tensor): Tensor {
    return ops.atanh(this);
  }

  /** 1 - erf(x), accurate where that is tiny. */
  erfc(this: Tensor): Tensor {
    return ops.erfc(this);
  }

  erfinv(this: Tensor): Tensor {
    return ops.erfinv(this);
  }

  /** The logarithm of the gamma function's absolute value. */
  lgamma(this: Tensor): Tensor {
    return ops.lgamma(this);
  }

  /** The derivative of `lgamma`. */
  digamma(this: Tensor): Tensor {
    return ops.digamma(this);
  }

  /** The inverse of `sigmoid`. With `eps`, the input is first held that far from 0 and 1. */
  logit(this: Tensor, eps?: number | null): Tensor {
    return ops.logit(this, eps);
  }

  /** What `trunc` drops. */
  frac(this: Tensor): Tensor {
    return ops.frac(this);
  }

  /** sin(πx) / πx. */
  sinc(this: Tensor): Tensor {
    return ops.sinc(this);
  }

  /** Has the sign of the dividend, like `%`. */
  fmod(this: Tensor, other: Operand): Tensor {
    return ops.fmod(this, other);
  }

  hypot(this: Tensor, other: Operand): Tensor {
    return ops.hypot(this, other);
  }

  /** log(exp(this) + exp(other)), without overflow. */
  logaddexp(this: Tensor, other: Operand): Tensor {
    return ops.logaddexp(this, other);
  }

  /** `this * log(other)`, and 0 where this is 0. */
  xlogy(this: Tensor, other: Operand): Tensor {
    return ops.xlogy(this, other);
  }

  /** The size of this, with the sign of `other`. */
  copysign(this: Tensor, other: Operand): Tensor {
    return ops.copysign(this, other);
  }

  /** `this + value * tensor1 * tensor2`. */
  addcmul(this: Tensor, tensor1: Tensor, tensor2: Tensor, options?: ValueOptions): Tensor {
    return ops.addcmul(this, tensor1, tensor2, options?.value ?? 1);
  }

  /** `this + value * tensor1 / tensor2`. */
  addcdiv(this: Tensor, tensor1: Tensor, tensor2: Tensor, options?: ValueOptions): Tensor {
    return ops.addcdiv(this, tensor1, tensor2, options?.value ?? 1);
  }

  logicalXor(this: Tensor, other: Operand): Tensor {
    return ops.logicalXor(this, other);
  }

  bitwiseAnd(this: Tensor, other: Operand): Tensor {
    return ops.bitwiseAnd(this, other);
  }

  bitwiseOr(this: Tensor, other: Operand): Tensor {
    return ops.bitwiseOr(this, other);
  }

  bitwiseXor(this: Tensor, other: Operand): Tensor {
    return ops.bitwiseXor(this, other);
  }

  bitwiseNot(this: Tensor): Tensor {
    return ops.bitwiseNot(this);
  }
}

addMethods(SpecialMethods);
declare module '../tensor.js' {
  interface Tensor extends SpecialMethods {}
}
