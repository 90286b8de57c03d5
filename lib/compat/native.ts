// The part of that package's addon that its programs call.

import * as weft from '../index.js';
import { biasGelu, flashAttention, residualLayerNorm } from './functions.js';
import { KvCache } from './kv-cache.js';
import { clip } from './optimizers.js';
import { leafWithId, type Tensor } from './tensor.js';

/** Whether gradients were on before each open `noGradStart`. */
const gradModes: boolean[] = [];

function leavesWith(op: string, ids: readonly number[]): Tensor[] {
  return ids.map((id) => {
    const leaf = leafWithId(id);
    if (!leaf) throw new Error(`native.${op}: needs the _id of a parameter's tensor, got ${id}`);
    return leaf;
  });
}

export const native = {
  noGradStart(): void {
    gradModes.push(weft.isGradEnabled());
    weft.setGradEnabled(false);
  },

  noGradEnd(): void {
    weft.setGradEnabled(gradModes.pop() ?? true);
  },

  /** The `_id` of a leaf's gradient, or null. */
  getGrad: (id: number): number | null => leafWithId(id)?.grad?._id ?? null,

  zeroGrad(ids: readonly number[]): void {
    for (const leaf of leavesWith('zeroGrad', ids)) leaf.grad = null;
  },

  /** Does nothing: tensors are freed when nothing refers to them. */
  gcTensors: (() => {}) as (keep: readonly number[]) => void,

  gradNorm: (ids: readonly number[]): number => clip(leavesWith('gradNorm', ids), 0),

  clipGradNorm: (ids: readonly number[], maxNorm: number): number => clip(leavesWith('clipGradNorm', ids), maxNorm),

  // Programs test for these before they use the exports that they stand for.
  flashAttention,
  residualLayernorm: residualLayerNorm,
  biasGelu,
  kvCacheCreate: (...values: ConstructorParameters<typeof KvCache>): KvCache => new KvCache(...values),
};
