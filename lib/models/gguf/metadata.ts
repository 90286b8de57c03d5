// The settings in a GGUF header, each checked as it is asked for.

import { check, optional, type Rule } from '../../core/rules.js';

/** An array that stays as bytes until an item is asked for. A model needs few of its tokenizer's 400,000 strings. */
export class List<Item = unknown> {
  constructor(
    readonly kind: 'string' | 'number' | 'boolean',
    readonly length: number,
    readonly at: (index: number) => Item,
  ) {}

  toArray(): Item[] {
    return Array.from({ length: this.length }, (_, index) => this.at(index));
  }
}

/** @internal Its declaration would need Node's types. */
export class StringList extends List<string> {
  /** `bounds` has each string's place in `bytes`, and then the last one's end. 8 bytes before a text hold its length. */
  constructor(
    readonly bytes: Buffer,
    readonly bounds: Uint32Array,
  ) {
    super('string', bounds.length - 1, (index) => bytes.toString('utf8', bounds[index] + 8, bounds[index + 1]));
  }

  /** It searches the bytes, and so makes no strings. */
  indexOf(text: string): number {
    const [{ bounds }, wanted] = [this, Buffer.from(`\0\0\0\0\0\0\0\0${text}`)];
    wanted.writeUInt32LE(wanted.length - 8);
    return bounds.indexOf(this.bytes.subarray(0, bounds[this.length]).indexOf(wanted, bounds[0]));
  }
}

export type Value = string | number | boolean | List;

export class Metadata {
  readonly #values: ReadonlyMap<string, Value>;
  readonly #prefix: string;
  readonly #asked = new Set<string>();

  constructor(values: ReadonlyMap<string, Value>, prefix = '') {
    [this.#values, this.#prefix] = [values, prefix];
  }

  /** The settings whose keys start with `name` and a dot, by the rest of their keys. */
  under(name: string): Metadata {
    return new Metadata(this.#values, `${this.#prefix}${name}.`);
  }

  get<T>(key: string, rule: Rule): T | undefined {
    const value = this.#take(key);
    return check(
      'the header',
      this.#prefix + key,
      value instanceof List ? value.toArray() : value,
      optional(rule),
    ) as T;
  }

  require<T>(key: string, rule: Rule): T {
    const value = this.get<T>(key, rule);
    if (value === undefined) throw new Error(`the header lacks ${this.#prefix}${key}`);
    return value;
  }

  list<Item>(key: string, kind: List['kind'], length?: number): List<Item> | undefined {
    const value = this.#take(key);
    if (value === undefined) return undefined;
    if (value instanceof List && value.kind === kind && value.length === (length ?? value.length)) {
      return value as List<Item>;
    }
    const got = value instanceof List ? `${value.length} ${value.kind}s` : `one ${typeof value}`;
    throw new Error(`the header: ${this.#prefix}${key} must be a list of ${length ?? 'some'} ${kind}s, got ${got}`);
  }

  /** Throws if the file turns on a feature that we lack. `supported` has the one value that each key may have. */
  refuseUnsupported(supported: Record<string, string | number | boolean>): void {
    for (const [key, needs] of Object.entries(supported)) {
      const value = this.#take(key) ?? needs;
      const got = value instanceof List ? 'a list' : value;
      if (got !== needs) throw new Error(`it sets ${this.#prefix}${key} to ${got}, and only ${needs} is supported`);
    }
  }

  /** The keys that nothing has asked for. */
  unread(): string[] {
    const keys = [...this.#values.keys()].filter((key) => key.startsWith(this.#prefix));
    return keys.map((key) => key.slice(this.#prefix.length)).filter((key) => !this.#asked.has(key));
  }

  #take(key: string): Value | undefined {
    this.#asked.add(key);
    return this.#values.get(this.#prefix + key);
  }
}
