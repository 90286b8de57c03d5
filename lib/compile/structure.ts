// Splits arguments or results into their tensors and everything else, and puts them together again.

import { Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { isPlainObject } from '../nn/rules.js';

const [TENSOR, ARRAY, OBJECT, BARE_OBJECT] = [Symbol('tensor'), Symbol('array'), Symbol('object'), Symbol('bare')];
const DEEPEST = 64;

/** A value without its tensors, as a flat list: two values are alike if their outlines are. */
export type Outline = unknown[];

export interface Split {
  outline: Outline;
  tensors: Tensor[];
}

/** `standIn` may give a value that goes in the outline in a tensor's place. */
export function split(value: unknown, standIn?: (tensor: Tensor) => unknown): Split {
  const parts: Split = { outline: [], tensors: [] };
  add(value, parts, standIn, 0);
  return parts;
}

function add(value: unknown, parts: Split, standIn: Parameters<typeof split>[1], depth: number): void {
  const { outline } = parts;
  if (depth > DEEPEST) throw new Error(`compile: arguments and results may nest ${DEEPEST} deep, got more, or a cycle`);
  if (value instanceof Tensor) {
    const other = standIn?.(value);
    outline.push(other ?? TENSOR);
    if (other === undefined) parts.tensors.push(value);
  } else if (Array.isArray(value)) {
    outline.push(ARRAY, value.length);
    for (let i = 0; i < value.length; i++) add(value[i], parts, standIn, depth + 1);
  } else if (isPlainObject(value)) {
    const keys = Object.keys(value);
    outline.push(Object.getPrototypeOf(value) === null ? BARE_OBJECT : OBJECT, keys.length);
    for (const key of keys) {
      outline.push(key);
      add(value[key], parts, standIn, depth + 1);
    }
  } else if (ArrayBuffer.isView(value) || value instanceof Map || value instanceof Set) {
    const needs = 'arguments and results may hold tensors, plain values, arrays and plain objects';
    throw new Error(`compile: ${needs}, got ${describeValue(value)}. Pass data as a tensor`);
  } else {
    outline.push(value);
  }
}

/** The value that `outline` and `tensors` were split from. `resolve` undoes a stand-in. */
export function join(outline: Outline, tensors: readonly Tensor[], resolve = (value: unknown) => value): unknown {
  let [read, used] = [0, 0];
  const next = (): unknown => {
    const mark = outline[read++];
    if (mark === TENSOR) return tensors[used++];
    if (mark !== ARRAY && mark !== OBJECT && mark !== BARE_OBJECT) return resolve(mark);
    const length = outline[read++] as number;
    if (mark === ARRAY) return Array.from({ length }, next);
    const object = Object.fromEntries(Array.from({ length }, () => [outline[read++] as string, next()]));
    return mark === OBJECT ? object : Object.setPrototypeOf(object, null);
  };
  return next();
}

export function areSame(a: readonly unknown[], b: readonly unknown[]): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (!Object.is(a[i], b[i])) return false;
  return true;
}
