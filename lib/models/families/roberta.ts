// RoBERTa (Liu et al., 2019), and the multilingual XLM-RoBERTa (Conneau et al., 2019). They are BERT with positions
// that skip padding, and with other heads.

import { count, size } from '../../core/rules.js';
import { LayerNorm } from '../../nn/index.js';
import { BertLanguageModel } from '../bert-decoder.js';
import { BERT_FILES, BertEncoder, maskedLMHead } from '../bert-encoder.js';
import { orNull, tokenIds } from '../config.js';
import { checkHeads } from '../encoder-block.js';
import { Activate, Chain, dense } from '../layers.js';
import type { Family } from '../registry.js';
import { answerHead, BERT_SCHEMA, headDropout, linearClassifier, type BertConfig, type HeadConfig } from './bert.js';

export const ROBERTA_HEADS = {
  maskedLM: (config: HeadConfig, { tokenEmbeddings }: BertEncoder) => ({
    lm_head: maskedLMHead(tokenEmbeddings, config, {
      dense: dense(config.hiddenSize, config.hiddenSize, config),
      activation: new Activate('gelu'),
      layer_norm: new LayerNorm(config.hiddenSize, { eps: config.layerNormEps }),
    }),
  }),
  sequenceClassification: (config: HeadConfig) => ({
    classifier: new Chain({
      input_dropout: headDropout(config),
      dense: dense(config.hiddenSize, config.hiddenSize, config),
      activation: new Activate('tanh'),
      dropout: headDropout(config),
      out_proj: dense(config.hiddenSize, config.numLabels, config),
    }),
  }),
  tokenClassification: linearClassifier,
  questionAnswering: answerHead,
};

function roberta(name: string, modelType: string, vocabSize: number): Family<BertConfig, BertEncoder> {
  const family: Family<BertConfig, BertEncoder> = {
    name,
    modelType,
    prefix: 'roberta',
    ...BERT_FILES,
    schema: {
      ...BERT_SCHEMA,
      vocabSize: [size, vocabSize],
      padTokenId: [count, 1],
      bosTokenId: [orNull(count), 0],
      eosTokenId: [tokenIds, 2],
    },
    complete: checkHeads,
    backbone: (config, task) =>
      new BertEncoder(name, config, {
        tokenTypes: config.typeVocabSize,
        positionsAfterPad: true,
        causal: config.isDecoder,
        pooler: task === 'base',
      }),
    heads: ROBERTA_HEADS,
    models: { causalLM: (config) => new BertLanguageModel(family, config) },
  };
  return family;
}

export const ROBERTA = roberta('Roberta', 'roberta', 50265);
export const XLM_ROBERTA = roberta('XLMRoberta', 'xlm-roberta', 30522);
