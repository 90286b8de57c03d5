// JSON that Python will read. It tells 2 from 2.0, which JS does not, and `transformers` refuses the one for the other.

import type { Json } from './config.js';

const floatsByFile = new WeakMap<Json, string[]>();

/** Notes which entries of `json` were written as floats in `text`, its file. */
export function noteFloats(json: Json, text: string): Json {
  const names = Array.from(text.matchAll(/"(\w+)"\s*:\s*-?\d+[.eE]/g), ([, name]) => name);
  floatsByFile.set(json, names);
  return json;
}

/** The names of the entries, at any depth, that were floats in the file that `json` was read from. */
export function floatsIn(json: Json | undefined): string[] {
  return (json && floatsByFile.get(json)) ?? [];
}

/** A file's bytes, in which the entries that `floats` names have a decimal point even if they are whole. */
export function jsonFile(json: object, floats: readonly string[] = []): Buffer {
  const names = new Set(floats);
  const pointed = (entry: string, name: string): string => (names.has(name) ? `${entry}.0` : entry);
  return Buffer.from(`${JSON.stringify(json, null, 2).replace(/^ *"(\w+)": -?\d+(?=,?$)/gm, pointed)}\n`);
}
