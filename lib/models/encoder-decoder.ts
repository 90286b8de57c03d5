// The backbone of a model in two halves: an encoder reads the whole input, and a decoder, which attends to that,
// reads the output from left to right.

import { cat, full, type Index, type Tensor } from '../core/index.js';
import type { Embedding, KvCache } from '../nn/index.js';
import { aTensor, optional, readOptions, unchecked, type Schema } from '../core/rules.js';
import type { Encoded, Span } from './attention.js';
import { createCaches, type CacheShape } from './decoder.js';
import { Backbone, type ModelInputs } from './model.js';
import { asBatch, checkLength, perToken, readIds } from './text-inputs.js';

export interface Seq2SeqInputs extends Pick<ModelInputs, 'attentionMask' | 'tokenTypeIds'> {
  /** `[batch, time]` ids for the decoder to read, start token first. */
  decoderInputIds?: Index;
  /** 0 where `decoderInputIds` are padding. Padding on the right needs no mask. */
  decoderAttentionMask?: Tensor;
}

export const SEQ2SEQ_INPUTS: Schema<Seq2SeqInputs> = {
  attentionMask: [optional(aTensor)],
  tokenTypeIds: [optional(aTensor)],
  decoderInputIds: [unchecked],
  decoderAttentionMask: [optional(aTensor)],
};

export interface DecoderTokens {
  /** The token that the decoder reads first. */
  decoderStartTokenId: number;
  padTokenId: number | null;
}

/** What a decoder is about to read, and a cache for each of its layers. */
export interface DecoderStep extends Span {
  cache?: readonly KvCache[];
  /** For a decoder that has positions. By default they count on from the cached tokens, padding included. */
  positions?: Tensor;
}

export abstract class EncoderDecoder extends Backbone {
  /** The most tokens that the decoder reads. */
  abstract readonly contextLength: number;
  protected abstract readonly cacheShape: CacheShape;
  readonly #name: string;
  readonly #tokens: DecoderTokens;

  /** Errors start with `name`. */
  constructor(name: string, tokens: DecoderTokens) {
    super();
    this.#name = name;
    this.#tokens = tokens;
  }

  /** The decoder's. */
  abstract get tokenEmbeddings(): Embedding;

  /** Runs the encoder. */
  abstract encode(input: Index, attentionMask?: Tensor): Encoded;

  /** Runs the decoder, and gives its last layer's `[batch, time, width]` features. */
  abstract decode(step: DecoderStep, encoded: Encoded): Tensor;

  /** The decoder's features for each of `decoderInputIds`. */
  forward(input: Index, inputs?: Seq2SeqInputs): Tensor {
    const op = this.#name;
    const { attentionMask, decoderInputIds, decoderAttentionMask } = readOptions(op, inputs, SEQ2SEQ_INPUTS);
    const given = readIds(op, 'decoderInputIds', decoderInputIds, this.tokenEmbeddings.weight);
    const ids = asBatch(given);
    checkLength(`${op}: the decoder`, this.contextLength, ids.shape[1]);
    const mask = perToken(op, 'decoderAttentionMask', decoderAttentionMask, ids.shape);
    const encoded = this.encode(input, attentionMask);
    const [batch] = encoded.states.shape;
    if (ids.shape[0] !== batch) {
      throw new Error(`${op}: the decoder needs a row of ids for each of ${batch} inputs, got ${ids.shape[0]}`);
    }
    const features = this.decode({ ids, past: 0, attentionMask: mask }, encoded);
    return given.dims === 1 ? features.squeeze(0) : features;
  }

  /** What the decoder reads while it predicts `labels`: the start token, and then each label but the last. */
  shiftRight(labels: Tensor): Tensor {
    const { decoderStartTokenId, padTokenId } = this.#tokens;
    const start = full([...labels.shape.slice(0, -1), 1], decoderStartTokenId, {
      dtype: 'int64',
      device: labels.device,
    });
    const shifted = cat([start, labels.narrow(-1, 0, labels.shape[labels.dims - 1] - 1)], -1);
    // A label out of range is for the loss to report.
    const isToken = shifted.ge(0).logicalAnd(shifted.lt(this.tokenEmbeddings.numEmbeddings));
    return shifted.where(isToken, padTokenId ?? decoderStartTokenId);
  }

  /** @internal */
  get caching(): { cacheShape: CacheShape; steadyLength: number } {
    return { cacheShape: this.cacheShape, steadyLength: Infinity };
  }

  /** @internal */
  createCache(rows: number, maxLength: number, options: { quantized?: boolean }): KvCache[] {
    return createCaches(this.cacheShape, this.tokenEmbeddings.weight, rows, maxLength, options.quantized);
  }
}
