// Gemma 3's text model (Gemma Team, 2025). Five layers in six have a window, and faster rotary positions of their own.
// Each half of a block has a norm after it as well as before, and the embeddings are scaled up.

import { rmsNorm, type Tensor } from '../../core/index.js';
import { init, Module, type Layer, type Parameter } from '../../nn/index.js';
import { emptyParameter } from '../../nn/parameter.js';
import { pureClasses } from '../../nn/purity.js';
import { count, flag, integer, positive, size } from '../../core/rules.js';
import type { AttentionInputs } from '../attention.js';
import { layerCount, orNull, tokenIds, type Json } from '../config.js';
import { LanguageModel } from '../language-model.js';
import { anActivation, ScaledEmbedding, type Activation } from '../layers.js';
import { wanted } from '../placement.js';
import { readRopeJson } from '../rope-config.js';
import { Rope } from '../rope.js';
import { ROTARY_SCHEMA, WINDOW_SCHEMA, windowsOf, type RotaryConfig, type WindowConfig } from '../rotary-config.js';
import { DecoderBlock, normOf, rotaryFamily, type Design, type RotaryDecoder } from '../rotary-decoder.js';

/** `ropeTheta` and `ropeScaling` are for the layers without a window. */
export interface Gemma3Config extends RotaryConfig, WindowConfig {
  hiddenActivation: Activation;
  attentionBias: boolean;
  /** Attention scores are divided by its root. */
  queryPreAttnScalar: number;
  /** Without `layerTypes`, each layer whose number is a multiple of this sees the whole text. */
  slidingWindowPattern: number;
  /** The `ropeTheta` of the layers with a window. */
  ropeLocalBaseFreq: number;
  /** A bound that the logits are squeezed into. */
  finalLogitSoftcapping: number | null;
}

/** An RMS norm that stores its weight less 1. */
class OffsetRMSNorm extends Module {
  weight: Parameter;

  constructor(
    width: number,
    readonly eps: number,
  ) {
    super();
    this.weight = init.zeros_(emptyParameter([width], {}));
  }

  forward(input: Tensor): Tensor {
    // In 16 bits, the sum would lose most of a small weight.
    const wide = this.weight.dtype === 'float64' ? this.weight : this.weight.to('float32');
    return rmsNorm(input, wide.add(1), this.eps);
  }
}

class SandwichBlock extends DecoderBlock {
  preFeedforwardLayernorm: Layer;
  postFeedforwardLayernorm: Layer;

  constructor(config: RotaryConfig, design: Design) {
    super(config, design);
    this.preFeedforwardLayernorm = normOf(config, design);
    this.postFeedforwardLayernorm = normOf(config, design);
  }

  override forward(input: Tensor, attention: AttentionInputs): Tensor {
    const attended = this.selfAttn.forward(this.inputLayernorm.forward(input), attention);
    const x = wanted(input, attention.cache).add(this.postAttentionLayernorm.forward(attended));
    return x.add(this.postFeedforwardLayernorm.forward(this.mlp.forward(this.preFeedforwardLayernorm.forward(x))));
  }
}

class Gemma3 extends LanguageModel<Gemma3Config, RotaryDecoder> {
  protected override get logitCap(): number | null {
    return this.config.finalLogitSoftcapping;
  }
}

pureClasses(OffsetRMSNorm, SandwichBlock, Gemma3);

/** `transformers` 5 gives each type of layer its own entry in `rope_parameters`. */
function readJson(json: Json): Json {
  const { full_attention, sliding_attention, ...others } = (json.rope_parameters ?? {}) as Record<string, Json>;
  if (Object.keys(others).length > 0) throw new Error('config.json must give rope_parameters for each type of layer');
  const local = readRopeJson({ rope_theta: json.rope_local_base_freq }, sliding_attention);
  if (local.rope_scaling) throw new Error('config.json scales the rope of sliding_attention, which is not supported');
  const global = readRopeJson(json, { ...full_attention, ...(json.rope_scaling as Json) });
  return { ...json, ...global, rope_local_base_freq: local.rope_theta };
}

const family = rotaryFamily<Gemma3Config>({
  name: 'Gemma3',
  modelType: 'gemma3_text',
  exceptions: {
    base: { architecture: 'Gemma3TextModel' },
    sequenceClassification: { architecture: 'Gemma3TextForSequenceClassification' },
  },
  schema: {
    ...ROTARY_SCHEMA,
    ...WINDOW_SCHEMA,
    vocabSize: [size, 262208],
    maxPositionEmbeddings: [size, 131072],
    hiddenSize: [size, 2304],
    intermediateSize: [size, 9216],
    numHiddenLayers: [layerCount, 26],
    numAttentionHeads: [size, 8],
    numKeyValueHeads: [size, 4],
    headDim: [size, 256],
    hiddenActivation: [anActivation, 'gelu_pytorch_tanh'],
    attentionBias: [flag, false],
    queryPreAttnScalar: [size, 256],
    slidingWindowPattern: [size, 6],
    ropeTheta: [positive, 1e6],
    ropeLocalBaseFreq: [positive, 10000],
    finalLogitSoftcapping: [orNull(positive), null],
    tieWordEmbeddings: [flag, true],
    bosTokenId: [orNull(count), 2],
    eosTokenId: [tokenIds, 1],
    padTokenId: [orNull(integer), 0],
  },
  fixed: { attn_logit_softcapping: null, use_bidirectional_attention: false },
  readJson,
  design: (config) => ({
    activation: config.hiddenActivation,
    bias: { qkv: config.attentionBias, output: config.attentionBias },
    normsHeads: true,
    attentionScale: config.queryPreAttnScalar ** -0.5,
    windows: windowsOf('Gemma3', config, (layer) => (layer + 1) % config.slidingWindowPattern !== 0),
    windowRope: new Rope(config.headDim, config.ropeLocalBaseFreq, null, config.maxPositionEmbeddings),
    Embedding: ScaledEmbedding,
    Block: SandwichBlock,
    norm: (width) => new OffsetRMSNorm(width, config.rmsNormEps),
  }),
});

export const GEMMA3: typeof family = {
  ...family,
  // `transformers` has no other heads for it, and so could not load them.
  heads: { sequenceClassification: family.heads?.sequenceClassification },
  models: { causalLM: (config) => new Gemma3(family, config) },
};
