// BERT (Devlin et al., 2018). Its backbone is in bert-encoder.ts.

import { count, flag, fraction, size, type Schema } from '../../core/rules.js';
import { Dropout, LayerNorm } from '../../nn/index.js';
import { BertLanguageModel } from '../bert-decoder.js';
import { BERT_FILES, BertEncoder, maskedLMHead, TEXT_ENCODER_SCHEMA, type TextEncoderConfig } from '../bert-encoder.js';
import { orNull, tokenIds } from '../config.js';
import { checkHeads } from '../encoder-block.js';
import type { Configured } from '../format.js';
import { Activate, Chain, dense, type Layers } from '../layers.js';
import type { Family } from '../registry.js';

export interface BertConfig extends TextEncoderConfig {
  typeVocabSize: number;
  /** The dropout rate before a classifier. null is `hiddenDropoutProb`. */
  classifierDropout: number | null;
  /** Whether a token sees only those up to itself, which a model that continues a text needs. */
  isDecoder: boolean;
  bosTokenId: number | null;
  eosTokenId: number | readonly number[] | null;
}

export const BERT_SCHEMA: Schema<BertConfig> = {
  ...TEXT_ENCODER_SCHEMA,
  typeVocabSize: [size, 2],
  classifierDropout: [orNull(fraction), null],
  isDecoder: [flag, false],
  bosTokenId: [orNull(count), null],
  eosTokenId: [tokenIds, null],
};

export type HeadConfig = Configured<TextEncoderConfig & Partial<BertConfig>>;

export const headDropout = (config: HeadConfig) => new Dropout(config.classifierDropout ?? config.hiddenDropoutProb);

export function linearClassifier(config: HeadConfig): Layers {
  return { dropout: headDropout(config), classifier: dense(config.hiddenSize, config.numLabels, config) };
}

export function answerHead(config: HeadConfig): Layers {
  return { qa_outputs: dense(config.hiddenSize, 2, config) };
}

export const BERT: Family<BertConfig, BertEncoder> = {
  name: 'Bert',
  modelType: 'bert',
  prefix: 'bert',
  exceptions: { causalLM: { architecture: 'BertLMHeadModel' } },
  ...BERT_FILES,
  schema: BERT_SCHEMA,
  complete: checkHeads,

  backbone: (config, task) =>
    new BertEncoder('Bert', config, {
      tokenTypes: config.typeVocabSize,
      causal: config.isDecoder,
      pooler: task === 'base' || task === 'sequenceClassification',
    }),

  heads: {
    maskedLM: (config, { tokenEmbeddings }) => ({
      'cls.predictions': maskedLMHead(tokenEmbeddings, config, {
        transform: new Chain({
          dense: dense(config.hiddenSize, config.hiddenSize, config),
          activation: new Activate(config.hiddenAct),
          LayerNorm: new LayerNorm(config.hiddenSize, { eps: config.layerNormEps }),
        }),
      }),
    }),
    sequenceClassification: linearClassifier,
    tokenClassification: linearClassifier,
    questionAnswering: answerHead,
  },
  models: { causalLM: (config) => new BertLanguageModel(BERT, config) },
};
