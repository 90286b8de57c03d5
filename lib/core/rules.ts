// Checks for the settings of layers, optimizers and schedulers, so that a bad one fails where it is written.
import { checkOptions, describeValue, isPlainObject } from './options.js';
import { Tensor } from './tensor.js';

export { isPlainObject };

/** A test of a value, with the words that finish "x must be ...". */
export interface Rule {
  readonly needs: string;
  accepts(value: unknown): boolean;
}

/** The rule and the default of every option in `T`. */
export type Schema<T> = { readonly [K in keyof T]-?: readonly [rule: Rule, fallback?: T[K]] };

export function numberRule(needs: string, accepts: (value: number) => boolean): Rule {
  return { needs, accepts: (value) => Number.isFinite(value) && accepts(value as number) };
}

export const finite = numberRule('a finite number', () => true);
export const positive = numberRule('a number above 0', (n) => n > 0);
export const nonNegative = numberRule('a number of 0 or more', (n) => n >= 0);
export const fraction = numberRule('a number from 0 to 1', (n) => n >= 0 && n <= 1);
export const belowOne = numberRule('a number of 0 or more and below 1', (n) => n >= 0 && n < 1);
export const integer = numberRule('a whole number', Number.isSafeInteger);
export const count = numberRule('a whole number of 0 or more', (n) => Number.isSafeInteger(n) && n >= 0);
export const size = numberRule('a whole number of 1 or more', (n) => Number.isSafeInteger(n) && n >= 1);
export const anyNumber: Rule = { needs: 'a number', accepts: (v) => typeof v === 'number' && !Number.isNaN(v) };
export const flag: Rule = { needs: 'true or false', accepts: (value) => typeof value === 'boolean' };
export const text: Rule = { needs: 'a string', accepts: (value) => typeof value === 'string' };
export const callable: Rule = { needs: 'a function', accepts: (value) => typeof value === 'function' };
export const aTensor: Rule = { needs: 'a tensor', accepts: (value) => value instanceof Tensor };
export const aSignal: Rule = {
  needs: 'an AbortSignal',
  accepts: (v) => typeof (v as AbortSignal)?.aborted === 'boolean',
};
export const record: Rule = { needs: 'a plain object', accepts: isPlainObject };
export const list: Rule = { needs: 'an array', accepts: Array.isArray };
/** For an option that the op it is passed to checks. */
export const unchecked: Rule = { needs: 'anything', accepts: () => true };

export function oneOf(...choices: readonly unknown[]): Rule {
  const names = choices.map((choice) => (typeof choice === 'string' ? `'${choice}'` : String(choice)));
  return { needs: names.join(' or '), accepts: (value) => choices.includes(value) };
}

export function either(first: Rule, second: Rule): Rule {
  return { needs: `${first.needs}, or ${second.needs}`, accepts: (v) => first.accepts(v) || second.accepts(v) };
}

export function optional(rule: Rule): Rule {
  return { needs: rule.needs, accepts: (value) => value === undefined || rule.accepts(value) };
}

export function listOf(rule: Rule, length?: number): Rule {
  return {
    needs: `an array${length === undefined ? '' : ` of ${length}`}, each ${rule.needs}`,
    accepts: (v) => Array.isArray(v) && v.length === (length ?? v.length) && Array.from(v).every(rule.accepts),
  };
}

/** One value for all, or an array with a value for each. */
export function oneOrEach(rule: Rule, length?: number): Rule {
  const each = listOf(rule, length);
  return {
    needs: `${rule.needs}, or an array of ${length ?? 'any number of'} such`,
    accepts: (value) => rule.accepts(value) || each.accepts(value),
  };
}

/** Returns `value`, or throws if it breaks `rule`. */
export function check<T>(owner: string, name: string, value: T, rule: Rule): T {
  if (!rule.accepts(value)) throw new Error(`${owner}: ${name} must be ${rule.needs}, got ${describeValue(value)}`);
  return value;
}

/** Checks `options` and fills in the defaults. */
export function readOptions<T>(owner: string, options: Partial<T> | undefined, schema: Schema<T>): T {
  const names = Object.keys(schema) as (keyof T & string)[];
  if (options !== undefined) checkOptions(owner, options, names);
  const checked = {} as T;
  for (const name of names) {
    const [rule, fallback] = schema[name];
    const given = options?.[name];
    const value = check(owner, name, given === undefined ? fallback : given, rule);
    checked[name] = (Array.isArray(value) ? [...value] : value) as T[typeof name];
  }
  return checked;
}

/** The schema of a caller that lacks some of the options. */
export function without<S extends object, Name extends string>(schema: S, ...names: Name[]): Omit<S, Name> {
  return Object.fromEntries(Object.entries(schema).filter(([name]) => !names.includes(name as Name))) as Omit<S, Name>;
}

/**
 * Reads trailing arguments that come in order, as one options object, or as some in order and then the object:
 * `(2, 1)`, `({ stride: 2, padding: 1 })` and `(2, { padding: 1 })` all give `{ stride: 2, padding: 1 }`.
 */
export function nameArguments<T>(owner: string, args: readonly unknown[], names: readonly (keyof T)[]): Partial<T> {
  const last = args.at(-1);
  const named = isPlainObject(last) ? { ...last } : {};
  const ordered = isPlainObject(last) ? args.slice(0, -1) : args;
  ordered.forEach((value, i) => {
    if (value === undefined) return;
    const name = names[i] as string | undefined;
    if (name === undefined) {
      throw new Error(
        `${owner}: settings after ${names.join(', ')} go in an options object, got ${describeValue(value)}`,
      );
    }
    if (named[name] !== undefined) throw new Error(`${owner}: ${name} is given both as an argument and as an option`);
    named[name] = value;
  });
  return named as Partial<T>;
}

/** Reads a function's one setting, given as it is or in an options object. */
export function onlySetting<T>(owner: string, given: unknown, name: string, rule: Rule, fallback: T): T {
  const options = nameArguments<Record<string, T>>(owner, [given], [name]);
  return readOptions<Record<string, T>>(owner, options, { [name]: [rule, fallback] })[name];
}

/** The label of a token or an example that the losses leave out. */
export const IGNORED_LABEL = -100;

export function formatShape(shape: readonly number[]): string {
  return `[${shape.join(', ')}]`;
}

export function sameShape(a: readonly number[], b: readonly number[]): boolean {
  return a.length === b.length && a.every((length, i) => length === b[i]);
}

const FLOAT_TYPES = ['float32', 'float64', 'float16', 'bfloat16'];
export const floatType = oneOf(...FLOAT_TYPES);

export function isFloat(tensor: Tensor): boolean {
  return FLOAT_TYPES.includes(tensor.dtype);
}
