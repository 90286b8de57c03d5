// The tensors of a safetensors file or a sharded model, to be read one at a time, or a few rows at a time.

import { statSync } from 'node:fs';
import type { Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import { adoptResults } from '../core/tensor.js';
import { gatherShards, prepareLoad, type LoadOptions } from './tensors.js';

export interface StoredTensor {
  shape: readonly number[];
  /** All of it, or a range of its first dim. */
  read: (options: LoadOptions, rows?: [start: number, end: number]) => Tensor;
}

function stampOf(path: string): string {
  const { size, mtimeMs, ino } = statSync(path);
  return [size, mtimeMs, ino].join();
}

/** For a file that is read in pieces: gives a function that throws if the file has changed since. */
export function watchFile(path: string): () => void {
  const stamp = stampOf(path);
  return () => {
    if (stampOf(path) === stamp) return;
    throw new Error(`${path} changed while it was being read. Load it again once its writer has finished`);
  };
}

function listShard(path: string): Map<string, StoredTensor> {
  const [entries, checkUnchanged] = [native.listSafetensors(path), watchFile(path)];
  const reader =
    (name: string): StoredTensor['read'] =>
    (options, rows) => {
      prepareLoad('load', options);
      native.loadSafetensorsPart(path, name, rows);
      const tensor = adoptResults()[0] as Tensor;
      checkUnchanged();
      return tensor;
    };
  return new Map(entries.map(([name, shape]) => [name, { shape, read: reader(name) }]));
}

/** Takes what `load` takes, and reads only the headers. */
export function listTensors(path: string): Record<string, StoredTensor> {
  return gatherShards(path, listShard);
}
