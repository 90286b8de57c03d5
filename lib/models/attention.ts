// Causal self-attention, with or without a cache of the tokens that came before.

import { ones, scaledDotProductAttention, type Tensor } from '../core/index.js';
import type { KvCache } from '../nn/index.js';

/** Which keys each query may see. */
export type Visibility = { isCausal?: boolean; attnMask?: Tensor };

/** What a forward pass works out once, for all of its layers. */
export interface Context {
  /** Each token's place in its text, as `[batch or 1, time]`. */
  positions: Tensor;
  visibility: Visibility;
  /** One for each layer. */
  cache?: readonly KvCache[];
}

/** A token sees itself and all before it, `past` cached ones too, except where `isText` `[batch, past + time]` is 0. */
export function causalVisibility(ids: Tensor, past: number, isText?: Tensor): Visibility {
  const [batch, time] = ids.shape;
  // Two usual cases need no mask: the start of a text, and one new token, which sees everything.
  if (!isText && (past === 0 || time === 1)) return { isCausal: past === 0 };
  const earlier = ones([time, past + time], { dtype: 'bool', device: ids.device }).tril(past);
  return { attnMask: isText ? earlier.logicalAnd(isText.reshape(batch, 1, 1, past + time)) : earlier };
}

/** Views `[batch, time, heads × headDim]` as `[batch, heads, time, headDim]`. */
export function splitHeads(x: Tensor, headDim: number): Tensor {
  return x.unflatten(2, [-1, headDim]).transpose(1, 2);
}

/** Mixes the values of split heads, and joins the heads again. Several query heads may share a key and value head. */
export function attend(
  [queries, newKeys, newValues]: Tensor[],
  cache: KvCache | undefined,
  options: Visibility & { dropoutP: number; scale?: number },
): Tensor {
  const { keys, values } = cache?.append(newKeys, newValues) ?? { keys: newKeys, values: newValues };
  const mixed = scaledDotProductAttention(queries, keys, values, { ...options, enableGqa: true });
  return mixed.transpose(1, 2).flatten(2);
}
