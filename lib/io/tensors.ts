// Tensor files: safetensors and NumPy's formats. src/io does the reading and writing.

import { writeArguments } from '../core/bridge.js';
import { deviceName } from '../core/device.js';
import { Tensor, type DeviceLike, type DType } from '../core/index.js';
import { native } from '../core/native.js';
import { checkOptions } from '../core/options.js';
import { adoptResults } from '../core/tensor.js';
import { check, checkPath, isPlainObject, warn, type FilePath } from './checks.js';
import { findShards } from './shards.js';

export interface LoadOptions {
  device?: DeviceLike;
  /** A float dtype to convert the floats to. Integers and booleans keep theirs. */
  dtype?: DType;
}

/** Writes a safetensors file. Whatever goes wrong, a previous file at `path` stays whole. */
export function save(path: FilePath, tensors: Record<string, Tensor>, metadata: Record<string, string> = {}): void {
  const file = checkPath('save', path);
  check(isPlainObject(tensors), 'save', 'needs an object of tensors, such as model.stateDict()', tensors);
  check(isPlainObject(metadata), 'save', 'metadata must be an object of strings', metadata);
  const [named, notes] = [Object.entries(tensors), Object.entries(metadata)];
  for (const [name, value] of named) check(value instanceof Tensor, 'save', `'${name}' must be a tensor`, value);
  for (const [key, value] of notes)
    check(typeof value === 'string', 'save', `metadata '${key}' must be a string`, value);
  const names = named.map(([name]) => name);
  // UTF-8 cannot hold half of a surrogate pair, so the text would come back changed.
  for (const text of [...names, ...notes.flat()]) {
    check(!/\p{Surrogate}/u.test(text), 'save', 'names and metadata must be well-formed Unicode', text);
  }
  writeArguments(named.map(([, tensor]) => tensor));
  native.saveSafetensors(file, names, notes);
}

/** Reads a safetensors file, the index of a sharded model, or a folder that holds either. */
export function load(path: FilePath, options?: LoadOptions): Record<string, Tensor> {
  return gatherShards(checkPath('load', path), (shard) => {
    prepareLoad('load', options);
    return adoptNamed(native.loadSafetensors(shard));
  });
}

/** @internal What `read` finds in each of the files that `path` stands for. */
export function gatherShards<T>(path: string, read: (shard: string) => Map<string, T>): Record<string, T> {
  const tensors = new Map<string, T>();
  for (const shard of findShards('load', path)) {
    const found = read(shard.path);
    const lacking = shard.names?.find((name) => !found.has(name));
    if (lacking !== undefined)
      throw new Error(`load: ${shard.path}: it lacks '${lacking}', which the index puts in it`);
    for (const [name, tensor] of found) {
      if (tensors.has(name)) throw new Error(`load: ${shard.path}: it holds '${name}', and so does another shard`);
      tensors.set(name, tensor);
    }
  }
  // Unlike assignment, this makes `__proto__` an ordinary key.
  return Object.fromEntries(tensors);
}

/** The strings that were saved with the tensors at `path`, without reading those. */
export function loadMetadata(path: FilePath): Record<string, string> {
  const shards = findShards('loadMetadata', checkPath('loadMetadata', path));
  return Object.fromEntries(shards.flatMap((shard) => native.loadMetadata(shard.path)));
}

/** Writes a NumPy .npy file, as safely as `save` does. */
export function saveNpy(path: FilePath, tensor: Tensor): void {
  const file = checkPath('saveNpy', path);
  writeArguments([tensor]);
  native.saveNpy(file);
}

/** Reads a NumPy .npy file. */
export function loadNpy(path: FilePath, options?: LoadOptions): Tensor {
  const file = checkPath('loadNpy', path);
  prepareLoad('loadNpy', options);
  native.loadNpy(file);
  return adoptResults()[0] as Tensor;
}

/** Reads the numeric arrays of a NumPy .npz file. Any other entry, such as text, is left out with a warning. */
export function loadNpz(path: FilePath, options?: LoadOptions): Record<string, Tensor> {
  const file = checkPath('loadNpz', path);
  prepareLoad('loadNpz', options);
  const [names, skipped] = native.loadNpz(file);
  const tensors = Object.fromEntries(adoptNamed(names));
  for (const entry of skipped) warn(`loadNpz: ${file}: left out ${entry}`);
  return tensors;
}

/** @internal */
export function prepareLoad(op: string, options?: LoadOptions): void {
  checkOptions(op, options, ['device', 'dtype']);
  writeArguments([deviceName(options?.device), options?.dtype]);
}

function adoptNamed(names: string[]): Map<string, Tensor> {
  return new Map(adoptResults().map((tensor, index) => [names[index], tensor as Tensor]));
}
