// Moves values between JS arrays and tensors.

import { setImmediate, setTimeout } from 'node:timers/promises';
import { types } from 'node:util';
import { getHeapStatistics } from 'node:v8';
import { attach, TensorHandle, writeArguments } from './bridge.js';
import type { DType } from './dtype.js';
import { native } from './native.js';
import { describeValue } from './options.js';

/** What `toTypedArray` gives. */
export type TypedArray = Float32Array | Float64Array | Int32Array | BigInt64Array | Uint8Array;
type OtherTypedArray = Uint8ClampedArray | Int8Array | Int16Array | Uint16Array | Uint32Array | BigUint64Array;
/** A number, a boolean, a typed array, or arrays of those nested to any depth. */
export type HostData = number | boolean | bigint | TypedArray | OtherTypedArray | readonly HostData[];
/** What `toArray` gives. */
export type NestedArray = number | boolean | NestedArray[];

const STORAGE = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float16: Float32Array,
  bfloat16: Float32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** Typed arrays that have no dtype of their own take the next that holds their values. */
const DTYPE_OF: Readonly<Record<string, DType | undefined>> = {
  Float32Array: 'float32',
  Float64Array: 'float64',
  Int32Array: 'int32',
  BigInt64Array: 'int64',
  Uint8Array: 'uint8',
  Uint8ClampedArray: 'uint8',
  Int8Array: 'int32',
  Int16Array: 'int32',
  Uint16Array: 'int32',
  Uint32Array: 'int64',
  BigUint64Array: 'int64',
};

const INTEGER_RANGE: Partial<Record<DType, [number, number]>> = {
  uint8: [0, 256],
  int32: [-(2 ** 31), 2 ** 31],
  int64: [-(2 ** 63), 2 ** 63],
};

const MAX_DIMS = 64;

export const isList = (value: unknown): value is ArrayLike<unknown> =>
  Array.isArray(value) || types.isTypedArray(value);
const kindOf = (array: unknown): string => (array as TypedArray)[Symbol.toStringTag];
const storedAs = (dtype: DType): DType => (dtype === 'float16' || dtype === 'bfloat16' ? 'float32' : dtype);

function allocate(op: string, dtype: DType, length: number): TypedArray {
  try {
    return new STORAGE[dtype](length);
  } catch (cause) {
    throw new Error(`${op}: needs no more values than memory and a typed array can hold, got ${length}`, { cause });
  }
}

/** Follows the first elements down, which gives the shape that the rest must match. */
function inferShapeAndDType(op: string, data: unknown): { shape: number[]; dtype: DType } {
  const shape = [];
  let [value, dtype] = [data, undefined as DType | undefined];
  for (; isList(value); value = value[0]) {
    if (shape.push(value.length) > MAX_DIMS) throw new Error(`${op}: needs at most ${MAX_DIMS} dims, got more`);
    dtype = DTYPE_OF[kindOf(value)];
  }
  if (dtype || typeof value === 'bigint') return { shape, dtype: dtype ?? 'int64' };
  const isAllBoolean = (item: unknown, dim: number): boolean =>
    Array.isArray(item) && dim < shape.length
      ? item.every((each) => isAllBoolean(each, dim + 1))
      : typeof item === 'boolean';
  return { shape, dtype: typeof value === 'boolean' && isAllBoolean(data, 0) ? 'bool' : 'float32' };
}

/** Converts one value for storing as `dtype`. A fraction is cut off, but nothing wraps. */
function converter(op: string, dtype: DType, wholeOnly: boolean): (value: unknown) => number | bigint {
  const range = INTEGER_RANGE[dtype];
  return (value) => {
    if (typeof value !== 'number' && typeof value !== 'bigint' && (typeof value !== 'boolean' || wholeOnly)) {
      const hint = value instanceof TensorHandle ? '. To join tensors use stack' : '';
      throw new Error(
        `${op}: needs ${wholeOnly ? 'whole numbers' : 'numbers or booleans'}, got ${describeValue(value)}${hint}`,
      );
    }
    if (dtype === 'bool') return Number(value) === 0 ? 0 : 1;
    if (!range) return Number(value);
    const whole = typeof value === 'bigint' ? value : Math.trunc(Number(value));
    if (wholeOnly && whole !== value) throw new Error(`${op}: needs whole numbers, got ${value}`);
    if (!(whole >= range[0] && whole < range[1]))
      throw new Error(`${op}: needs values that ${dtype} can hold, got ${value}`);
    return dtype === 'int64' ? BigInt(whole) : Number(whole);
  };
}

function flatten(op: string, data: unknown, shape: number[], dtype: DType, wholeOnly: boolean): TypedArray {
  const values = allocate(
    op,
    dtype,
    shape.reduce((count, size) => count * size, 1),
  );
  const [convert, takesNumbers] = [converter(op, dtype, wholeOnly), dtype.includes('float')];
  const path: number[] = [];
  let filled = 0;
  const visit = (item: unknown): void => {
    const size = shape[path.length];
    if (isList(item) ? item.length !== size : size !== undefined) {
      const [wanted, found] = [
        size === undefined ? 'a number' : `an array of ${size}`,
        describeValue(isList(item) ? Array(item.length) : item),
      ];
      throw new Error(`${op}: nested arrays must not be ragged: needs ${wanted} at [${path.join(', ')}], got ${found}`);
    }
    if (!isList(item)) return void (values[filled++] = convert(item));
    const dim = path.push(0) - 1;
    const isLast = dim === shape.length - 1;
    for (let i = 0; i < size; i++) {
      const value = item[i];
      if (isLast && takesNumbers && typeof value === 'number') values[filled++] = value;
      else {
        path[dim] = i;
        visit(value);
      }
    }
    path.pop();
  };
  visit(data);
  return values;
}

interface UploadOptions {
  shape?: readonly number[];
  dtype?: DType;
  device?: string;
  /** Refuse fractions and booleans, as an index must. */
  wholeOnly?: boolean;
}

/** Has `tensor` stand for a copy of `data`. */
export function upload<T extends TensorHandle>(op: string, tensor: T, data: unknown, options: UploadOptions): T {
  const found = inferShapeAndDType(op, data);
  const { shape = found.shape, dtype = found.dtype, device, wholeOnly = false } = options;
  if (!Object.hasOwn(STORAGE, dtype)) {
    throw new Error(`${op}: dtype must be one of ${Object.keys(STORAGE).join(', ')}, got ${describeValue(dtype)}`);
  }
  const needsNoCheck = dtype === found.dtype || !INTEGER_RANGE[dtype];
  const isDirect = types.isTypedArray(data) && kindOf(data) === STORAGE[found.dtype].name && needsNoCheck;
  const values = isDirect ? data : flatten(op, data, found.shape, dtype, wholeOnly);
  writeArguments([isDirect ? found.dtype : storedAs(dtype), shape, dtype, device]);
  return attach(tensor, native.upload(tensor, values));
}

export function download(op: string, tensor: TensorHandle, dtype: DType, size: number): TypedArray {
  const values = allocate(op, dtype, size);
  writeArguments([tensor, storedAs(dtype)]);
  native.download(op, values);
  return values;
}

/** A short wait should not last a whole timer, and a long one should not keep a core busy. */
const EAGER_POLLS = 32;

/** Like `download`, but the event loop turns until the device is done. The copy is queued before this returns. */
export async function downloadLater(tensor: TensorHandle, dtype: DType, size: number): Promise<TypedArray> {
  const values = allocate('read', dtype, size);
  writeArguments([tensor, storedAs(dtype)]);
  const read = native.beginRead();
  for (let polls = 0; !native.pollRead(read, values); polls++)
    await (polls < EAGER_POLLS ? setImmediate() : setTimeout(1));
  return values;
}

/** Generous estimates of the JS heap that one value and one array take. */
const [VALUE_BYTES, ARRAY_BYTES] = [16, 80];
/** V8 cannot make a longer plain array, and ends the process when asked to. */
const MAX_ARRAY_LENGTH = 2 ** 25;

export function toNestedArray(tensor: TensorHandle, shape: number[], dtype: DType): NestedArray {
  let [count, arrays] = [1, 0];
  for (const size of shape) [count, arrays] = [count * size, arrays + count];
  const bytes = count * VALUE_BYTES + arrays * ARRAY_BYTES;
  if (
    bytes > 2 ** 24 &&
    (bytes > getHeapStatistics().total_available_size / 2 || Math.max(...shape) > MAX_ARRAY_LENGTH)
  ) {
    throw new Error(
      `toArray: needs a tensor that fits the JS heap, got shape [${shape.join(', ')}]. Use toTypedArray()`,
    );
  }
  const values = download('toArray', tensor, dtype, count);
  let read = 0;
  const next = (): number | boolean => {
    const value = values[read++];
    if (typeof value === 'number') return dtype === 'bool' ? value !== 0 : value;
    if (BigInt(Number(value)) !== value)
      throw new Error(`toArray: a JS number cannot hold ${value} exactly. Use toTypedArray()`);
    return Number(value);
  };
  const build = (dim: number): NestedArray => {
    if (dim === shape.length) return next();
    const items: NestedArray[] = [];
    for (let i = 0; i < shape[dim]; i++) items.push(build(dim + 1));
    return items;
  };
  return build(0);
}
