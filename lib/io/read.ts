// Reading data files whole, with errors that name the usual mistakes.

import { constants, isUtf8 } from 'node:buffer';
import { readFileSync, statSync } from 'node:fs';
import type { ZlibOptions } from 'node:zlib';
import { library } from '../core/lazy.js';

export function readWholeFile(path: string): Buffer {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) throw new Error('there is no such file');
  if (stats.isDirectory()) throw new Error('needs a file, got a folder');
  const bytes = readFileSync(path);
  checkIsData(bytes);
  return bytes;
}

/** `bytes` need be only the file's start. */
export function checkIsData(bytes: Buffer): void {
  if (bytes.length === 0) throw new Error('the file is empty');
  const head = bytes.toString('utf8', 0, 256).trimStart().toLowerCase();
  if (head.startsWith('version https://git-lfs')) {
    throw new Error('it is a Git LFS pointer, not the data that it points to. Run `git lfs pull`');
  }
  if (head.startsWith('<!doctype html') || head.startsWith('<html')) {
    throw new Error('it is a web page, probably saved by a failed download. Download the raw file again');
  }
}

export function isGzip(bytes: Uint8Array): boolean {
  return bytes[0] === 0x1f && bytes[1] === 0x8b;
}

export function gunzip(bytes: Uint8Array, options: ZlibOptions): Buffer {
  try {
    return library('node:zlib').gunzipSync(bytes, options);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const tooLong = code === 'ERR_BUFFER_TOO_LARGE';
    const reason = tooLong ? `it unpacks to more than the ${options.maxOutputLength} bytes expected` : undefined;
    throw new Error(reason ?? `its gzip data is truncated or damaged (${message})`, { cause });
  }
}

/** The file's text, with `\n` for every line ending. */
export function readText(path: string, encoding?: string): string {
  const limit = constants.MAX_STRING_LENGTH;
  let bytes = readWholeFile(path);
  if (isGzip(bytes)) bytes = gunzip(bytes, { maxOutputLength: limit });
  if (bytes.length > limit) throw new Error(`a file may have ${limit} bytes at most, got ${bytes.length}`);
  if (['504b0304', 'd0cf11e0'].includes(bytes.toString('hex', 0, 4))) {
    throw new Error('it is a spreadsheet or a zip archive, not text. Export it as text, or unpack it');
  }
  const text = decode(bytes, encoding);
  if (text.includes('\0')) throw new Error('it is not text: it holds zero bytes');
  // Old programs end a file with Ctrl-Z, and careless ones add a second byte-order mark or carriage return.
  const end = text.endsWith('\x1a') ? -1 : undefined;
  return text
    .slice(0, end)
    .replace(/^\uFEFF+/, '')
    .replace(/\r\r\n|\r\n?/g, '\n');
}

function decode(bytes: Buffer, encoding?: string): string {
  if (encoding !== undefined) return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  // Without a byte-order mark, UTF-16 shows by the zero half of a first character that is ASCII.
  const mark = bytes.toString('hex', 0, 2);
  if (mark === 'fffe' || bytes[1] === 0) return decode(bytes, 'utf-16le');
  if (mark === 'feff' || bytes[0] === 0) return decode(bytes, 'utf-16be');
  // What is not UTF-8 is most often from Excel on a Western Windows. Node 20 decodes that rightly only as a stream.
  return isUtf8(bytes) ? bytes.toString() : new TextDecoder('windows-1252').decode(bytes, { stream: true });
}
