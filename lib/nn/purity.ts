// Which modules run only the library's own code. Their kernels follow from their fields and their inputs' shapes, and
// nobody is watching the calls, so a replay can stand in for them unasked.
import { traceMethods } from '../core/tracing.js';
import { Conv1d } from './conv.js';
import { Dropout } from './dropout.js';
import { callsOf } from './hooks.js';
import { Embedding, Linear } from './linear.js';
import type { Module } from './module.js';
import { LayerNorm, RMSNorm } from './norms.js';
import { QuantizedEmbedding, QuantizedLinear } from './quantized.js';

const pure = new WeakSet<object>();

/** Vouches for a hook, or for a function that a module keeps in a field. */
export function pureFunction<T extends object>(fn: T): T {
  pure.add(fn);
  return fn;
}

/** Vouches for these classes, but not for their subclasses. */
export function pureClasses(...classes: { prototype: Module }[]): void {
  for (const { prototype } of classes) {
    // It replaces the methods, so it must come first.
    traceMethods(prototype);
    pure.add(prototype).add(prototype.forward);
  }
}

/** Whether the module itself is pure. Those below it may not be. */
export function isPure(module: Module): boolean {
  const fields = Object.values(Object.getOwnPropertyDescriptors(module)).map(({ get, value }): unknown => get ?? value);
  const functions = [module.forward, ...fields].filter((field) => typeof field === 'function').flatMap(callsOf);
  return [Object.getPrototypeOf(module), ...functions].every((part) => pure.has(part));
}

pureClasses(Conv1d, Dropout, Embedding, LayerNorm, Linear, QuantizedEmbedding, QuantizedLinear, RMSNorm);
