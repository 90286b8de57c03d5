// An encoder-decoder under an output layer, which scores every token that the decoder may write next.

import type { Index, Tensor } from '../core/index.js';
import type { Linear } from '../nn/index.js';
import { formatShape, readOptions, sameShape, without, type Schema } from '../core/rules.js';
import type { Encoded } from './attention.js';
import type { DecoderInputs } from './decoder.js';
import { SEQ2SEQ_INPUTS, type DecoderStep, type DecoderTokens } from './encoder-decoder.js';
import type { EncoderDecoder, Seq2SeqInputs } from './encoder-decoder.js';
import { prefixOf, type Settings, type Task } from './format.js';
import { generate } from './generation/generate.js';
import { cachingOf, type LaneModel } from './generation/lanes.js';
import { GENERATE_SCHEMA, type GenerateOptions, type TokenConfig } from './generation/options.js';
import { PromptCache } from './generation/prompt-cache.js';
import type { ModelParts } from './heads.js';
import { PretrainedModel } from './model.js';
import { readIds } from './text-inputs.js';
import { vocabularyLoss } from './vocabulary-loss.js';

export interface Seq2SeqConfig extends TokenConfig, DecoderTokens {
  /** Whether the output layer shares the token embeddings' weight. */
  tieWordEmbeddings: boolean;
}

/** A decoder that began again from the middle of its text would lose its start token, so there is no `slidingWindow`. */
export type Seq2SeqGenerateOptions = Omit<GenerateOptions, 'slidingWindow' | 'cache'>;

export const SEQ2SEQ_GENERATE_SCHEMA: Schema<Seq2SeqGenerateOptions> = without(
  GENERATE_SCHEMA,
  'slidingWindow',
  'cache',
);

/** A decoder, and what the encoder made of a batch of inputs. */
export type Seq2SeqPredictor = LaneModel & { batch: number; encoded: Encoded };

export abstract class Seq2SeqModel<Config extends Seq2SeqConfig> extends PretrainedModel<Config> {
  /** The backbone. */
  baseModel: EncoderDecoder;
  abstract lmHead: Linear;
  readonly #prefix: string;

  constructor(parts: ModelParts<Config>, task: Task, config?: Settings<Config>) {
    super(parts, task, config);
    this.#prefix = prefixOf(parts, task);
    this.baseModel = parts.backbone(this.config, task) as EncoderDecoder;
  }

  /** The most tokens that the decoder reads. */
  get contextLength(): number {
    return this.baseModel.contextLength;
  }

  /** The `[batch, time, vocabSize]` logits of what follows each of `decoderInputIds`. */
  forward(input: Index, inputs?: Seq2SeqInputs): Tensor {
    return this.lmHead.forward(this.beforeHead(this.baseModel.forward(input, inputs)));
  }

  /**
   * The mean loss of writing `labels`, `[batch, time]` with -100 for padding, without holding all the logits at once.
   * By default the decoder reads the start token and then the labels.
   */
  loss(input: Index, labels: Index, inputs?: Seq2SeqInputs): Tensor {
    const op = `${this.architecture}.loss`;
    const targets = readIds(op, 'labels', labels, this.baseModel.tokenEmbeddings.weight);
    const { decoderInputIds = this.baseModel.shiftRight(targets), ...rest } = readOptions(op, inputs, SEQ2SEQ_INPUTS);
    const features = this.baseModel.forward(input, { ...rest, decoderInputIds });
    const shape = features.shape.slice(0, -1);
    if (!sameShape(targets.shape, shape)) {
      throw new Error(`${op}: labels must have shape ${formatShape(shape)}, got ${formatShape(targets.shape)}`);
    }
    return vocabularyLoss(op, this.lmHead, this.beforeHead(features), targets);
  }

  /** What the output layer gets of the decoder's features. */
  protected beforeHead(features: Tensor): Tensor {
    return features;
  }

  /** @internal Runs the encoder once, and gives the decoder as generation sees it. */
  predictorFor(input: Index, attentionMask?: Tensor): Seq2SeqPredictor {
    const encoded: Encoded = { ...this.baseModel.encode(input, attentionMask), cache: new Map() };
    return {
      encoded,
      ...cachingOf(this, this.baseModel),
      batch: encoded.states.shape[0],
      createCache: (...sizes) => this.baseModel.createCache(...sizes),
      predict: (ids: Tensor, { cache, placement, positionIds: positions }: DecoderInputs) =>
        this.nextLogits({ ids, past: cache?.[0].length ?? 0, cache, placement, positions }, encoded),
    };
  }

  /** @internal The `[batch, 1, vocabSize]` logits of what follows the step's ids. */
  nextLogits(step: DecoderStep, encoded: Encoded): Tensor {
    return this.lmHead.forward(this.beforeHead(this.baseModel.decode(step, encoded).narrow(1, -1, 1)));
  }

  /** @internal What the decoder reads first for each input, and the options with the model's own defaults. */
  opening({ batch }: Seq2SeqPredictor, options: Seq2SeqGenerateOptions) {
    return { prompts: Array.from({ length: batch }, () => [this.config.decoderStartTokenId]), options };
  }

  /** @internal The steps are compiled for this call alone, since they read the encoder's results. */
  continued(predictor: LaneModel, prompts: number[][], options: Seq2SeqGenerateOptions): number[][] {
    return new PromptCache().lend(predictor, 0, (session) =>
      generate(predictor, this.config, prompts, options, session),
    );
  }

  protected override stateKey(field: string): string {
    return field === 'baseModel' ? this.#prefix : super.stateKey(field);
  }
}
