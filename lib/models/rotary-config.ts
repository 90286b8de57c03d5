// The settings that Llama and its relatives have in common.

import { count, flag, fraction, integer, nonNegative, optional, positive, record, size } from '../core/rules.js';
import { listOf, oneOf, type Schema } from '../core/rules.js';
import { layerCount, orNull, tokenIds } from './config.js';
import { TOKEN_HEAD_SCHEMA, type TokenHeadConfig } from './decoder-heads.js';
import type { LanguageModelConfig } from './language-model.js';
import { checkRopeScaling, type RopeScaling } from './rope-config.js';

export interface RotaryConfig extends LanguageModelConfig, TokenHeadConfig {
  /** The context's length. */
  maxPositionEmbeddings: number;
  /** The number of features a token has. */
  hiddenSize: number;
  /** The width inside each block's gated network. */
  intermediateSize: number;
  numHiddenLayers: number;
  numAttentionHeads: number;
  /** By default one for each attention head. With fewer, groups of them share one, and the cache shrinks. */
  numKeyValueHeads: number;
  /** Default `hiddenSize / numAttentionHeads`. */
  headDim: number;
  rmsNormEps: number;
  ropeTheta: number;
  ropeScaling: RopeScaling | null;
  attentionDropout: number;
  tokenClassificationBias?: boolean;
}

export const sizeOrDefault = optional(orNull(size));

/** The defaults are those of the first Llama, with 7 billion parameters. */
export const ROTARY_SCHEMA: Schema<RotaryConfig> = {
  vocabSize: [size, 32000],
  maxPositionEmbeddings: [size, 2048],
  hiddenSize: [size, 4096],
  intermediateSize: [size, 11008],
  numHiddenLayers: [layerCount, 32],
  numAttentionHeads: [size, 32],
  numKeyValueHeads: [sizeOrDefault],
  headDim: [sizeOrDefault],
  rmsNormEps: [nonNegative, 1e-6],
  ropeTheta: [positive, 10000],
  ropeScaling: [orNull(record), null],
  attentionDropout: [fraction, 0],
  initializerRange: [nonNegative, 0.02],
  tieWordEmbeddings: [flag, false],
  bosTokenId: [orNull(count), 1],
  eosTokenId: [tokenIds, 2],
  padTokenId: [orNull(integer), null],
  ...TOKEN_HEAD_SCHEMA,
  tokenClassificationBias: [flag, true],
};

export function completeRotaryConfig(config: RotaryConfig, name: string): void {
  const { hiddenSize, numAttentionHeads: heads } = config;
  config.numKeyValueHeads ??= heads;
  config.headDim ??= hiddenSize / heads;
  if (!Number.isInteger(config.headDim)) {
    throw new Error(`${name}: numAttentionHeads must divide hiddenSize, got ${heads} and ${hiddenSize}`);
  }
  if (heads % config.numKeyValueHeads !== 0) {
    const got = `${config.numKeyValueHeads} and ${heads}`;
    throw new Error(`${name}: numKeyValueHeads must divide numAttentionHeads, got ${got}`);
  }
  // The rotary rates are a JS array, so an absurd size would exhaust the heap.
  if (config.headDim % 2 !== 0 || config.headDim > 65536) {
    throw new Error(`${name}: headDim must be even, and 65536 at most, got ${config.headDim}`);
  }
  config.ropeScaling &&= checkRopeScaling(name, config.ropeScaling, config.headDim);
}

/** The settings of a family in which only some layers have a window. */
export interface WindowConfig {
  /** How many tokens a query sees, itself included, in a layer of the type 'sliding_attention'. */
  slidingWindow: number | null;
  /** One for each layer. With null, the family's own pattern holds. */
  layerTypes: readonly ('full_attention' | 'sliding_attention')[] | null;
}

export const WINDOW_SCHEMA: Schema<WindowConfig> = {
  slidingWindow: [orNull(size), 4096],
  layerTypes: [orNull(listOf(oneOf('full_attention', 'sliding_attention'))), null],
};

/** Each layer's window, or Infinity. `slides` gives the pattern for a config that lists no types. */
export function windowsOf(name: string, config: RotaryConfig & WindowConfig, slides: (layer: number) => boolean) {
  const { layerTypes, slidingWindow, numHiddenLayers: length } = config;
  if (layerTypes && layerTypes.length !== length) {
    throw new Error(`${name}: layerTypes must have one for each of ${length} layers, got ${layerTypes.length}`);
  }
  return Array.from({ length }, (_, layer) => {
    if (!(layerTypes ? layerTypes[layer] === 'sliding_attention' : slides(layer))) return Infinity;
    if (slidingWindow === null) throw new Error(`${name}: layer ${layer} has sliding attention, and no slidingWindow`);
    return slidingWindow;
  });
}
