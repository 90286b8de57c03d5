// Activations, each as a function and as a method.

import { onBehalfOf } from '../options.js';
import { addMethods, ops, type Tensor } from '../tensor.js';
import { withDType, type DTypeOptions } from './composed.js';

export interface GeluOptions {
  approximate?: 'none' | 'tanh';
}

export interface SoftplusOptions {
  beta?: number;
  /** Above this, the input is returned as it is. */
  threshold?: number;
}

export function relu(input: Tensor): Tensor {
  return ops.relu(input);
}

export function sigmoid(input: Tensor): Tensor {
  return ops.sigmoid(input);
}

export function tanh(input: Tensor): Tensor {
  return ops.tanh(input);
}

/** x * sigmoid(x). */
export function silu(input: Tensor): Tensor {
  return ops.silu(input);
}

/** x * tanh(softplus(x)). */
export function mish(input: Tensor): Tensor {
  return ops.mish(input);
}

export function leakyRelu(input: Tensor, negativeSlope = 0.01): Tensor {
  return ops.leakyRelu(input, negativeSlope);
}

export function elu(input: Tensor, alpha = 1): Tensor {
  return ops.elu(input, alpha);
}

export function gelu(input: Tensor, options?: GeluOptions): Tensor {
  const { approximate = 'none' } = options ?? {};
  return ops.gelu(input, approximate);
}

export function softplus(input: Tensor, options?: SoftplusOptions): Tensor {
  const { beta = 1, threshold = 20 } = options ?? {};
  return ops.softplus(input, beta, threshold);
}

export function softmax(input: Tensor, dim = -1, options?: DTypeOptions): Tensor {
  return withDType('softmax', input, options, (x) => ops.softmax(x, dim));
}

export function logSoftmax(input: Tensor, dim = -1, options?: DTypeOptions): Tensor {
  return withDType('logSoftmax', input, options, (x) => ops.logSoftmax(x, dim));
}

/** In training, zeroes each element with probability `p` and scales up the rest. */
export function dropout(input: Tensor, p = 0.5, training = true): Tensor {
  return ops.dropout(input, p, training);
}

/** `relu`, capped at 6. */
export function relu6(input: Tensor): Tensor {
  return onBehalfOf('relu6', () => ops.hardtanh(input, 0, 6));
}

export function hardtanh(input: Tensor, minVal = -1, maxVal = 1): Tensor {
  return ops.hardtanh(input, minVal, maxVal);
}

/** A straight line from 0 at -3 to 1 at 3. */
export function hardsigmoid(input: Tensor): Tensor {
  return ops.hardsigmoid(input);
}

/** x * hardsigmoid(x). */
export function hardswish(input: Tensor): Tensor {
  return ops.hardswish(input);
}

export function selu(input: Tensor): Tensor {
  return ops.selu(input);
}

export function logSigmoid(input: Tensor): Tensor {
  return ops.logSigmoid(input);
}

/** x / (1 + |x|). */
export function softsign(input: Tensor): Tensor {
  return ops.softsign(input);
}

/** The first half of a dim, times the sigmoid of the second. */
export function glu(input: Tensor, dim = -1): Tensor {
  return ops.glu(input, dim);
}

/** `leakyRelu` with a learned slope: one, or one for each channel. */
export function prelu(input: Tensor, weight: Tensor): Tensor {
  return ops.prelu(input, weight);
}

abstract class ActivationMethods {
  relu(this: Tensor): Tensor {
    return relu(this);
  }

  sigmoid(this: Tensor): Tensor {
    return sigmoid(this);
  }

  tanh(this: Tensor): Tensor {
    return tanh(this);
  }

  /** x * sigmoid(x). */
  silu(this: Tensor): Tensor {
    return silu(this);
  }

  /** x * tanh(softplus(x)). */
  mish(this: Tensor): Tensor {
    return mish(this);
  }

  leakyRelu(this: Tensor, negativeSlope = 0.01): Tensor {
    return leakyRelu(this, negativeSlope);
  }

  elu(this: Tensor, alpha = 1): Tensor {
    return elu(this, alpha);
  }

  gelu(this: Tensor, options?: GeluOptions): Tensor {
    return gelu(this, options);
  }

  softplus(this: Tensor, options?: SoftplusOptions): Tensor {
    return softplus(this, options);
  }

  softmax(this: Tensor, dim = -1, options?: DTypeOptions): Tensor {
    return softmax(this, dim, options);
  }

  logSoftmax(this: Tensor, dim = -1, options?: DTypeOptions): Tensor {
    return logSoftmax(this, dim, options);
  }

  /** `relu`, capped at 6. */
  relu6(this: Tensor): Tensor {
    return relu6(this);
  }

  hardtanh(this: Tensor, minVal = -1, maxVal = 1): Tensor {
    return hardtanh(this, minVal, maxVal);
  }

  /** A straight line from 0 at -3 to 1 at 3. */
  hardsigmoid(this: Tensor): Tensor {
    return hardsigmoid(this);
  }

  /** x * hardsigmoid(x). */
  hardswish(this: Tensor): Tensor {
    return hardswish(this);
  }

  selu(this: Tensor): Tensor {
    return selu(this);
  }

  logSigmoid(this: Tensor): Tensor {
    return logSigmoid(this);
  }

  /** x / (1 + |x|). */
  softsign(this: Tensor): Tensor {
    return softsign(this);
  }

  /** The first half of a dim, times the sigmoid of the second. */
  glu(this: Tensor, dim = -1): Tensor {
    return glu(this, dim);
  }

  /** `leakyRelu` with a learned slope: one, or one for each channel. */
  prelu(this: Tensor, weight: Tensor): Tensor {
    return prelu(this, weight);
  }
}

addMethods(ActivationMethods);
declare module '../tensor.js' {
  interface Tensor extends ActivationMethods {}
}
