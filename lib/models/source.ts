// Where a pretrained model's files are: in a folder, or in a repository on the Hugging Face Hub.

import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { errorIn } from '../io/checks.js';
import { hubFile } from '../io/hub.js';
import { readText } from '../io/read.js';
import { findShards } from '../io/shards.js';
import { isPlainObject } from '../nn/rules.js';
import type { Json } from './config.js';

const REPOSITORY = /^\w[\w.-]*(\/\w[\w.-]*)?$/;

export class Source {
  readonly #name: string;
  readonly #isFolder: boolean;
  readonly #revision: string | undefined;

  /** A folder that exists wins over a repository of the same name. */
  constructor(name: string, revision: string | undefined) {
    const stats = statSync(name, { throwIfNoEntry: false });
    if (stats && !stats.isDirectory()) throw new Error('needs the folder that holds the model, got a file');
    if (!stats && !REPOSITORY.test(name)) throw new Error('there is no such folder');
    if (stats && revision !== undefined) throw new Error('revision is for a Hub repository, got a folder');
    this.#name = name;
    this.#isFolder = stats !== undefined;
    this.#revision = revision;
  }

  async json(file: string): Promise<Json> {
    const json = await this.optionalJson(file);
    if (json) return json;
    if (this.#isFolder) throw new Error(`the folder has no ${file}`);
    throw new Error(`there is no such folder, and no ${file} by that name on the Hub or in its cache`);
  }

  async optionalJson(file: string): Promise<Json | undefined> {
    const path = await this.#find(file);
    if (path === undefined) return undefined;
    try {
      const json: unknown = JSON.parse(readText(path));
      if (!isPlainObject(json)) throw new Error('it must hold a JSON object');
      return json;
    } catch (cause) {
      throw errorIn(file, cause);
    }
  }

  /** A path that `load` reads all the weights from. */
  async weights(): Promise<string> {
    if (this.#isFolder) return this.#name;
    const whole = await this.#find('model.safetensors');
    if (whole) return whole;
    const index = await this.#find('model.safetensors.index.json');
    if (!index) {
      throw new Error('there is no model.safetensors. Convert .bin weights with save_pretrained() in Python first');
    }
    for (const shard of findShards('load', index)) {
      const file = relative(dirname(index), shard.path).replaceAll(sep, '/');
      await hubFile(this.#name, file, { revision: this.#revision });
    }
    return index;
  }

  async #find(file: string): Promise<string | undefined> {
    if (this.#isFolder) return [join(this.#name, file)].find(existsSync);
    return hubFile(this.#name, file, { revision: this.#revision }).catch((error: NodeJS.ErrnoException) => {
      if (error.code === 'ENOENT') return undefined;
      throw error;
    });
  }
}

/** Writes JSON files into `folder`, each in one step, so that a failure leaves the previous one whole. */
export function writeJsonFiles(op: string, folder: string, files: Record<string, Json | undefined>): void {
  const draft = join(folder, `.${randomUUID()}.json`);
  try {
    mkdirSync(folder, { recursive: true });
    for (const [name, json] of Object.entries(files)) {
      if (json === undefined) continue;
      writeFileSync(draft, `${JSON.stringify(json, null, 2)}\n`, { flush: true });
      renameSync(draft, join(folder, name));
    }
  } catch (cause) {
    if (existsSync(draft)) rmSync(draft);
    throw errorIn(`${op}: ${folder}`, cause);
  }
}
