// The constants of GGUF, the file format of llama.cpp. A file is a header of settings and of tensors' names, shapes and
// places, and then the tensors' bytes. https://github.com/ggml-org/ggml/blob/master/docs/gguf.md

import { bytesPerRow, type WeightFormat } from '../../nn/quantized-weight.js';

export const MAGIC = 'GGUF';
/** Version 2 differs only in that it cannot be big-endian. */
export const VERSION = 3;
/** Each tensor starts at a multiple of this, unless `general.alignment` says otherwise. */
export const ALIGNMENT = 32;

/** The types of the header's values, in the order of their codes. */
export const VALUE_TYPES = [
  ...(['uint8', 'int8', 'uint16', 'int16', 'uint32', 'int32', 'float32'] as const),
  ...(['bool', 'string', 'array', 'uint64', 'int64', 'float64'] as const),
];
export type ValueType = (typeof VALUE_TYPES)[number];

export type TensorType = WeightFormat | 'F32';

/** The codes of the tensor types that Weft reads. */
export const TENSOR_TYPES: Record<TensorType, number> = {
  F32: 0,
  F16: 1,
  BF16: 30,
  Q8_0: 8,
  Q4_0: 2,
  Q5_0: 6,
  Q4_K: 12,
  Q5_K: 13,
  Q6_K: 14,
};

/** The others, so that an error can name them. */
const OTHER_TYPES = {
  ...{ Q4_1: 3, Q5_1: 7, Q8_1: 9, Q2_K: 10, Q3_K: 11, Q8_K: 15, Q1_0: 41, TQ1_0: 34, TQ2_0: 35, MXFP4: 39, NVFP4: 40 },
  ...{ IQ1_S: 19, IQ1_M: 29, IQ2_XXS: 16, IQ2_XS: 17, IQ2_S: 22, IQ3_XXS: 18, IQ3_S: 21, IQ4_NL: 20, IQ4_XS: 23 },
  ...{ I8: 24, I16: 25, I32: 26, I64: 27, F64: 28 },
};

export function tensorTypeOf(tensor: string, code: number): TensorType {
  const nameIn = (codes: Record<string, number>) => Object.keys(codes).find((name) => codes[name] === code);
  const type = nameIn(TENSOR_TYPES);
  if (type) return type as TensorType;
  const [got, known] = [nameIn(OTHER_TYPES) ?? `number ${code}`, Object.keys(TENSOR_TYPES).join(', ')];
  throw new Error(`${tensor} has the type ${got}, which is not supported. These are: ${known}`);
}

/** A tensor is stored row by row, and a quantised row as blocks of weights that share a scale. */
export function rowBytes(type: TensorType, columns: number): number {
  return type === 'F32' ? 4 * columns : bytesPerRow(type, columns);
}

/** A vector is one row. */
export function asMatrix(shape: readonly number[]): [rows: number, columns: number] {
  return [shape.slice(0, -1).reduce((a, b) => a * b, 1), shape.at(-1) ?? 1];
}

export const roundUp = (bytes: number, alignment: number): number => Math.ceil(bytes / alignment) * alignment;

/** What `tokenizer.ggml.token_type` says of each token. */
export const TOKEN = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 };
