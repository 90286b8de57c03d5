// From the settings in a GGUF header to the config.json of the same model.

import { count, either, flag, listOf, nonNegative, oneOf, positive, size, text, unchecked } from '../../core/rules.js';
import { layerCount, type Json } from '../config.js';
import type { PoolingMode } from '../pooling.js';
import { ARCHITECTURES, EMBEDDINGS, GEMMA_PERIOD, impliedQueryScalar, OUTPUT, periodicWindows } from './layout.js';
import type { Architecture } from './layout.js';
import type { Metadata } from './metadata.js';
import type { StoredTensor } from './source.js';
import { readSpecialIds } from './special-tokens.js';

/** Settings that change nothing in a forward pass, or that the tensors show. */
const WITHOUT_EFFECT = ['vocab_size', 'pooling_type', 'tensor_data_layout', 'rope.scaling.finetuned'];

/** Settings that would change the results. Each is off at 0. */
const NOT_IMPLEMENTED = [
  ...['expert_count', 'expert_used_count', 'logit_scale', 'embedding_scale', 'residual_scale'],
  ...['attn_logit_softcapping', 'final_logit_softcapping', 'rope.scaling.alpha'],
  ...['attention.scale', 'attention.temperature_scale', 'attention.max_alibi_bias', 'attention.clamp_kqv'],
  // These mark Ollama's own layout of Gemma 3, in which other settings differ too.
  ...['rope.global.freq_base', 'rope.local.freq_base', 'mm.tokens_per_image'],
];

export function readArchitecture(metadata: Metadata): Architecture {
  metadata.refuseUnsupported({ 'general.type': 'model' });
  const name = metadata.require<Architecture>('general.architecture', text);
  if (ARCHITECTURES.includes(name)) return name;
  const known = `${ARCHITECTURES.join(', ')} (Mistral's is llama)`;
  throw new Error(`it holds the architecture ${JSON.stringify(name)}, which is not supported. These are: ${known}`);
}

/** By the value of `pooling_type`. A file with none is a plain decoder, whose last token alone has seen the whole text. */
const POOLING_TYPES: PoolingMode[] = ['lasttoken', 'mean', 'cls', 'lasttoken'];

/** How the file's model makes one vector of a text. */
export function readPooling(metadata: Metadata): PoolingMode {
  const settings = metadata.under(readArchitecture(metadata));
  return POOLING_TYPES[settings.get<number>('pooling_type', oneOf(...POOLING_TYPES.keys())) ?? 0];
}

/** `slowdowns` are the values of the tensor `rope_freqs`. `unknownKeys` are the model's settings that went unread. */
export function readConfigJson(
  architecture: Architecture,
  metadata: Metadata,
  tensors: ReadonlyMap<string, StoredTensor>,
  slowdowns: number[] | undefined,
): { json: Json; unknownKeys: string[] } {
  const settings = metadata.under(architecture);
  const [layers, width] = [settings.require<number>('block_count', layerCount), sizeOf(settings, 'embedding_length')];
  const [heads, context] = [sizeOf(settings, 'attention.head_count'), sizeOf(settings, 'context_length')];
  const headDim = sizeOf(settings, 'attention.key_length', width / heads);
  settings.refuseUnsupported({
    'attention.causal': true,
    'attention.value_length': headDim,
    'rope.dimension_count': headDim,
  });
  const [vocabSize] = tensors.get(EMBEDDINGS)?.shape ?? [];
  if (vocabSize === undefined) throw new Error(`it lacks the tensor ${EMBEDDINGS}`);
  const { bos, pad, ends } = readSpecialIds(metadata, vocabSize);
  const hasTensor = (pattern: RegExp): boolean => [...tensors.keys()].some((name) => pattern.test(name));

  const json: Json = {
    vocab_size: vocabSize,
    max_position_embeddings: context,
    hidden_size: width,
    intermediate_size: sizeOf(settings, 'feed_forward_length'),
    num_hidden_layers: layers,
    num_attention_heads: heads,
    num_key_value_heads: sizeOf(settings, 'attention.head_count_kv', heads),
    head_dim: headDim,
    rms_norm_eps: settings.require('attention.layer_norm_rms_epsilon', nonNegative),
    rope_theta: settings.get('rope.freq_base', positive) ?? 10000,
    rope_scaling: readRopeScaling(settings, context, slowdowns),
    tie_word_embeddings: !tensors.has(OUTPUT),
    bos_token_id: bos ?? null,
    eos_token_id: ends.length > 1 ? ends : (ends[0] ?? null),
    pad_token_id: pad ?? null,
  };
  const window = settings.get<number>('attention.sliding_window', count) || null;
  if (architecture === 'gemma3') {
    Object.assign(json, readWindows(settings, layers, window, GEMMA_PERIOD), {
      model_type: 'gemma3_text',
      query_pre_attn_scalar: impliedQueryScalar(layers, width, heads, headDim),
      rope_local_base_freq: settings.get('rope.freq_base_swa', positive) ?? 10000,
      final_logit_softcapping: settings.get('final_logit_softcapping', nonNegative) || null,
    });
  } else if (architecture !== 'llama') {
    Object.assign(json, readWindows(settings, layers, window, 0), {
      model_type: architecture,
      use_sliding_window: window !== null,
    });
  } else if (window === null) {
    const [attention_bias, mlp_bias] = [/\.attn_(q|k|v|output)\.bias$/, /\.ffn_(gate|up|down)\.bias$/].map(hasTensor);
    Object.assign(json, { model_type: 'llama', attention_bias, mlp_bias });
  } else Object.assign(json, { model_type: 'mistral', sliding_window: window });

  for (const key of settings.unread().filter((key) => NOT_IMPLEMENTED.includes(key))) {
    const value = settings.get(key, unchecked);
    if (value !== 0) throw new Error(`it sets ${architecture}.${key} to ${String(value)}, which is not supported`);
  }
  const unknownKeys = settings.unread().filter((key) => !WITHOUT_EFFECT.includes(key));
  return { json, unknownKeys: unknownKeys.map((key) => `${architecture}.${key}`) };
}

/** A file may give a size for each layer, but they must be equal. */
function sizeOf(settings: Metadata, key: string, fallback?: number): number {
  const equalSizes = {
    needs: 'a list of equal ones',
    accepts: (value: unknown) => listOf(size).accepts(value) && new Set(value as number[]).size === 1,
  };
  const rule = either(size, equalSizes);
  const value = fallback === undefined ? settings.require(key, rule) : (settings.get(key, rule) ?? fallback);
  return [value].flat()[0] as number;
}

function readWindows(settings: Metadata, layers: number, window: number | null, period: number): Json {
  const rule = either(count, listOf(either(flag, oneOf(0, 1)), layers));
  const pattern = settings.get<number | unknown[]>('attention.sliding_window_pattern', rule) ?? period;
  const slides = typeof pattern === 'number' ? periodicWindows(layers, pattern) : pattern;
  return {
    sliding_window: window,
    layer_types: slides.map((isOn) => (isOn && window !== null ? 'sliding_attention' : 'full_attention')),
  };
}

function readRopeScaling(settings: Metadata, context: number, slowdowns: number[] | undefined): Json | null {
  const get = (key: string) => settings.get<number>(`rope.scaling.${key}`, nonNegative) || undefined;
  const type = settings.get('rope.scaling.type', oneOf('none', 'linear', 'yarn')) ?? 'linear';
  const stored = get('factor') ?? (settings.get<number>('rope.scale_linear', nonNegative) || 1);
  const [factor, length] = [type === 'none' ? 1 : stored, get('original_context_length') ?? context];
  if (type === 'yarn') {
    if (slowdowns) throw new Error('it has both YaRN and rope_freqs, which is not supported');
    settings.refuseUnsupported({ 'rope.scaling.yarn_ext_factor': 1, 'rope.scaling.yarn_log_multiplier': 0 });
    return {
      rope_type: 'yarn',
      factor,
      original_max_position_embeddings: length,
      attention_factor: (get('yarn_attn_factor') ?? yarnGain(factor)) * (get('attn_factor') ?? 1),
      beta_fast: get('yarn_beta_fast'),
      beta_slow: get('yarn_beta_slow'),
      truncate: settings.get('rope.scaling.yarn_truncate', flag),
    };
  }
  settings.refuseUnsupported({ 'rope.scaling.attn_factor': 1 });
  if (!slowdowns) return factor === 1 ? null : { rope_type: 'linear', factor };
  // Of Llama 3's scaling a file keeps only the result, a factor for each pair of features. LongRoPE takes just that.
  const factors = slowdowns.map((slowdown) => slowdown * factor);
  return {
    rope_type: 'longrope',
    short_factor: factors,
    long_factor: factors,
    original_max_position_embeddings: context,
    factor: 1,
    attention_factor: 1,
  };
}

/** What YaRN multiplies queries and keys by, unless told otherwise. */
export const yarnGain = (factor: number): number => 1 + 0.1 * Math.log(Math.max(factor, 1));
