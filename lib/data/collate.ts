// The default way to turn a list of samples into one batch.

import { stack, Tensor, tensor, type TensorData } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { check, isPlainObject } from '../io/checks.js';

type Numbers = readonly (number | boolean | Numbers)[];
type CollatedField<Field> = Field extends Numbers ? Tensor : Collated<Field>;

/** The batch that samples of a type make: the same structure, with a tensor in place of each numeric field. */
export type Collated<Sample> = Sample extends Tensor | number | bigint | boolean | ArrayBufferView
  ? Tensor
  : Sample extends string
    ? string[]
    : { -readonly [Key in keyof Sample]: CollatedField<Sample[Key]> };

export function collate(samples: readonly unknown[]): unknown {
  return collateField(samples, WHOLE_SAMPLE);
}

const WHOLE_SAMPLE = 'sample';

function collateField(values: readonly unknown[], path: string): unknown {
  const first = values[0];
  const form = formOf(first);
  const odd = values.findIndex((value) => formOf(value) !== form);
  if (odd >= 0) {
    throw new Error(
      `DataLoader: the samples of a batch must be alike, but ${path} is ${form} in one and ` +
        `${formOf(values[odd])} in another. Resize them, or pad them in a collate function`,
    );
  }
  if (first instanceof Tensor) return stack(values as Tensor[], 0);
  if (typeof first === 'string') return values;
  if (typeof first === 'boolean') return tensor(values as boolean[]);
  if (typeof first === 'bigint') return tensor(BigInt64Array.from(values as bigint[]));
  // Whole numbers are nearly always labels, which the losses take as integers.
  if (typeof first === 'number') {
    return tensor(values as number[], { dtype: values.every(Number.isSafeInteger) ? 'int64' : 'float32' });
  }
  // An array is a vector when it is a field, and a list of fields when it is the sample.
  if (ArrayBuffer.isView(first) || (path !== WHOLE_SAMPLE && isNumbers(first))) {
    const tensors = values.map((value) => tensor(value as TensorData));
    return collateField(tensors, path);
  }
  const field = (key: string | number) => values.map((value) => (value as Record<string, unknown>)[key]);
  if (Array.isArray(first)) return first.map((_, index) => collateField(field(index), `${path}[${index}]`));
  check(isPlainObject(first), 'DataLoader', `without a collate function, ${path} must hold tensors or data`, first);
  return Object.fromEntries(Object.keys(first).map((key) => [key, collateField(field(key), `${path}.${key}`)]));
}

function isNumbers(value: unknown): boolean {
  return Array.isArray(value) && value.every((item) => ['number', 'boolean'].includes(typeof item) || isNumbers(item));
}

/** Describes what must agree between samples. */
function formOf(value: unknown): string {
  if (value instanceof Tensor) return `a tensor of shape [${value.shape.join(', ')}]`;
  if (Array.isArray(value)) return `an array of ${value.length}`;
  if (isPlainObject(value)) return `{ ${Object.keys(value).sort().join(', ')} }`;
  if (value === null || value === undefined) return describeValue(value);
  return `a ${typeof value === 'object' ? value.constructor.name : typeof value}`;
}
