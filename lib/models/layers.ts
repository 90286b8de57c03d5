// The small parts that the families share.

import { gelu, linear, relu, silu, tanh, tensor, type Index, type Tensor } from '../core/index.js';
import { oneOf } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { tracing } from '../core/tracing.js';
import { Embedding, init, Linear, Module, type Layer, type Parameter } from '../nn/index.js';
import { emptyParameter } from '../nn/parameter.js';
import { withPlaceholders } from '../nn/placeholders.js';
import { pureClasses, pureFunction } from '../nn/purity.js';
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
  tanh,
};
export type Activation = keyof typeof ACTIVATIONS;
export const anActivation = oneOf(...Object.keys(ACTIVATIONS));

/** `activation(gate) * values`. The usual two are single ops, which keep less for backward. */
export function gated(activation: Activation, gate: Tensor, values: Tensor): Tensor {
  const activate = ACTIVATIONS[activation];
  if (activate === silu) return ops.swiglu(gate, values);
  return activate === tanhGelu ? ops.geglu(gate, values) : activate(gate).mul(values);
}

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

/** Gemma's embeddings grow with their width. It was trained with the factor rounded to its dtype. */
export function scaledByWidth(embeddings: Tensor, width: number): Tensor {
  return embeddings.mul(tensor(Math.sqrt(width), { dtype: embeddings.dtype, device: embeddings.device }));
}

export class ScaledEmbedding extends Embedding {
  override forward(ids: Index): Tensor {
    return scaledByWidth(super.forward(ids), this.embeddingDim);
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

/** A linear layer that starts as in `transformers`. */
export function dense(from: number, to: number, config: { initializerRange: number }, bias = true): Linear {
  return withNormalWeights(new Linear(from, to, { bias }), config.initializerRange);
}

/** An activation as a layer, by its name in `transformers`. */
export class Activate extends Module {
  constructor(readonly activation: Activation) {
    super();
  }

  forward(input: Tensor): Tensor {
    return ACTIVATIONS[this.activation](input);
  }

  protected override extraRepr(): string {
    return this.activation;
  }
}

/** Layers by their keys, in the order that they run. A parameter among them is only saved. */
export type Layers = Record<string, Layer | Parameter>;

export function runChain(layers: Layers, input: Tensor): Tensor {
  return Object.values(layers).reduce((x: Tensor, layer) => (layer instanceof Module ? layer.forward(x) : x), input);
}

/** Whether calling the module runs only what its class does. A hook, such as LoRA's, wraps an instance's `forward`. */
export function isPlain<M extends Module>(module: Module, Class: abstract new (...args: never[]) => M): module is M {
  tracing.current?.guardObject(module);
  return module.forward === (Class.prototype as M).forward;
}

/** The layers that `runChain` runs, in order, with those of inner chains. */
export function stepsOf(layers: Layers): Layer[] {
  const modules = Object.values(layers).filter((layer) => layer instanceof Module);
  return modules.flatMap((layer) => (isPlain(layer, Chain) ? stepsOf(layer.layers) : layer));
}

/** A `Sequential` whose layers have names. */
export class Chain extends Module {
  constructor(readonly layers: Layers) {
    super();
  }

  forward(input: Tensor): Tensor {
    return runChain(this.layers, input);
  }

  protected override stateKey(): string {
    return '';
  }
}

Object.values(ACTIVATIONS).forEach(pureFunction);
pureClasses(TransposedLinear, ScaledEmbedding);
