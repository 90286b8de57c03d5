// IDX, the format of MNIST: two zero bytes, a type code, the number of dims, each size, then the elements.

import { library } from '../core/lazy.js';
import { errorIn } from '../io/checks.js';
import { gunzip, isGzip, readWholeFile } from '../io/read.js';

const UNSIGNED_BYTES = 0x08;
const MAX_BYTES = 2 ** 31;
/** Enough of a gzip file to unpack the header from. */
const HEAD_BYTES = 4096;

/** Reads a file of unsigned bytes, gzipped or not. */
export function readIdx(path: string): { shape: number[]; values: Uint8Array } {
  try {
    const file = readWholeFile(path);
    const finishFlush = library('node:zlib').constants.Z_SYNC_FLUSH;
    const head = isGzip(file) ? gunzip(file.subarray(0, HEAD_BYTES), { finishFlush }) : file;
    const shape = readShape(head);
    const [start, claimed] = [4 + 4 * shape.length, shape.reduce((a, b) => a * b, 1)];
    // Unpacking allocates only as data arrives, and stops at the size that the header gives.
    const bytes = isGzip(file) ? gunzip(file, { maxOutputLength: Math.min(start + claimed, MAX_BYTES) }) : file;
    const held = bytes.length - start;
    if (held !== claimed) {
      const needs = `shape [${shape.join(', ')}] needs ${claimed} bytes, and it holds ${held}`;
      throw new Error(`the file is ${held < claimed ? 'truncated' : 'damaged'}: ${needs}`);
    }
    return { shape, values: new Uint8Array(bytes.buffer, bytes.byteOffset + start, held) };
  } catch (cause) {
    throw errorIn(path, cause);
  }
}

function readShape(head: Buffer): number[] {
  if (head.length >= 2 && head.readUInt16BE(0) !== 0) {
    throw new Error('it is not an IDX file: it does not start with two zero bytes');
  }
  if (head.length < 4 || head.length < 4 + 4 * head[3]) throw new Error('the file is truncated inside its header');
  if (head[2] !== UNSIGNED_BYTES) throw new Error(`its elements must be unsigned bytes (type 8), got type ${head[2]}`);
  return Array.from({ length: head[3] }, (_, dim) => head.readUInt32BE(4 + 4 * dim));
}
