// The transformer block of BERT and its relatives: attention in both directions, then a small network.

import type { Tensor } from '../core/index.js';
import { fraction, nonNegative, size, type Schema } from '../core/rules.js';
import { Dropout, LayerNorm, type Linear } from '../nn/index.js';
import { layerCount } from './config.js';
import { ACTIVATIONS, anActivation, dense, type Activation } from './layers.js';
import { Block } from './model.js';
import type { Pass } from './packing.js';

export interface EncoderConfig {
  /** The number of features a token has. */
  hiddenSize: number;
  numHiddenLayers: number;
  numAttentionHeads: number;
  /** The width inside each block's small network. */
  intermediateSize: number;
  hiddenAct: Activation;
  hiddenDropoutProb: number;
  attentionProbsDropoutProb: number;
  layerNormEps: number;
  /** The standard deviation of a new model's weights. */
  initializerRange: number;
}

/** The defaults are those of BERT's base size. */
export const ENCODER_SCHEMA: Schema<EncoderConfig> = {
  hiddenSize: [size, 768],
  numHiddenLayers: [layerCount, 12],
  numAttentionHeads: [size, 12],
  intermediateSize: [size, 3072],
  hiddenAct: [anActivation, 'gelu'],
  hiddenDropoutProb: [fraction, 0.1],
  attentionProbsDropoutProb: [fraction, 0.1],
  layerNormEps: [nonNegative, 1e-12],
  initializerRange: [nonNegative, 0.02],
};

export function checkHeads(config: { hiddenSize: number; numAttentionHeads: number }, name: string): void {
  const { hiddenSize, numAttentionHeads: heads } = config;
  if (hiddenSize % heads !== 0) {
    throw new Error(`${name}: the number of heads must divide the width, got ${heads} and ${hiddenSize}`);
  }
}

/** How a family's block differs from BERT's. */
export interface BlockStyle {
  /** The key of each layer. */
  keys: Record<'query' | 'key' | 'value' | 'output' | 'attentionNorm' | 'up' | 'down' | 'mlpNorm', string>;
  /** Normalises what goes into attention and the network, rather than the sums after them. */
  normFirst?: boolean;
  /** Default true. */
  qkvBias?: boolean;
  /** Whether dropout follows attention's output layer. Default true. */
  dropsAttention?: boolean;
}

export class EncoderBlock extends Block {
  query: Linear;
  key: Linear;
  value: Linear;
  output: Linear;
  attentionNorm: LayerNorm;
  up: Linear;
  down: Linear;
  mlpNorm: LayerNorm;
  dropout: Dropout;
  attentionDropout: number;
  readonly #config: EncoderConfig;
  readonly #style: BlockStyle;

  constructor(config: EncoderConfig, style: BlockStyle) {
    super();
    const { hiddenSize: width, intermediateSize, layerNormEps: eps } = config;
    [this.#config, this.#style] = [config, style];
    this.query = dense(width, width, config, style.qkvBias);
    this.key = dense(width, width, config, style.qkvBias);
    this.value = dense(width, width, config, style.qkvBias);
    this.output = dense(width, width, config);
    this.attentionNorm = new LayerNorm(width, { eps });
    this.up = dense(width, intermediateSize, config);
    this.down = dense(intermediateSize, width, config);
    this.mlpNorm = new LayerNorm(width, { eps });
    this.dropout = new Dropout(config.hiddenDropoutProb);
    this.attentionDropout = config.attentionProbsDropoutProb;
  }

  static stack(config: EncoderConfig, style: BlockStyle): EncoderBlock[] {
    return Array.from({ length: config.numHiddenLayers }, () => new EncoderBlock(config, style));
  }

  forward(input: Tensor, pass: Pass): Tensor {
    if (this.#style.normFirst) {
      const normed = this.attentionNorm.forward(input);
      const x = pass.keep(input).add(this.#attend(pass.keep(normed), normed, pass));
      return x.add(this.#mlp(this.mlpNorm.forward(x)));
    }
    const kept = pass.keep(input);
    const x = this.attentionNorm.forward(kept.add(this.#attend(kept, input, pass)));
    return this.mlpNorm.forward(x.add(this.#mlp(x)));
  }

  protected override stateKey(field: string): string {
    return (this.#style.keys as Record<string, string>)[field] ?? field;
  }

  #attend(from: Tensor, to: Tensor, pass: Pass): Tensor {
    const [q, k, v] = [this.query.forward(from), this.key.forward(to), this.value.forward(to)];
    const mixed = pass.attend(q, k, v, this.#config.numAttentionHeads, this.training ? this.attentionDropout : 0);
    const output = this.output.forward(mixed);
    return this.#style.dropsAttention === false ? output : this.dropout.forward(output);
  }

  #mlp(x: Tensor): Tensor {
    return this.dropout.forward(this.down.forward(ACTIVATIONS[this.#config.hiddenAct](this.up.forward(x))));
  }
}
