// Finds the line of the user's code that is running.

import { findSourceMap } from 'node:module';
import { dirname, sep } from 'node:path';
import { mayReword } from '../core/options.js';

export interface Site {
  file: string;
  line: number;
  column: number;
}

const LIBRARY = dirname(__dirname) + sep;
const MAX_STACK_DEPTH = 40;

/** Keeps no stack frame, since a frame would keep the tensor that it was called on. */
function firstOutsideLibrary(_: Error, frames: NodeJS.CallSite[]): Site | undefined {
  for (const frame of frames) {
    const file = frame.getFileName();
    if (!file || file.startsWith(LIBRARY) || file.startsWith('node:')) continue;
    return { file, line: frame.getLineNumber() ?? 0, column: frame.getColumnNumber() ?? 0 };
  }
  return undefined;
}

type Callee = (...args: never[]) => unknown;

/** What `read` makes of the `depth` frames that led to `callee`, if Node lets it see them. */
function readStack(read: (_: Error, frames: NodeJS.CallSite[]) => unknown, depth: number, callee?: Callee): unknown {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder: { stack?: unknown } = {};
  // Reflect.set, because these are read-only under --frozen-intrinsics.
  Reflect.set(Error, 'prepareStackTrace', read);
  Reflect.set(Error, 'stackTraceLimit', depth);
  try {
    Error.captureStackTrace(holder, callee);
    return holder.stack;
  } finally {
    Reflect.set(Error, 'prepareStackTrace', prepareStackTrace);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}

export function currentSite(): Site | undefined {
  const site = readStack(firstOutsideLibrary, MAX_STACK_DEPTH);
  return typeof site === 'object' ? (site as Site) : undefined;
}

/** Whether Weft's own code made the running call of `callee`. */
export function isCalledFromLibrary(callee: Callee): boolean {
  return readStack((_, [caller]) => caller?.getFileName()?.startsWith(LIBRARY), 1, callee) === true;
}

/** ` (at file:line)`, through a source map if there is one. */
export function at(site: Site | undefined): string {
  if (site === undefined) return '';
  const entry = findSourceMap(site.file)?.findEntry(site.line - 1, site.column - 1);
  const isMapped = entry !== undefined && 'originalSource' in entry;
  return ` (at ${isMapped ? `${entry.originalSource}:${entry.originalLine + 1}` : `${site.file}:${site.line}`})`;
}

export function withSite(error: unknown, site: Site | undefined): unknown {
  if (!mayReword(error)) return error;
  const { message, stack } = error;
  error.message = message + at(site);
  error.stack = stack?.replace(message, () => error.message);
  return error;
}
