// Llama's settings, and how config.json spells them.

import {
  check,
  count,
  flag,
  fraction,
  integer,
  nonNegative,
  optional,
  positive,
  readOptions,
  record,
  size,
  type Schema,
} from '../nn/rules.js';
import {
  checkModelType,
  fromJson,
  layerCount,
  orNull,
  refuseUnsupported,
  toJson,
  tokenIds,
  type Json,
} from './config.js';
import type { LanguageModelConfig } from './language-model.js';
import { anActivation, type Activation } from './layers.js';
import { readRopeScaling, scalingSchema, type RopeScaling } from './rope.js';

/** The defaults are those of the first Llama, with 7 billion parameters. */
export interface LlamaConfig extends LanguageModelConfig {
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
  hiddenAct: Activation;
  rmsNormEps: number;
  ropeTheta: number;
  ropeScaling: RopeScaling | null;
  attentionBias: boolean;
  attentionDropout: number;
  mlpBias: boolean;
}

const SCHEMA: Schema<LlamaConfig> = {
  vocabSize: [size, 32000],
  maxPositionEmbeddings: [size, 2048],
  hiddenSize: [size, 4096],
  intermediateSize: [size, 11008],
  numHiddenLayers: [layerCount, 32],
  numAttentionHeads: [size, 32],
  numKeyValueHeads: [optional(orNull(size))],
  headDim: [optional(orNull(size))],
  hiddenAct: [anActivation, 'silu'],
  rmsNormEps: [nonNegative, 1e-6],
  ropeTheta: [positive, 10000],
  ropeScaling: [orNull(record), null],
  attentionBias: [flag, false],
  attentionDropout: [fraction, 0],
  mlpBias: [flag, false],
  initializerRange: [nonNegative, 0.02],
  tieWordEmbeddings: [flag, false],
  bosTokenId: [orNull(count), 1],
  eosTokenId: [tokenIds, 2],
  padTokenId: [orNull(integer), null],
};

/** Checks the settings, and fills in those left out. */
export function completeConfig(given: Partial<LlamaConfig> | undefined): LlamaConfig {
  const config = readOptions('Llama', given, SCHEMA);
  const heads = config.numAttentionHeads;
  config.numKeyValueHeads ??= heads;
  config.headDim ??= config.hiddenSize / heads;
  config.ropeScaling &&= readRopeScaling(config.ropeScaling);
  if (config.hiddenSize % heads !== 0) {
    throw new Error(`Llama: numAttentionHeads must divide hiddenSize, got ${heads} and ${config.hiddenSize}`);
  }
  if (heads % config.numKeyValueHeads !== 0) {
    throw new Error(
      `Llama: numKeyValueHeads must divide numAttentionHeads, got ${config.numKeyValueHeads} and ${heads}`,
    );
  }
  if (config.headDim % 2 !== 0) throw new Error(`Llama: headDim must be even, got ${config.headDim}`);
  return config;
}

export function readConfigJson(json: Json): Partial<LlamaConfig> {
  checkModelType(json, 'llama');
  // `transformers` 5 gathers the rotary settings in rope_parameters. Before, rope_type was also called type.
  const rope = check('config.json', 'rope_parameters', json.rope_scaling ?? json.rope_parameters ?? {}, record) as Json;
  const { rope_theta = json.rope_theta, type, rope_type = type ?? 'default' } = rope;
  refuseUnsupported({ ...json, ...rope }, { partial_rotary_factor: 1, rope_interleaved: false });
  const rope_scaling = rope_type === 'default' ? null : fromJson({ ...rope, rope_type }, scalingSchema(rope_type));
  return fromJson<LlamaConfig>({ ...json, rope_theta, rope_scaling }, SCHEMA);
}

/** The rotary settings in the older spelling, which every version of `transformers` reads. */
export function ropeJson({ ropeScaling }: LlamaConfig): Json {
  return { rope_scaling: ropeScaling && toJson(ropeScaling), rope_parameters: undefined };
}
