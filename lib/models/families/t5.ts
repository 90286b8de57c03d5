// T5 (Raffel et al., 2020) and its gated successors, such as Flan-T5: every task is to turn a text into a text.

import { tensor, type Index, type Tensor } from '../../core/index.js';
import { tracing } from '../../core/tracing.js';
import { Dropout, Embedding, type Linear } from '../../nn/index.js';
import { pureClasses } from '../../nn/purity.js';
import { aTensor, optional, readOptions } from '../../core/rules.js';
import { withoutPadding, type Encoded } from '../attention.js';
import { lastWhere } from '../decoder.js';
import { EncoderDecoder, SEQ2SEQ_INPUTS, type DecoderStep, type Seq2SeqInputs } from '../encoder-decoder.js';
import type { Settings } from '../format.js';
import { inInference } from '../generation/generate.js';
import { endTokensOf, OP } from '../generation/options.js';
import { padded, Prompts, type Generated } from '../generation/prompts.js';
import { Activate, Chain, dense, outputLayer, withNormalWeights } from '../layers.js';
import { Backbone, type ModelInputs } from '../model.js';
import type { Family } from '../registry.js';
import { SEQ2SEQ_GENERATE_SCHEMA, Seq2SeqModel, type Seq2SeqGenerateOptions } from '../seq2seq-model.js';
import { asBatch, perToken, readIds } from '../text-inputs.js';
import { T5_FORMAT, type T5Config } from './t5-config.js';
import { scaledDense, T5Stack } from './t5-stack.js';

function sharedEmbedding(config: T5Config): Embedding {
  return withNormalWeights(new Embedding(config.vocabSize, config.dModel), config.initializerFactor);
}

function encode(encoder: T5Stack, input: Index, mask?: Tensor): Encoded {
  const ids = asBatch(readIds('T5', 'the input', input, encoder.embedTokens.weight));
  const attentionMask = perToken('T5', 'attentionMask', mask, ids.shape);
  return { states: encoder.forward({ ids, past: 0, attentionMask }), visibility: withoutPadding(attentionMask) };
}

class T5 extends EncoderDecoder {
  shared: Embedding;
  encoder: T5Stack;
  decoder: T5Stack;
  /** Distances have no limit. */
  readonly contextLength = Infinity;
  protected readonly cacheShape;

  constructor(config: T5Config) {
    super('T5', config);
    this.shared = sharedEmbedding(config);
    this.encoder = new T5Stack(config, this.shared, false);
    this.decoder = new T5Stack(config, this.shared, true);
    this.cacheShape = { layers: config.numDecoderLayers, heads: config.numHeads, headDim: config.dKv };
  }

  get tokenEmbeddings(): Embedding {
    return this.shared;
  }

  encode(input: Index, attentionMask?: Tensor): Encoded {
    return encode(this.encoder, input, attentionMask);
  }

  decode(step: DecoderStep, encoded: Encoded): Tensor {
    return this.decoder.forward(step, encoded);
  }
}

/** The backbone that classifies a text or finds an answer in it. By default its decoder reads the input again. */
class RereadingT5 extends T5 {
  readonly #endTokens: number[];

  constructor(config: T5Config) {
    super(config);
    this.#endTokens = endTokensOf(config, {});
  }

  override forward(input: Index, inputs?: Seq2SeqInputs): Tensor {
    const ids = asBatch(readIds('T5', 'the input', input, this.shared.weight));
    const { decoderInputIds = this.shiftRight(ids), ...rest } = readOptions('T5', inputs, SEQ2SEQ_INPUTS);
    return super.forward(ids, { ...rest, decoderInputIds });
  }

  /** The decoder's features at each text's last end token. */
  override pooled(input: Index, inputs?: Seq2SeqInputs): Tensor {
    const ids = asBatch(readIds('T5', 'the input', input, this.shared.weight));
    const ends = tensor(this.#endTokens, { dtype: 'int64', device: ids.device });
    const isEnd = ids.unsqueeze(2).eq(ends).any(2);
    if (!tracing.current && !isEnd.any(1).all().item()) {
      throw new Error(`T5: classifies a text at its end token, ${this.#endTokens.join(' or ')}, got a text with none`);
    }
    return lastWhere(this.forward(ids, inputs), isEnd);
  }
}

/** The encoder alone, which classifies tokens. */
class T5Encoder extends Backbone {
  shared: Embedding;
  encoder: T5Stack;

  constructor(config: T5Config) {
    super();
    this.shared = sharedEmbedding(config);
    this.encoder = new T5Stack(config, this.shared, false);
  }

  forward(input: Index, inputs?: ModelInputs): Tensor {
    const schema = { attentionMask: [optional(aTensor)], tokenTypeIds: [optional(aTensor)] } as const;
    const { attentionMask } = readOptions<Pick<ModelInputs, keyof typeof schema>>('T5', inputs, schema);
    return encode(this.encoder, input, attentionMask).states;
  }
}

/** A model from text to text. */
export class TextToTextModel extends Seq2SeqModel<T5Config> {
  lmHead: Linear;

  constructor(config?: Settings<T5Config>) {
    super(T5_FAMILY, 'seq2SeqLM', config);
    const { tieWordEmbeddings, initializerFactor: initializerRange } = this.config;
    this.lmHead = outputLayer(this.baseModel.tokenEmbeddings, { tieWordEmbeddings, initializerRange });
  }

  /** The decoder's ids for an input, start token first. Dropout is off meanwhile. */
  generate(input: readonly number[], options?: Seq2SeqGenerateOptions): number[];
  /** The same for several inputs at once. They may differ in length, and so may the results. */
  generate(inputs: readonly (readonly number[])[], options?: Seq2SeqGenerateOptions): number[][];
  /** The same for `[batch, time]` or `[time]` ids. A row that ends early is padded. */
  generate(inputs: Tensor, options?: Seq2SeqGenerateOptions): Tensor;
  generate(input: unknown, given?: Seq2SeqGenerateOptions): Generated {
    const { config } = this;
    const options = readOptions(OP, given, SEQ2SEQ_GENERATE_SCHEMA);
    const inputs = new Prompts(input, config, options);
    const ids = padded(inputs.texts, config, options);
    const mask = this.#maskOf(ids, inputs);
    const texts = inInference(this, () => {
      const predictor = this.predictorFor(ids, mask);
      return this.continued(predictor, this.opening(predictor, options).prompts, options);
    });
    return inputs.inSameForm(texts);
  }

  protected override beforeHead(features: Tensor): Tensor {
    return this.config.scaleDecoderOutputs ? features.mul(this.config.dModel ** -0.5) : features;
  }

  /** False where `ids`, the texts filled up to one length, are padding. Absent if none is. */
  #maskOf(ids: number[][], { texts, options }: Prompts): Tensor | undefined {
    // As in `transformers`, the padding token stands in for a mask, unless it also ends a text.
    const endTokens = endTokensOf(this.config, options);
    const isPadding = (id: number): boolean =>
      !options.attentionMask && id === this.config.padTokenId && !endTokens.includes(id);
    const isText = ids.map((row, i) => row.map((id, place) => place < texts[i].length && !isPadding(id)));
    const { device } = this.baseModel.tokenEmbeddings.weight;
    return isText.flat().includes(false) ? tensor(isText, { device }) : undefined;
  }
}

export const T5_FAMILY: Family<T5Config> = {
  ...T5_FORMAT,
  backbone(config, task) {
    if (task === 'tokenClassification') return new T5Encoder(config);
    return task === 'base' || task === 'seq2SeqLM' ? new T5(config) : new RereadingT5(config);
  },
  heads: {
    sequenceClassification: (config) => ({
      classification_head: new Chain({
        input_dropout: new Dropout(config.classifierDropout),
        dense: scaledDense(config.dModel, config.dModel, config, true),
        activation: new Activate('tanh'),
        dropout: new Dropout(config.classifierDropout),
        out_proj: scaledDense(config.dModel, config.numLabels, config, true),
      }),
    }),
    tokenClassification: (config) => ({
      dropout: new Dropout(config.classifierDropout),
      classifier: dense(config.dModel, config.numLabels, { initializerRange: config.initializerFactor }),
    }),
    questionAnswering: (config) => ({ qa_outputs: scaledDense(config.dModel, 2, config, true) }),
  },
  models: { seq2SeqLM: (config) => new TextToTextModel(config) },
};

pureClasses(T5, TextToTextModel);
