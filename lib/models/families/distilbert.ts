// DistilBERT (Sanh et al., 2019). It is BERT with half the layers, no token types, no pooler, and other names.

import { arange, stack, type Tensor } from '../../core/index.js';
import { count, flag, fraction, nonNegative, size } from '../../core/rules.js';
import { Dropout, LayerNorm } from '../../nn/index.js';
import { copyInto } from '../../nn/parameter.js';
import { isBuildingPlaceholders } from '../../nn/placeholders.js';
import { BERT_FILES, BertEncoder, vocabularyLayer, type BertStyle, type TextEncoderConfig } from '../bert-encoder.js';
import { layerCount, orNull } from '../config.js';
import { checkHeads } from '../encoder-block.js';
import { Activate, anActivation, dense, type Activation } from '../layers.js';
import type { Family } from '../registry.js';

export interface DistilBertConfig {
  vocabSize: number;
  maxPositionEmbeddings: number;
  /** Whether a new model's position embeddings start as sines and cosines. */
  sinusoidalPosEmbds: boolean;
  nLayers: number;
  nHeads: number;
  /** The number of features a token has. */
  dim: number;
  /** The width inside each block's small network. */
  hiddenDim: number;
  activation: Activation;
  dropout: number;
  attentionDropout: number;
  qaDropout: number;
  seqClassifDropout: number;
  initializerRange: number;
  padTokenId: number | null;
  tieWordEmbeddings: boolean;
}

const EPSILON = 1e-12;

const STYLE: BertStyle = {
  blocksKey: 'transformer.layer',
  block: {
    dropsAttention: false,
    keys: {
      query: 'attention.q_lin',
      key: 'attention.k_lin',
      value: 'attention.v_lin',
      output: 'attention.out_lin',
      attentionNorm: 'sa_layer_norm',
      up: 'ffn.lin1',
      down: 'ffn.lin2',
      mlpNorm: 'output_layer_norm',
    },
  },
};

function inBertsNames(config: DistilBertConfig): TextEncoderConfig {
  return {
    ...config,
    hiddenSize: config.dim,
    numHiddenLayers: config.nLayers,
    numAttentionHeads: config.nHeads,
    intermediateSize: config.hiddenDim,
    hiddenAct: config.activation,
    hiddenDropoutProb: config.dropout,
    attentionProbsDropoutProb: config.attentionDropout,
    layerNormEps: EPSILON,
  };
}

/** Each pair of features is the sine and cosine of the position, at a slower rate than the pair before. */
function sinusoids(positions: number, width: number): Tensor {
  const exact = { dtype: 'float64', device: 'cpu' } as const;
  const rates = arange(0, width, 2, exact)
    .mul(-Math.log(10000) / width)
    .exp();
  const angles = arange(positions, exact).unsqueeze(1).mul(rates);
  return stack([angles.sin(), angles.cos()], 2).flatten(1).narrow(1, 0, width).to('float32');
}

export const DISTILBERT: Family<DistilBertConfig, BertEncoder> = {
  name: 'DistilBert',
  modelType: 'distilbert',
  prefix: 'distilbert',
  readKey: BERT_FILES.readKey,
  aliases: { hidden_size: 'dim', num_attention_heads: 'n_heads', num_hidden_layers: 'n_layers' },
  schema: {
    vocabSize: [size, 30522],
    maxPositionEmbeddings: [size, 512],
    sinusoidalPosEmbds: [flag, false],
    nLayers: [layerCount, 6],
    nHeads: [size, 12],
    dim: [size, 768],
    hiddenDim: [size, 3072],
    activation: [anActivation, 'gelu'],
    dropout: [fraction, 0.1],
    attentionDropout: [fraction, 0.1],
    qaDropout: [fraction, 0.1],
    seqClassifDropout: [fraction, 0.2],
    initializerRange: [nonNegative, 0.02],
    padTokenId: [orNull(count), 0],
    tieWordEmbeddings: [flag, true],
  },
  complete: (config, name) => checkHeads(inBertsNames(config), name),

  backbone(config) {
    const encoder = new BertEncoder('DistilBert', inBertsNames(config), STYLE);
    if (config.sinusoidalPosEmbds && !isBuildingPlaceholders()) {
      copyInto(encoder.positionEmbeddings.weight, sinusoids(config.maxPositionEmbeddings, config.dim));
    }
    return encoder;
  },

  heads: {
    maskedLM: (config, { tokenEmbeddings }) => ({
      vocab_transform: dense(config.dim, config.dim, config),
      activation: new Activate(config.activation),
      vocab_layer_norm: new LayerNorm(config.dim, { eps: EPSILON }),
      vocab_projector: vocabularyLayer(tokenEmbeddings, config),
    }),
    sequenceClassification: (config) => ({
      pre_classifier: dense(config.dim, config.dim, config),
      activation: new Activate('relu'),
      dropout: new Dropout(config.seqClassifDropout),
      classifier: dense(config.dim, config.numLabels, config),
    }),
    tokenClassification: (config) => ({
      dropout: new Dropout(config.dropout),
      classifier: dense(config.dim, config.numLabels, config),
    }),
    questionAnswering: (config) => ({
      dropout: new Dropout(config.qaDropout),
      qa_outputs: dense(config.dim, 2, config),
    }),
  },
};
