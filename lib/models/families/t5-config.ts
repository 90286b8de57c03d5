// T5's settings, and how config.json spells them.

import { count, flag, fraction, nonNegative, oneOf, optional, size, type Schema } from '../../core/rules.js';
import { layerCount, orNull, tokenIds, type Json } from '../config.js';
import type { ModelFormat } from '../format.js';
import { ACTIVATIONS, anActivation, type Activation } from '../layers.js';
import type { Seq2SeqConfig } from '../seq2seq-model.js';

/** The defaults are those of t5-small. */
export interface T5Config extends Seq2SeqConfig {
  /** The number of features that a token has, that a head has, and that each block's network has inside. */
  dModel: number;
  dKv: number;
  dFf: number;
  /** The encoder's layers. By default the decoder has as many. */
  numLayers: number;
  numDecoderLayers: number;
  numHeads: number;
  /** Distances between tokens fall into this many classes. From the greatest distance on, all are in the last. */
  relativeAttentionNumBuckets: number;
  relativeAttentionMaxDistance: number;
  feedForwardProj: Activation | `gated-${Activation}`;
  /** Replaces the activation that `feedForwardProj` names. */
  denseActFn: Activation | null;
  dropoutRate: number;
  classifierDropout: number;
  layerNormEpsilon: number;
  initializerFactor: number;
  /** Whether the decoder's features are divided by the root of `dModel`. By default they are, for a tied output layer. */
  scaleDecoderOutputs: boolean;
}

const NAMES = Object.keys(ACTIVATIONS);

const SCHEMA: Schema<T5Config> = {
  vocabSize: [size, 32128],
  dModel: [size, 512],
  dKv: [size, 64],
  dFf: [size, 2048],
  numLayers: [layerCount, 6],
  numDecoderLayers: [optional(orNull(layerCount))],
  numHeads: [size, 8],
  relativeAttentionNumBuckets: [size, 32],
  relativeAttentionMaxDistance: [size, 128],
  feedForwardProj: [oneOf(...NAMES, ...NAMES.map((name) => `gated-${name}`)), 'relu'],
  denseActFn: [orNull(anActivation), null],
  dropoutRate: [fraction, 0.1],
  classifierDropout: [fraction, 0],
  layerNormEpsilon: [nonNegative, 1e-6],
  initializerFactor: [nonNegative, 1],
  tieWordEmbeddings: [flag, true],
  scaleDecoderOutputs: [optional(flag)],
  decoderStartTokenId: [optional(orNull(count))],
  eosTokenId: [tokenIds, 1],
  padTokenId: [orNull(count), 0],
};

export const isGated = (config: T5Config): boolean => config.feedForwardProj.startsWith('gated-');

function activationIn(feedForwardProj: unknown = 'relu'): Activation {
  return (feedForwardProj === 'gated-gelu' ? 'gelu_new' : String(feedForwardProj).replace('gated-', '')) as Activation;
}

export const activationOf = (config: T5Config): Activation => config.denseActFn ?? activationIn(config.feedForwardProj);

export const T5_FORMAT: ModelFormat<T5Config> = {
  name: 'T5',
  modelType: 't5',
  prefix: 'transformer',
  exceptions: {
    seq2SeqLM: { prefix: '' },
    questionAnswering: { prefix: '' },
    tokenClassification: { lacks: /^transformer\.decoder\./ },
  },
  schema: SCHEMA,
  aliases: {
    hidden_size: 'd_model',
    num_attention_heads: 'num_heads',
    num_hidden_layers: 'num_layers',
    head_dim: 'd_kv',
  },
  readJson: (json): Json => ({
    ...json,
    dense_act_fn: json.dense_act_fn === activationIn(json.feed_forward_proj) ? null : json.dense_act_fn,
    scale_decoder_outputs: json.scale_decoder_outputs ?? json.tie_word_embeddings !== false,
  }),
  writeJson: (config) => ({ dense_act_fn: activationOf(config), is_gated_act: isGated(config) }),
  complete(config, name) {
    config.numDecoderLayers ??= config.numLayers;
    config.scaleDecoderOutputs ??= config.tieWordEmbeddings;
    config.decoderStartTokenId ??= config.padTokenId ?? 0;
    const { relativeAttentionNumBuckets: buckets, relativeAttentionMaxDistance: distance } = config;
    if (buckets < 4 || distance <= buckets / 2) {
      const needs = 'relativeAttentionNumBuckets must be 4 or more, and below twice relativeAttentionMaxDistance';
      throw new Error(`${name}: ${needs}, got ${buckets} and ${distance}`);
    }
  },
  // `transformers` 5 writes tie_word_embeddings: true for every T5, and leaves an output layer untied if it is saved.
  settingsOfWeights: (keys, { scaleDecoderOutputs }) =>
    scaleDecoderOutputs ? {} : { tieWordEmbeddings: !keys.includes('lm_head.weight') },
  // The first checkpoints have a table of distances for cross attention, which never read it.
  readKey: (key) => (key.endsWith('EncDecAttention.relative_attention_bias.weight') ? undefined : key),
  optionalKeys: /^(lm_head|qa_outputs)\./,
};
