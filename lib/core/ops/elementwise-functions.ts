// The methods that work on each element, as functions: `exp(x)` is `x.exp()`.

import { type Operand, ops, Tensor } from '../tensor.js';
import type { AddOptions, DivOptions } from './composed.js';

export function abs(input: Tensor): Tensor {
  return ops.abs(input);
}

export function neg(input: Tensor): Tensor {
  return ops.neg(input);
}

export function sign(input: Tensor): Tensor {
  return ops.sign(input);
}

export function square(input: Tensor): Tensor {
  return ops.square(input);
}

export function reciprocal(input: Tensor): Tensor {
  return ops.reciprocal(input);
}

export function sqrt(input: Tensor): Tensor {
  return ops.sqrt(input);
}

export function rsqrt(input: Tensor): Tensor {
  return ops.rsqrt(input);
}

export function exp(input: Tensor): Tensor {
  return ops.exp(input);
}

export function exp2(input: Tensor): Tensor {
  return ops.exp2(input);
}

export function expm1(input: Tensor): Tensor {
  return ops.expm1(input);
}

export function log(input: Tensor): Tensor {
  return ops.log(input);
}

export function log1p(input: Tensor): Tensor {
  return ops.log1p(input);
}

export function log2(input: Tensor): Tensor {
  return ops.log2(input);
}

export function log10(input: Tensor): Tensor {
  return ops.log10(input);
}

export function sin(input: Tensor): Tensor {
  return ops.sin(input);
}

export function cos(input: Tensor): Tensor {
  return ops.cos(input);
}

export function tan(input: Tensor): Tensor {
  return ops.tan(input);
}

export function asin(input: Tensor): Tensor {
  return ops.asin(input);
}

export function acos(input: Tensor): Tensor {
  return ops.acos(input);
}

export function atan(input: Tensor): Tensor {
  return ops.atan(input);
}

export function sinh(input: Tensor): Tensor {
  return ops.sinh(input);
}

export function cosh(input: Tensor): Tensor {
  return ops.cosh(input);
}

export function asinh(input: Tensor): Tensor {
  return ops.asinh(input);
}

export function acosh(input: Tensor): Tensor {
  return ops.acosh(input);
}

export function atanh(input: Tensor): Tensor {
  return ops.atanh(input);
}

export function erf(input: Tensor): Tensor {
  return ops.erf(input);
}

export function erfc(input: Tensor): Tensor {
  return ops.erfc(input);
}

export function erfinv(input: Tensor): Tensor {
  return ops.erfinv(input);
}

export function lgamma(input: Tensor): Tensor {
  return ops.lgamma(input);
}

export function digamma(input: Tensor): Tensor {
  return ops.digamma(input);
}

export function sinc(input: Tensor): Tensor {
  return ops.sinc(input);
}

export function floor(input: Tensor): Tensor {
  return ops.floor(input);
}

export function ceil(input: Tensor): Tensor {
  return ops.ceil(input);
}

export function trunc(input: Tensor): Tensor {
  return ops.trunc(input);
}

export function frac(input: Tensor): Tensor {
  return ops.frac(input);
}

export function logicalNot(input: Tensor): Tensor {
  return ops.logicalNot(input);
}

export function mul(input: Tensor, other: Operand): Tensor {
  return ops.mul(input, other);
}

export function remainder(input: Tensor, other: Operand): Tensor {
  return ops.remainder(input, other);
}

export function fmod(input: Tensor, other: Operand): Tensor {
  return ops.fmod(input, other);
}

export function atan2(input: Tensor, other: Operand): Tensor {
  return ops.atan2(input, other);
}

export function maximum(input: Tensor, other: Operand): Tensor {
  return ops.maximum(input, other);
}

export function minimum(input: Tensor, other: Operand): Tensor {
  return ops.minimum(input, other);
}

export function hypot(input: Tensor, other: Operand): Tensor {
  return ops.hypot(input, other);
}

export function logaddexp(input: Tensor, other: Operand): Tensor {
  return ops.logaddexp(input, other);
}

export function xlogy(input: Tensor, other: Operand): Tensor {
  return ops.xlogy(input, other);
}

export function copysign(input: Tensor, other: Operand): Tensor {
  return ops.copysign(input, other);
}

export function logicalAnd(input: Tensor, other: Operand): Tensor {
  return ops.logicalAnd(input, other);
}

export function logicalOr(input: Tensor, other: Operand): Tensor {
  return ops.logicalOr(input, other);
}

export function logicalXor(input: Tensor, other: Operand): Tensor {
  return ops.logicalXor(input, other);
}

export function add(input: Tensor, other: Operand, options?: AddOptions): Tensor {
  return Tensor.prototype.add.call(input, other, options);
}

export function sub(input: Tensor, other: Operand, options?: AddOptions): Tensor {
  return Tensor.prototype.sub.call(input, other, options);
}

export function div(input: Tensor, other: Operand, options?: DivOptions): Tensor {
  return Tensor.prototype.div.call(input, other, options);
}

export function round(input: Tensor, options?: { decimals?: number }): Tensor {
  return Tensor.prototype.round.call(input, options);
}

export function pow(input: Tensor, exponent: Operand): Tensor {
  return ops.pow(input, exponent);
}

export function logit(input: Tensor, eps?: number | null): Tensor {
  return ops.logit(input, eps);
}

export function clamp(input: Tensor, min?: Operand | null, max?: Operand | null): Tensor {
  return ops.clamp(input, min, max);
}

export function lerp(input: Tensor, end: Operand, weight: Operand): Tensor {
  return ops.lerp(input, end, weight);
}
