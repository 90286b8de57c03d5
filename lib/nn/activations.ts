// Activations as modules, for use in a Sequential.
import {
  elu,
  gelu,
  glu,
  hardsigmoid,
  hardswish,
  hardtanh,
  leakyRelu,
  logSigmoid,
  logSoftmax,
  mish,
  prelu,
} from '../core/index.js';
import { relu, relu6, selu, sigmoid, silu, softmax, softplus, softsign, tanh } from '../core/index.js';
import type { SoftplusOptions, Tensor } from '../core/index.js';
import {
  anyNumber,
  check,
  finite,
  integer,
  nameArguments,
  oneOf,
  onlySetting,
  readOptions,
  size,
} from '../core/rules.js';
import { constant_ } from './init.js';
import { Module } from './module.js';
import { emptyParameter, LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

/** `max(x, 0)`. */
export class ReLU extends Module {
  forward(input: Tensor): Tensor {
    return relu(input);
  }
}

/** `x` where it is positive, else `negativeSlope · x`. */
export class LeakyReLU extends Module {
  readonly negativeSlope: number;

  constructor(negativeSlope?: number | { negativeSlope?: number }) {
    super();
    this.negativeSlope = onlySetting('LeakyReLU', negativeSlope, 'negativeSlope', finite, 0.01);
  }

  forward(input: Tensor): Tensor {
    return leakyRelu(input, this.negativeSlope);
  }
}

/** `1 / (1 + exp(-x))`. */
export class Sigmoid extends Module {
  forward(input: Tensor): Tensor {
    return sigmoid(input);
  }
}

/** The hyperbolic tangent. */
export class Tanh extends Module {
  forward(input: Tensor): Tensor {
    return tanh(input);
  }
}

/** `x · Φ(x)`, exact by default or with GPT-2's `'tanh'` approximation. */
export class GELU extends Module {
  readonly approximate: 'none' | 'tanh';

  constructor(approximate?: 'none' | 'tanh' | { approximate?: 'none' | 'tanh' }) {
    super();
    this.approximate = onlySetting('GELU', approximate, 'approximate', oneOf('none', 'tanh'), 'none');
  }

  forward(input: Tensor): Tensor {
    return gelu(input, { approximate: this.approximate });
  }
}

/** `x · sigmoid(x)`. */
export class SiLU extends Module {
  forward(input: Tensor): Tensor {
    return silu(input);
  }
}

/** `x` where it is positive, else `alpha · (exp(x) - 1)`. */
export class ELU extends Module {
  readonly alpha: number;

  constructor(alpha?: number | { alpha?: number }) {
    super();
    this.alpha = onlySetting('ELU', alpha, 'alpha', finite, 1);
  }

  forward(input: Tensor): Tensor {
    return elu(input, this.alpha);
  }
}

/** Turns scores into probabilities along `dim`, by default the last. */
export class Softmax extends Module {
  readonly dim: number;

  constructor(dim?: number | { dim?: number }) {
    super();
    this.dim = onlySetting('Softmax', dim, 'dim', integer, -1);
  }

  forward(input: Tensor): Tensor {
    return softmax(input, this.dim);
  }
}

/** `x`, clamped to `[0, 6]`. */
export class ReLU6 extends Module {
  forward(input: Tensor): Tensor {
    return relu6(input);
  }
}

/** `relu6(x + 3) / 6`. */
export class Hardsigmoid extends Module {
  forward(input: Tensor): Tensor {
    return hardsigmoid(input);
  }
}

/** `x · hardsigmoid(x)`. */
export class Hardswish extends Module {
  forward(input: Tensor): Tensor {
    return hardswish(input);
  }
}

/** `x · tanh(softplus(x))`. */
export class Mish extends Module {
  forward(input: Tensor): Tensor {
    return mish(input);
  }
}

/** An ELU, scaled to keep a mean of 0 and a variance of 1. */
export class SELU extends Module {
  forward(input: Tensor): Tensor {
    return selu(input);
  }
}

/** `log(sigmoid(x))`. */
export class LogSigmoid extends Module {
  forward(input: Tensor): Tensor {
    return logSigmoid(input);
  }
}

/** `x / (1 + |x|)`. */
export class Softsign extends Module {
  forward(input: Tensor): Tensor {
    return softsign(input);
  }
}

/** Turns scores into log-probabilities along `dim`, by default the last. */
export class LogSoftmax extends Module {
  readonly dim: number;

  constructor(dim?: number | { dim?: number }) {
    super();
    this.dim = onlySetting('LogSoftmax', dim, 'dim', integer, -1);
  }

  forward(input: Tensor): Tensor {
    return logSoftmax(input, this.dim);
  }
}

/** The first half along `dim`, by default the last, times the sigmoid of the second. */
export class GLU extends Module {
  readonly dim: number;

  constructor(dim?: number | { dim?: number }) {
    super();
    this.dim = onlySetting('GLU', dim, 'dim', integer, -1);
  }

  forward(input: Tensor): Tensor {
    return glu(input, this.dim);
  }
}

/** `x`, clamped to `[minVal, maxVal]`. */
export class Hardtanh extends Module {
  constructor(
    readonly minVal = -1,
    readonly maxVal = 1,
  ) {
    super();
    if (check('Hardtanh', 'minVal', minVal, anyNumber) >= check('Hardtanh', 'maxVal', maxVal, anyNumber)) {
      throw new Error(`Hardtanh: needs minVal below maxVal, got ${minVal} and ${maxVal}`);
    }
  }

  forward(input: Tensor): Tensor {
    return hardtanh(input, this.minVal, this.maxVal);
  }
}

/** `log(1 + exp(beta · x)) / beta`, or `x` once `beta · x` passes `threshold`. */
export class Softplus extends Module {
  readonly beta: number;
  readonly threshold: number;

  constructor(...args: [options?: SoftplusOptions] | [beta: number, threshold?: number]) {
    super();
    const options = nameArguments<SoftplusOptions>('Softplus', args, ['beta', 'threshold']);
    ({ beta: this.beta, threshold: this.threshold } = readOptions<Required<SoftplusOptions>>('Softplus', options, {
      beta: [finite, 1],
      threshold: [anyNumber, 20],
    }));
  }

  forward(input: Tensor): Tensor {
    return softplus(input, { beta: this.beta, threshold: this.threshold });
  }
}

export interface PReLUOptions extends LayerOptions {
  /** 1, or the number of channels. */
  numParameters?: number;
  /** The slope that it starts from. Default 0.25. */
  init?: number;
}

/** A leaky ReLU whose slope is learned. */
export class PReLU extends Module {
  weight: Parameter;

  constructor(...args: [options?: PReLUOptions] | [numParameters: number, options?: number | PReLUOptions]) {
    super();
    const options = nameArguments<PReLUOptions>('PReLU', args, ['numParameters', 'init']);
    const settings = readOptions<WithDefaults<PReLUOptions>>('PReLU', options, {
      numParameters: [size, 1],
      init: [finite, 0.25],
      ...LAYER_SCHEMA,
    });
    this.weight = constant_(emptyParameter([settings.numParameters], settings), settings.init);
  }

  forward(input: Tensor): Tensor {
    return prelu(input, this.weight);
  }
}
