// Forward hooks. They wrap one instance's `forward`, so a module without hooks pays nothing for them.
import type { HookHandle } from '../core/index.js';
import { tracing } from '../core/tracing.js';

interface Forwarding {
  forward(...inputs: unknown[]): unknown;
}
type Hook = (module: Forwarding, inputs: unknown[], output?: unknown) => unknown;

const wrappers = new WeakMap<object, () => object[]>();

/** The functions that a module's `forward` runs: itself, or if it is a wrapper, what it wraps and the hooks. */
export function callsOf(forward: object): object[] {
  return wrappers.get(forward)?.() ?? [forward];
}

/** The hooks of one module. Each registration has its own entry, so one function may be registered twice. */
export class Hooks {
  readonly #module: Forwarding;
  // Replaced rather than changed, so that a hook may remove itself while it runs.
  #entries: readonly { when: 'before' | 'after'; hook: Hook }[] = [];
  #unwrap: (() => void) | undefined;

  constructor(module: object) {
    this.#module = module as Forwarding;
  }

  add(when: 'before' | 'after', hook: unknown): HookHandle {
    const entry = { when, hook: hook as Hook };
    this.#entries = [...this.#entries, entry];
    this.#unwrap ??= this.#wrap();
    return {
      remove: () => {
        this.#entries = this.#entries.filter((other) => other !== entry);
        if (this.#entries.length === 0) this.#unwrap?.();
      },
    };
  }

  /** Runs `work` on the module as it is without its hooks. */
  suspended<T>(work: () => T): T {
    this.#unwrap?.();
    try {
      return work();
    } finally {
      if (this.#entries.length > 0) this.#unwrap ??= this.#wrap();
    }
  }

  copyFor(module: object): Hooks {
    const copy = new Hooks(module);
    for (const { when, hook } of this.#entries) copy.add(when, hook);
    return copy;
  }

  #wrap(): () => void {
    const module = this.#module;
    const own = Object.getOwnPropertyDescriptor(module, 'forward');
    const inner = module.forward;
    const wrapper = (...inputs: unknown[]): unknown => this.#run(inner, inputs);
    wrappers.set(wrapper, () => [inner, ...this.#entries.map(({ hook }) => hook)]);
    Object.defineProperty(module, 'forward', { value: wrapper, writable: true, configurable: true });
    return () => {
      // If other code has wrapped `forward` since, restoring the original would remove its wrapper too.
      if (module.forward !== wrapper) return;
      if (own) Object.defineProperty(module, 'forward', own);
      else Reflect.deleteProperty(module, 'forward');
      this.#unwrap = undefined;
    };
  }

  #run(forward: Forwarding['forward'], inputs: unknown[]): unknown {
    const entries = this.#entries;
    tracing.current?.guardObject(this.#module);
    tracing.current?.guard("a module's hooks", () => this.#entries);
    for (const { when, hook } of entries) {
      const replaced = when === 'before' ? hook(this.#module, inputs) : undefined;
      if (replaced !== undefined) inputs = Array.isArray(replaced) ? replaced : [replaced];
    }
    let output = forward.apply(this.#module, inputs);
    for (const { when, hook } of entries) {
      if (when === 'after') output = hook(this.#module, inputs, output) ?? output;
    }
    return output;
  }
}
