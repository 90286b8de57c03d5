// The attention of the models that generate: causal or not, over a window, through a cache, or across to an encoder.

import { ones, scaledDotProductAttention, type Tensor } from '../core/index.js';
import { tracing } from '../core/tracing.js';
import type { KvCache, Layer, Linear } from '../nn/index.js';
import { pureClasses } from '../nn/purity.js';
import { SnakeCaseModule } from './layers.js';
import { PlacedCache, wanted, type Placement } from './placement.js';
import type { Rotation } from './rope.js';

/** Which keys each query may see. No query sees those before `firstKey`, and the mask starts there. */
export interface Visibility {
  isCausal?: boolean;
  attnMask?: Tensor;
  firstKey?: number;
  /** For a `PlacedCache`, which is causal and takes only a bias as a mask: how many tokens a query sees, if not all. */
  window?: number;
}

export type LayerCache = KvCache | PlacedCache;

/** The text that a decoder is about to read: `[batch, time]` ids, after `past` cached tokens. */
export interface Span {
  ids: Tensor;
  past: number;
  /** `[batch, past + time]`, with 0 for padding. */
  attentionMask?: Tensor;
  /** If present, it says what comes before each row, and the two above do not. */
  placement?: Placement;
}

/** Hides the keys where a `[batch, keys]` mask is 0. */
export function withoutPadding(attentionMask: Tensor | undefined): Visibility {
  return { attnMask: attentionMask?.to('bool').unsqueeze(1).unsqueeze(1) };
}

/** A token sees itself and those before it, except padding. With a `window`, it sees only that many in all. */
export function causalVisibility({ ids, past, attentionMask, placement }: Span, window = Infinity): Visibility {
  if (placement) return window < Infinity ? { window } : {};
  const time = ids.shape[1];
  const firstKey = Math.max(past + 1 - window, 0);
  const before = past - firstKey;
  const { attnMask: isText } = withoutPadding(attentionMask?.narrow(1, firstKey, before + time));
  // At the start of a text, the kernel skips the later keys by itself. One new token sees all from `firstKey` on.
  const isCausal = before === 0;
  // An exported graph serves every length.
  const longest = tracing.exporter ? Infinity : time;
  if (longest === 1 || (isCausal && longest <= window)) return { isCausal, attnMask: isText, firstKey };

  const earlier = ones([time, before + time], { dtype: 'bool', device: ids.device }).tril(before);
  const inReach = before + longest > window ? earlier.triu(before + 1 - window) : earlier;
  return { isCausal, attnMask: isText ? inReach.logicalAnd(isText) : inReach, firstKey };
}

/** Views `[batch, time, heads × headDim]` as `[batch, heads, time, headDim]`. */
export function splitHeads(x: Tensor, headDim: number, norm?: Layer): Tensor {
  const heads = x.unflatten(2, [-1, headDim]);
  return (norm?.forward(heads) ?? heads).transpose(1, 2);
}

/** Mixes the values of split heads, and joins the heads again. Several query heads may share a key and value head. */
export function attend(
  heads: Tensor[],
  cache: LayerCache | undefined,
  { firstKey, window, rotate, ...options }: Visibility & { dropoutP: number; scale?: number; rotate?: Rotation },
): Tensor {
  const joined = (mixed: Tensor): Tensor => mixed.transpose(1, 2).flatten(2);
  const { scale, attnMask: bias } = options;
  if (cache instanceof PlacedCache) return joined(cache.attend(heads, { rotate, scale, window, bias }));
  const [queries, newKeys, newValues] = rotate ? [rotate(heads[0]), rotate(heads[1]), heads[2]] : heads;
  let { keys, values } = cache?.append(newKeys, newValues) ?? { keys: newKeys, values: newValues };
  if (firstKey) [keys, values] = [keys, values].map((all) => all.slice(null, null, [firstKey]));
  return joined(scaledDotProductAttention(queries, keys, values, { ...options, enableGqa: true }));
}

/** What a decoder's cross attention reads. */
export interface Encoded {
  /** The encoder's last hidden state. */
  states: Tensor;
  visibility: Visibility;
  /** If present, it keeps each layer's keys and values, which are the same at every step of generation. */
  cache?: Map<Attention, Tensor[]>;
}

export interface AttentionInputs {
  visibility?: Visibility;
  rotate?: Rotation;
  cache?: LayerCache;
  /** Makes it cross attention. */
  encoded?: Encoded;
}

export interface AttentionShape {
  width: number;
  heads: number;
  /** By default one for each head. */
  keyHeads?: number;
  headDim: number;
  dropout: number;
  /** By default 1 / sqrt(headDim). */
  scale?: number;
  /** Makes the layer for the queries, the keys, the values or the output. */
  projection(from: number, to: number, role: 'q' | 'k' | 'v' | 'o'): Linear;
  /** Makes a norm for each query head, and one for each key head. */
  headNorm?(): Layer;
}

/** Attention with a layer of its own for each of its four products. */
export class Attention extends SnakeCaseModule {
  qProj: Linear;
  kProj: Linear;
  vProj: Linear;
  oProj: Linear;
  qNorm: Layer | undefined;
  kNorm: Layer | undefined;
  readonly headDim: number;
  readonly scale: number | undefined;
  dropout: number;

  constructor({ width, heads, keyHeads = heads, headDim, dropout, scale, projection, headNorm }: AttentionShape) {
    super();
    this.qProj = projection(width, heads * headDim, 'q');
    this.kProj = projection(width, keyHeads * headDim, 'k');
    this.vProj = projection(width, keyHeads * headDim, 'v');
    this.oProj = projection(heads * headDim, width, 'o');
    this.qNorm = headNorm?.();
    this.kNorm = headNorm?.();
    this.headDim = headDim;
    this.scale = scale;
    this.dropout = dropout;
  }

  forward(x: Tensor, { visibility, rotate, cache, encoded }: AttentionInputs = {}): Tensor {
    const options = { dropoutP: this.training ? this.dropout : 0, scale: this.scale };
    if (encoded) return this.oProj.forward(this.#attendAcross(x, encoded, options));
    const [q, k, v] = [this.qProj.forward(wanted(x, cache)), this.kProj.forward(x), this.vProj.forward(x)];
    const [queries, keys] = [splitHeads(q, this.headDim, this.qNorm), splitHeads(k, this.headDim, this.kNorm)];
    const heads = [queries, keys, splitHeads(v, this.headDim)];
    return this.oProj.forward(attend(heads, cache, { ...visibility, ...options, rotate }));
  }

  #attendAcross(x: Tensor, { states, visibility, cache }: Encoded, options: { dropoutP: number; scale?: number }) {
    const headsOf = (layer: Linear, input: Tensor): Tensor => splitHeads(layer.forward(input), this.headDim);
    const keysAndValues = cache?.get(this) ?? [headsOf(this.kProj, states), headsOf(this.vProj, states)];
    cache?.set(this, keysAndValues);
    // The beams of one input attend as if they were one longer text, so they share its keys and values.
    const [rows, time, width] = x.shape;
    const queries = headsOf(this.qProj, x.reshape(states.shape[0], -1, width));
    return attend([queries, ...keysAndValues], undefined, { ...visibility, ...options }).reshape(rows, time, -1);
  }
}

pureClasses(Attention);
