import { ops } from '../bridge.js';
import { gelu, type GeluOptions, softplus, type SoftplusOptions } from '../functional/activation.js';
import type { ConvOptions, Extent } from '../functional/spatial.js';
import type { Tensor } from '../tensor.js';
import { computeAs, type DTypeOptions } from './composed.js';

export abstract class NetworkMethods {
  /** The matrix product. Leading dims are a batch, and broadcast. */
  matmul(this: Tensor, other: Tensor): Tensor {
    return ops.matmul(this, other);
  }

  outer(this: Tensor, vec2: Tensor): Tensor {
    return ops.outer(this, vec2);
  }

  relu(this: Tensor): Tensor {
    return ops.relu(this);
  }

  sigmoid(this: Tensor): Tensor {
    return ops.sigmoid(this);
  }

  tanh(this: Tensor): Tensor {
    return ops.tanh(this);
  }

  /** x * sigmoid(x). */
  silu(this: Tensor): Tensor {
    return ops.silu(this);
  }

  leakyRelu(this: Tensor, negativeSlope = 0.01): Tensor {
    return ops.leakyRelu(this, negativeSlope);
  }

  elu(this: Tensor, alpha = 1): Tensor {
    return ops.elu(this, alpha);
  }

  softmax(this: Tensor, dim = -1, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.softmax(this, dim) : computeAs(dtype, 'softmax', this, dim);
  }

  logSoftmax(this: Tensor, dim = -1, options?: DTypeOptions): Tensor {
    const dtype = options?.dtype;
    return dtype === undefined ? ops.logSoftmax(this, dim) : computeAs(dtype, 'logSoftmax', this, dim);
  }

  gelu(this: Tensor, options?: GeluOptions): Tensor {
    return gelu(this, options);
  }

  softplus(this: Tensor, options?: SoftplusOptions): Tensor {
    return softplus(this, options);
  }

  conv1d(this: Tensor, weight: Tensor, stride: Extent = 1, padding: ConvOptions['padding'] = 0): Tensor {
    return ops.conv1d(this, weight, undefined, stride, padding, 1, 1);
  }

  conv2d(this: Tensor, weight: Tensor, stride: Extent = 1, padding: ConvOptions['padding'] = 0): Tensor {
    return ops.conv2d(this, weight, undefined, stride, padding, 1, 1);
  }
}
