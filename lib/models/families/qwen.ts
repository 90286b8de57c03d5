// Qwen2 and Qwen3 (Yang et al., 2024 and 2025). The first is Llama with biases on its queries, keys and values; the
// second norms each head's queries and keys instead. In both, the later layers may have a window.

import { count, flag, size, type Schema } from '../../core/rules.js';
import { orNull, tokenIds } from '../config.js';
import { anActivation, type Activation } from '../layers.js';
import { ROTARY_SCHEMA, sizeOrDefault, WINDOW_SCHEMA, windowsOf } from '../rotary-config.js';
import type { RotaryConfig, WindowConfig } from '../rotary-config.js';
import { rotaryFamily, type Design } from '../rotary-decoder.js';

export interface Qwen2Config extends RotaryConfig, WindowConfig {
  hiddenAct: Activation;
  /** Whether the layers from number `maxWindowLayers` on have a window. */
  useSlidingWindow: boolean;
  maxWindowLayers: number;
}

export interface Qwen3Config extends Qwen2Config {
  attentionBias: boolean;
}

const SCHEMA: Schema<Qwen2Config> = {
  ...ROTARY_SCHEMA,
  ...WINDOW_SCHEMA,
  vocabSize: [size, 151936],
  maxPositionEmbeddings: [size, 32768],
  intermediateSize: [size, 22016],
  numKeyValueHeads: [sizeOrDefault, 32],
  hiddenAct: [anActivation, 'silu'],
  useSlidingWindow: [flag, false],
  maxWindowLayers: [count, 28],
  bosTokenId: [orNull(count), null],
  eosTokenId: [tokenIds, null],
};

function sharedDesign(name: string, config: Qwen2Config): Design {
  const slidingWindow = config.useSlidingWindow ? config.slidingWindow : null;
  const slides = (layer: number): boolean => slidingWindow !== null && layer >= config.maxWindowLayers;
  return { activation: config.hiddenAct, windows: windowsOf(name, { ...config, slidingWindow }, slides) };
}

export const QWEN2 = rotaryFamily<Qwen2Config>({
  name: 'Qwen2',
  modelType: 'qwen2',
  exceptions: { questionAnswering: { prefix: 'transformer' } },
  schema: SCHEMA,
  design: (config) => ({ ...sharedDesign('Qwen2', config), bias: { qkv: true } }),
});

export const QWEN3 = rotaryFamily<Qwen3Config>({
  name: 'Qwen3',
  modelType: 'qwen3',
  exceptions: { questionAnswering: { prefix: 'transformer' } },
  schema: { ...SCHEMA, headDim: [size, 128], attentionBias: [flag, false] },
  design: (config) => ({
    ...sharedDesign('Qwen3', config),
    bias: { qkv: config.attentionBias, output: config.attentionBias },
    normsHeads: true,
  }),
});
