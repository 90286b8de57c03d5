// Matching a checkpoint's keys to a model's, when the two may have different heads on the same backbone.

import { Tensor } from '../core/index.js';
import type { ModelFormat } from './format.js';

export class KeyMatcher {
  readonly #format: ModelFormat<unknown>;
  readonly #prefixes: string[];
  /** What the model puts before its backbone's keys, which is nothing if it has no head. */
  readonly #ownPrefix: string;
  /** The first parts of the backbone's keys, such as 'embeddings'. */
  readonly #roots: Set<string>;

  constructor(format: ModelFormat<unknown>, modelKeys: readonly string[]) {
    const others = Object.values(format.exceptions ?? {}).flatMap(({ prefix }) => prefix ?? []);
    this.#format = format;
    this.#prefixes = [format.prefix, ...others].map((prefix) => `${prefix}.`);
    this.#ownPrefix = modelKeys.map((key) => this.prefixOf(key)).find(Boolean) ?? '';
    const backbone = modelKeys.filter((key) => key.startsWith(this.#ownPrefix));
    this.#roots = new Set(backbone.map((key) => rootOf(this.#bare(key))));
  }

  prefixOf(key: string): string {
    return this.#prefixes.find((prefix) => key.startsWith(prefix)) ?? '';
  }

  /** Whether only some of the family's models have this key. */
  isOptional(key: string): boolean {
    return this.#format.optionalKeys?.test(this.#bare(key)) ?? false;
  }

  isOfBackbone(key: string): boolean {
    return this.prefixOf(key) !== '' || this.#roots.has(rootOf(key));
  }

  /** The model's spelling of a checkpoint's key, or undefined for a tensor that is not a weight. */
  translate(saved: string): string | undefined {
    // The first checkpoints came from TensorFlow, which has its own names for a norm's weights.
    const modern = saved.replace(/(?<=norm\.)gamma$/i, 'weight').replace(/(?<=norm\.)beta$/i, 'bias');
    const key = this.#format.readKey ? this.#format.readKey(modern) : modern;
    if (key === undefined || !this.#roots.has(rootOf(this.#bare(key)))) return key;
    return this.#ownPrefix + this.#bare(key);
  }

  #bare(key: string): string {
    return key.slice(this.prefixOf(key).length);
  }
}

function rootOf(key: string): string {
  return key.split('.', 1)[0];
}

/** `state` under new keys. A tensor that gets none is freed. */
export function renameKeys<T>(
  state: Record<string, T>,
  rename: (key: string) => string | undefined,
): Record<string, T> {
  const renamed = new Map<string, T>();
  for (const [key, tensor] of Object.entries(state)) {
    const name = rename(key);
    if (name === undefined) {
      if (tensor instanceof Tensor) tensor.free();
    } else if (renamed.has(name)) throw new Error(`the weights hold ${name} under two names`);
    else renamed.set(name, tensor);
  }
  return Object.fromEntries(renamed);
}
