// Whisper's settings.

import { count, flag, fraction, nonNegative, size } from '../../core/rules.js';
import { layerCount, orNull, tokenIds } from '../config.js';
import type { ModelFormat } from '../format.js';
import { anActivation, type Activation } from '../layers.js';
import type { Seq2SeqConfig } from '../seq2seq-model.js';

/** The default sizes are those of whisper-tiny. */
export interface WhisperConfig extends Seq2SeqConfig {
  /** The number of features that a frame of sound has. */
  numMelBins: number;
  /** The encoder's positions, each of which stands for two frames, and the decoder's. */
  maxSourcePositions: number;
  maxTargetPositions: number;
  dModel: number;
  encoderLayers: number;
  encoderAttentionHeads: number;
  encoderFfnDim: number;
  decoderLayers: number;
  decoderAttentionHeads: number;
  decoderFfnDim: number;
  activationFunction: Activation;
  dropout: number;
  attentionDropout: number;
  activationDropout: number;
  initStd: number;
  /** These three act only in training, and are not implemented. A model that has one on runs in eval mode alone. */
  encoderLayerdrop: number;
  decoderLayerdrop: number;
  applySpecAugment: boolean;
}

export const WHISPER_FORMAT: ModelFormat<WhisperConfig> = {
  name: 'Whisper',
  modelType: 'whisper',
  prefix: 'model',
  exceptions: { causalLM: { lacks: /^model\.encoder\./ } },
  // scale_embedding needs no check: `transformers` reads it, and then does nothing with it.
  schema: {
    vocabSize: [size, 51865],
    numMelBins: [size, 80],
    maxSourcePositions: [size, 1500],
    maxTargetPositions: [size, 448],
    dModel: [size, 384],
    encoderLayers: [layerCount, 4],
    encoderAttentionHeads: [size, 6],
    encoderFfnDim: [size, 1536],
    decoderLayers: [layerCount, 4],
    decoderAttentionHeads: [size, 6],
    decoderFfnDim: [size, 1536],
    activationFunction: [anActivation, 'gelu'],
    dropout: [fraction, 0],
    attentionDropout: [fraction, 0],
    activationDropout: [fraction, 0],
    initStd: [nonNegative, 0.02],
    encoderLayerdrop: [fraction, 0],
    decoderLayerdrop: [fraction, 0],
    applySpecAugment: [flag, false],
    tieWordEmbeddings: [flag, true],
    decoderStartTokenId: [count, 50257],
    eosTokenId: [tokenIds, 50256],
    padTokenId: [orNull(count), 50256],
  },
  aliases: { hidden_size: 'd_model', num_attention_heads: 'encoder_attention_heads' },
  complete(config, name) {
    const { dModel } = config;
    if (dModel % 2 !== 0 || dModel < 4) throw new Error(`${name}: dModel must be even and 4 or more, got ${dModel}`);
    for (const key of ['encoderAttentionHeads', 'decoderAttentionHeads'] as const) {
      if (dModel % config[key] !== 0)
        throw new Error(`${name}: ${key} must divide dModel, got ${config[key]} and ${dModel}`);
    }
  },
};
