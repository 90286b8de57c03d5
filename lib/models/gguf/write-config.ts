// From a model's config to the settings in a GGUF header. What llama.cpp would compute differently is refused.

import type { Gemma3Config } from '../families/gemma3.js';
import type { MistralConfig } from '../families/mistral.js';
import type { Qwen2Config } from '../families/qwen.js';
import { ACTIVATIONS } from '../layers.js';
import { Rope } from '../rope.js';
import { GEMMA_PERIOD, impliedQueryScalar, periodicWindows, type Architecture, type DecoderConfig } from './layout.js';
import { yarnGain } from './read-config.js';
import type { Settings } from './writer.js';

export type SavedConfig = DecoderConfig & Partial<Gemma3Config & MistralConfig & Qwen2Config>;

/** By `model_type`. */
const ARCHITECTURE_OF = new Map<string, Architecture>([
  ['llama', 'llama'],
  ['mistral', 'llama'],
  ['qwen2', 'qwen2'],
  ['qwen3', 'qwen3'],
  ['gemma3_text', 'gemma3'],
]);

export function architectureFor(modelType: string): Architecture {
  const architecture = ARCHITECTURE_OF.get(modelType);
  if (architecture) return architecture;
  throw new Error(`the family ${modelType} is not supported. These are: ${[...ARCHITECTURE_OF.keys()].join(', ')}`);
}

export interface WrittenConfig {
  /** Without the architecture's name before their keys. */
  settings: Settings;
  /** The values of the tensor `rope_freqs`. */
  slowdowns?: number[];
  /** What the queries must be multiplied by, for attention to have the scale that readers assume. */
  queryFactor: number;
  /** The length of a window that llama.cpp does not apply. */
  ignoredWindow?: number;
}

/** `windows` has the length of each layer's, or Infinity. */
export function writeSettings(
  architecture: Architecture,
  config: SavedConfig,
  windows: readonly number[],
): WrittenConfig {
  const { numHiddenLayers: layers, hiddenSize: width, numAttentionHeads: heads, headDim } = config;
  const lacks = (feature: string): Error => new Error(`llama.cpp's ${architecture} has no place for ${feature}`);
  const isGemma = architecture === 'gemma3';
  const activation = config.hiddenActivation ?? config.hiddenAct ?? 'silu';
  if (ACTIVATIONS[activation] !== ACTIVATIONS[isGemma ? 'gelu_pytorch_tanh' : 'silu']) {
    throw lacks(`the activation ${activation}`);
  }
  if (config.attentionBias && architecture !== 'llama') throw lacks('attentionBias');
  if (architecture === 'qwen2' && heads * headDim !== width)
    throw lacks('a headDim other than hiddenSize / numAttentionHeads');

  const rope = new Rope(headDim, config.ropeTheta, config.ropeScaling, config.maxPositionEmbeddings);
  const { slowdowns, ...scaling } = writeRopeScaling(rope, architecture === 'llama', lacks);
  const window = windows.find((length) => length < Infinity);
  const float = (value?: number | null) => (value == null ? undefined : { float: value });
  const settings: Settings = {
    vocab_size: config.vocabSize,
    context_length: rope.reach,
    embedding_length: width,
    block_count: layers,
    feed_forward_length: config.intermediateSize,
    'attention.head_count': heads,
    'attention.head_count_kv': config.numKeyValueHeads,
    'attention.key_length': headDim,
    'attention.value_length': headDim,
    'attention.layer_norm_rms_epsilon': float(config.rmsNormEps),
    'attention.sliding_window': window,
    'attention.sliding_window_pattern': window && windowPattern(windows, isGemma ? GEMMA_PERIOD : 0),
    'rope.dimension_count': headDim,
    'rope.freq_base': float(config.ropeTheta),
    'rope.freq_base_swa': float(config.ropeLocalBaseFreq),
    final_logit_softcapping: float(config.finalLogitSoftcapping),
    ...scaling.settings,
  };
  const assumed = impliedQueryScalar(layers, width, heads, headDim);
  return {
    settings,
    slowdowns,
    queryFactor: Math.sqrt(assumed / (config.queryPreAttnScalar ?? assumed)),
    ignoredWindow: !isGemma && window && window < rope.reach ? window : undefined,
  };
}

/** Nothing for the usual period, or else the period if there is one: all versions of llama.cpp read that. */
function windowPattern(windows: readonly number[], usual: number): number | boolean[] | undefined {
  const slides = windows.map((length) => length < Infinity);
  const hasPeriod = (period: number) => periodicWindows(slides.length, period).every((is, at) => is === slides[at]);
  if (hasPeriod(usual)) return undefined;
  const period = slides.indexOf(false) + 1;
  return hasPeriod(period) ? period : slides;
}

function writeRopeScaling(rope: Rope, isLlama: boolean, lacks: (feature: string) => Error) {
  const { scaling, gain } = rope;
  if (!scaling) return {};
  if (scaling.ropeType === 'linear') {
    return { settings: { 'rope.scaling.type': 'linear', 'rope.scaling.factor': { float: scaling.factor } } };
  }
  if (scaling.ropeType === 'yarn') {
    const { factor, betaFast = 32, betaSlow = 1, truncate = true } = scaling;
    if (betaFast !== 32 || betaSlow !== 1 || !truncate) throw lacks("YaRN's betaFast, betaSlow and truncate");
    const settings: Settings = {
      'rope.scaling.type': 'yarn',
      'rope.scaling.factor': { float: factor },
      'rope.scaling.original_context_length': scaling.originalMaxPositionEmbeddings,
      'rope.scaling.attn_factor': gain === yarnGain(factor) ? undefined : { float: gain / yarnGain(factor) },
    };
    return { settings };
  }
  if (isLlama && scaling.ropeType === 'llama3') return { slowdowns: rope.slowdowns };
  if (isLlama && scaling.ropeType === 'longrope' && gain === 1) {
    const { shortFactor, longFactor } = scaling;
    if (shortFactor.every((factor, pair) => factor === longFactor[pair])) return { slowdowns: [...shortFactor] };
  }
  throw lacks(`the rope scaling ${scaling.ropeType}`);
}
