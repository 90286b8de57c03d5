// Gives the native store a way to make V8 collect garbage. src/node/collector.rs decides when.

import { createRequire } from 'node:module';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

type Collect = (options?: { type: 'minor' }) => void;

let collect: Collect | undefined;

/** A context made while the flag is set has `gc`. The flag is process-wide, so another worker may unset it first. */
function obtainCollect(): Collect {
  const userExposedIt = typeof globalThis.gc === 'function';
  // The `gc` that Bun and Deno put in a context always collects the whole heap.
  if (process.versions.bun) {
    const { edenGC, fullGC } = createRequire(__filename)('bun:jsc') as Record<'edenGC' | 'fullGC', () => void>;
    return (options) => (options ? edenGC() : fullGC());
  }
  if (process.versions.deno && userExposedIt) return globalThis.gc as Collect;
  for (let attempt = 0; attempt < 1000; attempt++) {
    setFlagsFromString('--expose-gc');
    const found = runInNewContext('globalThis.gc') as Collect | undefined;
    if (!userExposedIt) setFlagsFromString('--no-expose-gc');
    if (found) return found;
  }
  throw new Error('Weft could not reach the garbage collector to free tensors. Start Node with --expose-gc');
}

export function collectGarbage(major: boolean): void {
  collect ??= obtainCollect();
  // Only a call with no argument is a major collection on every version of Node.
  if (major) collect();
  else collect({ type: 'minor' });
}
