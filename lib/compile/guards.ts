// The JS state that a recording depends on, as it was then.

import { Module } from '../nn/module.js';
import { isPlainObject } from '../nn/rules.js';
import { areSame } from './structure.js';

/** A larger collection in a module's field is data, such as a vocabulary. Only its identity is compared. */
const LARGEST_COLLECTION = 1024;

interface Field {
  object: Record<PropertyKey, unknown>;
  key: PropertyKey;
  value: unknown;
}

export class Guards {
  readonly #fields: Field[] = [];
  readonly #checks: { what: string; holds: () => boolean }[] = [];
  /** While recording: the keys of each object that are guarded, and the objects that have been walked. */
  readonly #known = new Map<object, Set<PropertyKey>>();
  readonly #walked = new Set<object>();

  /** The first value seen is the one that counts. */
  addField(object: object, key: PropertyKey, value: unknown): void {
    const keys = this.#known.get(object) ?? new Set();
    if (!keys.has(key)) this.#fields.push({ object: object as Field['object'], key, value });
    this.#known.set(object, keys.add(key));
  }

  addCheck(what: string, holds: () => boolean): void {
    this.#checks.push({ what, holds });
  }

  /** Guards the fields of modules and of the collections in them, where `Module` looks for its members. */
  addFieldsOf(value: unknown): void {
    if (typeof value !== 'object' || value === null || this.#walked.has(value)) return;
    this.#walked.add(value);
    if (value instanceof Map || value instanceof Set) {
      if (value.size > LARGEST_COLLECTION) return;
      const items = [...value.entries()].flat();
      this.addCheck('a Map or Set in a module', () => areSame([...value.entries()].flat(), items));
      return items.forEach((item) => this.addFieldsOf(item));
    }
    const unlisted = value instanceof Module ? ['training', 'forward'] : Array.isArray(value) ? ['length'] : [];
    if (unlisted.length === 0 && !isPlainObject(value)) return;
    const keys = Object.keys(value);
    if (keys.length > LARGEST_COLLECTION) return;
    for (const key of [...keys, ...unlisted]) {
      const field: unknown = Reflect.get(value, key);
      this.addField(value, key, field);
      this.addFieldsOf(field);
    }
  }

  hold(): boolean {
    for (const { object, key, value } of this.#fields) if (!Object.is(object[key], value)) return false;
    for (const check of this.#checks) if (!check.holds()) return false;
    return true;
  }

  /** Names something that no longer is as it was, other than the `excused` fields. */
  firstChange(excused: (object: object, key: PropertyKey) => boolean): string | undefined {
    const field = this.#fields.find(
      ({ object, key, value }) => !Object.is(object[key], value) && !excused(object, key),
    );
    if (field === undefined) return this.#checks.find((check) => !check.holds())?.what;
    return `the field '${String(field.key)}' of ${field.object instanceof Module ? field.object.constructor.name : 'an object'}`;
  }
}
