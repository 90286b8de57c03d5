// ModernBERT's settings, and how config.json spells them.

import { check, count, flag, fraction, listOf, nonNegative, oneOf, positive, record, size } from '../../core/rules.js';
import { layerCount, orNull, refuseUnsupported, type Json } from '../config.js';
import { checkHeads } from '../encoder-block.js';
import type { ModelFormat } from '../format.js';
import { anActivation, type Activation } from '../layers.js';

export type LayerType = 'full_attention' | 'sliding_attention';

export interface ModernBertConfig {
  vocabSize: number;
  maxPositionEmbeddings: number;
  hiddenSize: number;
  intermediateSize: number;
  numHiddenLayers: number;
  numAttentionHeads: number;
  hiddenActivation: Activation;
  /** What each layer sees. With null, every `globalAttnEveryNLayers`th sees the whole text. */
  layerTypes: readonly LayerType[] | null;
  globalAttnEveryNLayers: number;
  /** A sliding layer sees half this many tokens to each side. */
  localAttention: number;
  globalRopeTheta: number;
  localRopeTheta: number;
  normEps: number;
  normBias: boolean;
  attentionBias: boolean;
  mlpBias: boolean;
  decoderBias: boolean;
  classifierBias: boolean;
  embeddingDropout: number;
  attentionDropout: number;
  mlpDropout: number;
  classifierDropout: number;
  classifierPooling: 'cls' | 'mean';
  classifierActivation: Activation;
  initializerRange: number;
  /** A new weight is at most this many standard deviations from zero. */
  initializerCutoffFactor: number;
  padTokenId: number | null;
  tieWordEmbeddings: boolean;
}

/** `transformers` 5 has rotary settings for each type of layer. Before, there were two thetas and one scaling. */
function ropeTheta(json: Json, type: LayerType, older: unknown): unknown {
  const byType = check('config.json', 'rope_parameters', json.rope_parameters ?? {}, record) as Json;
  const rope = { ...(byType[type] as Json | undefined), ...(json.rope_scaling as Json | undefined) };
  refuseUnsupported(rope, { rope_type: 'default', type: 'default', partial_rotary_factor: 1 });
  return rope.rope_theta ?? older;
}

export const MODERNBERT_FORMAT: ModelFormat<ModernBertConfig> = {
  name: 'ModernBert',
  modelType: 'modernbert',
  prefix: 'model',
  schema: {
    vocabSize: [size, 50368],
    maxPositionEmbeddings: [size, 8192],
    hiddenSize: [size, 768],
    intermediateSize: [size, 1152],
    numHiddenLayers: [layerCount, 22],
    numAttentionHeads: [size, 12],
    hiddenActivation: [anActivation, 'gelu'],
    layerTypes: [orNull(listOf(oneOf('full_attention', 'sliding_attention'))), null],
    globalAttnEveryNLayers: [size, 3],
    localAttention: [size, 128],
    globalRopeTheta: [positive, 160000],
    localRopeTheta: [positive, 10000],
    normEps: [nonNegative, 1e-5],
    normBias: [flag, false],
    attentionBias: [flag, false],
    mlpBias: [flag, false],
    decoderBias: [flag, true],
    classifierBias: [flag, false],
    embeddingDropout: [fraction, 0],
    attentionDropout: [fraction, 0],
    mlpDropout: [fraction, 0],
    classifierDropout: [fraction, 0],
    classifierPooling: [oneOf('cls', 'mean'), 'cls'],
    classifierActivation: [anActivation, 'gelu'],
    initializerRange: [positive, 0.02],
    initializerCutoffFactor: [positive, 2],
    padTokenId: [orNull(count), 50283],
    tieWordEmbeddings: [flag, true],
  },
  fixed: { sparse_pred_ignore_index: -100 },
  readJson: (json) => ({
    ...json,
    global_rope_theta: ropeTheta(json, 'full_attention', json.global_rope_theta),
    local_rope_theta: ropeTheta(json, 'sliding_attention', json.local_rope_theta),
  }),
  // The two thetas are the older spelling, which every version reads.
  writeJson: () => ({ rope_parameters: undefined, rope_scaling: undefined }),
  complete(config, name) {
    const { numHiddenLayers: length, globalAttnEveryNLayers: every } = config;
    checkHeads(config, name);
    const headDim = config.hiddenSize / config.numAttentionHeads;
    if (headDim % 2 !== 0) throw new Error(`${name}: a head must have an even number of features, got ${headDim}`);
    config.layerTypes ??= Array.from({ length }, (_, layer) =>
      layer % every ? 'sliding_attention' : 'full_attention',
    );
    if (config.layerTypes.length !== length) {
      throw new Error(`${name}: layerTypes must name each of ${length} layers, got ${config.layerTypes.length}`);
    }
  },
};
