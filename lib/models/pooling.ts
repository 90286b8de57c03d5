// Ways to turn the `[batch, time, width]` features of a text's tokens into one vector, leaving out its padding.

import type { Tensor } from '../core/index.js';

/** The sum of the features by `[batch, time]` weights, and the sum of the weights. 16 bits would overflow. */
function weightedSum(features: Tensor, weights: Tensor): [sum: Tensor, total: Tensor] {
  const column = weights.unsqueeze(2).to(features.dtype === 'float64' ? 'float64' : 'float32');
  return [features.mul(column).sum(1), column.sum(1).clamp(1e-9)];
}

export function meanOverText(features: Tensor, weights: Tensor): Tensor {
  const [sum, total] = weightedSum(features, weights);
  return sum.div(total).to(features.dtype);
}
