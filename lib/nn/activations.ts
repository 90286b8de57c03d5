// Activations and dropout as modules, for use in a Sequential.
import { dropout, elu, gelu, leakyRelu, relu, sigmoid, silu, softmax, tanh } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { finite, fraction, integer, oneOf, onlySetting } from '../core/rules.js';
import { Module } from './module.js';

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

/** In training, zeroes each value with probability `p` (default 0.5) and scales the rest to keep the mean. */
export class Dropout extends Module {
  p: number;

  constructor(p?: number | { p?: number }) {
    super();
    this.p = onlySetting('Dropout', p, 'p', fraction, 0.5);
  }

  forward(input: Tensor): Tensor {
    return applyDropout(input, this.p, this.training);
  }

  protected override extraRepr(): string {
    return String(this.p);
  }
}

/** `dropout`, without the native call where it would do nothing. */
export function applyDropout(input: Tensor, p: number, training: boolean): Tensor {
  return training && p !== 0 ? dropout(input, p) : input;
}
