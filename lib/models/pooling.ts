// Ways to turn the `[batch, time, width]` features of a text's tokens into one vector. A `[batch, time]` mask has 0 for
// the tokens to leave out.

import { arange, type Tensor } from '../core/index.js';

/** The weighted sum of the features, over the total weight to a power. It sums in float32, as 16 bits would overflow. */
function average(features: Tensor, weights: Tensor, power = 1): Tensor {
  const column = weights.unsqueeze(2).to(features.dtype === 'float64' ? 'float64' : 'float32');
  return features.mul(column).sum(1).div(column.sum(1).clamp(1e-9).pow(power)).to(features.dtype);
}

function tokenAt(features: Tensor, places: Tensor): Tensor {
  return features.gather(1, places.reshape(-1, 1, 1).expand(-1, 1, features.shape[2])).squeeze(1);
}

/** The place of each token counted from 1, and 0 for those left out. */
function ranks(mask: Tensor): Tensor {
  return arange(1, mask.shape[1] + 1, { device: mask.device }).mul(mask);
}

/** By their names in sentence-transformers, and in the order in which its older files join them. */
export const POOLINGS = {
  cls: (features, mask) => tokenAt(features, mask.to('int64').argmax(1)),
  max: (features, mask) => features.maskedFill(mask.eq(0).unsqueeze(2), -Infinity).max(1),
  mean: (features, mask) => average(features, mask),
  mean_sqrt_len_tokens: (features, mask) => average(features, mask, 0.5),
  weightedmean: (features, mask) => average(features, ranks(mask)),
  lasttoken: (features, mask) => tokenAt(features, ranks(mask).argmax(1)),
} satisfies Record<string, (features: Tensor, mask: Tensor) => Tensor>;

export type PoolingMode = keyof typeof POOLINGS;
