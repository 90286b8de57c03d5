// The stages that follow the transformer in a model of sentence-transformers. Each keeps the config.json that it came with.

import { cat, gelu, normalize, relu, sigmoid, silu, tanh, type Tensor } from '../../core/index.js';
import { check, flag, listOf, oneOf, size } from '../../core/rules.js';
import { Linear, Module } from '../../nn/index.js';
import { refuseUnsupported, type Json } from '../config.js';
import { POOLINGS, type PoolingMode } from '../pooling.js';

export const aPoolingMode = oneOf(...Object.keys(POOLINGS));

/** Older files have a switch for each mode. */
const SWITCHES: Record<PoolingMode, string> = {
  cls: 'pooling_mode_cls_token',
  max: 'pooling_mode_max_tokens',
  mean: 'pooling_mode_mean_tokens',
  mean_sqrt_len_tokens: 'pooling_mode_mean_sqrt_len_tokens',
  weightedmean: 'pooling_mode_weightedmean_tokens',
  lasttoken: 'pooling_mode_lasttoken',
};

/** From the features of a text's tokens to one vector. Several modes give a vector each, joined end to end. */
export class Pooling extends Module {
  readonly modes: readonly PoolingMode[];
  /** Whether a prompt's tokens count. */
  readonly includePrompt: boolean;
  readonly width: number;

  constructor(readonly json: Json) {
    super();
    const switchedOn = Object.entries(SWITCHES).flatMap(([mode, name]) => (json[name] ? [mode] : []));
    const modes = [json.pooling_mode ?? switchedOn].flat() as PoolingMode[];
    this.modes = modes.length > 0 ? check('Pooling', 'pooling_mode', modes, listOf(aPoolingMode)) : ['mean'];
    this.includePrompt = check('Pooling', 'include_prompt', json.include_prompt ?? true, flag) as boolean;
    const tokenWidth = json.embedding_dimension ?? json.word_embedding_dimension;
    this.width = this.modes.length * (check('Pooling', 'embedding_dimension', tokenWidth, size) as number);
  }

  /** Its config is in the older spelling, which every version reads. */
  static of(mode: PoolingMode, width: number): Pooling {
    return new Pooling({ word_embedding_dimension: width, [SWITCHES.mean]: false, [SWITCHES[mode]]: true });
  }

  forward(features: Tensor, mask: Tensor): Tensor {
    const vectors = this.modes.map((mode) => POOLINGS[mode](features, mask));
    return vectors.length === 1 ? vectors[0] : cat(vectors, 1);
  }

  protected override extraRepr(): string {
    return this.modes.join(', ');
  }
}

const ON_SENTENCES = { module_input_name: 'sentence_embedding', module_output_name: 'sentence_embedding' };

/** By the names of their classes in PyTorch. */
const ACTIVATIONS = { Tanh: tanh, Identity: (x: Tensor) => x, ReLU: relu, GELU: gelu, SiLU: silu, Sigmoid: sigmoid };

export class Dense extends Module {
  linear: Linear;
  private readonly activate: (x: Tensor) => Tensor;

  constructor(readonly json: Json) {
    super();
    refuseUnsupported(json, { ...ON_SENTENCES, use_residual: false });
    const name = String(json.activation_function ?? 'Tanh').replace(/^torch\.nn\.(\w+\.)*/, '');
    check('Dense', 'activation_function', name, oneOf(...Object.keys(ACTIVATIONS)));
    this.activate = ACTIVATIONS[name as keyof typeof ACTIVATIONS];
    this.linear = new Linear(json.in_features as number, json.out_features as number, { bias: json.bias !== false });
  }

  forward(x: Tensor): Tensor {
    return this.activate(this.linear.forward(x));
  }
}

/** Scales each vector to length 1. */
export class Normalize extends Module {
  constructor(readonly json: Json) {
    super();
    refuseUnsupported(json, ON_SENTENCES);
  }

  forward(x: Tensor): Tensor {
    return normalize(x, { dim: 1 });
  }
}
