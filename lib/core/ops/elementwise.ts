// Ops on each element, with broadcasting.

import { asMask } from '../masks.js';
import { addMethods, type Operand, ops, type Tensor } from '../tensor.js';
import { type AddOptions, bernoulliLike, type DivOptions, divideRounding, roundTo, scaled } from './composed.js';

abstract class ElementwiseMethods {
  add(this: Tensor, other: Operand, options?: AddOptions): Tensor {
    return ops.add(this, options === undefined ? other : scaled('add', other, options));
  }

  sub(this: Tensor, other: Operand, options?: AddOptions): Tensor {
    return ops.sub(this, options === undefined ? other : scaled('sub', other, options));
  }

  mul(this: Tensor, other: Operand): Tensor {
    return ops.mul(this, other);
  }

  /** True division, in which integers give float32, unless `roundingMode` is given. */
  div(this: Tensor, other: Operand, options?: DivOptions): Tensor {
    const mode = options?.roundingMode ?? undefined;
    return mode === undefined ? ops.div(this, other) : divideRounding('div', this, other, mode);
  }

  /** Rounds the quotient down. */
  floorDivide(this: Tensor, other: Operand): Tensor {
    return ops.floorDivide(this, other);
  }

  /** Has the sign of the divisor, unlike `%`. */
  remainder(this: Tensor, other: Operand): Tensor {
    return ops.remainder(this, other);
  }

  atan2(this: Tensor, other: Operand): Tensor {
    return ops.atan2(this, other);
  }

  maximum(this: Tensor, other: Operand): Tensor {
    return ops.maximum(this, other);
  }

  minimum(this: Tensor, other: Operand): Tensor {
    return ops.minimum(this, other);
  }

  eq(this: Tensor, other: Operand): Tensor {
    return ops.eq(this, other);
  }

  ne(this: Tensor, other: Operand): Tensor {
    return ops.ne(this, other);
  }

  lt(this: Tensor, other: Operand): Tensor {
    return ops.lt(this, other);
  }

  le(this: Tensor, other: Operand): Tensor {
    return ops.le(this, other);
  }

  gt(this: Tensor, other: Operand): Tensor {
    return ops.gt(this, other);
  }

  ge(this: Tensor, other: Operand): Tensor {
    return ops.ge(this, other);
  }

  logicalAnd(this: Tensor, other: Operand): Tensor {
    return ops.logicalAnd(this, other);
  }

  logicalOr(this: Tensor, other: Operand): Tensor {
    return ops.logicalOr(this, other);
  }

  pow(this: Tensor, exponent: Operand): Tensor {
    return ops.pow(this, exponent);
  }

  abs(this: Tensor): Tensor {
    return ops.abs(this);
  }

  neg(this: Tensor): Tensor {
    return ops.neg(this);
  }

  sign(this: Tensor): Tensor {
    return ops.sign(this);
  }

  square(this: Tensor): Tensor {
    return ops.square(this);
  }

  reciprocal(this: Tensor): Tensor {
    return ops.reciprocal(this);
  }

  sqrt(this: Tensor): Tensor {
    return ops.sqrt(this);
  }

  /** 1 / sqrt(x). */
  rsqrt(this: Tensor): Tensor {
    return ops.rsqrt(this);
  }

  exp(this: Tensor): Tensor {
    return ops.exp(this);
  }

  exp2(this: Tensor): Tensor {
    return ops.exp2(this);
  }

  /** exp(x) - 1, accurate near 0. */
  expm1(this: Tensor): Tensor {
    return ops.expm1(this);
  }

  log(this: Tensor): Tensor {
    return ops.log(this);
  }

  /** log(1 + x), accurate near 0. */
  log1p(this: Tensor): Tensor {
    return ops.log1p(this);
  }

  log2(this: Tensor): Tensor {
    return ops.log2(this);
  }

  log10(this: Tensor): Tensor {
    return ops.log10(this);
  }

  sin(this: Tensor): Tensor {
    return ops.sin(this);
  }

  cos(this: Tensor): Tensor {
    return ops.cos(this);
  }

  tan(this: Tensor): Tensor {
    return ops.tan(this);
  }

  asin(this: Tensor): Tensor {
    return ops.asin(this);
  }

  acos(this: Tensor): Tensor {
    return ops.acos(this);
  }

  atan(this: Tensor): Tensor {
    return ops.atan(this);
  }

  sinh(this: Tensor): Tensor {
    return ops.sinh(this);
  }

  cosh(this: Tensor): Tensor {
    return ops.cosh(this);
  }

  erf(this: Tensor): Tensor {
    return ops.erf(this);
  }

  floor(this: Tensor): Tensor {
    return ops.floor(this);
  }

  ceil(this: Tensor): Tensor {
    return ops.ceil(this);
  }

  /** Halves go to the even neighbour. */
  round(this: Tensor, options?: { decimals?: number }): Tensor {
    const { decimals = 0 } = options ?? {};
    return decimals === 0 ? ops.round(this) : roundTo(this, decimals);
  }

  trunc(this: Tensor): Tensor {
    return ops.trunc(this);
  }

  isNaN(this: Tensor): Tensor {
    return ops.isNaN(this);
  }

  isInf(this: Tensor): Tensor {
    return ops.isInf(this);
  }

  isFinite(this: Tensor): Tensor {
    return ops.isFinite(this);
  }

  logicalNot(this: Tensor): Tensor {
    return ops.logicalNot(this);
  }

  clamp(this: Tensor, min?: Operand | null, max?: Operand | null): Tensor {
    return ops.clamp(this, min, max);
  }

  /** `this + weight * (end - this)`. */
  lerp(this: Tensor, end: Operand, weight: Operand): Tensor {
    return ops.lerp(this, end, weight);
  }

  /** This where `condition` is true, else `other`. */
  where(this: Tensor, condition: Tensor, other: Operand): Tensor {
    return ops.where(this, asMask(condition), other);
  }

  /** `value` where `mask` is true, else this. */
  maskedFill(this: Tensor, mask: Tensor, value: Operand): Tensor {
    return ops.maskedFill(this, asMask(mask), value);
  }

  /** Whether each element is within `atol + rtol * |other|` of `other`. */
  isClose(this: Tensor, other: Operand, atol = 1e-8, rtol = 1e-5): Tensor {
    return ops.isClose(this, other, atol, rtol);
  }

  /** Replaces NaN, by default with 0, and infinities, by default with the dtype's extremes. */
  nanToNum(this: Tensor, options?: { nan?: number; posinf?: number; neginf?: number }): Tensor {
    return ops.nanToNum(this, options?.nan ?? 0, options?.posinf, options?.neginf);
  }

  /** 1 with the probability `p`, or by default with the one that each element gives, else 0. */
  bernoulli(this: Tensor, p?: number): Tensor {
    return p === undefined ? ops.bernoulli(this) : bernoulliLike(this, p);
  }
}

addMethods(ElementwiseMethods);
declare module '../tensor.js' {
  interface Tensor extends ElementwiseMethods {}
}
