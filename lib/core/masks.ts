// Comparisons in the compat entry give floats. Ops that take a mask use these functions to accept them.

import type { Tensor } from './tensor.js';

/** @internal The method by which a compat tensor converts itself to a bool mask. */
export const TO_MASK = Symbol('toMask');

/** @internal With `floatsAreScores`, the caller adds a float mask to scores, so only a comparison's result is converted. */
export interface MaskLike {
  [TO_MASK]?(floatsAreScores: boolean): Tensor;
}

/** @internal */
export const asMask = <T>(mask: T): T | Tensor => (mask as MaskLike | undefined)?.[TO_MASK]?.(false) ?? mask;

/** @internal */
export const asAttentionMask = <T>(mask: T): T | Tensor => (mask as MaskLike | undefined)?.[TO_MASK]?.(true) ?? mask;
