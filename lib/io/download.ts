// Saving a download: it appears under its name only once it is whole and has passed its check.

import { promises as files } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { library } from '../core/lazy.js';
import { progress } from '../viz/progress.js';

export interface Download {
  path: string;
  label: string;
  size?: number;
  /** `prefix` is hashed before the content. */
  checksum?: { algorithm: 'md5' | 'sha1' | 'sha256'; digest: string; prefix?: string };
}

/** Smaller downloads are over too soon for a progress bar to help. */
const BAR_FROM_BYTES = 1_000_000;
/** `fetch` gives up on a body that is silent for this long, so an older draft has no writer. */
const ABANDONED_AFTER_MS = 300_000;

export async function saveDownload(body: AsyncIterable<Uint8Array>, download: Download): Promise<void> {
  const { path, label, size, checksum } = download;
  await files.mkdir(dirname(path), { recursive: true });
  await removeAbandonedDrafts(path);
  // Its own name keeps it apart from another process that is fetching the same file.
  const draft = `${path}.${library('node:crypto').randomUUID()}.incomplete`;
  const file = await files.open(draft, 'wx');
  try {
    const hash =
      checksum &&
      library('node:crypto')
        .createHash(checksum.algorithm)
        .update(checksum.prefix ?? '');
    const quiet = size !== undefined && size < BAR_FROM_BYTES;
    let received = 0;
    for await (const chunk of quiet ? body : progress(body, { label, total: size, unit: 'bytes' })) {
      hash?.update(chunk);
      received += chunk.byteLength;
      await file.writeFile(chunk);
    }
    if (size !== undefined && received !== size) throw new Error(`expected ${size} bytes, received ${received}`);
    const digest = hash?.digest('hex');
    if (checksum && digest !== checksum.digest) {
      throw new Error(`the download is damaged: its ${checksum.algorithm} is ${digest}, not ${checksum.digest}`);
    }
    await file.sync();
    await file.close();
    await files.rename(draft, path);
  } finally {
    await file.close();
    await files.rm(draft, { force: true });
  }
}

/** An interrupted download leaves its draft, which may be gigabytes. */
async function removeAbandonedDrafts(path: string): Promise<void> {
  for (const name of await files.readdir(dirname(path))) {
    if (!name.startsWith(`${basename(path)}.`) || !name.endsWith('.incomplete')) continue;
    const draft = join(dirname(path), name);
    const stats = await files.stat(draft).catch(() => undefined);
    if (stats && Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS) await files.rm(draft, { force: true });
  }
}

/** The path in an environment variable, with `~` expanded, or undefined if it is unset or empty. */
export function pathIn(variable: string): string | undefined {
  const path = process.env[variable];
  return path ? resolve(path.replace(/^~(?=$|[/\\])/, homedir)) : undefined;
}

export function userCache(): string {
  return pathIn('XDG_CACHE_HOME') ?? join(homedir(), '.cache');
}
