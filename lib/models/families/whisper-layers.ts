// The two halves of Whisper: the encoder of sound, and the decoder of text.

import { arange, cat, gelu, type Tensor } from '../../core/index.js';
import { buffer, Conv1d, Dropout, Embedding, init, LayerNorm, type Linear } from '../../nn/index.js';
import { pureClasses } from '../../nn/purity.js';
import { Attention, causalVisibility, type AttentionInputs, type Encoded } from '../attention.js';
import { cacheOf, positionsOf, type CacheShape } from '../decoder.js';
import type { DecoderStep } from '../encoder-decoder.js';
import { ACTIVATIONS, dense, SnakeCaseModule, withNormalWeights, type Activation } from '../layers.js';
import { Block } from '../model.js';
import { wanted } from '../placement.js';
import { lookUp } from '../text-inputs.js';
import type { WhisperConfig } from './whisper-config.js';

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
    const attended = this.selfAttn.forward(this.selfAttnLayerNorm.forward(input), own);
    let x = wanted(input, own?.cache).add(this.dropout.forward(attended));
    if (encoded && this.encoderAttn && this.encoderAttnLayerNorm) {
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

export class SoundEncoder extends SnakeCaseModule {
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

export class TextDecoder extends SnakeCaseModule {
  embedTokens: Embedding;
  embedPositions: Embedding;
  dropout: Dropout;
  layers: WhisperBlock[];
  layerNorm: LayerNorm;
  readonly cacheShape: CacheShape;
  /** A setting that is on, and that training would need. */
  readonly #lacking: string | undefined;

  constructor(config: WhisperConfig) {
    super();
    const { decoderLayers: layers, decoderAttentionHeads: heads } = config;
    this.cacheShape = { layers, heads, headDim: config.dModel / heads };
    this.#lacking = (['applySpecAugment', 'encoderLayerdrop', 'decoderLayerdrop'] as const).find((key) => config[key]);
    const tokens = new Embedding(config.vocabSize, config.dModel, { paddingIdx: config.padTokenId ?? undefined });
    this.embedTokens = withNormalWeights(tokens, config.initStd);
    this.embedPositions = withNormalWeights(new Embedding(config.maxTargetPositions, config.dModel), config.initStd);
    this.dropout = new Dropout(config.dropout);
    this.layers = Array.from({ length: config.decoderLayers }, () => new WhisperBlock(config, 'decoder'));
    this.layerNorm = new LayerNorm(config.dModel);
  }

  forward(step: DecoderStep, encoded?: Encoded): Tensor {
    if (this.training && this.#lacking) {
      throw new Error(
        `Whisper: ${this.#lacking} is not implemented. To train, turn it off in fromPretrained's { config }`,
      );
    }
    const visibility = causalVisibility(step);
    let x = this.dropout.forward(
      lookUp('Whisper', 'the token ids', this.embedTokens, step.ids).add(
        this.embedPositions.forward(step.positions ?? positionsOf(step)),
      ),
    );
    for (const [layer, block] of this.layers.entries()) {
      x = block.run(x, { visibility, cache: cacheOf(step, layer) }, encoded);
    }
    return this.layerNorm.forward(x);
  }
}

pureClasses(WhisperAttention, WhisperBlock, SoundEncoder, TextDecoder);
