// The JS state of a pure model, to tell whether it has changed. It is compared before each token, when the weights
// have just passed through the caches. So it is one flat list, and holds less than `compile` guards for any function.

import { isPlainObject } from '../../core/rules.js';
import { callsOf } from '../../nn/hooks.js';
import type { Module } from '../../nn/index.js';

export class Snapshot {
  readonly #modules: Module[];
  readonly #hooked: Module[];
  /** The modules, and the arrays and plain objects in their fields. */
  readonly #holders: Record<string, unknown>[];
  readonly #values: unknown[] = [];

  constructor(model: Module) {
    this.#modules = model.modules();
    this.#hooked = this.#modules.filter((module) => Object.hasOwn(module, 'forward'));
    const holders = new Set<object>(this.#modules);
    for (const holder of holders) {
      for (const value of Object.values(holder)) if (Array.isArray(value) || isPlainObject(value)) holders.add(value);
    }
    this.#holders = [...holders] as Record<string, unknown>[];
    this.#every((value) => this.#values.push(value) > 0);
  }

  holds(): boolean {
    let index = 0;
    return this.#every((value) => Object.is(value, this.#values[index++]));
  }

  /** An object follows its own fields or hooks in the list, so that one more or fewer of them shows. */
  #every(test: (value: unknown) => boolean): boolean {
    for (const holder of this.#holders) {
      if (Array.isArray(holder) && !holder.every(test)) return false;
      // On an object, for-in allocates nothing.
      if (!Array.isArray(holder)) for (const key in holder) if (!test(holder[key])) return false;
      if (!test(holder)) return false;
    }
    for (const module of this.#modules) if (!test(module.training) || !test(module.forward)) return false;
    return this.#hooked.every((module) => callsOf(module.forward).every(test) && test(module));
  }
}
