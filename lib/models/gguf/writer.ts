// The bytes of a GGUF file.

import { ALIGNMENT, asMatrix, MAGIC, roundUp, rowBytes, TENSOR_TYPES, VALUE_TYPES, VERSION } from './format.js';
import type { TensorType, ValueType } from './format.js';

/** llama.cpp insists on each setting's type. A bare number is a uint32. */
export type Setting = string | boolean | number | { float: number } | string[] | boolean[] | Int32Array | Float32Array;

/** Those that are undefined are left out. */
export type Settings = Record<string, Setting | undefined>;

export interface PlannedTensor {
  name: string;
  shape: readonly number[];
  type: TensorType;
  /** Its bytes, which are made only as they are written. */
  bytes(): Iterable<Uint8Array>;
}

export const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array =>
  new Uint8Array(buffer, byteOffset, byteLength);

const uint32 = (value: number): Uint8Array => bytesOf(Uint32Array.of(value));
const uint64 = (value: number): Uint8Array => bytesOf(BigUint64Array.of(BigInt(value)));
const tag = (type: ValueType): Uint8Array => uint32(VALUE_TYPES.indexOf(type));

function strings(texts: readonly string[]): Uint8Array {
  const bytes = Buffer.alloc(texts.reduce((sum, text) => sum + 8 + Buffer.byteLength(text), 0));
  let at = 0;
  for (const text of texts) {
    const length = bytes.write(text, at + 8);
    bytes.writeUInt32LE(length, at);
    at += 8 + length;
  }
  return bytes;
}

function encode(key: string, value: Setting): Uint8Array[] {
  if (typeof value === 'string') return [tag('string'), strings([value])];
  if (typeof value === 'boolean') return [tag('bool'), Uint8Array.of(Number(value))];
  if (typeof value === 'number') {
    if (value >>> 0 !== value) throw new Error(`${key} must be a whole number below 2^32, got ${value}`);
    return [tag('uint32'), uint32(value)];
  }
  if ('float' in value) return [tag('float32'), bytesOf(Float32Array.of(value.float))];
  const list = (type: ValueType, items: Uint8Array) => [tag('array'), tag(type), uint64(value.length), items];
  if (!Array.isArray(value)) return list(value instanceof Int32Array ? 'int32' : 'float32', bytesOf(value));
  if (typeof value[0] === 'boolean') return list('bool', Uint8Array.from(value as boolean[], Number));
  return list('string', strings(value as string[]));
}

function sizeOf({ type, shape }: PlannedTensor): number {
  const [rows, columns] = asMatrix(shape);
  return rows * rowBytes(type, columns);
}

const paddingAfter = (length: number): Uint8Array => new Uint8Array(roundUp(length, ALIGNMENT) - length);

export function* ggufBytes(settings: Settings, tensors: readonly PlannedTensor[]): Generator<Uint8Array> {
  const entries = Object.entries(settings).filter((entry): entry is [string, Setting] => entry[1] !== undefined);
  const parts = [Buffer.from(MAGIC), uint32(VERSION), uint64(tensors.length), uint64(entries.length)];
  for (const [key, value] of entries) parts.push(strings([key]), ...encode(key, value));
  let offset = 0;
  for (const tensor of tensors) {
    const { name, shape, type } = tensor;
    parts.push(strings([name]), uint32(shape.length), ...shape.map(uint64).reverse());
    parts.push(uint32(TENSOR_TYPES[type]), uint64(offset));
    offset += roundUp(sizeOf(tensor), ALIGNMENT);
  }
  const header = Buffer.concat(parts);
  yield* [header, paddingAfter(header.length)];
  for (const tensor of tensors) {
    yield* tensor.bytes();
    yield paddingAfter(sizeOf(tensor));
  }
}
