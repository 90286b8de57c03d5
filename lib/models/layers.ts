// The parts that the language models share.

import { gelu, linear, relu, silu, type Tensor } from '../core/index.js';
import { Embedding, init, Linear, Module, type Parameter } from '../nn/index.js';
import { emptyParameter } from '../nn/parameter.js';
import { withPlaceholders } from '../nn/placeholders.js';
import { oneOf } from '../nn/rules.js';
import { snakeCase } from './config.js';

const tanhGelu = (x: Tensor): Tensor => gelu(x, { approximate: 'tanh' });

/** By their names in `transformers`. */
export const ACTIVATIONS = {
  gelu: (x: Tensor): Tensor => gelu(x),
  gelu_new: tanhGelu,
  gelu_fast: tanhGelu,
  gelu_pytorch_tanh: tanhGelu,
  relu,
  silu,
  swish: silu,
};
export type Activation = keyof typeof ACTIVATIONS;
export const anActivation = oneOf(...Object.keys(ACTIVATIONS));

/** A module whose keys are those of the Python original: the field `qProj` is saved as `q_proj`. */
export abstract class SnakeCaseModule extends Module {
  protected override stateKey(field: string): string {
    return snakeCase(field);
  }
}

/** A linear layer whose weight is `[inFeatures, outFeatures]`, as in GPT-2's files. `transformers` calls it Conv1D. */
export class TransposedLinear extends Module {
  weight: Parameter;
  bias: Parameter;

  constructor(
    readonly inFeatures: number,
    readonly outFeatures: number,
    std: number,
  ) {
    super();
    this.weight = init.normal_(emptyParameter([inFeatures, outFeatures], {}), 0, std);
    this.bias = init.zeros_(emptyParameter([outFeatures], {}));
  }

  forward(input: Tensor): Tensor {
    return linear(input, this.weight.transpose(), this.bias);
  }

  protected override extraRepr(): string {
    return `${this.inFeatures}, ${this.outFeatures}`;
  }
}

/** Starts a layer as `transformers` does: small normal weights, and no bias. */
export function withNormalWeights<T extends Linear | Embedding>(layer: T, std: number): T {
  init.normal_(layer.weight, 0, std);
  if (layer instanceof Linear && layer.bias) init.zeros_(layer.bias);
  if (layer instanceof Embedding && layer.paddingIdx !== undefined) {
    init.zeros_(layer.weight.detach().select(0, layer.paddingIdx));
  }
  return layer;
}

/** The layer that scores each token of the vocabulary. Tied, it compares its input with the tokens' own embeddings. */
export function outputLayer(tokens: Embedding, config: { tieWordEmbeddings: boolean; initializerRange: number }) {
  const build = (): Linear => new Linear(tokens.embeddingDim, tokens.numEmbeddings, { bias: false });
  if (!config.tieWordEmbeddings) return withNormalWeights(build(), config.initializerRange);
  const layer = withPlaceholders(build);
  layer.weight = tokens.weight;
  return layer;
}
