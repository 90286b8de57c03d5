// Containers of parameters, and of modules by name. A plain array, Map or object in a field does the same.
import type { Tensor } from '../core/index.js';
import { describeValue, didYouMean, isPlainObject } from '../core/options.js';
import { aTensor, check } from '../core/rules.js';
import type { Rule } from '../core/rules.js';
import { aModule, Module } from './module.js';
import { Parameter } from './parameter.js';

type Entries<T> = Readonly<Record<string, T>> | Iterable<readonly [string, T]>;

const aKey: Rule = { needs: 'a name with no dot in it', accepts: (v) => typeof v === 'string' && /^[^.]+$/.test(v) };
const anIterable: Rule = { needs: 'an array', accepts: (v) => typeof v === 'object' && Symbol.iterator in Object(v) };

/** As in PyTorch, a plain tensor becomes a parameter. */
function asParameter(owner: string, value: Tensor): Parameter {
  check(owner, 'each item', value, aTensor);
  return value instanceof Parameter ? value : new Parameter(value, { device: value.device });
}

/** It holds `items`, which are saved under their own keys. */
export abstract class Collection extends Module {
  // eslint-disable-next-line @typescript-eslint/no-unused-vars -- it takes any inputs, so that every call gets this advice
  forward(...inputs: never[]): never {
    throw new Error(`${this.constructor.name}: has no forward. Use what it holds`);
  }

  protected override stateKey(field: string): string {
    return field === 'items' ? '' : field;
  }
}

/** Members by name, in the order that they were added. It has the methods of a `Map`. */
export abstract class Dictionary<Given, T> extends Collection implements Iterable<[string, T]> {
  private readonly items = new Map<string, T>();

  constructor(entries?: Entries<Given>) {
    super();
    if (entries !== undefined) this.update(entries);
  }

  protected abstract admit(value: Given): T;

  get size(): number {
    return this.items.size;
  }

  /** The member called `key`, which must be there. */
  get(key: string): T {
    const item = this.items.get(key);
    if (item) return item;
    const known = this.keys();
    const advice = `${didYouMean(String(key), known)} It has: ${known.join(', ') || 'nothing'}`;
    throw new Error(`${this.constructor.name}.get: no key ${describeValue(key)}.${advice}`);
  }

  set(key: string, value: Given): this {
    this.items.set(check(this.constructor.name, 'each key', key, aKey), this.admit(value));
    return this;
  }

  /** Sets each entry of an object, a Map or an array of pairs. */
  update(entries: Entries<Given>): this {
    const rule = { ...anIterable, needs: 'an object, a Map or an array of pairs' };
    const pairs = isPlainObject(entries)
      ? Object.entries(entries)
      : check(this.constructor.name, 'the entries', entries, rule);
    for (const pair of pairs as Iterable<[string, Given]>) {
      this.set(...check(this.constructor.name, 'each entry', pair, { needs: '[key, value]', accepts: Array.isArray }));
    }
    return this;
  }

  has(key: string): boolean {
    return this.items.has(key);
  }

  delete(key: string): boolean {
    return this.items.delete(key);
  }

  keys(): string[] {
    return [...this.items.keys()];
  }

  values(): T[] {
    return [...this.items.values()];
  }

  entries(): [string, T][] {
    return [...this.items];
  }

  [Symbol.iterator](): Iterator<[string, T]> {
    return this.items.entries();
  }
}

/** Modules by name. */
export class ModuleDict<T extends Module = Module> extends Dictionary<T, T> {
  protected admit(module: T): T {
    return check('ModuleDict', 'each item', module, aModule);
  }
}

/** Parameters by name. */
export class ParameterDict extends Dictionary<Tensor, Parameter> {
  protected admit(value: Tensor): Parameter {
    return asParameter('ParameterDict', value);
  }
}

/** Parameters in order, saved under the keys `0`, `1` and so on. */
export class ParameterList extends Collection implements Iterable<Parameter> {
  private readonly items: Parameter[] = [];

  constructor(values: Iterable<Tensor> = []) {
    super();
    for (const value of check('ParameterList', 'the values', values, anIterable)) this.append(value);
  }

  get length(): number {
    return this.items.length;
  }

  /** The parameter at `index`; a negative one counts from the end. */
  at(index: number): Parameter {
    const parameter = Number.isInteger(index) ? this.items.at(index) : undefined;
    if (parameter) return parameter;
    throw new Error(`ParameterList.at: no index ${describeValue(index)} among ${this.length} parameters`);
  }

  append(value: Tensor): this {
    this.items.push(asParameter('ParameterList', value));
    return this;
  }

  [Symbol.iterator](): Iterator<Parameter> {
    return this.items.values();
  }
}
