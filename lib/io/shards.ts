// Which safetensors files a path stands for. A large model is several, with an index that maps each tensor to one.

import { readdirSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join } from 'node:path';
import { errorIn, isPlainObject } from './checks.js';
import { readText } from './read.js';

export interface Shard {
  path: string;
  /** The tensors that the index puts in this file. Absent when there is no index. */
  names?: string[];
}

/** `path` is a safetensors file, an index, or a folder that holds one of either. */
export function findShards(op: string, path: string): Shard[] {
  let file = path;
  try {
    if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) file = join(path, chooseIn(path));
    return /\.json$/i.test(file) ? readIndex(file) : [{ path: file }];
  } catch (cause) {
    throw errorIn(`${op}: ${file}`, cause);
  }
}

function chooseIn(folder: string): string {
  const names = readdirSync(folder).filter((name) => !name.startsWith('.'));
  // The names that transformers uses are preferred, in the order that it tries them.
  const usual = ['model.safetensors', 'model.safetensors.index.json'].find((name) => names.includes(name));
  const indexes = names.filter((name) => name.endsWith('.safetensors.index.json'));
  const found = usual ? [usual] : indexes.length > 0 ? indexes : names.filter((name) => name.endsWith('.safetensors'));
  if (found.some((name) => /-\d+-of-0*([2-9]|[1-9]\d+)\.safetensors$/.test(name))) {
    throw new Error('the folder holds shards, but not their .safetensors.index.json');
  }
  if (found.length > 1) throw new Error(`the folder holds several models. Name one of ${found.sort().join(', ')}`);
  // A pickle is chosen last, so that its reader's error says how to convert it.
  const chosen = found[0] ?? names.find((name) => /\.(bin|pth?|ckpt)$/.test(name));
  if (!chosen) throw new Error('the folder holds no .safetensors file');
  return chosen;
}

function readIndex(path: string): Shard[] {
  const map = (JSON.parse(readText(path)) as { weight_map?: unknown } | null)?.weight_map;
  if (!isPlainObject(map)) throw new Error('it is not the index of a sharded model: it has no "weight_map"');
  const shards = new Map<string, string[]>();
  for (const [name, file] of Object.entries(map)) {
    if (typeof file !== 'string' || isAbsolute(file) || file.split(/[/\\]/).includes('..')) {
      throw new Error(`'${name}' must be in a file inside the index's folder, got ${JSON.stringify(file)}`);
    }
    if (!shards.get(file)?.push(name)) shards.set(file, [name]);
  }
  return Array.from(shards, ([file, names]) => ({ path: join(dirname(path), file), names }));
}
