// One half of T5, the encoder or the decoder. Tokens have no positions: attention is told how far apart they are.

import type { Tensor } from '../../core/index.js';
import { Dropout, Embedding, init, Linear, RMSNorm } from '../../nn/index.js';
import { pureClasses } from '../../nn/purity.js';
import { Attention, causalVisibility, withoutPadding, type AttentionInputs, type Encoded } from '../attention.js';
import { cacheOf } from '../decoder.js';
import { distanceBias, type Buckets } from '../distance-bias.js';
import type { DecoderStep } from '../encoder-decoder.js';
import { ACTIVATIONS, dense, gated, SnakeCaseModule, withNormalWeights, type Activation } from '../layers.js';
import { Block } from '../model.js';
import { lookUp } from '../text-inputs.js';
import { activationOf, isGated, type T5Config } from './t5-config.js';

/** A layer that keeps the size of what passes through it. */
export function scaledDense(from: number, to: number, config: T5Config, bias = false, fanIn = from): Linear {
  return dense(from, to, { initializerRange: config.initializerFactor / Math.sqrt(fanIn) }, bias);
}

function norm(config: T5Config): RMSNorm {
  const layer = new RMSNorm(config.dModel, { eps: config.layerNormEpsilon });
  init.constant_(layer.weight!, config.initializerFactor);
  return layer;
}

class T5Attention extends Attention {
  /** Only the first layer has this table, and all use it. */
  relativeAttentionBias: Embedding | undefined;

  constructor(config: T5Config) {
    super({
      width: config.dModel,
      heads: config.numHeads,
      headDim: config.dKv,
      dropout: config.dropoutRate,
      // The scores are not scaled: the queries' weights start smaller instead.
      scale: 1,
      projection: (from, to, role) => scaledDense(from, to, config, false, role === 'q' ? from * config.dKv : from),
    });
  }

  protected override stateKey(field: string): string {
    return super.stateKey(field.replace(/Proj$/, ''));
  }
}

class Network extends SnakeCaseModule {
  /** By their keys: one layer, or the gate's and then the values'. */
  wi: Record<string, Linear>;
  wo: Linear;
  dropout: Dropout;
  readonly activation: Activation;

  constructor(config: T5Config) {
    super();
    const widening = (): Linear => scaledDense(config.dModel, config.dFf, config);
    this.wi = isGated(config) ? { wi_0: widening(), wi_1: widening() } : { wi: widening() };
    this.wo = scaledDense(config.dFf, config.dModel, config);
    this.dropout = new Dropout(config.dropoutRate);
    this.activation = activationOf(config);
  }

  forward(x: Tensor): Tensor {
    const [gate, values] = Object.values(this.wi).map((layer) => layer.forward(x));
    const hidden = values ? gated(this.activation, gate, values) : ACTIVATIONS[this.activation](gate);
    return this.wo.forward(this.dropout.forward(hidden));
  }

  protected override stateKey(field: string): string {
    return field === 'wi' ? '' : field;
  }
}

const FLOAT16_MAX = 65504;

/** Adds to its input what `inner` makes of the normed input. */
class Sublayer<Inner extends T5Attention | Network> extends SnakeCaseModule {
  inner: Inner;
  layerNorm: RMSNorm;
  dropout: Dropout;
  readonly #key: string;

  constructor(key: string, inner: Inner, config: T5Config) {
    super();
    [this.#key, this.inner] = [key, inner];
    this.layerNorm = norm(config);
    this.dropout = new Dropout(config.dropoutRate);
  }

  forward(x: Tensor, attention?: AttentionInputs): Tensor {
    const [inner, normed] = [this.inner as T5Attention | Network, this.layerNorm.forward(x)];
    const change = inner instanceof Network ? inner.forward(normed) : inner.forward(normed, attention);
    const sum = x.add(this.dropout.forward(change));
    // T5 was trained in bfloat16, and its features can outgrow float16.
    return sum.dtype === 'float16' ? sum.clamp(-FLOAT16_MAX, FLOAT16_MAX) : sum;
  }

  protected override stateKey(field: string): string {
    return field === 'inner' ? this.#key : super.stateKey(field);
  }
}

class T5Block extends Block {
  layer: [Sublayer<T5Attention>, ...Sublayer<T5Attention>[], Sublayer<Network>];

  constructor(config: T5Config, isDecoder: boolean) {
    super();
    this.layer = [
      new Sublayer('SelfAttention', new T5Attention(config), config),
      ...(isDecoder ? [new Sublayer('EncDecAttention', new T5Attention(config), config)] : []),
      new Sublayer('DenseReluDense', new Network(config), config),
    ];
  }

  forward(input: Tensor, own: AttentionInputs, encoded?: Encoded): Tensor {
    return this.layer.reduce((x, sublayer, index) => sublayer.forward(x, index === 0 ? own : { encoded }), input);
  }
}

export class T5Stack extends SnakeCaseModule {
  embedTokens: Embedding;
  block: T5Block[];
  finalLayerNorm: RMSNorm;
  dropout: Dropout;
  readonly #buckets: Buckets;

  constructor(
    config: T5Config,
    tokens: Embedding,
    readonly isDecoder: boolean,
  ) {
    super();
    const { relativeAttentionNumBuckets: count, relativeAttentionMaxDistance: farthest } = config;
    this.#buckets = { count, farthest, bothWays: !isDecoder };
    this.embedTokens = tokens;
    const length = isDecoder ? config.numDecoderLayers : config.numLayers;
    this.block = Array.from({ length }, () => new T5Block(config, isDecoder));
    this.block[0].layer[0].inner.relativeAttentionBias = withNormalWeights(
      new Embedding(count, config.numHeads),
      config.initializerFactor / Math.sqrt(config.dModel),
    );
    this.finalLayerNorm = norm(config);
    this.dropout = new Dropout(config.dropoutRate);
  }

  forward(step: DecoderStep, encoded?: Encoded): Tensor {
    const { isCausal, attnMask: isSeen } = this.isDecoder ? causalVisibility(step) : withoutPadding(step.attentionMask);
    const [table, time] = [this.block[0].layer[0].inner.relativeAttentionBias!, step.ids.shape[1]];
    const { placement, past, positions } = step;
    const bias = distanceBias(table, this.#buckets, time, placement?.span ?? past + time, placement && positions);
    const visibility = { isCausal, attnMask: isSeen ? bias.where(isSeen, -Infinity) : bias };
    let x = this.dropout.forward(lookUp('T5', 'the token ids', this.embedTokens, step.ids));
    for (const [layer, block] of this.block.entries()) {
      x = block.run(x, { visibility, cache: cacheOf(step, layer) }, encoded);
    }
    return this.dropout.forward(this.finalLayerNorm.forward(x));
  }
}

pureClasses(T5Attention, Network, Sublayer, T5Block, T5Stack);
