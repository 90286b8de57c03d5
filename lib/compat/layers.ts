// That package's layers, with its weight layouts and initial values.

import * as weft from '../index.js';
import { randRange } from './functions.js';
import { Module, Parameter } from './module.js';
import { adopt, type Shape, type Tensor } from './tensor.js';

/** Uniform in ±1/√fanIn. */
function startingAt(shape: Shape, fanIn: number): Parameter {
  const bound = 1 / Math.sqrt(fanIn);
  return new Parameter(randRange(shape, -bound, bound));
}

/** Its weight is `[inFeatures, outFeatures]`. */
export class Linear extends Module {
  weight: Parameter;
  bias: Parameter;

  constructor(
    readonly inFeatures: number,
    readonly outFeatures: number,
  ) {
    super();
    this.weight = startingAt([inFeatures, outFeatures], inFeatures);
    this.bias = startingAt([outFeatures], inFeatures);
  }

  forward(input: Tensor): Tensor {
    return adopt(weft.linear(input, this.weight.value.transpose(), this.bias.value));
  }
}

export class Embedding extends Module {
  weight: Parameter;

  constructor(
    readonly vocabSize: number,
    readonly embedDim: number,
  ) {
    super();
    this.weight = startingAt([vocabSize, embedDim], embedDim);
  }

  forward(indices: weft.Index): Tensor {
    return adopt(weft.embedding(indices, this.weight.value));
  }
}

abstract class Convolution extends Module {
  weight: Parameter;
  bias: Parameter;

  constructor(
    readonly inChannels: number,
    readonly outChannels: number,
    readonly kernelSize: number,
    readonly stride: number,
    readonly padding: number,
    dims: number,
  ) {
    super();
    const kernel = Array<number>(dims).fill(kernelSize);
    const fanIn = kernel.reduce((product, size) => product * size, inChannels);
    this.weight = startingAt([outChannels, inChannels, ...kernel], fanIn);
    this.bias = startingAt([outChannels], fanIn);
  }

  protected convolve(op: typeof weft.conv2d, input: Tensor): Tensor {
    return adopt(op(input, this.weight.value, this.bias.value, { stride: this.stride, padding: this.padding }));
  }
}

export class Conv1d extends Convolution {
  constructor(inChannels: number, outChannels: number, kernelSize: number, stride = 1, padding = 0) {
    super(inChannels, outChannels, kernelSize, stride, padding, 1);
  }

  forward(input: Tensor): Tensor {
    return this.convolve(weft.conv1d, input);
  }
}

export class Conv2d extends Convolution {
  constructor(inChannels: number, outChannels: number, kernelSize: number, stride = 1, padding = 0) {
    super(inChannels, outChannels, kernelSize, stride, padding, 2);
  }

  forward(input: Tensor): Tensor {
    return this.convolve(weft.conv2d, input);
  }
}

export class ReLU extends Module {
  forward(input: Tensor): Tensor {
    return input.relu();
  }
}

export class Sigmoid extends Module {
  forward(input: Tensor): Tensor {
    return input.sigmoid();
  }
}

export class Tanh extends Module {
  forward(input: Tensor): Tensor {
    return input.tanh();
  }
}
