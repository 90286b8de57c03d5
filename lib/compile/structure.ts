// Splits arguments or results into their tensors and everything else, and puts them together again.

import { Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { isPlainObject } from '../core/rules.js';

const [TENSOR, ARRAY, OBJECT, BARE_OBJECT] = [Symbol('tensor'), Symbol('array'), Symbol('object'), Symbol('bare')];
const MAX_DEPTH = 64;

/** @internal `compile` passes and returns plain tensors. A subclass names here the function that makes one its own again. */
export const RESTORE = Symbol('restore');
type Restore = (plain: Tensor) => Tensor;

/** A value without its tensors, as a flat list: two values are alike if their specs are. */
export type TreeSpec = unknown[];

export interface Flattened {
  spec: TreeSpec;
  tensors: Tensor[];
}

/** `substitute` may give a value that goes in the spec in a tensor's place. */
export function flatten(value: unknown, substitute?: (tensor: Tensor) => unknown): Flattened {
  const parts: Flattened = { spec: [], tensors: [] };
  add(value, parts, substitute, 0);
  return parts;
}

function add(value: unknown, parts: Flattened, substitute: Parameters<typeof flatten>[1], depth: number): void {
  const { spec } = parts;
  if (depth > MAX_DEPTH)
    throw new Error(`compile: arguments and results may nest ${MAX_DEPTH} deep, got more, or a cycle`);
  if (value instanceof Tensor) {
    const other = substitute?.(value);
    const restore = (value as { [RESTORE]?: Restore })[RESTORE];
    if (restore && other === undefined) spec.push(RESTORE, restore);
    spec.push(other ?? TENSOR);
    if (other === undefined) parts.tensors.push(value);
  } else if (Array.isArray(value)) {
    spec.push(ARRAY, value.length);
    for (let i = 0; i < value.length; i++) add(value[i], parts, substitute, depth + 1);
  } else if (isPlainObject(value)) {
    const keys = Object.keys(value);
    spec.push(Object.getPrototypeOf(value) === null ? BARE_OBJECT : OBJECT, keys.length);
    for (const key of keys) {
      spec.push(key);
      add(value[key], parts, substitute, depth + 1);
    }
  } else if (ArrayBuffer.isView(value) || value instanceof Map || value instanceof Set) {
    const needs = 'arguments and results may hold tensors, plain values, arrays and plain objects';
    throw new Error(`compile: ${needs}, got ${describeValue(value)}. Pass data as a tensor`);
  } else {
    spec.push(value);
  }
}

/** The value that `spec` and `tensors` were flattened from. `resolve` undoes a substitution. */
export function unflatten(spec: TreeSpec, tensors: readonly Tensor[], resolve = (value: unknown) => value): unknown {
  let [read, used] = [0, 0];
  const next = (): unknown => {
    const mark = spec[read++];
    if (mark === TENSOR) return tensors[used++];
    if (mark === RESTORE) return (spec[read++] as Restore)(next() as Tensor);
    if (mark !== ARRAY && mark !== OBJECT && mark !== BARE_OBJECT) return resolve(mark);
    const length = spec[read++] as number;
    if (mark === ARRAY) return Array.from({ length }, next);
    const object = Object.fromEntries(Array.from({ length }, () => [spec[read++] as string, next()]));
    return mark === OBJECT ? object : Object.setPrototypeOf(object, null);
  };
  return next();
}

export function areSame(a: readonly unknown[], b: readonly unknown[]): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (!Object.is(a[i], b[i])) return false;
  return true;
}
