// Where a pretrained model's files are: in a folder, or in a repository on the Hugging Face Hub.

import { randomUUID } from 'node:crypto';
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { isUint8Array } from 'node:util/types';
import { isPlainObject } from '../core/rules.js';
import { errorIn } from '../io/checks.js';
import { NotFound } from '../io/hub/errors.js';
import { Snapshot } from '../io/hub/snapshot.js';
import { readText } from '../io/read.js';
import { findShards } from '../io/shards.js';
import { replaceFile } from '../io/replace.js';
import type { Json } from './config.js';
import { floatsIn, jsonFile, noteFloats } from './python-json.js';

const REPOSITORY = /^\w[\w.-]*(\/\w[\w.-]*)?$/;
const WEIGHTS = ['model.safetensors', 'model.safetensors.index.json'];

export class Source {
  readonly name: string;
  /** Absent for a folder. */
  readonly #snapshot: Snapshot | undefined;

  /** A folder that exists wins over a repository of the same name. A repository's files all come from one commit. */
  constructor(op: string, name: string, revision: string | undefined) {
    const stats = statSync(name, { throwIfNoEntry: false });
    if (stats && !stats.isDirectory()) throw new Error('needs the folder that holds the model, got a file');
    if (!stats && !REPOSITORY.test(name)) throw new Error('there is no such folder');
    if (stats && revision !== undefined) throw new Error('revision is for a Hub repository, got a folder');
    this.name = name;
    this.#snapshot = stats ? undefined : new Snapshot(op, name, revision);
  }

  async json(file: string): Promise<Json> {
    return readJson(file, await this.path(file));
  }

  async optionalJson(file: string): Promise<Json | undefined> {
    const path = await this.optionalPath(file);
    return path === undefined ? undefined : readJson(file, path);
  }

  async optionalBytes(file: string): Promise<Uint8Array | undefined> {
    const path = await this.optionalPath(file);
    return path === undefined ? undefined : readFileSync(path);
  }

  async path(file: string): Promise<string> {
    const path = await (this.#snapshot?.file(file).catch(failedOn(file)) ?? this.optionalPath(file));
    if (path === undefined) throw new Error(`the folder has no ${file}`);
    return path;
  }

  /** Ask for the files that must exist first: they settle the commit, and show whether the Hub can be reached. */
  async optionalPath(file: string): Promise<string | undefined> {
    if (this.#snapshot) return this.#snapshot.optionalFile(file).catch(failedOn(file));
    return [join(this.name, file)].find(existsSync);
  }

  /** The first of `files` that exists. */
  async firstOf(files: readonly string[]): Promise<string> {
    let firstError: unknown;
    for (const file of files) {
      try {
        await this.path(file);
        return file;
      } catch (error) {
        firstError ??= error;
        const { cause } = error as Error;
        const isMissing = cause instanceof NotFound && (cause.missing === 'file' || cause.missing === 'uncached');
        if (this.#snapshot && !isMissing) throw error;
      }
    }
    throw firstError;
  }

  /** The paths of the files in one of the model's subfolders, from the model's root. */
  async list(subfolder: string): Promise<string[]> {
    if (this.#snapshot) return this.#snapshot.list(subfolder);
    const path = join(this.name, subfolder);
    return existsSync(path) ? readdirSync(path).map((name) => `${subfolder}/${name}`) : [];
  }

  /** A path that `load` reads all the weights from. */
  async weights(): Promise<string> {
    const snapshot = this.#snapshot;
    if (!snapshot) return checkHasWeights(this.name);
    // With either form in the cache, the Hub need not be asked about the other.
    const cached = WEIGHTS.find((file) => snapshot.cached(file));
    for (const file of cached ? [cached] : WEIGHTS) {
      const path = await snapshot.file(file).catch((error: unknown) => {
        return error instanceof NotFound && error.missing === 'file' ? undefined : failedOn(file)(error);
      });
      if (path === undefined) continue;
      for (const shard of findShards('load', path)) {
        await this.path(relative(dirname(path), shard.path).replaceAll(sep, '/'));
      }
      return path;
    }
    throw new Error('there is no model.safetensors. Convert .bin weights with save_pretrained() in Python first');
  }
}

/** Weights under another name will do, as long as `load` can tell which file is meant. */
function checkHasWeights(folder: string): string {
  try {
    if (!WEIGHTS.some((file) => existsSync(join(folder, file)))) findShards('load', folder);
    return folder;
  } catch (error) {
    throw errorIn('there is no model.safetensors', (error as Error).cause);
  }
}

function failedOn(file: string): (cause: unknown) => never {
  return (cause) => {
    if (!(cause instanceof NotFound)) throw errorIn(file, cause);
    if (cause.missing === 'revision') throw cause;
    // The name may have been meant as a folder's.
    if (cause.missing === 'repository') throw new Error(`there is no such folder, and ${cause.message}`, { cause });
    throw cause.commit ? errorIn(file, cause) : errorIn(`there is no such folder, and no ${file} by that name`, cause);
  };
}

function readJson(file: string, path: string): Json {
  try {
    const text = readText(path);
    const json: unknown = JSON.parse(text);
    if (!isPlainObject(json)) throw new Error('it must hold a JSON object');
    return file.endsWith('config.json') ? noteFloats(json, text) : json;
  } catch (cause) {
    throw errorIn(file, cause);
  }
}

/** JSON, bytes, or the pieces of a file that is too large to hold. */
type Content = Json | Uint8Array | Iterable<Uint8Array>;

function piecesOf(content: Content): Iterable<Uint8Array> {
  if (isUint8Array(content)) return [content];
  return Symbol.iterator in content ? (content as Iterable<Uint8Array>) : [jsonFile(content, floatsIn(content))];
}

/** Writes into `folder`, each file in one step, so that a failure leaves the previous one whole. */
export function writeFiles(op: string, folder: string, files: Record<string, Content | undefined>): void {
  const draft = join(folder, `.${randomUUID()}.draft`);
  try {
    for (const [name, content] of Object.entries(files)) {
      if (content === undefined) continue;
      const path = join(folder, name);
      mkdirSync(dirname(path), { recursive: true });
      for (const piece of piecesOf(content)) appendFileSync(draft, piece);
      appendFileSync(draft, '', { flush: true });
      replaceFile(draft, path);
    }
  } catch (cause) {
    if (existsSync(draft)) rmSync(draft);
    throw errorIn(`${op}: ${folder}`, cause);
  }
}
