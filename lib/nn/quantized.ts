// The layers that stand in for Linear, Embedding and Conv2d in a quantised model. Their weights are not trained.
import type { Index, Tensor } from '../core/index.js';
import { formatShape } from '../core/rules.js';
import type { Conv2d } from './conv.js';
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

/** It only saves memory: each call unpacks the filters, and convolves in floats. */
export class QuantizedConv2d extends QuantizedLayer {
  bias: Parameter | undefined;
  private readonly filterShape: number[];
  private readonly convolve: (input: Tensor, weight: Tensor, bias?: Tensor) => Tensor;

  constructor(weight: QuantizedWeight, layer: Conv2d) {
    super(weight);
    [this.bias, this.filterShape] = [layer.bias, layer.weight.shape];
    this.convolve = layer.convolver();
  }

  forward(input: Tensor): Tensor {
    return this.convolve(input, this.weight.unpack().to(this.weight.dtype).reshape(this.filterShape), this.bias);
  }

  protected override extraRepr(): string {
    return `${formatShape(this.filterShape)}, ${this.weight.format}`;
  }
}
