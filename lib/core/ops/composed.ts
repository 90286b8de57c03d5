// The rarer options of ops, which are made of other ops rather than given kernels of their own.

import { type DType, DTYPES, isDType } from '../dtype.js';
import { describeValue, onBehalfOf } from '../options.js';
import { isFloat } from '../rules.js';
import { type Operand, ops, type Tensor } from '../tensor.js';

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

export function scaled<T extends Operand>(op: string, other: T, options: AddOptions | undefined): T | Tensor {
  const alpha = options?.alpha ?? 1;
  if (typeof alpha !== 'number') throw new Error(`${op}: alpha must be a number, got ${describeValue(alpha)}`);
  if (alpha === 1) return other;
  return typeof other === 'number' ? ((other * alpha) as T) : onBehalfOf(op, () => ops.mul(other, alpha));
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
  return ops.bernoulli(ops.full(input.shape, p, 'float32', String(input.device))).to(input.dtype);
}

/** Runs `compute` on `input` as `options.dtype`. The result is converted too, since sums widen integers. */
export function withDType(
  op: string,
  input: Tensor,
  options: DTypeOptions | undefined,
  compute: (x: Tensor) => Tensor,
): Tensor {
  const dtype = options?.dtype;
  if (dtype === undefined) return compute(input);
  if (!isDType(dtype)) throw new Error(`${op}: dtype must be one of ${DTYPES.join(', ')}, got ${describeValue(dtype)}`);
  const result = compute(onBehalfOf(op, () => ops.to(input, undefined, dtype)));
  if (isFloat(result) && !dtype.includes('float')) throw new Error(`${op}: needs a floating-point dtype, got ${dtype}`);
  return result.to(dtype);
}
