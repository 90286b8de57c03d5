// Checks on the token ids that a model reads, and on the tensors that go with them.

import type { Index, Tensor } from '../core/index.js';
import { asIndex } from '../core/ops/indexing.js';
import { onBehalfOf } from '../core/options.js';
import { aTensor, check, formatShape, isFloat, sameShape } from '../core/rules.js';
import type { Embedding } from '../nn/index.js';

const someIds = { needs: 'token ids, as an integer tensor or an array', accepts: aTensor.accepts };

/** `[batch, time]` or `[time]` ids, on the device of `like` if they come as arrays. */
export function readIds(op: string, name: string, input: Index | undefined, like: Tensor): Tensor {
  const ids = check(op, name, asIndex(op, input, like), someIds);
  if (isFloat(ids)) throw new Error(`${op}: ${name} must be integer token ids, got ${ids.dtype}. Use to('int64')`);
  if (ids.dims >= 1 && ids.dims <= 2 && ids.size > 0) return ids;
  throw new Error(`${op}: needs token ids of shape [batch, time] or [time], got ${formatShape(ids.shape)}`);
}

/** The rows of `table`. An id that it lacks gets an error that says which input held it. */
export function lookUp(op: string, name: string, table: Embedding, ids: Tensor): Tensor {
  return onBehalfOf(`${op}: ${name}`, () => table.forward(ids));
}

export function asBatch(values: Tensor): Tensor {
  return values.dims === 1 ? values.unsqueeze(0) : values;
}

/** A value for each token, such as a mask, as `[batch, time]`. One row serves for all. */
export function perToken(op: string, name: string, values: Tensor | undefined, [batch, time]: readonly number[]) {
  if (!values) return undefined;
  const rows = asBatch(values);
  if (sameShape(rows.shape, [batch, time]) || sameShape(rows.shape, [1, time])) return rows.expand(batch, time);
  throw new Error(`${op}: ${name} must have shape [${batch}, ${time}], got ${formatShape(values.shape)}`);
}

export function checkLength(op: string, limit: number, time: number, past = 0): void {
  if (past + time <= limit) return;
  throw new Error(`${op}: reads ${limit} tokens at most, got ${time}${past ? ` after ${past}` : ''}`);
}
