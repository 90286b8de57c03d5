// A model's settings have the names that its config.json gives them, in camelCase.

import { count, either, numberRule, oneOf, oneOrEach, size, type Rule } from '../core/rules.js';

export type Json = Record<string, unknown>;

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** The settings that `schema` names, as far as `json` has them. The model's constructor checks their values. */
export function fromJson<Config>(json: Json, schema: Record<keyof Config, unknown>): Partial<Config> {
  const entries = Object.keys(schema).map((name) => [name, json[snakeCase(name)]]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function toJson(config: object): Json {
  return Object.fromEntries(Object.entries(config).map(([name, value]) => [snakeCase(name), value]));
}

/** Throws if `json` turns on a feature that we lack. `supported` has the one value that each of these keys may have. */
export function refuseUnsupported(json: Json, supported: Json, file = 'config.json'): void {
  for (const [key, value] of Object.entries(supported)) {
    const [got, needs] = [JSON.stringify(json[key] ?? value), JSON.stringify(value)];
    if (got !== needs) throw new Error(`${file} sets ${key} to ${got}, and only ${needs} is supported`);
  }
}

/** Throws unless `json` is the config of an unquantized `transformers` model of this type. */
export function checkModelType(json: Json, type: string): void {
  if (json.model_type === undefined) throw new Error(`config.json must have the model_type "${type}", and has none`);
  refuseUnsupported(json, { model_type: type, quantization_config: null, is_causal: true });
}

export function orNull(rule: Rule): Rule {
  return either(rule, oneOf(null));
}

/** Layers are JS objects, so an absurd number of them would exhaust the heap. */
export const layerCount = numberRule('a whole number from 1 to 4096', (n) => size.accepts(n) && n <= 4096);

export const tokenIds = orNull(oneOrEach(count));
