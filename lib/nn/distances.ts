// Distances between embeddings, and the losses that train them, as modules.
import {
  cosineEmbeddingLoss,
  cosineSimilarity,
  marginRankingLoss,
  pairwiseDistance,
  tripletMarginLoss,
} from '../core/index.js';
import type { MarginLossOptions, Tensor, TripletMarginOptions } from '../core/index.js';
import { anyNumber, check, finite, flag, integer, nonNegative, positive } from '../core/rules.js';
import { Loss } from './losses.js';
import { Module } from './module.js';

/** The cosine of the angle between vectors along `dim`. */
export class CosineSimilarity extends Module {
  constructor(
    readonly dim = 1,
    readonly eps = 1e-8,
  ) {
    super();
    check('CosineSimilarity', 'dim', dim, integer);
    check('CosineSimilarity', 'eps', eps, nonNegative);
  }

  forward(x1: Tensor, x2: Tensor): Tensor {
    return cosineSimilarity(x1, x2, { dim: this.dim, eps: this.eps });
  }
}

/** The `p`-norm of the difference, along the last dim. */
export class PairwiseDistance extends Module {
  constructor(
    readonly p = 2,
    readonly eps = 1e-6,
    readonly keepdim = false,
  ) {
    super();
    check('PairwiseDistance', 'p', p, anyNumber);
    check('PairwiseDistance', 'eps', eps, nonNegative);
    check('PairwiseDistance', 'keepdim', keepdim, flag);
  }

  forward(x1: Tensor, x2: Tensor): Tensor {
    return pairwiseDistance(x1, x2, { p: this.p, eps: this.eps, keepdim: this.keepdim });
  }
}

/** Draws pairs with the target 1 together, and pushes those with -1 apart until their cosine is below `margin`. */
export class CosineEmbeddingLoss extends Loss<MarginLossOptions> {
  constructor(options?: MarginLossOptions) {
    super('CosineEmbeddingLoss', options, { margin: [finite, 0] });
  }

  forward(input1: Tensor, input2: Tensor, target: Tensor): Tensor {
    return cosineEmbeddingLoss(input1, input2, target, this.lossOptions);
  }
}

/** Wants `input1` above `input2` by `margin` where the target is 1, and below where it is -1. */
export class MarginRankingLoss extends Loss<MarginLossOptions> {
  constructor(options?: MarginLossOptions) {
    super('MarginRankingLoss', options, { margin: [finite, 0] });
  }

  forward(input1: Tensor, input2: Tensor, target: Tensor): Tensor {
    return marginRankingLoss(input1, input2, target, this.lossOptions);
  }
}

/** Wants each anchor nearer to its positive than to its negative, by `margin`. */
export class TripletMarginLoss extends Loss<TripletMarginOptions> {
  constructor(options?: TripletMarginOptions) {
    super('TripletMarginLoss', options, {
      margin: [positive, 1],
      p: [anyNumber, 2],
      eps: [nonNegative, 1e-6],
      swap: [flag, false],
    });
  }

  forward(anchor: Tensor, positive: Tensor, negative: Tensor): Tensor {
    return tripletMarginLoss(anchor, positive, negative, this.lossOptions);
  }
}
