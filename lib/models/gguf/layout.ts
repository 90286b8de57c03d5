// The tensors of a model, under their names in GGUF and their keys in `transformers`.

import type { RotaryConfig } from '../rotary-config.js';

/** The values of `general.architecture` that are supported. Mistral's files say 'llama'. */
export const ARCHITECTURES = ['llama', 'qwen2', 'qwen3', 'gemma3'] as const;
export type Architecture = (typeof ARCHITECTURES)[number];

/** The settings of any family that GGUF files hold. */
export type DecoderConfig = RotaryConfig & { attentionBias?: boolean; mlpBias?: boolean };

export interface Slot {
  name: string;
  key: string;
  shape: number[];
  /** For a tensor whose rows are in another order in the file: the file's row for each of the model's. */
  rowInFile?: (row: number) => number;
  /** What the file has added to each value. Gemma's norms multiply by 1 plus their weight. */
  shift?: number;
}

export const [EMBEDDINGS, OUTPUT] = ['token_embd.weight', 'output.weight'];
/** The tensor of what each rotary rate is divided by. */
export const ROPE_SLOWDOWNS = 'rope_freqs.weight';

export function slotsOf(architecture: Architecture, config: DecoderConfig): Slot[] {
  const { hiddenSize: width, intermediateSize: inner, headDim, vocabSize, attentionBias, mlpBias } = config;
  const [queries, keys] = [config.numAttentionHeads * headDim, config.numKeyValueHeads * headDim];
  const [isGemma, hasQkvBias] = [architecture === 'gemma3', attentionBias || architecture === 'qwen2'];

  // In a Llama, llama.cpp turns neighbouring features together, where `transformers` pairs the two halves of a head.
  const interleaved = (row: number): number => {
    const [feature, half] = [row % headDim, headDim / 2];
    return row - feature + 2 * (feature % half) + Math.floor(feature / half);
  };
  const rotated = architecture === 'llama' ? interleaved : undefined;

  const norm = (name: string, key: string, size = width): Slot[] => [
    { name: `${name}.weight`, key: `${key}.weight`, shape: [size], shift: isGemma ? 1 : undefined },
  ];
  const linear = (
    name: string,
    key: string,
    shape: number[],
    bias?: boolean,
    rowInFile?: Slot['rowInFile'],
  ): Slot[] => [
    { name: `${name}.weight`, key: `${key}.weight`, shape, rowInFile },
    ...(bias ? [{ name: `${name}.bias`, key: `${key}.bias`, shape: [shape[0]], rowInFile }] : []),
  ];

  const block = [
    norm('attn_norm', 'input_layernorm'),
    linear('attn_q', 'self_attn.q_proj', [queries, width], hasQkvBias, rotated),
    linear('attn_k', 'self_attn.k_proj', [keys, width], hasQkvBias, rotated),
    linear('attn_v', 'self_attn.v_proj', [keys, width], hasQkvBias),
    linear('attn_output', 'self_attn.o_proj', [width, queries], attentionBias),
    norm('ffn_norm', isGemma ? 'pre_feedforward_layernorm' : 'post_attention_layernorm'),
    linear('ffn_gate', 'mlp.gate_proj', [inner, width], mlpBias),
    linear('ffn_up', 'mlp.up_proj', [inner, width], mlpBias),
    linear('ffn_down', 'mlp.down_proj', [width, inner], mlpBias),
  ].flat();
  if (isGemma || architecture === 'qwen3') {
    block.push(
      ...norm('attn_q_norm', 'self_attn.q_norm', headDim),
      ...norm('attn_k_norm', 'self_attn.k_norm', headDim),
    );
  }
  if (isGemma) {
    block.push(...norm('post_attention_norm', 'post_attention_layernorm'));
    block.push(...norm('post_ffw_norm', 'post_feedforward_layernorm'));
  }
  const inLayer = (layer: number): Slot[] =>
    block.map((slot) => ({ ...slot, name: `blk.${layer}.${slot.name}`, key: `model.layers.${layer}.${slot.key}` }));

  return [
    linear('token_embd', 'model.embed_tokens', [vocabSize, width]),
    ...Array.from({ length: config.numHiddenLayers }, (_, layer) => inLayer(layer)),
    norm('output_norm', 'model.norm'),
    config.tieWordEmbeddings ? [] : linear('output', 'lm_head', [vocabSize, width]),
  ].flat();
}

/** Gemma divides attention scores by the root of this. Files do not hold it, and only the 27 B model's differs. */
export function impliedQueryScalar(layers: number, width: number, heads: number, headDim: number): number {
  return layers === 62 ? Math.floor(width / heads) : headDim;
}

/** In Gemma, each layer whose number is a multiple of this sees the whole text. */
export const GEMMA_PERIOD = 6;

/** Whether each layer has a window. With a period of 0, all do. */
export function periodicWindows(layers: number, period: number): boolean[] {
  return Array.from({ length: layers }, (_, layer) => period === 0 || (layer + 1) % period !== 0);
}
