// No argument is dropped: it reaches a parameter, or the call is refused. The build starts every public function with
// a call to this module (see scripts/arguments), so the functions themselves need no code for it.

import { TensorHandle } from './bridge.js';
import { checkOptions, describeValue, isPlainObject } from './options.js';

/** What the build has read from a function's declaration. */
export interface Signature {
  /** As errors name the function. */
  name: string;
  /** The parameters before the options. */
  names: readonly string[];
  /** The parameters that never take a plain object. One in such a position holds arguments by name. */
  keywords: readonly number[];
  required: number;
  /** The keys of its last parameter, if that is `options`. */
  options?: readonly string[];
  isMethod: boolean;
}

/** `isPlainObject`, but quicker to say no for tensors and arrays. */
export function isKeywords(value: unknown): boolean {
  return typeof value === 'object' && !(value instanceof TensorHandle) && !Array.isArray(value) && isPlainObject(value);
}

/** Whether `options` can be passed on as it is. */
export function hasOnlyKeys(options: unknown, keys: readonly string[]): boolean {
  if (!isPlainObject(options)) return false;
  for (const key in options) if (!keys.includes(key)) return false;
  return true;
}

/** Whether the values end as those of a callback of `map`, `forEach` or `reduce` do: item, key, collection. */
function endsWithCollection(values: readonly unknown[]): boolean {
  if (values.length !== 3 && values.length !== 4) return false;
  const [item, key, collection] = values.slice(-3);
  if (Array.isArray(collection) || ArrayBuffer.isView(collection)) {
    return typeof key === 'number' && key in collection && Object.is(Reflect.get(collection, key), item);
  }
  // Tags rather than `instanceof`, because test runners make collections in another realm.
  const kind = (collection as { [Symbol.toStringTag]?: string } | null | undefined)?.[Symbol.toStringTag];
  if (kind === 'Map') return Object.is((collection as Map<unknown, unknown>).get(key), item);
  return kind === 'Set' && Object.is(key, item);
}

const lastIndices = new Map<string, number>();

/** `Array.from(tensors, relu)` passes an index but no array. Such a surplus number is allowed while it counts up from 0. */
function endsWithRunningIndex({ name, names, isMethod }: Signature, values: readonly unknown[]): boolean {
  const index = values[1];
  if (isMethod || names.length > 1 || values.length !== 2 || typeof index !== 'number') return false;
  if (index !== 0 && index - 1 !== lastIndices.get(name)) return false;
  lastIndices.set(name, index);
  return true;
}

/** Moves the entries of a trailing object to the parameters that they name. The others are the options. */
function placeKeywords(signature: Signature, values: unknown[]): unknown[] {
  const { name, names, keywords, options } = signature;
  const named = values.pop() as Record<string, unknown>;
  const open = names.filter((key, i) => key !== 'options' && (i >= values.length || key in named));
  checkOptions(name, named, [...open, ...(options ?? [])]);
  const others: Record<string, unknown> = {};
  for (const [key, value] of Object.entries(named)) {
    const position = names.indexOf(key);
    if (position < 0 || (options?.includes(key) && !keywords.includes(position))) others[key] = value;
    else if (values[position] === undefined) values[position] = value;
    else if (value !== undefined) throw new Error(`${name}: ${key} is given both as an argument and as an option`);
  }
  if (options) values[names.length] = others;
  return values;
}

function holdsKeywords({ names, keywords, required }: Signature, values: readonly unknown[]): boolean {
  const position = values.length - 1;
  const last = values[position];
  if (!isPlainObject(last) || position > names.length) return false;
  if (position === names.length) return true;
  // In a required position, an object that names no parameter is a bad value, which the function itself will refuse.
  return keywords.includes(position) && (position >= required || names.some((name) => name in last));
}

/** The arguments of a call in the order of the parameters. Throws if one of them has no place. */
export function bindArguments(signature: Signature, given: ArrayLike<unknown>): unknown[] {
  const { name, names, keywords, required, options } = signature;
  let values = Array.prototype.slice.call(given) as unknown[];
  if (endsWithCollection(values)) values.length = Math.min(Math.max(values.length - 2, required), names.length + 1);
  else if (endsWithRunningIndex(signature, values)) values.length = 1;
  else {
    while (values.length > 0 && values.at(-1) === undefined) values.pop();
    if (holdsKeywords(signature, values)) values = placeKeywords(signature, values);
    const all = options ? [...names, 'options'] : names;
    if (values.length > all.length) {
      const takes = all.length === 0 ? 'no arguments, got' : `only (${all.join(', ')}), got also`;
      throw new Error(`${name}: takes ${takes} ${values.slice(all.length).map(describeValue).join(', ')}`);
    }
  }
  const misplaced = keywords.find((position) => position >= required && isPlainObject(values[position]));
  if (misplaced !== undefined) {
    throw new Error(`${name}: the options object must come last, got an object for ${names[misplaced]}`);
  }
  if (options) checkOptions(name, values[names.length], options);
  return values;
}

/** Wraps `fn` in `bindArguments`. The build uses it for arrow functions, which have no `arguments`. */
export function withBoundArguments(signature: Signature, fn: (...values: unknown[]) => unknown): typeof fn {
  function checked(this: unknown, ...values: unknown[]): unknown {
    return fn.apply(this, bindArguments(signature, values));
  }
  return Object.defineProperty(checked, 'name', { value: signature.name.split('.').at(-1) });
}
