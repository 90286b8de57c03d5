// The layers that stand in for Linear and Embedding in a quantised model. Their weights are not trained.
import type { Index, Tensor } from '../core/index.js';
import { Module } from './module.js';
import type { Parameter } from './parameter.js';
import type { QuantizedWeight } from './quantized-weight.js';

export abstract class QuantizedLayer extends Module {
  constructor(readonly weight: QuantizedWeight) {
    super();
    this.register('weight', { ...weight.parts, precision: weight.precision });
  }
}

export class QuantizedLinear extends QuantizedLayer {
  readonly inFeatures: number;
  readonly outFeatures: number;

  constructor(
    weight: QuantizedWeight,
    public bias: Parameter | undefined,
    /** Whether the float layer kept its weight as `[in, out]`. */
    readonly wasTransposed = false,
  ) {
    super(weight);
    [this.outFeatures, this.inFeatures] = weight.shape;
  }

  forward(input: Tensor): Tensor {
    return this.weight.linear(input, this.bias);
  }

  protected override extraRepr(): string {
    return `${this.inFeatures}, ${this.outFeatures}, ${this.weight.format}${this.bias ? '' : ', bias: false'}`;
  }
}

export class QuantizedEmbedding extends QuantizedLayer {
  readonly numEmbeddings: number;
  readonly embeddingDim: number;

  constructor(
    weight: QuantizedWeight,
    readonly paddingIdx?: number,
  ) {
    super(weight);
    [this.numEmbeddings, this.embeddingDim] = weight.shape;
  }

  forward(indices: Index): Tensor {
    return this.weight.unpack(indices).to(this.weight.dtype);
  }

  protected override extraRepr(): string {
    return `${this.numEmbeddings}, ${this.embeddingDim}, ${this.weight.format}`;
  }
}
