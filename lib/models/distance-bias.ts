// Relative positions as T5 has them: a learned number is added to each attention score, by how far the key is from the
// query. Near distances have a bucket each, and far ones share buckets that grow exponentially.

import { arange, type Tensor } from '../core/index.js';
import { tracing } from '../core/tracing.js';
import type { Embedding } from '../nn/index.js';

export interface Buckets {
  count: number;
  /** From this distance on, all are in the last bucket. */
  farthest: number;
  /** Whether later keys have half of the buckets. A decoder never sees them. */
  bothWays: boolean;
}

/** `offset` is the key's position less the query's. */
function bucketOf(offset: number, { count, farthest, bothWays }: Buckets): number {
  const available = bothWays ? Math.floor(count / 2) : count;
  const exact = Math.floor(available / 2);
  const distance = bothWays ? Math.abs(offset) : Math.max(-offset, 0);
  // Some distances lie just on an edge, so this rounds as the float32 original does.
  const { fround, log } = Math;
  const share = fround(fround(log(fround(distance / exact))) / fround(log(farthest / exact)));
  const bucket = distance < exact ? distance : exact + Math.floor(fround(share * (available - exact)));
  return Math.min(bucket, available - 1) + (bothWays && offset > 0 ? available : 0);
}

/**
 * The `[heads, queries, keys]` bias from a `[buckets, heads]` table. The queries are the last of the keys' tokens,
 * unless they have `[batch, queries]` positions, which give the bias a dim for the batch too.
 */
export function distanceBias(
  table: Embedding,
  buckets: Buckets,
  queries: number,
  keys: number,
  positions?: Tensor,
): Tensor {
  const { device } = table.weight;
  // An exported graph serves every length.
  const farthest = tracing.exporter ? buckets.farthest : Math.min(buckets.farthest, keys);
  const byOffset = Array.from({ length: 2 * farthest + 1 }, (_, index) => bucketOf(index - farthest, buckets));
  const offsets = arange(keys, { device }).sub((positions ?? arange(keys - queries, keys, { device })).unsqueeze(-1));
  const places = offsets.clamp(-farthest, farthest).add(farthest);
  const bias = table.forward(byOffset).transpose().indexSelect(1, places.flatten());
  return positions ? bias.unflatten(1, [-1, queries, keys]).transpose() : bias.unflatten(1, [queries, keys]);
}
