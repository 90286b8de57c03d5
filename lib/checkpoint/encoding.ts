// Splits nested state into JSON and named tensors, and joins them again. docs/checkpoints.md gives the format.
import { Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { isPlainObject } from '../core/rules.js';

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

/** The numbers that JSON cannot write. */
const SPECIAL_NUMBERS = new Map([
  ['NaN', NaN],
  ['Infinity', Infinity],
  ['-Infinity', -Infinity],
  ['-0', -0],
]);

/** Turns values into JSON, and collects the tensors in them, each once. */
export class Encoder {
  readonly tensors = new Map<string, Tensor>();
  readonly #names = new Map<Tensor, string>();
  readonly #ancestors = new Set<unknown>();

  encode(value: unknown, path: string): Json {
    if (value === null || typeof value === 'boolean' || typeof value === 'string') return value;
    if (typeof value === 'bigint') return { $bigint: String(value) };
    if (typeof value === 'number') {
      if (Object.is(value, -0)) return { $number: '-0' };
      return Number.isFinite(value) ? value : { $number: String(value) };
    }
    if (value instanceof Tensor) return { $tensor: this.#store(value, path) };
    if (!Array.isArray(value) && !isPlainObject(value)) {
      const hint = isStateful(value) ? '. Give it a name of its own at the top level' : '';
      throw new Error(`saveCheckpoint: ${path} must be a JSON value or a tensor, got ${describeValue(value)}${hint}`);
    }
    if (this.#ancestors.has(value)) throw new Error(`saveCheckpoint: ${path} contains itself`);
    this.#ancestors.add(value);
    const encoded = Array.isArray(value)
      ? Array.from(value, (item, i) => this.encode(item, `${path}.${i}`))
      : this.#encodeObject(value, path);
    this.#ancestors.delete(value);
    return encoded;
  }

  /** A key that starts with `$` gets another, so that no data can be taken for a tag. */
  #encodeObject(object: Record<string, unknown>, path: string): Json {
    const entries = Object.entries(object).filter(([, item]) => item !== undefined);
    return Object.fromEntries(
      entries.map(([key, item]) => [key.startsWith('$') ? `$${key}` : key, this.encode(item, `${path}.${key}`)]),
    );
  }

  #store(tensor: Tensor, path: string): string {
    let name = this.#names.get(tensor);
    if (name !== undefined) return name;
    // Keys may hold dots, so two paths can read alike; and safetensors keeps one name for itself.
    for (name = path; this.tensors.has(name) || name === '__metadata__';) name += '~';
    this.#names.set(tensor, name);
    this.tensors.set(name, tensor);
    return name;
  }
}

/** Undoes `Encoder.encode`. It throws a bare cause, to which the caller adds the file's name. */
export function decode(json: Json, findTensor: (name: string) => Tensor): unknown {
  if (typeof json !== 'object' || json === null) return json;
  if (Array.isArray(json)) return json.map((item) => decode(item, findTensor));
  const entries = Object.entries(json);
  const tagged = entries.find(([key]) => key.startsWith('$') && !key.startsWith('$$'));
  if (!tagged)
    return Object.fromEntries(entries.map(([key, item]) => [key.replace(/^\$/, ''), decode(item, findTensor)]));

  const [tag, text] = tagged;
  if (entries.length === 1 && typeof text === 'string') {
    if (tag === '$tensor') return findTensor(text);
    if (tag === '$number' && SPECIAL_NUMBERS.has(text)) return SPECIAL_NUMBERS.get(text);
    if (tag === '$bigint' && /^-?\d+$/.test(text)) return BigInt(text);
  }
  throw new Error(`it holds a value that cannot be read: ${JSON.stringify(json).slice(0, 80)}`);
}

/** Anything that a checkpoint can save and restore in place. */
export interface Stateful {
  stateDict(): unknown;
  loadStateDict(state: never): unknown;
  /** Throws if `loadStateDict` would, changing nothing. Without it, a failed load is undone from a copy. */
  checkStateDict?(state: never): void;
}

export function isStateful(value: unknown): value is Stateful {
  const part = value as Partial<Stateful> | null | undefined;
  return typeof part?.stateDict === 'function' && typeof part.loadStateDict === 'function';
}
