// Whisper (Radford et al., 2022): an encoder reads 30 seconds of sound as a log-mel spectrogram, and a decoder writes
// down what is said.

import { arange, cat, gelu, Tensor, tensor, type Index } from '../../core/index.js';
import { describeValue } from '../../core/options.js';
import { buffer, Conv1d, Dropout, Embedding, init, LayerNorm, type Linear } from '../../nn/index.js';
import { formatShape, isFloat, readOptions, sameShape } from '../../core/rules.js';
import { Attention, causalVisibility, type AttentionInputs, type Encoded } from '../attention.js';
import { positionsOf } from '../decoder.js';
import { EncoderDecoder, type DecoderStep } from '../encoder-decoder.js';
import type { Settings } from '../format.js';
import { generate, inInference } from '../generation/generate.js';
import { OP } from '../generation/options.js';
import { padded } from '../generation/prompts.js';
import { ACTIVATIONS, dense, outputLayer, SnakeCaseModule, withNormalWeights, type Activation } from '../layers.js';
import { Block } from '../model.js';
import { originOf } from '../pretrained.js';
import type { Family } from '../registry.js';
import { Seq2SeqModel } from '../seq2seq-model.js';
import { WHISPER_FORMAT, type WhisperConfig } from './whisper-config.js';
import { SPEECH_SCHEMA, SpecialTokens, type SpeechOptions } from './whisper-prompt.js';

class WhisperAttention extends Attention {
  constructor({ dModel: width, attentionDropout: dropout, initStd }: WhisperConfig, heads: number) {
    const projection = (from: number, to: number, role: string): Linear =>
      dense(from, to, { initializerRange: initStd }, role !== 'k');
    super({ width, heads, headDim: width / heads, dropout, projection });
  }

  protected override stateKey(field: string): string {
    return field === 'oProj' ? 'out_proj' : super.stateKey(field);
  }
}

class WhisperBlock extends Block {
  selfAttn: WhisperAttention;
  selfAttnLayerNorm: LayerNorm;
  /** Only the decoder has these two. */
  encoderAttn: WhisperAttention | undefined;
  encoderAttnLayerNorm: LayerNorm | undefined;
  fc1: Linear;
  fc2: Linear;
  finalLayerNorm: LayerNorm;
  dropout: Dropout;
  activationDropout: Dropout;
  readonly activation: Activation;

  constructor(config: WhisperConfig, half: 'encoder' | 'decoder') {
    super();
    const [{ dModel, initStd }, heads, inner] = [config, config[`${half}AttentionHeads`], config[`${half}FfnDim`]];
    this.selfAttn = new WhisperAttention(config, heads);
    this.selfAttnLayerNorm = new LayerNorm(dModel);
    if (half === 'decoder') {
      this.encoderAttn = new WhisperAttention(config, heads);
      this.encoderAttnLayerNorm = new LayerNorm(dModel);
    }
    this.fc1 = dense(dModel, inner, { initializerRange: initStd });
    this.fc2 = dense(inner, dModel, { initializerRange: initStd });
    this.finalLayerNorm = new LayerNorm(dModel);
    this.dropout = new Dropout(config.dropout);
    this.activationDropout = new Dropout(config.activationDropout);
    this.activation = config.activationFunction;
  }

  forward(input: Tensor, own?: AttentionInputs, encoded?: Encoded): Tensor {
    let x = input.add(this.dropout.forward(this.selfAttn.forward(this.selfAttnLayerNorm.forward(input), own)));
    if (this.encoderAttn && this.encoderAttnLayerNorm) {
      x = x.add(this.dropout.forward(this.encoderAttn.forward(this.encoderAttnLayerNorm.forward(x), { encoded })));
    }
    const hidden = ACTIVATIONS[this.activation](this.fc1.forward(this.finalLayerNorm.forward(x)));
    return x.add(this.dropout.forward(this.fc2.forward(this.activationDropout.forward(hidden))));
  }
}

/** Sines and then cosines of each position, with wavelengths from 2π to 10,000 times that. */
function sinusoids(length: number, width: number): Tensor {
  const rates = arange(width / 2)
    .mul(-Math.log(10000) / (width / 2 - 1))
    .exp();
  const angles = arange(length).unsqueeze(1).mul(rates);
  return cat([angles.sin(), angles.cos()], 1);
}

class SoundEncoder extends SnakeCaseModule {
  conv1: Conv1d;
  /** It halves the number of frames. */
  conv2: Conv1d;
  /** A buffer, since these are not trained. */
  embedPositions: { weight: Tensor };
  dropout: Dropout;
  layers: WhisperBlock[];
  layerNorm: LayerNorm;

  constructor(config: WhisperConfig) {
    super();
    this.conv1 = new Conv1d(config.numMelBins, config.dModel, 3, { padding: 1 });
    this.conv2 = new Conv1d(config.dModel, config.dModel, 3, { stride: 2, padding: 1 });
    for (const { weight, bias } of [this.conv1, this.conv2]) {
      init.normal_(weight, 0, config.initStd);
      init.zeros_(bias!);
    }
    this.embedPositions = { weight: buffer(sinusoids(config.maxSourcePositions, config.dModel)) };
    this.dropout = new Dropout(config.dropout);
    this.layers = Array.from({ length: config.encoderLayers }, () => new WhisperBlock(config, 'encoder'));
    this.layerNorm = new LayerNorm(config.dModel);
  }

  forward(features: Tensor): Tensor {
    const frames = gelu(this.conv2.forward(gelu(this.conv1.forward(features)))).transpose(1, 2);
    const x = this.dropout.forward(frames.add(this.embedPositions.weight));
    return this.layerNorm.forward(this.layers.reduce((hidden, block) => block.run(hidden), x));
  }
}

class TextDecoder extends SnakeCaseModule {
  embedTokens: Embedding;
  embedPositions: Embedding;
  dropout: Dropout;
  layers: WhisperBlock[];
  layerNorm: LayerNorm;

  constructor(config: WhisperConfig) {
    super();
    const tokens = new Embedding(config.vocabSize, config.dModel, { paddingIdx: config.padTokenId ?? undefined });
    this.embedTokens = withNormalWeights(tokens, config.initStd);
    this.embedPositions = withNormalWeights(new Embedding(config.maxTargetPositions, config.dModel), config.initStd);
    this.dropout = new Dropout(config.dropout);
    this.layers = Array.from({ length: config.decoderLayers }, () => new WhisperBlock(config, 'decoder'));
    this.layerNorm = new LayerNorm(config.dModel);
  }

  forward(step: DecoderStep, encoded: Encoded): Tensor {
    const visibility = causalVisibility(step);
    let x = this.dropout.forward(
      this.embedTokens.forward(step.ids).add(this.embedPositions.forward(positionsOf(step))),
    );
    for (const [layer, block] of this.layers.entries()) {
      x = block.run(x, { visibility, cache: step.cache?.[layer] }, encoded);
    }
    return this.layerNorm.forward(x);
  }
}

class Whisper extends EncoderDecoder {
  encoder: SoundEncoder;
  decoder: TextDecoder;
  readonly contextLength: number;
  protected readonly cacheShape;
  readonly #config: WhisperConfig;

  constructor(config: WhisperConfig) {
    super('Whisper', config);
    const { decoderLayers: layers, decoderAttentionHeads: heads } = config;
    this.#config = config;
    this.encoder = new SoundEncoder(config);
    this.decoder = new TextDecoder(config);
    this.contextLength = config.maxTargetPositions;
    this.cacheShape = { layers, heads, headDim: config.dModel / heads };
  }

  get tokenEmbeddings(): Embedding {
    return this.decoder.embedTokens;
  }

  /** It takes no mask: Whisper was trained on sound that is padded with silence, and attends to all of it. */
  encode(input: Index): Encoded {
    const config = this.#config;
    const needs = [config.numMelBins, 2 * config.maxSourcePositions];
    if (!(input instanceof Tensor) || !isFloat(input) || input.dims > 3 || !sameShape(input.shape.slice(-2), needs)) {
      const got = input instanceof Tensor ? `${input.dtype} ${formatShape(input.shape)}` : describeValue(input);
      throw new Error(`Whisper: needs features of shape [batch, ${needs.join(', ')}] from loadProcessor, got ${got}`);
    }
    const lacking = (['applySpecAugment', 'encoderLayerdrop', 'decoderLayerdrop'] as const).find((key) => config[key]);
    if (this.training && lacking) {
      throw new Error(`Whisper: ${lacking} is not implemented. To train, turn it off in fromPretrained's { config }`);
    }
    const features = input.reshape(-1, ...needs).to(this.encoder.conv1.weight.dtype);
    return { states: this.encoder.forward(features), visibility: {} };
  }

  decode(step: DecoderStep, encoded: Encoded): Tensor {
    return this.decoder.forward(step, encoded);
  }
}

/** A model from sound to text. */
export class SpeechToTextModel extends Seq2SeqModel<WhisperConfig> {
  lmHead: Linear;

  constructor(config?: Settings<WhisperConfig>) {
    super(WHISPER, 'speechSeq2Seq', config);
    const { tieWordEmbeddings, initStd: initializerRange } = this.config;
    this.lmHead = outputLayer(this.baseModel.tokenEmbeddings, { tieWordEmbeddings, initializerRange });
  }

  /**
   * The decoder's ids for `[batch, bins, frames]` or `[bins, frames]` features: the tokens that set the language and
   * the task, and then the text. A row that ends early is padded. Dropout is off meanwhile.
   */
  generate(features: Tensor, options?: SpeechOptions): Tensor {
    const { language, task, ...given } = readOptions(OP, options, SPEECH_SCHEMA);
    const special = this.#specialTokens();
    const texts = inInference(this, () => {
      const predictor = this.predictorFor(features);
      const prompts = special.prompts(predictor, { language, task });
      const {
        maxNewTokens = this.contextLength - prompts[0].length,
        suppressTokens = special.listed('suppress_tokens'),
        beginSuppressTokens = special.listed('begin_suppress_tokens'),
      } = given;
      return generate(predictor, this.config, prompts, { ...given, maxNewTokens, suppressTokens, beginSuppressTokens });
    });
    const rows = padded(texts, this.config, given);
    return tensor(features.dims === 3 ? rows : rows[0], { dtype: 'int64', device: features.device });
  }

  /** The code of the language that is spoken in each row of features, such as 'en'. */
  detectLanguage(features: Tensor): string[] {
    return inInference(this, () => this.#specialTokens().detect('detectLanguage', this.predictorFor(features)));
  }

  protected override stateKey(field: string): string {
    return field === 'lmHead' ? 'proj_out' : super.stateKey(field);
  }

  #specialTokens(): SpecialTokens {
    const { config = {}, generation = config } = originOf(this) ?? {};
    const forced_decoder_ids = generation.forced_decoder_ids ?? config.forced_decoder_ids;
    return new SpecialTokens({ ...generation, forced_decoder_ids }, this.config);
  }
}

export const WHISPER: Family<WhisperConfig> = {
  ...WHISPER_FORMAT,
  backbone: (config) => new Whisper(config),
  models: { speechSeq2Seq: (config) => new SpeechToTextModel(config) },
};
