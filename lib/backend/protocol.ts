// What a registered back end gives, and what it gets. docs/backends.md is the guide.

import type { DType } from '../core/dtype.js';
import type { Program } from './program.js';

/** The newest protocol that this version of Weft speaks. */
export const BACKEND_PROTOCOL = 1;

/**
 * A device written in JS. `Memory` is whatever `allocate` returns: Weft only hands it back.
 * Every function is synchronous, and none may call Weft. What one throws reaches the caller of the op as it is.
 */
export interface Backend<Memory = unknown> {
  /** The protocol that it was written for; 1 if left out. It is never sent a kernel or a node from a later one. */
  readonly protocol?: number;
  /** Makes a buffer of `bytes` bytes, a multiple of 64, with any contents. Gives `null` when out of memory. */
  allocate(bytes: number): Memory | null;
  /** Takes a buffer back, once, some time after its last use. Weft reuses buffers, so this is rare. */
  free(buffer: Memory): void;
  /** Gives `length` bytes from byte `offset`. They are copied at once, so a view will do. */
  read(buffer: Memory, offset: number, length: number): Uint8Array;
  /** Stores `bytes` from byte `offset`, and leaves the rest of the buffer as it is. */
  write(buffer: Memory, offset: number, bytes: Uint8Array): void;
  /** Waits for queued work, if kernels return before they finish. `read` and `write` must wait by themselves. */
  synchronize?(): void;
  /** Any of them, or none. A required kernel that is missing runs on the CPU; a fused one is decomposed. */
  readonly kernels?: Kernels<Memory>;
}

/** A kernel writes every element of its outputs, or returns `false` before it writes any, to leave it to the CPU. */
export type Kernels<Memory = unknown> = {
  readonly [Name in KernelName]?: (launch: Launch<Name, Memory>) => void | boolean;
};

export type KernelName = keyof Launches<unknown>;

/** What a kernel is called with. */
export type Launch<Name extends KernelName, Memory = unknown> = Launches<Memory>[Name] & { readonly protocol: number };

/** Element `[i, j]` is number `offset + i * strides[0] + j * strides[1]` of `buffer`, counted in elements of `dtype`. */
export interface TensorView<Memory = unknown> {
  buffer: Memory;
  dtype: DType;
  shape: number[];
  /** A stride may be 0, in an input, or negative. */
  strides: number[];
  offset: number;
}

/** The key of the Threefry generator, as two 32-bit words. */
export type RandomKey = [number, number];

interface Elementwise<Memory> {
  program: Program;
  shape: number[];
  /** Views already broadcast to `shape`, and scalars already of the compute type. */
  inputs: (TensorView<Memory> | number | bigint)[];
  /** For the program's `random` nodes. */
  key: RandomKey | null;
}

/** Pairs are `[height, width]`. `padding` is that before the first element; all past the last is padding too. */
interface Windowed {
  window: Record<'size' | 'stride' | 'padding' | 'dilation', [number, number]>;
}

/**
 * Which elements share a mean and a biased variance.
 * - `layer`: x `[rows, width]`, weight and bias `[width]`, statistics `[rows]`. `rms`: the same, with a mean of 0.
 * - `group`: x `[n, positions, c]`, weight and bias `[c]`, statistics `[n, groups]`.
 * - `batch`: x `[rows, c]`, weight, bias and statistics `[c]`.
 */
interface Normalized {
  kind: 'layer' | 'rms' | 'group' | 'batch';
  groups: number | null;
}

interface Attending {
  scale: number;
  /** Query `i` attends to keys 0 to `i`. */
  causal: boolean;
  /** Weight `i` of `[b, heads, l, s]` is kept, and divided by `1 - rate`, if float32 draw `i` is at least `rate`. */
  dropout: { rate: number; key: RandomKey } | null;
}

/** Views by name. An optional one is `null` when it is absent, or for an output, not wanted. */
type Views<Memory, Names extends string, Optional extends string = never> = Record<Names, TensorView<Memory>> &
  Record<Optional, TensorView<Memory> | null>;

/** The required kernels take every dtype, any strides, and inputs with no elements. */
interface RequiredLaunches<M> {
  /** Stores the program's results in `outputs`. An output may be the very same view as an input. */
  map: Elementwise<M> & { outputs: TensorView<M>[] };
  /** Reduces the program's one result over `dims`. `out` has `shape` with 1 for each of those. */
  reduce: Elementwise<M> & {
    op: 'sum' | 'product' | 'max' | 'min' | 'argmax' | 'argmin';
    dims: number[];
    out: TensorView<M>;
  };
  /** a `[...batch, m, k]`, b `[...batch, k, n]`, bias `[n]` → out `[...batch, m, n]`, or with `accumulate` added to it. */
  matmul: Views<M, 'a' | 'b' | 'out', 'bias'> & { accumulate: boolean };
  /** `out[i, j] = source[index[i, j], j]` for dim 0. `index` is int64; throw if one is negative or too large. */
  gather: Views<M, 'source' | 'index' | 'out'> & { dim: number };
  /** `out[index[i, j], j] = source[i, j]` for dim 0, or `+=` with `add`. Other elements stay. `index` is as in gather. */
  scatter: Views<M, 'index' | 'source' | 'out'> & { dim: number; add: boolean };
  /** Running sums or products along the last dim. */
  scan: Views<M, 'x' | 'out'> & { op: 'sum' | 'product' };
  /** The int64 positions that sort the last dim, stably, with NaN largest. A shorter `out` takes the first of them. */
  sort: Views<M, 'x' | 'out'> & { descending: boolean };
}

/** Unless stated, the operands of fused kernels are float32, contiguous and not empty. `dx` is the gradient of `x`. */
interface FusedLaunches<M> {
  /** x `[rows, width]` → y. */
  softmax: Views<M, 'x' | 'y'> & { log: boolean };
  softmaxBackward: Views<M, 'dy' | 'y' | 'dx'> & { log: boolean };
  /** logits `[rows, classes]`, int64 labels `[rows]` → loss, logSumExp `[rows]`. Throw on a label out of range. */
  crossEntropy: Views<M, 'logits' | 'labels' | 'loss' | 'logSumExp'> & { ignoreIndex: number };
  crossEntropyBackward: Views<M, 'dloss' | 'logits' | 'labels' | 'logSumExp' | 'dlogits'> & { ignoreIndex: number };
  /** x, weight, bias → y, mean, inverseStd, and for `batch` the variance. */
  norm: Views<M, 'x' | 'y' | 'mean' | 'inverseStd', 'weight' | 'bias' | 'variance'> & Normalized & { eps: number };
  normBackward: Views<M, 'dy' | 'x' | 'mean' | 'inverseStd', 'weight' | 'dx' | 'dweight' | 'dbias'> & Normalized;
  /** x `[n, h, w, in]`, weight `[out, in / groups, kh, kw]`, bias `[out]` → y `[n, oh, ow, out]`. */
  conv: Views<M, 'x' | 'weight' | 'y', 'bias'> & Windowed & { groups: number };
  convBackwardInput: Views<M, 'dy' | 'weight' | 'dx'> & Windowed & { groups: number };
  convBackwardWeight: Views<M, 'dy' | 'x', 'dweight' | 'dbias'> & Windowed & { groups: number };
  /** x `[n, h, w, c]` → y, and in int32 each maximum's index `row * w + column`. The first wins; NaN beats all. */
  maxPool: Views<M, 'x' | 'y', 'places'> & Windowed;
  maxPoolBackward: Views<M, 'dy' | 'places' | 'dx'> & Windowed;
  /** x `[n, h, w, c]` → y. With `countPadding`, the divisor counts padding up to `padding` past the last element. */
  avgPool: Views<M, 'x' | 'y'> & Windowed & { countPadding: boolean };
  avgPoolBackward: Views<M, 'dy' | 'dx'> & Windowed & { countPadding: boolean };
  /**
   * q `[b, heads, l, d]`, k `[b, kvHeads, s, d]`, v `[b, kvHeads, s, e]`, mask `[b, heads, l, s]`
   * → y `[b, heads, l, e]`, logSumExp `[b, heads, l]`. These have any strides.
   * The mask is bool (true attends) or is added to the scores. A row with nothing to attend to gives zeros.
   */
  attention: Views<M, 'q' | 'k' | 'v' | 'y' | 'logSumExp', 'mask'> & Attending;
  attentionBackward: Views<M, 'dy' | 'q' | 'k' | 'v' | 'y' | 'logSumExp' | 'dq' | 'dk' | 'dv', 'mask'> & Attending;
}

interface Launches<M> extends RequiredLaunches<M>, FusedLaunches<M> {}

// prettier-ignore
export const KERNEL_NAMES: readonly KernelName[] = [
  'map', 'reduce', 'matmul', 'gather', 'scatter', 'scan', 'sort',
  'softmax', 'softmaxBackward', 'crossEntropy', 'crossEntropyBackward', 'norm', 'normBackward',
  'conv', 'convBackwardInput', 'convBackwardWeight', 'maxPool', 'maxPoolBackward', 'avgPool', 'avgPoolBackward',
  'attention', 'attentionBackward',
];
