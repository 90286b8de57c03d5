// A tensor in the graph, as the rules see it, and their helpers for reading an op's arguments.

import type { DType } from '../core/index.js';
import { Unsupported } from './refusal.js';

export class Value {
  constructor(
    readonly name: string,
    readonly dtype: DType,
    /** With null for a size that is dynamic. */
    readonly shape: readonly (number | null)[],
    /** Whether it stands for a JS number that follows from sizes. Such a one is 0-d. */
    readonly isNumber = false,
    /** The op that made it, with that op's arguments. */
    readonly origin?: { op: string; args: readonly unknown[] },
  ) {}

  static number(name: string, dtype: DType = 'int64'): Value {
    return new Value(name, dtype, [], true);
  }

  get dims(): number {
    return this.shape.length;
  }

  /** Any number in an op's arguments may be a value. One that a rule computes with unawares must not become NaN. */
  [Symbol.toPrimitive](): never {
    throw new Unsupported(`with a setting that ${this.isNumber ? 'changes with a dynamic axis' : 'is a tensor'}`);
  }
}

/** A number that ONNX needs to know before the graph runs. */
export const fixed = (value: number | bigint | Value): number => Number(value);

/** A dim, counted from the first. A 0-d tensor takes 0 and -1. */
export function axisOf(dim: number | bigint | Value, dims: number): number {
  return fixed(dim) < 0 ? fixed(dim) + Math.max(dims, 1) : fixed(dim);
}

/** The dim that an op works along, which in ONNX must exist. */
export function along(x: Value, dim: number | bigint | Value): number {
  if (x.dims === 0) throw new Unsupported('with a 0-d tensor');
  return fixed(dim);
}

export const listed = <T>(values: T | readonly T[]): T[] => (Array.isArray(values) ? [...values] : [values as T]);

export const upTo = (count: number): number[] => Array.from({ length: count }, (_, i) => i);

export const isFloating = (dtype: DType): boolean => dtype.includes('float');

/** Runtimes have little arithmetic for bytes. A cast back from int32 wraps as a byte would, or gives `!= 0`. */
export const roomy = (dtype: DType): DType => (dtype === 'bool' || dtype === 'uint8' ? 'int32' : dtype);
