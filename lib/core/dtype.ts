/** The element types. Each is also a plain string, such as `'float32'`. */
export const DType = Object.freeze({
  BOOL: 'bool',
  UINT8: 'uint8',
  INT32: 'int32',
  INT64: 'int64',
  FLOAT16: 'float16',
  BFLOAT16: 'bfloat16',
  FLOAT32: 'float32',
  FLOAT64: 'float64',
} as const);

export type DType = (typeof DType)[keyof typeof DType];

/** In the order of their native numbers. */
export const DTYPES: readonly DType[] = Object.values(DType);

export function isDType(value: unknown): value is DType {
  return DTYPES.includes(value as DType);
}
