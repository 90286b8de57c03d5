// A decoder under an output layer: token ids go in, and a score for every possible next token comes out.

import { cat, full, type Index, type Tensor } from '../core/index.js';
import type { KvCache, Linear, Module } from '../nn/index.js';
import { pureClasses } from '../nn/purity.js';
import { IGNORED_LABEL, optional, readOptions, size } from '../core/rules.js';
import { DECODER_INPUTS, type Decoder, type DecoderInputs } from './decoder.js';
import type { Settings } from './format.js';
import { generate, inInference } from './generation/generate.js';
import { cachingOf, SMALL_BYTES, type LaneModel } from './generation/lanes.js';
import { GENERATE_SCHEMA, OP, type GenerateOptions, type TokenConfig } from './generation/options.js';
import { PromptCache } from './generation/prompt-cache.js';
import { Prompts, type Generated } from './generation/prompts.js';
import type { ModelParts } from './heads.js';
import { outputLayer } from './layers.js';
import { readLabelIds } from './losses.js';
import { PretrainedModel } from './model.js';
import { softCapped, vocabularyLoss } from './vocabulary-loss.js';

export interface LanguageModelInputs extends DecoderInputs {
  /** Computes the logits of only this many positions, at the end. */
  logitsToKeep?: number;
}

/** The settings that every language model has. */
export interface LanguageModelConfig extends TokenConfig {
  /** The standard deviation of a new model's weights. */
  initializerRange: number;
  /** Whether the output layer shares the token embeddings' weight. */
  tieWordEmbeddings: boolean;
  bosTokenId: number | null;
}

/** The least that a family's config must say. Whisper's has its own name for the standard deviation. */
type OutputConfig = TokenConfig & { tieWordEmbeddings: boolean; initializerRange?: number; initStd?: number };

export class LanguageModel<
  Config extends OutputConfig = LanguageModelConfig,
  Base extends Decoder = Decoder,
> extends PretrainedModel<Config> {
  /** The backbone. */
  baseModel: Base;
  lmHead: Linear;
  readonly #name: string;
  readonly #prefix: string;
  /** For calls of `generate` that bring none. It keeps their memory and compiled steps, but never their text. */
  readonly #spare = new PromptCache();

  constructor(parts: ModelParts<Config, Base>, config?: Settings<Config>) {
    super(parts, 'causalLM', config);
    [this.#name, this.#prefix] = [parts.name, parts.prefix];
    this.baseModel = parts.backbone(this.config, 'causalLM');
    const { tieWordEmbeddings, initStd = 0.02, initializerRange = initStd } = this.config;
    this.lmHead = outputLayer(this.baseModel.tokenEmbeddings, { tieWordEmbeddings, initializerRange });
  }

  /** The most tokens that the model reads at once. */
  get contextLength(): number {
    return this.baseModel.contextLength;
  }

  /** A bound that the logits are squeezed into, if the family has one. */
  protected get logitCap(): number | null {
    return null;
  }

  /** From `[batch, time]` token ids to `[batch, time, vocabSize]` logits, or from `[time]` to `[time, vocabSize]`. */
  forward(input: Index, inputs?: LanguageModelInputs): Tensor {
    const schema = { ...DECODER_INPUTS, logitsToKeep: [optional(size)] } as const;
    const { logitsToKeep = Infinity, ...rest } = readOptions<LanguageModelInputs>(this.#name, inputs, schema);
    let features = this.baseModel.forward(input, rest);
    if (logitsToKeep < Infinity)
      features = features.slice(...Array<null>(features.dims - 2).fill(null), [-logitsToKeep]);
    return softCapped(this.lmHead.forward(features), this.logitCap);
  }

  /**
   * The mean loss of predicting each label from the ids before it, without holding all the logits at once.
   * `labels` is usually the input itself, with -100 for the tokens that do not count.
   */
  loss(input: Index, labels: Index, inputs?: DecoderInputs): Tensor {
    const [op, ids] = [`${this.architecture}.loss`, this.baseModel.readIds(input)];
    const given = readLabelIds(op, labels, ids.shape, ids);
    const afterLast = full([...ids.shape.slice(0, -1), 1], IGNORED_LABEL, { dtype: 'int64', device: given.device });
    const next = cat([given.narrow(-1, 1, ids.shape[ids.dims - 1] - 1), afterLast], -1);
    return vocabularyLoss(op, this.lmHead, this.baseModel.forward(ids, inputs), next, this.logitCap);
  }

  /** Room for the keys and values of `batch` texts of up to `maxLength` tokens, for `forward` inside `noGrad`. */
  createCache(batch: number, maxLength: number, options?: { quantized?: boolean }): KvCache[] {
    return this.baseModel.createCache(batch, maxLength, options);
  }

  /** Continues a prompt, and returns it with the new tokens after it. Dropout is off meanwhile. */
  generate(prompt: readonly number[], options?: GenerateOptions): number[];
  /** Continues several prompts at once. They may differ in length, and so may the results. */
  generate(prompts: readonly (readonly number[])[], options?: GenerateOptions): number[][];
  /** Continues `[batch, time]` or `[time]` ids. A row that ends early is padded. */
  generate(prompts: Tensor, options?: GenerateOptions): Tensor;
  generate(input: unknown, given?: GenerateOptions): Generated {
    const options = readOptions(OP, given, GENERATE_SCHEMA);
    const prompts = new Prompts(input, this.config, options);
    const [predictor, cache] = [this.predictor(), options.cache ?? this.#spare];
    const texts = cache.lend(predictor, options.cache ? Infinity : SMALL_BYTES, (session) =>
      inInference(this, () => generate(predictor, this.config, prompts.texts, options, session)),
    );
    // The prompts keep their padding, so that the new tokens of a tensor all start in one column.
    return prompts.inSameForm(texts.map((text, i) => prompts.rows[i].concat(text.slice(prompts.texts[i].length))));
  }

  override to(...target: Parameters<Module['to']>): this {
    this.dropPlans();
    return super.to(...target);
  }

  /** @internal For when its weights are replaced: its compiled steps would keep the old ones in memory. */
  dropPlans(): void {
    this.#spare.clear();
  }

  /** @internal */
  predictor(): LaneModel {
    return {
      ...cachingOf(this, this.baseModel),
      createCache: (...sizes) => this.createCache(...sizes),
      predict: (ids: Tensor, inputs: LanguageModelInputs) => this.predict(ids, inputs),
    };
  }

  /** One step of `generate`: the logits of what follows the ids. */
  protected predict(ids: Tensor, inputs: LanguageModelInputs): Tensor {
    return this.forward(ids, { ...inputs, logitsToKeep: 1 });
  }

  protected override stateKey(field: string): string {
    return field === 'baseModel' ? this.#prefix : super.stateKey(field);
  }
}

pureClasses(LanguageModel);
