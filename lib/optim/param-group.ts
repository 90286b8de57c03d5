// Parameter groups: settings that are checked when they are written, and whose reads `compile` can see.
import { Tensor } from '../core/index.js';
import { describeValue, didYouMean } from '../core/options.js';
import { aTensor, check, unchecked } from '../core/rules.js';
import type { Rule } from '../core/rules.js';
import { live, tracing } from '../core/tracing.js';
import { Module } from '../nn/module.js';

export interface BaseSettings {
  lr: number;
}

interface GroupExtras {
  /** A label of your own. */
  name?: string;
  /** The rate that schedules are relative to. The first scheduler sets it. */
  initialLr?: number;
  /** Any other key of your own is kept and saved. */
  [key: string]: unknown;
}

/** Parameters that share settings. The settings may be written at any time, and are checked when they are. */
export type ParamGroup<S extends BaseSettings = BaseSettings> = S &
  GroupExtras & { readonly params: readonly Tensor[] };

/** A group as it is given: any setting left out takes the optimizer's. */
export type ParamGroupOptions<S> = Partial<S> & GroupExtras & { params: Iterable<Tensor> | Tensor };

/** What an optimizer is given to train: parameters, or groups of them. */
export type Params<S = BaseSettings> = Iterable<Tensor> | Iterable<ParamGroupOptions<S>>;

export type GroupSchema = Record<string, readonly [rule: Rule, fallback?: unknown]>;

/** Whoever writes one of these expects the optimizer to act on it, so none is taken for a key of the user's own. */
const COMMON_SETTINGS =
  /^(learning_?rate|betas|beta[12]|eps|epsilon|momentum|dampening|nesterov|amsgrad|maximize|centered|(decoupled_?)?weight_?decay)$/i;

export function toArray(owner: string, items: unknown): unknown[] {
  if (items instanceof Tensor) return [items];
  if (typeof items === 'object' && items !== null && Symbol.iterator in items && !(items instanceof Module)) {
    return [...(items as Iterable<unknown>)];
  }
  const got = items instanceof Module ? 'a Module. Pass model.parameters()' : describeValue(items);
  throw new Error(`${owner}: needs a list of parameters, got ${got}`);
}

/** A tensor or any iterable of tensors as an array in which each appears once. */
export function listTensors(owner: string, tensors: unknown): Tensor[] {
  return [...new Set(toArray(owner, tensors))].map((item) => check(owner, 'each parameter', item as Tensor, aTensor));
}

/** The rule for a group's `key`. A key of the user's own has none, but one that looks like a mistake is refused. */
export function ruleFor(owner: string, key: string, schema: GroupSchema): Rule {
  if (Object.hasOwn(schema, key)) return schema[key][0];
  const known = Object.keys(schema);
  const hint = didYouMean(key, known);
  if (!hint && !COMMON_SETTINGS.test(key) && !(key in Object.prototype)) return unchecked;
  throw new Error(`${owner}: unknown option '${key}'.${hint} It takes: ${known.join(', ')}`);
}

export function makeGroup<S>(owner: string, settings: S, schema: GroupSchema, params: Tensor[]): S & ParamGroup {
  const fields: Record<string, unknown> = { params: Object.freeze([...params]), ...settings };
  const group = new Proxy(Object.defineProperty(fields, 'params', { writable: false, configurable: false }), {
    get(_, key: string) {
      tracing.current?.guardField(group, key, fields[key]);
      if (key !== 'params') tracing.current?.guardObject(fields[key]);
      return fields[key];
    },
    set(_, key: string, value) {
      tracing.current?.refuse(owner, `set ${key}`, 'Set it before the call');
      const isOwnKey = Object.hasOwn(fields, key) && !Object.hasOwn(schema, key);
      return Reflect.set(fields, key, isOwnKey ? value : check(owner, key, value, ruleFor(owner, key, schema)));
    },
    deleteProperty: (_, key) => !Object.hasOwn(schema, key) && Reflect.deleteProperty(fields, key),
  }) as S & ParamGroup;
  return group;
}

/**
 * A group's numbers, for a native step to take in this order. A compiled step reads them again for each replay,
 * so a scheduler works from outside it. Only whether each of `switches` is 0 is fixed, since that picks the rule.
 */
export function liveSettings<const Keys extends readonly string[]>(
  group: Record<Keys[number], number>,
  keys: Keys,
  switches: readonly Keys[number][],
): { [I in keyof Keys]: number } {
  if (tracing.current) for (const key of switches) tracing.current.guard(key, () => group[key] === 0);
  return live(group, () => keys.map((key: Keys[number]) => group[key])) as { [I in keyof Keys]: number };
}
