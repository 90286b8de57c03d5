// Scratch folders, fixtures and loopback servers for the tests of files and data.

import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = mkdtempSync(join(tmpdir(), 'weft-test-'));
process.on('exit', () => rmSync(root, { recursive: true, force: true }));

export const LFS_POINTER = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 12345\n`;

export const scratchFolder = () => mkdtempSync(join(root, 'case-'));

/** A path in a new folder, holding `content` if that is given. */
export function scratchFile(name, content) {
  const path = join(scratchFolder(), name);
  if (content !== undefined) writeFileSync(path, content);
  return path;
}

export const fixture = (path) => fileURLToPath(new URL(`../fixtures/${path}`, import.meta.url));

/** Serves `handle` on loopback until the test ends, or `stop` is called. */
export async function serve(t, handle) {
  const server = createServer(handle);
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
  const stop = () => new Promise((resolve) => server.close(resolve).closeAllConnections());
  t.after(stop);
  return { url: `http://127.0.0.1:${server.address().port}`, stop };
}

/** Sets environment variables until the test ends. Undefined removes one. */
export function setEnvironment(t, variables) {
  const assign = (name, value) => (value === undefined ? delete process.env[name] : (process.env[name] = value));
  for (const [name, value] of Object.entries(variables)) {
    const before = process.env[name];
    t.after(() => assign(name, before));
    assign(name, value);
  }
}

/** Checks that an error names the file and matches `cause`. */
export const naming = (path, cause) => (error) => error.message.includes(path) && cause.test(error.message);
