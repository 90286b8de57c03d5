// Reading a GGUF header. Every count and length is held against the file's size before anything is made for it.
//
// @huggingface/gguf is not used: it reads zeros past the end of a cut file, and drops U+FEFF from the start of a token.

import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { numberRule } from '../../core/rules.js';
import { checkIsData } from '../../io/read.js';
import { watchFile } from '../../io/stored.js';
import { ALIGNMENT, MAGIC, roundUp, VALUE_TYPES, VERSION, type ValueType } from './format.js';
import { List, Metadata, StringList, type Value } from './metadata.js';

export interface TensorEntry {
  name: string;
  /** Outermost first, as in PyTorch. The file has the reverse. */
  shape: number[];
  typeCode: number;
  /** Where its bytes start in the file. */
  offset: number;
}

export interface Header {
  path: string;
  checkUnchanged(): void;
  fileSize: number;
  metadata: Metadata;
  tensors: TensorEntry[];
}

/** The largest tokenizers take about 15 MiB. */
const MAX_BYTES = 2 ** 27;
const MAX_ENTRIES = 2 ** 16;
const MAX_ITEMS = 2 ** 22;
const MAX_DIMS = 4;

type Scalar = Exclude<ValueType, 'string' | 'array'>;

const SCALARS: Record<Scalar, [size: number, read: (bytes: Buffer, at: number) => number | boolean]> = {
  bool: [1, (bytes, at) => bytes[at] !== 0],
  uint8: [1, (bytes, at) => bytes.readUInt8(at)],
  int8: [1, (bytes, at) => bytes.readInt8(at)],
  uint16: [2, (bytes, at) => bytes.readUInt16LE(at)],
  int16: [2, (bytes, at) => bytes.readInt16LE(at)],
  uint32: [4, (bytes, at) => bytes.readUInt32LE(at)],
  int32: [4, (bytes, at) => bytes.readInt32LE(at)],
  uint64: [8, (bytes, at) => bytes.readUInt32LE(at) + bytes.readUInt32LE(at + 4) * 2 ** 32],
  int64: [8, (bytes, at) => bytes.readUInt32LE(at) + bytes.readInt32LE(at + 4) * 2 ** 32],
  float32: [4, (bytes, at) => bytes.readFloatLE(at)],
  float64: [8, (bytes, at) => bytes.readDoubleLE(at)],
};

export function withFile<T>(path: string, use: (descriptor: number) => T): T {
  const descriptor = openSync(path, 'r');
  try {
    return use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

export function readExactly(descriptor: number, into: Uint8Array, position: number): void {
  for (let done = 0; done < into.length;) {
    const count = readSync(descriptor, into, done, into.length - done, position + done);
    if (count === 0) throw new Error('the file became shorter while it was read');
    done += count;
  }
}

/** Walks through a header, whose length shows only at its end. */
class Cursor {
  /** Pages that are never written take no memory. */
  readonly bytes: Buffer;
  position = 0;
  /** What is being read, for errors. */
  subject = 'the header';
  #loaded = 0;

  constructor(
    readonly descriptor: number,
    readonly fileSize: number,
  ) {
    this.bytes = Buffer.allocUnsafeSlow(Math.min(fileSize, MAX_BYTES));
  }

  /** Passes `length` bytes, and gives their start. */
  skip(length: number): number {
    const [start, end] = [this.position, this.position + length];
    if (end > this.#loaded) {
      this.#checkRoom(length);
      const ahead = Math.min(end + 2 ** 18, this.bytes.length);
      readExactly(this.descriptor, this.bytes.subarray(this.#loaded, ahead), this.#loaded);
      this.#loaded = ahead;
    }
    this.position = end;
    return start;
  }

  number(type: 'uint32' | 'uint64'): number {
    const [size, read] = SCALARS[type];
    return read(this.bytes, this.skip(size)) as number;
  }

  count(things: string, most: number, type: 'uint32' | 'uint64' = 'uint64'): number {
    const count = this.number(type);
    if (count > most) throw damaged(`${this.subject} claims ${count} ${things}, and the limit is ${most}`);
    return count;
  }

  string(): string {
    return this.bytes.toString('utf8', this.skip(this.number('uint64')), this.position);
  }

  name(): string {
    return this.bytes.toString('utf8', this.skip(this.count('bytes for a name', MAX_ENTRIES)), this.position);
  }

  value(): Value {
    const type = this.#type();
    if (type === 'string') return this.string();
    if (type === 'array') return this.#list();
    const [size, read] = SCALARS[type];
    const value = read(this.bytes, this.skip(size));
    return type === 'float32' ? shortestDecimal(value as number) : value;
  }

  #list(): List {
    const [type, length, { bytes }] = [this.#type(), this.count('items', MAX_ITEMS), this];
    if (type === 'array') throw new Error(`${this.subject} is a list of lists, which is not supported`);
    if (type !== 'string') {
      const [size, read] = SCALARS[type];
      const start = this.skip(length * size);
      return new List(type === 'bool' ? 'boolean' : 'number', length, (index) => read(bytes, start + index * size));
    }
    const bounds = new Uint32Array(length + 1).fill(this.position);
    for (let index = 1; index <= length; index++) {
      this.skip(this.number('uint64'));
      bounds[index] = this.position;
    }
    return new StringList(bytes, bounds);
  }

  #type(): ValueType {
    const code = this.number('uint32');
    if (code >= VALUE_TYPES.length) throw damaged(`${this.subject} has the unknown type ${code}`);
    return VALUE_TYPES[code];
  }

  #checkRoom(length: number): void {
    const [end, need] = [this.position + length, `${this.subject} needs ${length} bytes at byte ${this.position}`];
    if (end > this.fileSize) throw damaged(`${need}, and the file has ${this.fileSize}`);
    if (end > MAX_BYTES) throw damaged(`${need}, and a header may have ${MAX_BYTES} at most`);
  }
}

export const damaged = (reason: string): Error => new Error(`the file is truncated or damaged: ${reason}`);

/** The number that a float32 was written for, such as 1e-5 for 0.000009999999747. */
function shortestDecimal(value: number): number {
  const candidates = Array.from({ length: 9 }, (_, digits) => Number(value.toPrecision(digits + 1)));
  return candidates.find((candidate) => Math.fround(candidate) === value) ?? value;
}

function checkStart(cursor: Cursor): void {
  const head = Buffer.alloc(Math.min(cursor.fileSize, 256));
  readExactly(cursor.descriptor, head, 0);
  checkIsData(head);
  if (!MAGIC.startsWith(head.toString('latin1', 0, MAGIC.length))) {
    throw new Error(
      `it is not a GGUF file: it starts with the bytes ${head.toString('hex', 0, 4)}, not with '${MAGIC}'`,
    );
  }
  cursor.skip(MAGIC.length);
  const version = cursor.number('uint32');
  if (version === VERSION << 24) throw new Error('it is a big-endian GGUF file, which is not supported');
  if (version !== 2 && version !== VERSION) {
    throw new Error(`it has the GGUF version ${version}, and only 2 and ${VERSION} are supported`);
  }
}

const powerOfTwo = numberRule('a power of 2', (n) => n >= 1 && Number.isInteger(Math.log2(n)));

export function readHeader(path: string): Header {
  const checkUnchanged = watchFile(path);
  return withFile(path, (descriptor) => {
    const cursor = new Cursor(descriptor, fstatSync(descriptor).size);
    checkStart(cursor);
    const [tensorCount, settingCount] = [cursor.count('tensors', MAX_ENTRIES), cursor.count('settings', MAX_ENTRIES)];

    const values = new Map<string, Value>();
    while (values.size < settingCount) {
      cursor.subject = `setting ${values.size + 1} of ${settingCount}`;
      const key = (cursor.subject = cursor.name());
      if (values.has(key)) throw damaged(`it sets '${key}' twice`);
      values.set(key, cursor.value());
    }

    const tensors = Array.from({ length: tensorCount }, (_, index): TensorEntry => {
      cursor.subject = `tensor ${index + 1} of ${tensorCount}`;
      const name = cursor.name();
      const sizes = Array.from({ length: cursor.count('dims', MAX_DIMS, 'uint32') }, () => cursor.number('uint64'));
      return { name, shape: sizes.reverse(), typeCode: cursor.number('uint32'), offset: cursor.number('uint64') };
    });

    const metadata = new Metadata(values);
    const alignment = metadata.get<number>('general.alignment', powerOfTwo) ?? ALIGNMENT;
    for (const tensor of tensors) {
      if (tensor.offset % alignment !== 0) throw damaged(`${tensor.name} does not start at a multiple of ${alignment}`);
      tensor.offset += roundUp(cursor.position, alignment);
    }
    return { path, checkUnchanged, fileSize: cursor.fileSize, metadata, tensors };
  });
}
