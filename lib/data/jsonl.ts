// JSON Lines: a file with one JSON value on each line.

import { checkPath, errorIn, type FilePath } from '../io/checks.js';
import { readText } from '../io/read.js';

export interface JsonlOptions {
  /** A name that `TextDecoder` knows, such as 'shift_jis'. Needed unless it is UTF-8, UTF-16 or Windows-1252. */
  encoding?: string;
}

const OP = 'readJsonl';

/** The value on each line that is not blank. The values are not checked against `Row`. */
export function readJsonl<Row = Record<string, unknown>>(path: FilePath, options: JsonlOptions = {}): Row[] {
  const file = checkPath(OP, path);
  try {
    const text = readText(file, options.encoding);
    const rows: Row[] = [];
    text.split('\n').forEach((untrimmed, index) => {
      // This also removes the byte-order marks that joining files leaves in the middle.
      const line = untrimmed.trim();
      if (line === '') return;
      try {
        rows.push(parseLine(line) as Row);
      } catch (cause) {
        const shown = line.length > 60 ? `${line.slice(0, 60)}...` : line;
        const hint = isJson(text) ? '. The file is one JSON document, not JSON Lines: read it with JSON.parse' : '';
        throw new Error(`line ${index + 1} is not JSON: ${shown} (${(cause as Error).message})${hint}`, { cause });
      }
    });
    return rows;
  } catch (cause) {
    throw errorIn(`${OP}: ${file}`, cause);
  }
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Python's json module writes NaN and Infinity, which JSON lacks. They pass through JSON.parse as marked strings. */
function parseLine(line: string): unknown {
  try {
    return JSON.parse(line);
  } catch (error) {
    // The marker is a zero character, so the line's own strings must have none.
    if (!/NaN|Infinity/.test(line) || line.includes('\\u0000')) throw error;
    const marked = line.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity)/gs, (match, word?: string) =>
      word ? `"\\u0000${word}"` : match,
    );
    return JSON.parse(marked, (_, value: unknown) =>
      typeof value === 'string' && value.startsWith('\0') ? Number(value.slice(1)) : value,
    );
  }
}
