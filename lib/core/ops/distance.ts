// Distances between rows, and the losses that pull some together and push others apart.

import { ops, type Tensor } from '../tensor.js';
import type { LossOptions } from './loss.js';

export interface CdistOptions {
  /** The order of the norm. By default 2. */
  p?: number;
  /** Euclidean distances among more than 25 rows come from a matrix product, which loses digits between near rows. */
  computeMode?: 'use_mm_for_euclid_dist_if_necessary' | 'use_mm_for_euclid_dist' | 'donot_use_mm_for_euclid_dist';
}

export interface DistanceOptions {
  /** The order of the norm. By default 2. */
  p?: number;
  /** Added to each difference. */
  eps?: number;
}

export interface MarginLossOptions extends LossOptions {
  margin?: number;
}

export interface TripletMarginOptions extends MarginLossOptions, DistanceOptions {
  /** Measures the negative from the positive, where that is nearer. */
  swap?: boolean;
}

/** The distance from each row of `x1`, `[..., m, features]`, to each of `x2`, `[..., n, features]`. */
export function cdist(x1: Tensor, x2: Tensor, options?: CdistOptions): Tensor {
  const { p = 2, computeMode = 'use_mm_for_euclid_dist_if_necessary' } = options ?? {};
  return ops.cdist(x1, x2, p, computeMode);
}

/** The distance between matching rows. */
export function pairwiseDistance(x1: Tensor, x2: Tensor, options?: DistanceOptions & { keepdim?: boolean }): Tensor {
  const { p = 2, eps = 1e-6, keepdim = false } = options ?? {};
  return ops.pairwiseDistance(x1, x2, p, eps, keepdim);
}

/** Wants each anchor nearer to its positive than to its negative, by `margin`. */
export function tripletMarginLoss(
  anchor: Tensor,
  positive: Tensor,
  negative: Tensor,
  options?: TripletMarginOptions,
): Tensor {
  const { margin = 1, p = 2, eps = 1e-6, swap = false, reduction = 'mean' } = options ?? {};
  return ops.tripletMarginLoss(anchor, positive, negative, margin, p, eps, swap, reduction);
}

/** Wants rows alike where the target is 1, and their cosine below `margin` where it is -1. */
export function cosineEmbeddingLoss(
  input1: Tensor,
  input2: Tensor,
  target: Tensor,
  options?: MarginLossOptions,
): Tensor {
  const { margin = 0, reduction = 'mean' } = options ?? {};
  return ops.cosineEmbeddingLoss(input1, input2, target, margin, reduction);
}

/** Wants `input1` the larger by `margin` where the target is 1, and `input2` where it is -1. */
export function marginRankingLoss(input1: Tensor, input2: Tensor, target: Tensor, options?: MarginLossOptions): Tensor {
  const { margin = 0, reduction = 'mean' } = options ?? {};
  return ops.marginRankingLoss(input1, input2, target, margin, reduction);
}
