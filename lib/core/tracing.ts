// How the library tells `compile` about JS state that a recording depends on. Outside a recording none of it costs anything.

import type { Tensor } from './tensor.js';

/** @internal */
export interface Tracer {
  /** A native call is about to get these arguments. */
  beforeCall(values: readonly unknown[]): void;
  made(tensor: Tensor): void;
  /** The recording holds only while `object[key]` is `value`. */
  guardField(object: object, key: PropertyKey, value: unknown): void;
  /** The recording holds only while `read` gives what it gives now. `what` names it for errors. */
  guard(what: string, read: () => unknown): void;
  /** The recording holds only while the fields of a module, and of all below it, stay as they are. */
  guardModule(module: object): void;
  /** The next native op takes these numbers, which are read again for each replay. */
  live(source: object, read: () => number[]): number[];
  /** Runs `action` now, and again after each replay. `changes` says whether it may change a field. */
  repeat(action: () => void, changes: (object: object, key?: PropertyKey) => boolean): void;
  /** Throws: `what` cannot be replayed. */
  refuse(op: string, what: string, remedy: string): never;
}

/** @internal */
export const tracing: { current: Tracer | undefined } = { current: undefined };

/** @internal Numbers that a scheduler may change between the replays of a compiled step. */
export function live(source: object, read: () => number[]): number[] {
  return tracing.current ? tracing.current.live(source, read) : read();
}

/** @internal Runs `action`, and in a recording has each replay run it too. */
export function repeated(action: () => void, changes: Parameters<Tracer['repeat']>[1]): void {
  if (tracing.current) tracing.current.repeat(action, changes);
  else action();
}

const announcing = new WeakSet<object>();

/** @internal Has a module class's `forward` tell a recording which instance is running. */
export function announceForward(prototype: object | null): void {
  if (prototype === null || announcing.has(prototype)) return;
  announcing.add(prototype);
  const descriptor = Object.getOwnPropertyDescriptor(prototype, 'forward');
  if (descriptor === undefined) return announceForward(Object.getPrototypeOf(prototype) as object | null);
  const inner: unknown = descriptor.value;
  if (typeof inner !== 'function') return;
  function forward(this: object, ...inputs: unknown[]): unknown {
    tracing.current?.guardModule(this);
    return (inner as (...inputs: unknown[]) => unknown).apply(this, inputs);
  }
  Reflect.defineProperty(prototype, 'forward', { ...descriptor, value: forward });
}
