// A forward pass over a cache of fixed capacity, in which each text has a lane. Where the tokens go is said by tensors,
// so every step of generation runs the same kernels on the same shapes.

import { scope, type Tensor } from '../core/index.js';
import { ops } from '../core/tensor.js';
import type { Rotation } from './rope.js';

/** The tensors of numbers are int64, with one for each row of the batch. */
export interface Placement {
  /** Each layer's keys and values, as `[lanes, heads, capacity, headDim]`. */
  layers: readonly (readonly Tensor[])[];
  /** By default, a row has the lane with its own number. */
  lanes?: Tensor;
  /** How many of the row's ids, at its end, are text and not padding. By default all. */
  counts?: Tensor;
  /** How many tokens the lane holds after this pass. */
  ends: Tensor;
  /** No end is greater. */
  span: number;
  /** The length of the whole text, of which this pass may read a chunk. */
  lengths: Tensor;
  /** Whether only the library's code runs, so that nobody keeps a tensor from inside a block. */
  isPure: boolean;
}

interface AttendSettings {
  rotate?: Rotation;
  scale?: number;
  window?: number;
  /** Added to the `[rows, heads, queries, span]` scores. */
  bias?: Tensor;
}

/** One layer's part of a placement. */
export class PlacedCache {
  constructor(
    readonly placement: Placement,
    readonly layer: number,
  ) {}

  /** Turns the queries and keys, stores the keys and values, and attends. The queries may be only the last few. */
  attend([queries, keys, values]: Tensor[], settings: AttendSettings): Tensor {
    const { rotate, scale = 1 / Math.sqrt(queries.shape[3]), window, bias } = settings;
    const { layers, ends, counts, lanes, span } = this.placement;
    const [[allKeys, allValues], [cos, sin] = []] = [layers[this.layer], rotate?.table];
    const held = [allKeys, allValues, ends, counts, lanes] as const;
    return ops.cachedAttention(queries, keys, values, ...held, cos, sin, bias, scale, window, span);
  }
}

/** Of features with a dim of `time`, those whose results are read. In the last layer, generation reads only the last token's. */
export function wanted(x: Tensor, cache: unknown, time = 1): Tensor {
  const isLast = cache instanceof PlacedCache && cache.layer === cache.placement.layers.length - 1;
  return isLast ? x.narrow(time, -1, 1) : x;
}

/** Runs a block. Freed at once, its buffers are still in the processor's cache when the next block takes them. */
export function tidily(placement: Placement | undefined, block: () => Tensor): Tensor {
  return placement?.isPure ? scope(block) : block();
}
