// Comparisons in the compat entry give floats. What takes a mask reads those through here.

import type { Tensor } from './tensor.js';

/** @internal A tensor with a method of this name may stand for a bool one. */
export const TO_MASK = Symbol('toMask');

/** @internal With `floatsAreScores`, the caller adds a float mask to scores, so only a comparison's result is converted. */
export interface MaskLike {
  [TO_MASK]?(floatsAreScores: boolean): Tensor;
}

/** @internal */
export const asMask = <T>(mask: T): T | Tensor => (mask as MaskLike | undefined)?.[TO_MASK]?.(false) ?? mask;

/** @internal */
export const asAttentionMask = <T>(mask: T): T | Tensor => (mask as MaskLike | undefined)?.[TO_MASK]?.(true) ?? mask;
