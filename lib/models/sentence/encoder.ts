// Sentence embeddings (Reimers and Gurevych, 2019): a vector for each text, such that texts alike in meaning lie close.

import { arange, cat, crossEntropyLoss, noGrad, normalize, onesLike, zeros, type Tensor } from '../../core/index.js';
import { check, count, flag, listOf, numberRule, oneOrEach, optional, positive } from '../../core/rules.js';
import { aTensor, readOptions, size, text, type Schema } from '../../core/rules.js';
import { checkPath, errorIn, type FilePath } from '../../io/checks.js';
import { withTwin } from '../../nn/clone.js';
import { Module } from '../../nn/index.js';
import type { Json } from '../config.js';
import { openSource } from '../gguf/source.js';
import type { BaseModel } from '../heads.js';
import type { PoolingMode } from '../pooling.js';
import { PRETRAINED_SCHEMA, type PretrainedOptions } from '../pretrained.js';
import { TextEncoder } from '../text-encoder.js';
import { padder } from '../text/padding.js';
import type { Tokenizer } from '../text/tokenizer.js';
import { readSentenceParts, writeSentenceParts, type SentenceParts } from './files.js';
import { aPoolingMode, Dense, type Normalize, type Pooling } from './stages.js';

export interface SentenceEncoderOptions extends PretrainedOptions<Json> {
  /** Replaces the model's own pooling. */
  pooling?: PoolingMode;
}

export interface EmbedOptions {
  /** Goes before each text. */
  prompt?: string;
  /** Chooses one of the model's `prompts`, such as 'query'. */
  promptName?: string;
  /** How many texts of about the same length run together. Default 32. */
  batchSize?: number;
  /** Keeps only the first so many numbers of each vector. */
  truncateDim?: number;
  /** Scales each vector to length 1, if the model does not already. */
  normalizeEmbeddings?: boolean;
}

export const EMBED_SCHEMA: Schema<EmbedOptions> = {
  prompt: [optional(text)],
  promptName: [optional(text)],
  batchSize: [size, 32],
  truncateDim: [optional(size)],
  normalizeEmbeddings: [flag, false],
};

export interface SentenceInputs {
  attentionMask?: Tensor;
  tokenTypeIds?: Tensor;
  /** How many tokens at the start are a prompt's, which some models leave out of the pooling. */
  promptLength?: number;
}

export class SentenceEncoder extends Module {
  model: BaseModel;
  pooling: Pooling;
  stages: (Dense | Normalize)[];
  /** Texts to put before the input, by name. */
  prompts: Record<string, string>;
  defaultPromptName: string | undefined;
  readonly #parts: SentenceParts;
  #maxSeqLength: number;

  private constructor(parts: SentenceParts) {
    super();
    const { model, tokenizer, textConfig, modelConfig } = parts;
    this.#parts = parts;
    [this.model, this.pooling, this.stages] = [model, parts.pooling, parts.stages];
    this.prompts = { ...(modelConfig.prompts as Record<string, string>) };
    this.defaultPromptName = (modelConfig.default_prompt_name as string | null) ?? undefined;
    const stated = (textConfig.max_seq_length as number | null) ?? tokenizer.modelMaxLength;
    this.#maxSeqLength = Math.min(stated, this.#contextLength);
  }

  override clone(): this {
    const copy = withTwin(this, new SentenceEncoder(this.#parts), () => super.clone());
    copy.#maxSeqLength = this.#maxSeqLength;
    return copy;
  }

  /** Loads a model of sentence-transformers, or a plain one, whose tokens are then averaged. It is in eval mode. */
  static async fromPretrained(repoOrFolder: FilePath, options?: SentenceEncoderOptions): Promise<SentenceEncoder> {
    const op = 'SentenceEncoder.fromPretrained';
    const name = checkPath(op, repoOrFolder);
    const schema = { ...PRETRAINED_SCHEMA, pooling: [optional(aPoolingMode)] } as const;
    const settings = readOptions<SentenceEncoderOptions>(op, options, schema);
    try {
      const source = await openSource(op, name, settings.revision);
      return new SentenceEncoder(await readSentenceParts(op, source, settings)).eval();
    } catch (cause) {
      throw errorIn(`${op}: ${name}`, cause);
    }
  }

  get tokenizer(): Tokenizer {
    return this.#parts.tokenizer;
  }

  /** The length of a vector, before any `truncateDim`. */
  get width(): number {
    return this.stages.findLast((stage) => stage instanceof Dense)?.linear.outFeatures ?? this.pooling.width;
  }

  /** A text is cut to this many tokens. */
  get maxSeqLength(): number {
    return this.#maxSeqLength;
  }

  set maxSeqLength(length: number) {
    const most = this.#contextLength;
    const fits = numberRule(`a whole number from 1 to ${most}`, (n) => size.accepts(n) && n <= most);
    this.#maxSeqLength = check('SentenceEncoder', 'maxSeqLength', length, fits);
  }

  /** The transformer's. */
  get gradientCheckpointing(): boolean {
    return this.model.gradientCheckpointing;
  }

  set gradientCheckpointing(on: boolean) {
    this.model.gradientCheckpointing = on;
  }

  /** `[count, width]` vectors for texts, or `[width]` for one, without gradients or dropout. */
  encode(texts: string | readonly string[], options?: EmbedOptions): Tensor {
    const op = 'SentenceEncoder.encode';
    const all = [check(op, 'texts', texts, oneOrEach(text))].flat();
    const training = this.model.training ? this.modules().filter((module) => module.training) : [];
    try {
      for (const module of training) module.training = false;
      const vectors = noGrad(() => this.#embed(op, all, options));
      return typeof texts === 'string' ? vectors.squeeze(0) : vectors;
    } finally {
      for (const module of training) module.training = true;
    }
  }

  /** `encode` for training: it records gradients, and follows `train()` and `eval()`. */
  embed(texts: readonly string[], options?: EmbedOptions): Tensor {
    const op = 'SentenceEncoder.embed';
    return this.#embed(op, check(op, 'texts', texts, listOf(text)), options);
  }

  /** From `[batch, time]` ids, padded on the right, to `[batch, width]`. */
  forward(inputIds: Tensor, inputs?: SentenceInputs): Tensor {
    const { attentionMask, tokenTypeIds, promptLength } = readOptions<SentenceInputs>('SentenceEncoder', inputs, {
      attentionMask: [optional(aTensor)],
      tokenTypeIds: [optional(aTensor)],
      promptLength: [count, 0],
    });
    check('SentenceEncoder', 'the input', inputIds, aTensor);
    const backbone = this.model.baseModel;
    const features =
      backbone instanceof TextEncoder
        ? backbone.textFeatures(inputIds, { attentionMask, tokenTypeIds })
        : backbone.forward(inputIds, { attentionMask });
    let mask = attentionMask ?? onesLike(inputIds);
    if (!this.pooling.includePrompt) mask = mask.mul(arange(mask.shape[1], { device: mask.device }).ge(promptLength!));
    return this.stages.reduce((x, stage) => stage.forward(x), this.pooling.forward(features, mask));
  }

  /**
   * The loss for picking each anchor's own positive, among all the batch's positives and any `negatives`, by cosine
   * times `scale`. sentence-transformers calls it MultipleNegativesRankingLoss.
   */
  loss(
    anchors: readonly string[],
    positives: readonly string[],
    options?: { negatives?: readonly string[]; scale?: number },
  ): Tensor {
    const op = 'SentenceEncoder.loss';
    const { negatives, scale } = readOptions(op, options, { negatives: [listOf(text), []], scale: [positive, 20] });
    if (check(op, 'anchors', anchors, listOf(text)).length === 0) throw new Error(`${op}: needs a pair, got none`);
    check(op, 'positives', positives, listOf(text, anchors.length));
    const [queries, candidates] = [anchors, [...positives, ...negatives!]].map((texts) =>
      this.#embed(op, texts, { normalizeEmbeddings: true }),
    );
    const own = arange(anchors.length, { device: queries.device });
    return crossEntropyLoss(queries.matmul(candidates.transpose()).mul(scale!), own);
  }

  /** Writes a folder that `fromPretrained` and Python's sentence-transformers load. */
  savePretrained(folder: FilePath): void {
    const op = 'SentenceEncoder.savePretrained';
    const { model, tokenizer, pooling, stages, prompts, defaultPromptName = null } = this;
    writeSentenceParts(op, checkPath(op, folder), {
      ...{ model, tokenizer, pooling, stages },
      textConfig: { ...this.#parts.textConfig, max_seq_length: this.maxSeqLength },
      modelConfig: { ...this.#parts.modelConfig, prompts, default_prompt_name: defaultPromptName },
    });
  }

  get #contextLength(): number {
    const { baseModel, config } = this.model;
    if (baseModel instanceof TextEncoder) return baseModel.contextLength;
    return (config.maxPositionEmbeddings ?? config.nPositions ?? Number.MAX_SAFE_INTEGER) as number;
  }

  #embed(op: string, texts: readonly string[], options?: EmbedOptions): Tensor {
    const settings = readOptions(op, options, EMBED_SCHEMA);
    const prompt = this.promptFor(op, settings);
    const rows = texts.map((given) => this.tokenizer.encode(prompt + given, { maxLength: this.maxSeqLength }));
    return this.embedIds(op, rows, { ...settings, prompt });
  }

  /** @internal The vectors of texts that are tokenized already, `prompt` included. */
  embedIds(
    op: string,
    rows: number[][],
    { prompt = '', batchSize, normalizeEmbeddings, ...rest }: EmbedOptions,
  ): Tensor {
    const truncateDim = rest.truncateDim ?? (this.#parts.modelConfig.truncate_dim as number | null);
    let vectors = this.#runByLength(op, rows, batchSize!, this.#promptLength(prompt));
    if (truncateDim) vectors = vectors.narrow(1, 0, Math.min(truncateDim, vectors.shape[1]));
    return normalizeEmbeddings ? normalize(vectors, { dim: 1 }) : vectors;
  }

  /** Texts of about the same length need little padding. */
  #runByLength(op: string, rows: number[][], batchSize: number, promptLength: number): Tensor {
    const [{ device, dtype }] = this.model.parameters();
    if (rows.length === 0) return zeros([0, this.width], { device, dtype });
    const order = [...rows.keys()].sort((a, b) => rows[b].length - rows[a].length);
    const batches: Tensor[] = [];
    for (let start = 0; start < order.length; start += batchSize) {
      const batch = order.slice(start, start + batchSize).map((index) => rows[index]);
      const pad = padder(op, batch, { device }, Infinity);
      const ones = batch.map((row) => row.map(() => 1));
      const attentionMask = batch[0].length > batch.at(-1)!.length ? pad(ones, 0) : undefined;
      batches.push(this.forward(pad(batch, this.tokenizer.padTokenId ?? 0), { attentionMask, promptLength }));
    }
    const places = new Int32Array(order.length);
    order.forEach((index, place) => (places[index] = place));
    return cat(batches).indexSelect(0, Array.from(places));
  }

  /** @internal */
  promptFor(op: string, { prompt, promptName }: EmbedOptions): string {
    if (prompt !== undefined && promptName !== undefined)
      throw new Error(`${op}: takes prompt or promptName, got both`);
    const name = promptName ?? this.defaultPromptName;
    if (prompt !== undefined || name === undefined) return prompt ?? '';
    if (Object.hasOwn(this.prompts, name)) return this.prompts[name] ?? '';
    throw new Error(
      `${op}: there is no prompt '${name}'. The model has: ${Object.keys(this.prompts).join(', ') || 'none'}`,
    );
  }

  /** The tokens of a prompt, with the start token before it but not the end token after. */
  #promptLength(prompt: string): number {
    if (prompt === '') return 0;
    const ids = this.tokenizer.encode(prompt);
    return ids.length - Number(this.tokenizer.allSpecialIds.includes(ids.at(-1)!));
  }
}
