// The transformer block and its feed-forward half.
import { gelu } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { check, flag, fraction, nonNegative, readOptions, size } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { applyDropout } from './dropout.js';
import { MultiHeadAttention } from './attention.js';
import type { AttentionInputs } from './attention.js';
import { Linear } from './linear.js';
import { Module } from './module.js';
import { LayerNorm } from './norms.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, WithDefaults } from './parameter.js';

export interface FeedForwardOptions extends LayerOptions {
  dropout?: number;
  bias?: boolean;
}

export interface TransformerBlockOptions extends FeedForwardOptions {
  /** The width inside the feed-forward half. Default `4 × dim`. */
  hidden?: number;
  causal?: boolean;
  /** The layer norms' `eps`. */
  eps?: number;
}

const SCHEMA: Schema<WithDefaults<FeedForwardOptions>> = {
  dropout: [fraction, 0],
  bias: [flag, true],
  ...LAYER_SCHEMA,
};

/** Linear, GELU, dropout, linear. */
export class FeedForward extends Module {
  linear1: Linear;
  linear2: Linear;
  dropout: number;

  constructor(dim: number, hidden = 4 * dim, options?: FeedForwardOptions) {
    super();
    check('FeedForward', 'dim', dim, size);
    check('FeedForward', 'hidden', hidden, size);
    const { dropout, ...layer } = readOptions('FeedForward', options, SCHEMA);
    this.linear1 = new Linear(dim, hidden, layer);
    this.linear2 = new Linear(hidden, dim, layer);
    this.dropout = dropout;
  }

  forward(input: Tensor): Tensor {
    return feedForward(this, input);
  }
}

function feedForward({ linear1, linear2, dropout, training }: FeedForward | TransformerBlock, input: Tensor): Tensor {
  return linear2.forward(applyDropout(gelu(linear1.forward(input)), dropout, training));
}

/**
 * Self-attention and then a feed-forward network, each after a layer norm and added to its input. It has the keys
 * and results of `nn.TransformerEncoderLayer` with `norm_first`, `batch_first` and GELU.
 */
export class TransformerBlock extends Module {
  selfAttn: MultiHeadAttention;
  linear1: Linear;
  linear2: Linear;
  norm1: LayerNorm;
  norm2: LayerNorm;
  dropout: number;

  constructor(dim: number, heads: number, options?: TransformerBlockOptions) {
    super();
    const name = 'TransformerBlock';
    const { hidden, causal, eps, dropout, ...layer } = readOptions<WithDefaults<TransformerBlockOptions>>(
      name,
      options,
      {
        hidden: [size, 4 * check(name, 'dim', dim, size)],
        causal: [flag, false],
        eps: [nonNegative, 1e-5],
        ...SCHEMA,
      },
    );
    this.selfAttn = new MultiHeadAttention(dim, heads, { causal, dropout, ...layer });
    this.linear1 = new Linear(dim, hidden, layer);
    this.linear2 = new Linear(hidden, dim, layer);
    this.norm1 = new LayerNorm(dim, { eps, ...layer });
    this.norm2 = new LayerNorm(dim, { eps, ...layer });
    this.dropout = dropout;
  }

  forward(input: Tensor, inputs?: AttentionInputs): Tensor {
    const attended = this.selfAttn.forward(this.norm1.forward(input), inputs);
    const x = input.add(applyDropout(attended, this.dropout, this.training));
    return x.add(applyDropout(feedForward(this, this.norm2.forward(x)), this.dropout, this.training));
  }

  protected override stateKey(field: string): string {
    return field === 'selfAttn' ? 'self_attn' : field;
  }
}
