// Reading preprocessor_config.json.

import { describeValue } from '../../core/options.js';
import type { Rule } from '../../core/rules.js';
import type { Json } from '../config.js';

/** Entries that say where the file is from, or how Python arranges its results. */
const DESCRIPTIVE = /^_|_type$|^(processor_class|transformers_version|return_tensors|disable_grouping|device)$/;

/** Takes a processor's settings one by one, so that any that is left over can be refused. */
export class Settings {
  readonly #json: Json;
  readonly #unread: Set<string>;

  constructor(json: Json) {
    this.#json = json;
    this.#unread = new Set(Object.keys(json));
  }

  read<T>(name: string, rule: Rule, fallback: T): T {
    this.#unread.delete(name);
    const value = this.#json[name] ?? fallback;
    if (!rule.accepts(value)) throw new Error(`${name} must be ${rule.needs}, got ${describeValue(value)}`);
    return value as T;
  }

  /** For settings that do not change the result. */
  ignore(...names: string[]): void {
    for (const name of names) this.#unread.delete(name);
  }

  /** Throws if a setting that was not read is turned on. */
  refuseTheRest(): void {
    const name = [...this.#unread].find((name) => this.#json[name] && !DESCRIPTIVE.test(name));
    if (name !== undefined) throw new Error(`the setting ${name} is not supported`);
  }
}
