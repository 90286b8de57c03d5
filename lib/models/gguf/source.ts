// Where a GGUF model is: in a file, in a Hub repository's file, or split over several of either.

import { readSync, statSync } from 'node:fs';
import { basename } from 'node:path';
import { count } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import { Snapshot } from '../../io/hub/snapshot.js';
import { Source } from '../source.js';
import { asMatrix, MAGIC, rowBytes, tensorTypeOf, type TensorType } from './format.js';
import { damaged, readHeader, withFile, type Header } from './header.js';
import type { Metadata } from './metadata.js';

/** A tensor whose bytes are known to be in its file. */
export interface StoredTensor {
  file: Header;
  offset: number;
  shape: number[];
  type: TensorType;
}

const IN_REPOSITORY = /^(\w[\w.-]*\/\w[\w.-]*)\/(.+)$/;
const FIRST_PART = /-00001(?=-of-\d{5}\.gguf$)/;

/** Whether `name` stands for a GGUF file. Ollama keeps its files without the extension. */
export function isGguf(name: string): boolean {
  const stats = statSync(name, { throwIfNoEntry: false });
  if (stats && !stats.isFile()) return false;
  if (/\.gguf$/i.test(name)) return true;
  const start = Buffer.alloc(MAGIC.length);
  if (stats) withFile(name, (descriptor) => readSync(descriptor, start));
  return start.toString() === MAGIC;
}

/** The GGUF file that `name` stands for, or else the folder or repository. */
export async function openSource(op: string, name: string, revision: string | undefined): Promise<GgufSource | Source> {
  return isGguf(name) ? GgufSource.open(op, name, revision) : new Source(op, name, revision);
}

export class GgufSource {
  readonly metadata: Metadata;
  readonly #first: Header;
  readonly #open: (name: string) => Promise<Header>;

  private constructor(
    readonly name: string,
    first: Header,
    open: (name: string) => Promise<Header>,
  ) {
    [this.metadata, this.#first, this.#open] = [first.metadata, first, open];
  }

  /** `name` is a path, or else `owner/repository/file.gguf`. */
  static async open(op: string, name: string, revision: string | undefined): Promise<GgufSource> {
    const isLocal = statSync(name, { throwIfNoEntry: false }) !== undefined;
    const [, repository] = IN_REPOSITORY.exec(name) ?? [];
    if (!isLocal && !repository) throw new Error('there is no such file');
    if (isLocal && revision !== undefined) throw new Error('revision is for a Hub repository, got a file');
    const snapshot = isLocal ? undefined : new Snapshot(op, repository, revision);
    const open = async (file: string): Promise<Header> => {
      const download = snapshot?.file(file.slice(repository.length + 1)).catch((cause: unknown) => {
        throw errorIn(`there is no such file here, nor from the Hub's ${repository}`, cause);
      });
      return readHeader((await download) ?? file);
    };
    const first = await open(name);
    const part = first.metadata.get<number>('split.no', count) ?? 0;
    if (part > 0) throw new Error(`it is part ${part + 1} of a split model. Name the first part`);
    return new GgufSource(name, first, open);
  }

  /** The tensors of all parts, by their names. */
  async tensors(): Promise<Map<string, StoredTensor>> {
    const tensors = new Map<string, StoredTensor>();
    addTensors(tensors, this.#first);
    const parts = this.metadata.get<number>('split.count', count) ?? 1;
    if (parts > 1 && !FIRST_PART.test(this.name)) {
      throw new Error(`it is the first of ${parts} parts, so its name must end in -00001-of-${fiveDigits(parts)}.gguf`);
    }
    for (let part = 1; part < parts; part++) {
      const name = this.name.replace(FIRST_PART, `-${fiveDigits(part + 1)}`);
      try {
        const header = await this.#open(name);
        if (header.metadata.get('split.no', count) !== part) throw new Error(`it is not part ${part + 1} of a model`);
        addTensors(tensors, header);
      } catch (cause) {
        throw errorIn(basename(name), cause);
      }
    }
    return tensors;
  }
}

const fiveDigits = (number: number): string => String(number).padStart(5, '0');

/** No two tensors may share bytes, so a small file cannot ask for much memory. */
function addTensors(all: Map<string, StoredTensor>, file: Header): void {
  const { fileSize, tensors } = file;
  let end = 0;
  for (const { name, shape, typeCode, offset } of [...tensors].sort((a, b) => a.offset - b.offset)) {
    const [type, [rows, columns]] = [tensorTypeOf(name, typeCode), asMatrix(shape)];
    if (all.has(name)) throw damaged(`it holds ${name} twice`);
    if (offset < end) throw damaged(`${name} overlaps the tensor before it`);
    try {
      end = offset + rows * rowBytes(type, columns);
    } catch (cause) {
      throw errorIn(name, cause);
    }
    if (end > fileSize) throw damaged(`${name} ends at byte ${end}, and the file has ${fileSize}`);
    all.set(name, { file, offset, shape, type });
  }
}
