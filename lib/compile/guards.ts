// The JS state that a recording depends on, as it was then.

import { Stream } from 'node:stream';
import { Tensor } from '../core/index.js';
import { isPlainObject } from '../core/rules.js';
import { Module } from '../nn/module.js';
import { Parameter } from '../nn/parameter.js';
import { Optimizer } from '../optim/optimizer.js';
import { Scheduler } from '../optim/scheduler.js';
import { areSame } from './structure.js';

// Guards run before each replay, so they treat a large collection as data. docs/compile.md states these limits.
const MAX_ENTRIES_ENTERED = 1024;
const MAX_ENTRIES_COMPARED = 8192;
const MAX_BYTES_COMPARED = 1 << 18;

/** Their getters are not wrapped: they read no field of the user's, or report their own reads. */
const BASES: unknown[] = [
  null,
  Module,
  ...[Object, Map, Set, Parameter, Module, Optimizer].map((type) => type.prototype),
];

type Fields = Record<PropertyKey, unknown>;
type IsExcused = (object: object, key: PropertyKey) => boolean;

/** An object's enumerable fields, in order. */
interface Snapshot {
  object: Fields;
  keys: string[];
  values: unknown[];
}

/** Stands in a snapshot for a getter, which is guarded only if the function calls it. */
const GETTER = Symbol('getter');

function isUnchanged({ object, keys, values }: Snapshot): boolean {
  let i = 0;
  // for-in allocates nothing, and also finds fields that were added or deleted.
  for (const key in object) {
    if (key !== keys[i] || (values[i] !== GETTER && !Object.is(object[key], values[i]))) return false;
    i++;
  }
  return i === keys.length;
}

/** A getter may build a new array or object for each call. */
function isAlike(a: unknown, b: unknown): boolean {
  const flatten = (value: unknown) =>
    Array.isArray(value) || isPlainObject(value) ? Object.entries(value).flat() : [value];
  return Object.is(a, b) || areSame(flatten(a), flatten(b));
}

function describeField(object: object, key: PropertyKey | undefined): string {
  const type = typeof object === 'function' ? object : isPlainObject(object) ? undefined : object.constructor;
  return `the field '${String(key)}' of ${type?.name || 'an object'}`;
}

export class Guards {
  readonly #fields: { object: Fields; key: PropertyKey; value: unknown }[] = [];
  readonly #snapshots: Snapshot[] = [];
  readonly #checks: { what: string; holds: () => boolean }[] = [];
  readonly #guardedKeys = new Map<object, Set<PropertyKey>>();
  readonly #visited = new Set<unknown>();
  readonly #originalGetters = new Map<object, [PropertyKey, PropertyDescriptor][]>();

  /** `countCalls` gives how many native calls the recording has seen, or undefined while it is paused. */
  constructor(readonly countCalls: () => number | undefined) {}

  /** The first value seen is the one that counts. */
  addField(object: object, key: PropertyKey, value: unknown): void {
    if (this.#isFirstSight(object, key)) this.#fields.push({ object: object as Fields, key, value });
  }

  addCheck(what: string, holds: () => boolean): void {
    this.#checks.push({ what, holds });
  }

  /** Guards `root` and every object that its fields and entries lead to. */
  addObject(root: unknown): void {
    const pending = [root];
    for (const value of pending) {
      if (typeof value !== 'object' || value === null || this.#visited.has(value)) continue;
      // A scheduler reports its own reads. A stream's fields change with every line that is logged.
      if (value instanceof Scheduler || value instanceof Stream) continue;
      // Users tag parameters with fields of their own, such as a scale for the rate.
      if (value instanceof Tensor && !(value instanceof Parameter)) continue;
      this.#visited.add(value);
      if (value instanceof Module) pending.push(...this.#addStaticFields(value.constructor));
      const children = this.#addContents(value);
      if (children.length <= 2 * MAX_ENTRIES_ENTERED) pending.push(...children);
    }
  }

  /** Puts back the getters that `addObject` wrapped. */
  restoreGetters(): void {
    for (const [owner, getters] of this.#originalGetters) {
      for (const [key, descriptor] of getters) Reflect.defineProperty(owner, key, descriptor);
    }
    this.#originalGetters.clear();
  }

  hold(): boolean {
    for (const snapshot of this.#snapshots) if (!isUnchanged(snapshot)) return false;
    for (const { object, key, value } of this.#fields) if (!Object.is(object[key], value)) return false;
    for (const check of this.#checks) if (!check.holds()) return false;
    return true;
  }

  /** Names something that has changed, other than the excused fields. */
  firstChange(isExcused: IsExcused = () => false): string | undefined {
    const field = this.#fields.find(
      ({ object, key, value }) => !Object.is(object[key], value) && !isExcused(object, key),
    );
    if (field) return describeField(field.object, field.key);
    const snapshot = this.#snapshots.find((snapshot) => !isUnchanged(snapshot));
    if (!snapshot) return this.#checks.find((check) => !check.holds())?.what;
    const { object, keys, values } = snapshot;
    const changed = keys.find((key, i) => values[i] !== GETTER && !Object.is(object[key], values[i]));
    return describeField(object, changed ?? Object.keys(object).find((key) => !keys.includes(key)));
  }

  #isFirstSight(object: object, key: PropertyKey): boolean {
    const keys = this.#guardedKeys.get(object) ?? new Set();
    const isFirst = !keys.has(key);
    this.#guardedKeys.set(object, keys.add(key));
    return isFirst;
  }

  /** Guards one object, and returns its keys and values. */
  #addContents(object: object): unknown[] {
    if (ArrayBuffer.isView(object)) {
      if (object.byteLength > MAX_BYTES_COMPARED || object.byteLength === 0) return [];
      const bytes = new Uint8Array(object.buffer, object.byteOffset, object.byteLength);
      const saved = Buffer.from(bytes);
      this.addCheck('a typed array', () => object.byteLength === saved.length && saved.equals(bytes));
      return [];
    }
    if (Array.isArray(object)) {
      const items = object.length > MAX_ENTRIES_COMPARED ? undefined : object.slice();
      if (items) this.addCheck('an array', () => areSame(object, items));
      else this.addField(object, 'length', object.length);
      return items && items.length <= MAX_ENTRIES_ENTERED ? items : [];
    }
    if (!(object instanceof Map || object instanceof Set)) return this.#addFields(object);
    const { size } = object;
    const entries = size > MAX_ENTRIES_COMPARED ? [] : [...object.entries()].flat();
    this.addCheck('a Map or Set', () => {
      let [i, isSame] = [0, object.size === size];
      if (!isSame || entries.length === 0) return isSame;
      object.forEach(
        (item: unknown, key: unknown) => (isSame &&= Object.is(key, entries[i++]) && Object.is(item, entries[i++])),
      );
      return isSame;
    });
    return Object.keys(object).length > 0 ? [...entries, ...this.#addFields(object)] : entries;
  }

  #addStaticFields(type: object): unknown[] {
    if (this.#visited.has(type)) return [];
    this.#visited.add(type);
    return this.#addFields(type);
  }

  #addFields(object: object): unknown[] {
    const keys: string[] = [];
    for (const key in object) keys.push(key);
    if (keys.length > MAX_ENTRIES_COMPARED) return [];
    const getters = new Set<PropertyKey>();
    for (let owner = object; !BASES.includes(owner); owner = Object.getPrototypeOf(owner)) {
      for (const [key] of this.#wrapGetters(owner)) getters.add(key);
    }
    const values = keys.map((key) => (getters.has(key) ? GETTER : Reflect.get(object, key)));
    this.#snapshots.push({ object: object as Fields, keys, values });
    const unlisted = Reflect.ownKeys(object).filter((key) => {
      const descriptor = Object.getOwnPropertyDescriptor(object, key);
      return descriptor?.writable && (typeof key === 'symbol' || !descriptor.enumerable);
    });
    if (object instanceof Module) unlisted.push('training', 'forward');
    for (const key of unlisted) this.addField(object, key, Reflect.get(object, key));
    return [...keys, ...values, ...unlisted.map((key) => Reflect.get(object, key))];
  }

  /** Wraps `owner`'s getters until the recording ends, to learn which the function calls. Any other may have effects. */
  #wrapGetters(owner: object): [PropertyKey, PropertyDescriptor][] {
    const known = this.#originalGetters.get(owner);
    if (known) return known;
    const getters: [PropertyKey, PropertyDescriptor][] = [];
    for (const key of Reflect.ownKeys(owner)) {
      const descriptor = Object.getOwnPropertyDescriptor(owner, key);
      const original = descriptor?.get;
      if (!original || !descriptor.configurable || key === '__proto__') continue;
      const read = (object: object) => this.#readGetter(object, key, () => original.call(object));
      Reflect.defineProperty(owner, key, {
        get(this: object) {
          return read(this);
        },
      });
      getters.push([key, descriptor]);
    }
    this.#originalGetters.set(owner, getters);
    return getters;
  }

  #readGetter(object: object, key: PropertyKey, read: () => unknown): unknown {
    const calls = this.countCalls();
    const value = read();
    // A getter that runs ops is part of the recording, and one that gives something new each time cannot be compared.
    if (calls === undefined || calls !== this.countCalls() || !this.#visited.has(object)) return value;
    if (this.#isFirstSight(object, key) && isAlike(read(), value)) {
      this.addCheck(describeField(object, key), () => isAlike(read(), value));
      if (read() === value) this.addObject(value);
    }
    return value;
  }
}
