// The range and precision of each float dtype: PyTorch's `finfo`.

import type { DType } from './dtype.js';

/** `eps` is the gap above 1, and `tiny` the smallest positive number of full precision. */
export function floatLimits(dtype: DType): { eps: number; tiny: number } {
  if (dtype === 'float64') return { eps: 2 ** -52, tiny: 2 ** -1022 };
  if (dtype === 'float16') return { eps: 2 ** -10, tiny: 2 ** -14 };
  return { eps: dtype === 'bfloat16' ? 2 ** -7 : 2 ** -23, tiny: 2 ** -126 };
}
