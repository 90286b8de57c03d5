// What GPT-2 and Llama have in common: token ids go in, and a score for every possible next token comes out.

import { arange, type Index, type Tensor } from '../core/index.js';
import { asIndex } from '../core/ops/indexing.js';
import { KvCache, type Linear } from '../nn/index.js';
import { aTensor, check, flag, formatShape, listOf, optional, readOptions, sameShape, size } from '../nn/rules.js';
import { causalVisibility, type Context } from './attention.js';
import { toJson, type Json } from './config.js';
import { generate, type GenerateOptions } from './generate.js';
import { SnakeCaseModule } from './layers.js';

export interface LanguageModelInputs {
  /** `[batch, cached + time]`: 1 for text and 0 for padding, which no token then attends to. */
  attentionMask?: Tensor;
  /** `[batch, time]`. By default they count on from the cached tokens, padding included. */
  positionIds?: Tensor;
  /** From `createCache`. The ids continue the text that it holds, and are added to it. */
  cache?: readonly KvCache[];
  /** Computes the logits of only this many positions, at the end. */
  logitsToKeep?: number;
}

/** The settings that every language model has. */
export interface LanguageModelConfig {
  vocabSize: number;
  /** The standard deviation of a new model's weights. */
  initializerRange: number;
  /** Whether the output layer shares the token embeddings' weight. */
  tieWordEmbeddings: boolean;
  bosTokenId: number | null;
  /** The token, or tokens, at which `generate` stops. */
  eosTokenId: number | readonly number[] | null;
  padTokenId: number | null;
}

const someIds = { needs: 'token ids, as an integer tensor or an array', accepts: aTensor.accepts };
const caches = listOf({ needs: 'a KvCache', accepts: (value) => value instanceof KvCache });

export abstract class LanguageModel extends SnakeCaseModule {
  abstract readonly config: Readonly<LanguageModelConfig>;
  abstract lmHead: Linear;
  /** The most tokens that the model reads at once. */
  abstract readonly contextLength: number;
  protected abstract readonly cacheShape: { layers: number; heads: number; headDim: number };

  /** From `[batch, time]` ids to the last layer's `[batch, time, width]` features. */
  protected abstract features(ids: Tensor, context: Context): Tensor;

  /** From `[batch, time]` token ids to `[batch, time, vocabSize]` logits, or from `[time]` to `[time, vocabSize]`. */
  forward(input: Index, inputs?: LanguageModelInputs): Tensor {
    const op = this.constructor.name;
    const { logitsToKeep, ...rest } = readOptions<LanguageModelInputs>(op, inputs, {
      attentionMask: [optional(aTensor)],
      positionIds: [optional(aTensor)],
      cache: [optional(caches)],
      logitsToKeep: [optional(size)],
    });
    const given = check(op, 'the input', asIndex(op, input, this.lmHead.weight) as Tensor, someIds);
    if (given.dims < 1 || given.dims > 2 || given.size === 0) {
      throw new Error(`${op}: needs token ids of shape [batch, time] or [time], got ${formatShape(given.shape)}`);
    }
    const ids = given.dims === 1 ? given.unsqueeze(0) : given;
    let features = this.features(ids, this.#context(op, ids, rest));
    if (logitsToKeep && logitsToKeep < ids.shape[1]) features = features.narrow(1, -logitsToKeep, logitsToKeep);
    return this.lmHead.forward(given.dims === 1 ? features.squeeze(0) : features);
  }

  /** Room for the keys and values of `batch` texts of up to `maxLength` tokens, for `forward` inside `noGrad`. */
  createCache(batch: number, maxLength: number, options?: { quantized?: boolean }): KvCache[] {
    const { quantized } = readOptions('createCache', options, { quantized: [flag, false] });
    const { layers, heads, headDim } = this.cacheShape;
    const { device, dtype } = this.lmHead.weight;
    return Array.from(
      { length: layers },
      () => new KvCache(batch, heads, headDim, maxLength, { quantized, device, dtype }),
    );
  }

  /** Continues a prompt, and returns it with the new tokens after it. Dropout is off meanwhile. */
  generate(prompt: readonly number[], options?: GenerateOptions): number[];
  /** Continues several prompts at once. They may differ in length, and so may the results. */
  generate(prompts: readonly (readonly number[])[], options?: GenerateOptions): number[][];
  /** Continues `[batch, time]` or `[time]` ids. A row that ends early is padded. */
  generate(prompts: Tensor, options?: GenerateOptions): Tensor;
  generate(prompts: unknown, options?: GenerateOptions): number[] | number[][] | Tensor {
    return generate(this, prompts, options);
  }

  /** The entries of config.json that describe this model as it is now. */
  protected configJson(modelType: string, architecture: string): Json {
    // `transformers` converts the weights to this dtype. Older versions know it by the second name.
    const { dtype } = this.lmHead.weight;
    return { ...toJson(this.config), model_type: modelType, architectures: [architecture], dtype, torch_dtype: dtype };
  }

  #context(op: string, ids: Tensor, { attentionMask, positionIds, cache }: LanguageModelInputs): Context {
    const [batch, time] = ids.shape;
    const past = cache?.[0]?.length ?? 0;
    if (cache && (cache.length !== this.cacheShape.layers || cache.some((layer) => layer.length !== past))) {
      const got = `the lengths ${formatShape(cache.map((layer) => layer.length))}`;
      throw new Error(
        `${op}: cache must hold equally many tokens for each of ${this.cacheShape.layers} layers, got ${got}`,
      );
    }
    if (past + time > this.contextLength) {
      throw new Error(`${op}: reads ${this.contextLength} tokens at most, got ${time}${past ? ` after ${past}` : ''}`);
    }
    const asRows = (name: string, tensor: Tensor, columns: number): Tensor => {
      const rows = tensor.dims === 1 ? tensor.unsqueeze(0) : tensor;
      if (sameShape(rows.shape, [batch, columns]) || sameShape(rows.shape, [1, columns]))
        return rows.expand(batch, columns);
      throw new Error(`${op}: ${name} must have shape [${batch}, ${columns}], got ${formatShape(tensor.shape)}`);
    };
    return {
      positions: positionIds
        ? asRows('positionIds', positionIds, time)
        : arange(past, past + time, { device: ids.device }).unsqueeze(0),
      visibility: causalVisibility(ids, past, attentionMask && asRows('attentionMask', attentionMask, past + time)),
      cache,
    };
  }
}
