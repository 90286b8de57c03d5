// Optional control over memory. Tensors are freed without any of it.

import { release, scopes, TensorHandle } from './bridge.js';
import { native } from './native.js';
import { callSynchronous } from './options.js';
import type { Tensor } from './tensor.js';

export interface MemoryStats {
  /** In use by tensors, and by the values that the tape has saved. */
  liveBytes: number;
  /** The most that `liveBytes` has been. */
  peakBytes: number;
  /** Freed, and kept for reuse. */
  cachedBytes: number;
  /** How many tensors JS holds. */
  tensors: number;
}

/** Memory on the default device. It collects garbage first, as fully as is worth the pause. */
export function memoryStats(): MemoryStats {
  // A copy is of this realm, as a test runner's strict comparison needs.
  return { ...native.memoryStats() };
}

/** Exempts a tensor from every `scope`. It is still freed once nothing refers to it. */
export function keep<T extends Tensor>(tensor: T): T {
  scopes.kept.add(tensor);
  return tensor;
}

/** @internal Every object that `root` leads to through fields, arrays, Maps and Sets. */
export function reachableFrom(root: unknown): Set<unknown> {
  const reached = new Set([root]);
  for (const value of reached) {
    if (typeof value !== 'object' || value === null || value instanceof TensorHandle || ArrayBuffer.isView(value))
      continue;
    const children = value instanceof Map || value instanceof Set ? [...value] : Object.values(value);
    for (const child of children) if (typeof child === 'object') reached.add(child);
  }
  return reached;
}

/**
 * Calls `fn`, and at once frees the tensors made in it, except those in its result and those passed to `keep`.
 * Parameters, buffers, gradients and optimizer state are kept.
 */
export function scope<T>(fn: () => T): T {
  const [outer, made] = [scopes.made, [] as TensorHandle[]];
  let result: T | undefined;
  scopes.made = made;
  try {
    return (result = callSynchronous('scope', fn));
  } finally {
    scopes.made = outer;
    const returned = reachableFrom(result);
    for (const tensor of made) {
      if (returned.has(tensor)) outer?.push(tensor);
      else if (!scopes.kept.has(tensor)) release(tensor);
    }
  }
}
