// The two layers that are one weight matrix: Linear multiplies by it, and Embedding looks up its rows.
import { embedding, linear } from '../core/index.js';
import type { Index, Tensor } from '../core/index.js';
import { check, count, flag, numberRule, optional, readOptions } from '../core/rules.js';
import { normal_, uniform_, zeros_ } from './init.js';
import { Module } from './module.js';
import { emptyParameter, LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

/** PyTorch's default for weights and biases alike: uniform on ±1/√fanIn. */
export function fanInParameter(shape: readonly number[], fanIn: number, options: LayerOptions): Parameter {
  const bound = fanIn > 0 ? 1 / Math.sqrt(fanIn) : 0;
  return uniform_(emptyParameter(shape, options), -bound, bound);
}

export interface LinearOptions extends LayerOptions {
  bias?: boolean;
}

/** `input · weightᵀ + bias` on the last dim. `weight` is `[outFeatures, inFeatures]`. */
export class Linear extends Module {
  weight: Parameter;
  bias: Parameter | undefined;

  constructor(
    readonly inFeatures: number,
    readonly outFeatures: number,
    options?: LinearOptions,
  ) {
    super();
    check('Linear', 'inFeatures', inFeatures, count);
    check('Linear', 'outFeatures', outFeatures, count);
    const settings = readOptions<WithDefaults<LinearOptions>>('Linear', options, {
      bias: [flag, true],
      ...LAYER_SCHEMA,
    });
    this.weight = fanInParameter([outFeatures, inFeatures], inFeatures, settings);
    this.bias = settings.bias ? fanInParameter([outFeatures], inFeatures, settings) : undefined;
  }

  forward(input: Tensor): Tensor {
    return linear(input, this.weight, this.bias);
  }

  protected override extraRepr(): string {
    return `${this.inFeatures}, ${this.outFeatures}${this.bias ? '' : ', bias: false'}`;
  }
}

export interface EmbeddingOptions extends LayerOptions {
  /** A row that starts as zeros and gets no gradient. */
  paddingIdx?: number;
}

/** A table of `numEmbeddings` vectors, looked up by index. */
export class Embedding extends Module {
  weight: Parameter;
  readonly paddingIdx: number | undefined;

  constructor(
    readonly numEmbeddings: number,
    readonly embeddingDim: number,
    options?: EmbeddingOptions,
  ) {
    super();
    check('Embedding', 'numEmbeddings', numEmbeddings, count);
    check('Embedding', 'embeddingDim', embeddingDim, count);
    const row = numberRule(
      `the index of one of the ${numEmbeddings} rows`,
      (n) => Number.isInteger(n) && n >= -numEmbeddings && n < numEmbeddings,
    );
    const settings = readOptions<EmbeddingOptions>('Embedding', options, {
      paddingIdx: [optional(row)],
      ...LAYER_SCHEMA,
    });
    this.weight = normal_(emptyParameter([numEmbeddings, embeddingDim], settings));
    if (settings.paddingIdx !== undefined) {
      this.paddingIdx = (settings.paddingIdx + numEmbeddings) % numEmbeddings;
      zeros_(this.weight.detach().select(0, this.paddingIdx));
    }
  }

  forward(indices: Index): Tensor {
    return embedding(indices, this.weight, { paddingIdx: this.paddingIdx });
  }

  protected override extraRepr(): string {
    return `${this.numEmbeddings}, ${this.embeddingDim}`;
  }
}
