// The rarer options of ops, which are made of other ops rather than given kernels of their own.

import { ops } from '../bridge.js';
import { full } from '../create.js';
import { type DType, DTYPES, isDType } from '../dtype.js';
import { describeValue, onBehalfOf } from '../options.js';
import type { Tensor } from '../tensor.js';
import type { Operand } from './elementwise.js';

export interface AddOptions {
  /** Multiplies what is added first. */
  alpha?: number;
}

export interface DivOptions {
  /** Rounds the quotient down, or towards zero. Integers then stay integers. */
  roundingMode?: 'floor' | 'trunc' | null;
}

export interface DTypeOptions {
  /** The input is converted to this first, and the result has it. */
  dtype?: DType;
}

export const isFloat = (tensor: Tensor): boolean => tensor.dtype.includes('float');

export function scaled(op: string, other: Operand, options: AddOptions | undefined): Operand {
  const alpha = options?.alpha ?? 1;
  if (typeof alpha !== 'number') throw new Error(`${op}: alpha must be a number, got ${describeValue(alpha)}`);
  if (alpha === 1) return other;
  return typeof other === 'number' ? other * alpha : onBehalfOf(op, () => ops.mul(other, alpha));
}

export function divideRounding(op: string, input: Tensor, other: Operand, mode: 'floor' | 'trunc'): Tensor {
  if (mode !== 'floor' && mode !== 'trunc') {
    throw new Error(`${op}: roundingMode must be 'floor' or 'trunc', got ${describeValue(mode)}`);
  }
  return onBehalfOf(op, () => {
    const floored = ops.floorDivide(input, other);
    if (mode === 'floor') return floored;
    if (isFloat(floored)) return input.div(other).trunc();
    // A float quotient would lose the low digits of large integers.
    return floored.add(floored.lt(0).logicalAnd(input.remainder(other).ne(0)));
  });
}

export function roundTo(input: Tensor, decimals: number): Tensor {
  if (!Number.isInteger(decimals))
    throw new Error(`round: decimals must be a whole number, got ${describeValue(decimals)}`);
  if (!isFloat(input)) throw new Error(`round: decimals needs a floating-point tensor, got ${input.dtype}`);
  const [wide, scale] = [input.dtype === 'float64' ? input : input.to('float32'), 10 ** Math.abs(decimals)];
  return (decimals > 0 ? wide.mul(scale).round().div(scale) : wide.div(scale).round().mul(scale)).to(input.dtype);
}

export function bernoulliLike(input: Tensor, p: number): Tensor {
  if (typeof p !== 'number' || !(p >= 0 && p <= 1)) {
    throw new Error(`bernoulli: p must be a number from 0 to 1, got ${describeValue(p)}`);
  }
  return ops.bernoulli(full(input.shape, p, { device: input.device })).to(input.dtype);
}

/** Runs the native `op` on `input` as `dtype`. The result is converted too, since sums widen integers. */
export function computeAs(dtype: DType, op: string, input: Tensor, ...values: unknown[]): Tensor {
  if (!isDType(dtype)) throw new Error(`${op}: dtype must be one of ${DTYPES.join(', ')}, got ${describeValue(dtype)}`);
  const result = ops[op](
    onBehalfOf(op, () => ops.to(input, undefined, dtype)),
    ...values,
  );
  if (isFloat(result) && !dtype.includes('float')) throw new Error(`${op}: needs a floating-point dtype, got ${dtype}`);
  return result.to(dtype);
}
