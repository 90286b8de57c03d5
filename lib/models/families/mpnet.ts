// MPNet (Song et al., 2020). It is RoBERTa without token types, and with a learned bias on each attention score that
// depends on how far apart the two tokens are.

import { where, type Tensor } from '../../core/index.js';
import { count, numberRule, size } from '../../core/rules.js';
import { Embedding } from '../../nn/index.js';
import { BERT_BLOCK, BERT_FILES, BertEncoder, TEXT_ENCODER_SCHEMA, type TextEncoderConfig } from '../bert-encoder.js';
import { orNull } from '../config.js';
import { distanceBias } from '../distance-bias.js';
import { checkHeads } from '../encoder-block.js';
import { withNormalWeights } from '../layers.js';
import type { Family } from '../registry.js';
import { paddingMask, type TextBatch } from '../text-encoder.js';
import { ROBERTA_HEADS } from './roberta.js';

export interface MPNetConfig extends TextEncoderConfig {
  relativeAttentionNumBuckets: number;
}

// `transformers` uses these three whatever the config says.
const [PAD_TOKEN, BUCKETS, FARTHEST] = [1, 32, 128];

const keys = {
  ...BERT_BLOCK.keys,
  query: 'attention.attn.q',
  key: 'attention.attn.k',
  value: 'attention.attn.v',
  output: 'attention.attn.o',
  attentionNorm: 'attention.LayerNorm',
};

class MPNetEncoder extends BertEncoder {
  relativeBias: Embedding;

  constructor(config: MPNetConfig, pooler: boolean) {
    super('MPNet', { ...config, padTokenId: PAD_TOKEN }, { block: { keys }, positionsAfterPad: true, pooler });
    const table = new Embedding(config.relativeAttentionNumBuckets, config.numAttentionHeads);
    this.relativeBias = withNormalWeights(table, config.initializerRange);
  }

  protected override attentionMask(batch: TextBatch): Tensor {
    const time = batch.ids.shape[1];
    const bias = distanceBias(this.relativeBias, { count: BUCKETS, farthest: FARTHEST, bothWays: true }, time, time);
    const visible = paddingMask(batch);
    return visible ? where(visible, bias, -Infinity) : bias;
  }

  protected override stateKey(field: string): string {
    return field === 'relativeBias' ? 'encoder.relative_attention_bias' : super.stateKey(field);
  }
}

export const MPNET: Family<MPNetConfig, BertEncoder> = {
  name: 'MPNet',
  modelType: 'mpnet',
  prefix: 'mpnet',
  ...BERT_FILES,
  schema: {
    ...TEXT_ENCODER_SCHEMA,
    vocabSize: [size, 30527],
    padTokenId: [orNull(count), PAD_TOKEN],
    relativeAttentionNumBuckets: [numberRule(`${BUCKETS} or more`, (n) => size.accepts(n) && n >= BUCKETS), BUCKETS],
  },
  complete: checkHeads,
  backbone: (config, task) => new MPNetEncoder(config, task === 'base'),
  heads: ROBERTA_HEADS,
};
