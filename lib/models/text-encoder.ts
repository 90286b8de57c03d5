// What the backbones that read a text in both directions share: checking a batch, and choosing the tokens to compute.

import { arange, type Index, type Tensor } from '../core/index.js';
import { aTensor, formatShape, optional, readOptions } from '../core/rules.js';
import { tracing } from '../core/tracing.js';
import type { Embedding, KvCache } from '../nn/index.js';
import { Backbone, type ModelInputs } from './model.js';
import { TokenSet, type Selection } from './packing.js';
import { lookUp, perToken, readIds } from './text-inputs.js';

/** A batch of texts, checked. Each tensor is `[batch, time]`. */
export interface TextBatch {
  ids: Tensor;
  /** False for padding. */
  isText?: Tensor;
  tokenTypeIds?: Tensor;
  positionIds?: Tensor;
  /** For each layer of a causal model, the tokens that came before. `isText` covers those too. */
  cache?: readonly KvCache[];
}

export abstract class TextEncoder extends Backbone {
  constructor(
    /** The family's name, for errors. */
    readonly family: string,
    /** The most tokens that a text may have. */
    readonly contextLength: number,
  ) {
    super();
  }

  abstract get tokenEmbeddings(): Embedding;

  /** The last hidden state of `selection.outputs`, packed. */
  protected abstract encode(batch: TextBatch, selection: Selection): Tensor;

  /** Padding gets features too, as in `transformers`. */
  forward(input: Index, inputs?: ModelInputs): Tensor {
    return this.encodeAll(this.read(input, inputs));
  }

  /** @internal */
  encodeAll(batch: TextBatch): Tensor {
    return this.encode(batch, { inputs: TokenSet.ALL, outputs: TokenSet.ALL });
  }

  override pooled(input: Index, inputs?: ModelInputs): Tensor {
    const batch = this.read(input, inputs);
    const { ids } = batch;
    const needed = this.#textAnd(batch, () => arange(ids.shape[1], { device: ids.device }).eq(0));
    return this.encode(batch, { inputs: needed, outputs: TokenSet.FIRST }).squeeze(1);
  }

  override tokens(input: Index, wanted: Tensor, inputs?: ModelInputs): Tensor {
    if (!wanted.any().item()) return super.tokens(input, wanted, inputs);
    const batch = this.read(input, inputs);
    const selection = { inputs: this.#textAnd(batch, () => wanted), outputs: TokenSet.where(wanted) };
    return this.encode(batch, selection).flatten(0, -2);
  }

  /** The last hidden state, of which the features of padding mean nothing. That saves computing them. */
  textFeatures(input: Index, inputs?: ModelInputs): Tensor {
    const batch = this.read(input, inputs);
    const text =
      batch.isText && this.#maySkip(batch) && batch.isText.any().item() ? this.#textAnd(batch) : TokenSet.ALL;
    return text.unpack(this.encode(batch, { inputs: text, outputs: text }));
  }

  protected lookUp(name: string, table: Embedding, ids: Tensor): Tensor {
    return lookUp(this.family, name, table, ids);
  }

  protected read(input: Index, inputs?: ModelInputs): TextBatch {
    const op = this.family;
    const given = readOptions<Omit<ModelInputs, 'decoderInputIds'>>(op, inputs, {
      attentionMask: [optional(aTensor)],
      tokenTypeIds: [optional(aTensor)],
      positionIds: [optional(aTensor)],
    });
    const ids = readIds(op, 'the input', input, this.tokenEmbeddings.weight);
    if (ids.dims !== 2) {
      throw new Error(`${op}: needs token ids of shape [batch, time], got ${formatShape(ids.shape)}`);
    }
    const time = ids.shape[1];
    if (time > this.contextLength && !given.positionIds) {
      const remedy = `Cut the texts with encodeBatch's { maxLength: ${this.contextLength} }`;
      throw new Error(`${op}: reads ${this.contextLength} tokens at most, got ${time}. ${remedy}`);
    }
    const [mask, tokenTypeIds, positionIds] = Object.entries(given).map(([name, x]) =>
      perToken(op, name, x, ids.shape),
    );
    return { ids, isText: mask?.ne(0), tokenTypeIds, positionIds };
  }

  /** Dropping padding reads the mask, which `compile` cannot follow and which would stall a GPU. */
  #maySkip({ ids }: TextBatch): boolean {
    return !tracing.current && ids.device.type === 'cpu';
  }

  /** The tokens that are text, and some others. */
  #textAnd(batch: TextBatch, others?: () => Tensor): TokenSet {
    if (!batch.isText || !this.#maySkip(batch)) return TokenSet.ALL;
    return TokenSet.where(others ? batch.isText.logicalOr(others()) : batch.isText);
  }
}

/** The attention mask that hides padding from every query. */
export function paddingMask({ isText }: TextBatch): Tensor | undefined {
  return isText?.unsqueeze(1).unsqueeze(1);
}
