// A tensor's dtype, shape and values as one short text, which is how test runners come to compare them.
//
// node:assert, Jest and Vitest look at no private field and call no method. But before they compare two objects' keys,
// they compare their `Symbol.toStringTag`. A getter for it costs an op nothing. Jest and Vitest would compare an iterable
// by its items instead, so a tensor must not become one.

import type { TypedArray } from './host-data.js';
import { library } from './lazy.js';
import { tracing } from './tracing.js';

/** Beyond this many values, a hash stands for the rest. */
const SHOWN = 12;
const HASHED_AT_ONCE = 2 ** 24;

const identities = new WeakMap<object, number>();
let identitiesGiven = 0;

/** A tensor whose values cannot be read equals only itself. */
function identityOf(tensor: object): string {
  if (!identities.has(tensor)) identities.set(tensor, ++identitiesGiven);
  return `Tensor: unreadable #${identities.get(tensor)}`;
}

function hashOf(values: TypedArray): string {
  if (values instanceof Float32Array || values instanceof Float64Array) {
    // Values that are equal must have the same bits: -0 + 0 is 0, and NaNs come in many kinds.
    for (let i = 0; i < values.length; i++) values[i] = Number.isNaN(values[i]) ? NaN : values[i] + 0;
  }
  const hash = library('node:crypto').createHash('sha256');
  for (let at = 0; at < values.length; at += HASHED_AT_ONCE) hash.update(values.subarray(at, at + HASHED_AT_ONCE));
  return hash.digest('hex').slice(0, 32);
}

/** The same for two tensors exactly when their dtypes, shapes and values are. It never throws. */
export function contentsOf(tensor: { dtype: string; shape: number[]; toTypedArray(): TypedArray }): string {
  // Reading values is refused in a recording.
  if (tracing.current) return identityOf(tensor);
  let values: TypedArray;
  try {
    values = tensor.toTypedArray();
  } catch {
    return identityOf(tensor);
  }
  const rest = values.length > SHOWN ? `, ... #${hashOf(values)}` : '';
  return `Tensor: ${tensor.dtype} [${tensor.shape.join(', ')}] of ${values.subarray(0, SHOWN).join(', ')}${rest}`;
}
