// Elementwise programs, as a registered back end gets them. src/expr/program.rs is the original.

import type { BINARY_OPS, UNARY_OPS } from '../core/generated.js';

/** `round` takes halves to the even neighbour. An int64 program has only `neg`, `abs` and the four roundings. */
export type UnaryOp = (typeof UNARY_OPS)[number];

/**
 * Comparisons give 1 or 0. `max` and `min` give NaN if either side is. `remainder` has the sign of the divisor.
 * An int64 program wraps on overflow, has no `div` or `atan2`, and must throw on a divisor of 0.
 */
export type BinaryOp = (typeof BINARY_OPS)[number];

/** One operation. `args` are the indices of earlier nodes. */
export type ProgramNode =
  /** This element of the launch's `inputs[index]`, converted to the compute type. */
  | { readonly op: 'input'; readonly index: number }
  /** A bigint in an int64 program, else a number. */
  | { readonly op: 'constant'; readonly value: number | bigint }
  /** The element's row-major position in the launch's `shape`. */
  | { readonly op: 'position' }
  /** A uniform draw, from the launch's `key` and the counter `position + draw * 2 ** 56`. */
  | { readonly op: 'random'; readonly draw: number }
  | { readonly op: UnaryOp; readonly args: readonly [number] }
  | { readonly op: BinaryOp; readonly args: readonly [number, number] }
  /** The second where the first is not 0, else the third. */
  | { readonly op: 'select'; readonly args: readonly [number, number, number] };

/** What to compute for each element. Equal programs are one frozen object, so a Map can cache what you make of it. */
export interface Program {
  /** The type of every node's value. */
  readonly compute: 'float32' | 'float64' | 'int64';
  readonly nodes: readonly ProgramNode[];
  /** The index of the node that gives each result. */
  readonly outputs: readonly number[];
}
