// A text file as training data for a language model.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { DataLoader, DistributedSampler, type ProcessGroup, tensor } from '@weft-ml/framework';

export const DEFAULT_TEXT = join(__dirname, '..', 'data', 'text', 'almanac.txt');

/** Reads UTF-8, or UTF-16 with a byte-order mark, with any kind of line ending. */
export function readTextFile(path: string): string {
  const mark = new Map([
    ['fffe', 'utf-16le'],
    ['feff', 'utf-16be'],
  ]);
  try {
    const bytes = readFileSync(path);
    const text = new TextDecoder(mark.get(bytes.toString('hex', 0, 2)) ?? 'utf-8', { fatal: true }).decode(bytes);
    if (text.includes('\0')) throw new Error('it holds zero bytes');
    return text.replace(/\r\n?/g, '\n');
  } catch (cause) {
    throw new Error(`Cannot read ${path} as UTF-8 text: ${(cause as Error).message}`);
  }
}

/** Shuffled batches of `context` tokens from anywhere in a text. Each token's target is the one after it.
 * With a group, each rank gets its part of each batch. */
export function nextTokenLoader(ids: number[], context: number, batchSize: number, group?: ProcessGroup) {
  if (ids.length <= context) {
    throw new Error(`The text must be longer than --context, which is ${context} tokens. It has ${ids.length}`);
  }
  const tokens = tensor(Int32Array.from(ids));
  const windows = {
    length: ids.length - context,
    get: (start: number) => [tokens.narrow(0, start, context), tokens.narrow(0, start + 1, context)],
  };
  if (!group) return new DataLoader(windows, { batchSize, shuffle: true });
  const sampler = new DistributedSampler(windows, group);
  return new DataLoader(windows, { batchSize: Math.ceil(batchSize / group.size), sampler });
}
