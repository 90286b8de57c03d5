// Escaping text and writing files, for every kind of picture.

import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, extname } from 'node:path';
import { library } from '../core/lazy.js';
import { printable } from '../core/options.js';
import { check, checkPath, errorIn, type FilePath } from '../io/checks.js';

export function escapeXml(text: string): string {
  return printable(text).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Makes the folder too. */
export function writeOutput(op: string, path: string, content: string | Uint8Array): string {
  try {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
    return path;
  } catch (cause) {
    throw errorIn(`${op}: ${path}`, cause);
  }
}

export function picturePath(op: string, given: FilePath): string {
  const path = checkPath(op, given);
  check(['.svg', '.png'].includes(extname(path).toLowerCase()), op, 'path must end in .svg or .png', path);
  return path;
}

/** Writes `svg` in the format that the path's ending names. A PNG has `zoom` pixels for each of the SVG's. */
export async function writePicture(op: string, path: string, svg: string, zoom: number): Promise<string> {
  if (extname(path).toLowerCase() === '.svg') return writeOutput(op, path, svg);
  const picture = library('sharp')(Buffer.from(svg), { density: 72 * zoom, unlimited: true });
  return writeOutput(op, path, await picture.png().toBuffer());
}
