// Functions that join, repeat, pad or pick from tensors.

import { asMask } from '../masks.js';
import { type Operand, ops, type Tensor } from '../tensor.js';
import { asIndex, type Index } from './indexing.js';

export interface PadOptions {
  mode?: 'constant' | 'reflect' | 'replicate' | 'circular';
  value?: number;
}

/** Joins tensors along an existing dim. */
export function cat(tensors: readonly Tensor[], dim = 0): Tensor {
  return ops.cat(tensors, dim);
}

/** Joins tensors along a new dim. */
export function stack(tensors: readonly Tensor[], dim = 0): Tensor {
  return ops.stack(tensors, dim);
}

/** Repeats the whole tensor along each dim. */
export function tile(input: Tensor, dims: readonly number[]): Tensor {
  return ops.tile(input, dims);
}

/** `pad` holds a before and an after for each dim, starting from the last. A negative one crops. */
export function pad(input: Tensor, pad: readonly number[], options?: PadOptions): Tensor {
  const { mode = 'constant', value } = options ?? {};
  return ops.pad(input, pad, mode, value);
}

/** `input` where `condition` is true, else `other`. */
export function where(condition: Tensor, input: Operand, other: Operand): Tensor {
  return ops.where(input, asMask(condition), other);
}

/** int64 rows with a 1 at each label. By default there are as many classes as the largest label needs. */
export function oneHot(input: Index, numClasses = -1): Tensor {
  return ops.oneHot(asIndex('oneHot', input), numClasses);
}

/** Each list of coordinates, spread over the grid of them all. With `'xy'` the first two dims swap. */
export function meshgrid(tensors: readonly Tensor[], options?: { indexing?: 'ij' | 'xy' }): Tensor[] {
  return ops.meshgrid(tensors, options?.indexing ?? 'ij');
}

/** Moves channels into space: `[..., c × r × r, h, w]` becomes `[..., c, h × r, w × r]`. */
export function pixelShuffle(input: Tensor, upscaleFactor: number): Tensor {
  return ops.pixelShuffle(input, upscaleFactor);
}

/** Undoes `pixelShuffle`. */
export function pixelUnshuffle(input: Tensor, downscaleFactor: number): Tensor {
  return ops.pixelUnshuffle(input, downscaleFactor);
}
