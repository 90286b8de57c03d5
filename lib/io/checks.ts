// Argument checks that the file, data and progress functions share.

import { fileURLToPath } from 'node:url';
import { describeValue } from '../core/options.js';

export { isPlainObject, printable } from '../core/options.js';

/** A path, or a `file:` URL such as `new URL('weights.safetensors', import.meta.url)`. */
export type FilePath = string | URL;

/** Throws unless `holds`. `requirement` completes the sentence, as in `batchSize must be a number`. */
export function check(holds: boolean, op: string, requirement: string, got: unknown): asserts holds {
  if (!holds) throw new Error(withoutControls(`${op}: ${requirement}, got ${describeValue(got)}`));
}

export function checkPath(op: string, path: FilePath): string {
  if (path instanceof URL && path.protocol === 'file:') return fileURLToPath(path);
  check(typeof path === 'string' && path !== '', op, 'needs a path', path);
  return path;
}

export function checkWhole(op: string, name: string, value: unknown, least: number, most = Infinity): number {
  const bounds = most === Infinity ? `of at least ${least}` : `from ${least} to ${most}`;
  const holds = typeof value === 'number' && Number.isSafeInteger(value) && value >= least && value <= most;
  check(holds, op, `${name} must be a whole number ${bounds}`, value);
  return value;
}

export function checkFlag(op: string, name: string, value: unknown): boolean {
  check(typeof value === 'boolean', op, `${name} must be true or false`, value);
  return value;
}

export function checkChoice<T extends string>(op: string, name: string, value: T, choices: readonly T[]): T {
  check(choices.includes(value), op, `${name} must be ${choices.map((choice) => `'${choice}'`).join(' or ')}`, value);
  return value;
}

/** A message may quote a file or a name, whose control characters must not reach the terminal. */
function withoutControls(message: string): string {
  return message.replace(/[^\P{Cc}\n]/gu, '\uFFFD');
}

export function warn(message: string): void {
  process.emitWarning(withoutControls(message), { type: 'WeftWarning' });
}

/** An error that says where `cause` happened, such as `readCsv: table.csv`. */
export function errorIn(context: string, cause: unknown): Error {
  let reason = cause instanceof Error ? cause.message : String(cause);
  // fetch says only "fetch failed", and keeps the reason inside.
  if (cause instanceof TypeError && cause.cause instanceof Error) reason += ` (${cause.cause.message})`;
  return new Error(withoutControls(`${context}: ${reason}`), { cause });
}
