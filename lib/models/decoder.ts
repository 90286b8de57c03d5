// The backbone of a model that reads a text from left to right, so that it can go on from a cache of what it has read.

import { arange, type Index, type Tensor } from '../core/index.js';
import { KvCache, type Embedding } from '../nn/index.js';
import { aTensor, flag, formatShape, listOf, optional, readOptions, unchecked, type Schema } from '../core/rules.js';
import type { LayerCache, Span } from './attention.js';
import { Backbone, type ModelInputs } from './model.js';
import { PlacedCache, type Placement } from './placement.js';
import { asBatch, checkLength, lookUp, perToken, readIds } from './text-inputs.js';

export interface DecoderInputs extends Pick<ModelInputs, 'tokenTypeIds'> {
  /** `[batch, cached + time]`: 1 for text and 0 for padding, which no token then attends to. */
  attentionMask?: Tensor;
  /** `[batch, time]`. By default they count on from the cached tokens, padding included. */
  positionIds?: Tensor;
  /** From `createCache`. The ids continue the text that it holds, and are added to it. */
  cache?: readonly KvCache[];
  /** @internal What `generate` passes in place of a cache. Only the last token's features come out. */
  placement?: Placement;
}

export const DECODER_INPUTS: Schema<DecoderInputs> = {
  attentionMask: [optional(aTensor)],
  positionIds: [optional(aTensor)],
  tokenTypeIds: [optional(aTensor)],
  cache: [optional(listOf({ needs: 'a KvCache', accepts: (value) => value instanceof KvCache }))],
  placement: [unchecked],
};

/** What a forward pass works out once, for all of its layers. */
export interface Context extends Span {
  /** Each token's place in its text, as `[batch or 1, time]`. */
  positions: Tensor;
  tokenTypeIds?: Tensor;
  /** One for each layer. */
  cache?: readonly KvCache[];
}

export function cacheOf(
  { cache, placement }: Pick<Context, 'cache' | 'placement'>,
  layer: number,
): LayerCache | undefined {
  return placement ? new PlacedCache(placement, layer) : cache?.[layer];
}

/** How much a decoder keeps of each token. */
export interface CacheShape {
  layers: number;
  heads: number;
  headDim: number;
}

/** A cache for each layer, with the device and dtype of `like`. */
export function createCaches(shape: CacheShape, like: Tensor, batch: number, maxLength: number, quantized?: boolean) {
  const options = { quantized, device: like.device, dtype: like.dtype };
  return Array.from({ length: shape.layers }, () => new KvCache(batch, shape.heads, shape.headDim, maxLength, options));
}

export abstract class Decoder extends Backbone {
  /** The most tokens that it reads at once. */
  abstract readonly contextLength: number;
  protected abstract readonly cacheShape: CacheShape;
  readonly #name: string;
  readonly #padTokenId: number | null;

  /** Errors start with `name`. */
  constructor(name: string, config: { padTokenId: number | null }) {
    super();
    this.#name = name;
    this.#padTokenId = config.padTokenId;
  }

  abstract get tokenEmbeddings(): Embedding;

  /** @internal The shape of its cache, and the length up to which a token's keys do not depend on its text's. */
  get caching(): { cacheShape: CacheShape; steadyLength: number } {
    return { cacheShape: this.cacheShape, steadyLength: Infinity };
  }

  /** The last layer's `[batch, time, width]` features. */
  protected abstract features(context: Context): Tensor;

  /** From `[batch, time]` token ids to `[batch, time, width]` features, or from `[time]` to `[time, width]`. */
  forward(input: Index, inputs?: DecoderInputs): Tensor {
    const ids = this.readIds(input);
    const features = this.features(this.#context(asBatch(ids), readOptions(this.#name, inputs, DECODER_INPUTS)));
    return ids.dims === 1 ? features.squeeze(0) : features;
  }

  /** The features of each text's last token, the only one that has seen all of it. */
  override pooled(input: Index, inputs?: DecoderInputs): Tensor {
    const ids = asBatch(this.readIds(input));
    const features = this.forward(ids, inputs);
    const [batch, time] = ids.shape;
    // `transformers` goes by the padding token alone, and needs one.
    const mask = inputs?.attentionMask && asBatch(inputs.attentionMask).narrow(1, -time, time).expand(batch, time);
    const isText = this.#padTokenId === null ? mask : ids.ne(this.#padTokenId);
    if (isText) return lastWhere(features, isText);
    if (batch === 1) return features.select(1, -1);
    throw new Error(`${this.#name}: needs an attentionMask, or config.padTokenId, to find where ${batch} texts end`);
  }

  /** Room for the keys and values of `batch` texts of up to `maxLength` tokens, for `forward` inside `noGrad`. */
  createCache(batch: number, maxLength: number, options?: { quantized?: boolean }): KvCache[] {
    const { quantized } = readOptions('createCache', options, { quantized: [flag, false] });
    return createCaches(this.cacheShape, this.tokenEmbeddings.weight, batch, maxLength, quantized);
  }

  /** @internal */
  readIds(input: Index): Tensor {
    return readIds(this.#name, 'the input', input, this.tokenEmbeddings.weight);
  }

  protected embed(ids: Tensor): Tensor {
    return lookUp(this.#name, 'the token ids', this.tokenEmbeddings, ids);
  }

  #context(ids: Tensor, { attentionMask, positionIds, tokenTypeIds, cache, placement }: DecoderInputs): Context {
    const [op, { layers }, [batch, time]] = [this.#name, this.cacheShape, ids.shape];
    const past = cache?.[0]?.length ?? 0;
    if (cache && (cache.length !== layers || cache.some((layer) => layer.length !== past))) {
      const got = `the lengths ${formatShape(cache.map((layer) => layer.length))}`;
      throw new Error(`${op}: cache must hold equally many tokens for each of ${layers} layers, got ${got}`);
    }
    checkLength(op, this.contextLength, time, past);
    return {
      ids,
      past,
      cache,
      placement,
      attentionMask: perToken(op, 'attentionMask', attentionMask, [batch, past + time]),
      tokenTypeIds: perToken(op, 'tokenTypeIds', tokenTypeIds, ids.shape),
      positions: perToken(op, 'positionIds', positionIds, ids.shape) ?? positionsOf({ ids, past }),
    };
  }
}

/** `[1, time]` positions that count on from the cached tokens. */
export function positionsOf({ ids, past }: Span): Tensor {
  return arange(past, past + ids.shape[1], { device: ids.device }).unsqueeze(0);
}

/** Of `[batch, time, width]` features, those at the last place of each row where `mask` is not 0. */
export function lastWhere(features: Tensor, mask: Tensor): Tensor {
  const [batch, time, width] = features.shape;
  const places = arange(time, { device: mask.device }).where(mask.to('bool'), 0).max(1);
  return features.gather(1, places.reshape(batch, 1, 1).expand(batch, 1, width)).squeeze(1);
}
