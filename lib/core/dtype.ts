// The element types.

import { DType } from './generated.js';

export { DType };

/** In the order of their native numbers. */
export const DTYPES: readonly DType[] = Object.values(DType);

export function isDType(value: unknown): value is DType {
  return DTYPES.includes(value as DType);
}
