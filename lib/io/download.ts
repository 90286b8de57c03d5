// Saving a download: it appears under its name only once it is whole and has passed its check.

import { constants, createReadStream, existsSync, promises as files, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { library } from '../core/lazy.js';
import { progress } from './progress.js';
import { CannotResume } from './http.js';
import { replaceFile } from './replace.js';
import { retrying, Transient } from './retry.js';

export interface Download {
  path: string;
  label: string;
  size?: number;
  /** `prefix` makes, from the content's size, what is hashed before the content. */
  checksum?: { algorithm: 'md5' | 'sha1' | 'sha256'; digest: string; prefix?: (size: number) => string };
}

/** Smaller downloads are over too soon for a progress bar to help. */
const BAR_FROM_BYTES = 1_000_000;
/** `fetch` gives up on a body that is silent for this long, so an older draft has no writer. */
const ABANDONED_AFTER_MS = 300_000;

class Damaged extends Error {}

/** Saves `body` in one attempt, and leaves nothing behind if that fails. */
export async function saveDownload(body: AsyncIterable<Uint8Array>, download: Download): Promise<void> {
  // Its own name keeps it apart from another process that is fetching the same file.
  const draft = `${download.path}.${library('node:crypto').randomUUID()}.incomplete`;
  await prepareFolder(download.path, draft);
  try {
    await complete(draft, 0, body, download);
  } finally {
    await files.rm(draft, { force: true });
  }
}

/**
 * Saves a file whose path stands for one content, going on from where an earlier attempt or run stopped.
 * Two callers at once write the same bytes at the same places, which wastes time but does no harm.
 */
export async function resumeDownload(
  readFrom: (offset: number) => AsyncIterable<Uint8Array>,
  download: Download,
): Promise<void> {
  const draft = `${download.path}.weft.incomplete`;
  const saved = (): number => statSync(draft, { throwIfNoEntry: false })?.size ?? 0;
  const attempt = async (): Promise<void> => {
    const offset = saved();
    try {
      await complete(draft, offset, readFrom(offset), download);
    } catch (error) {
      // Another caller finished first.
      if (existsSync(download.path)) return files.rm(draft, { force: true });
      const isUseless = error instanceof Damaged || error instanceof CannotResume;
      if (isUseless || saved() === 0) await files.rm(draft, { force: true });
      // The damage may be in the bytes of an earlier attempt, so a fresh download is worth trying.
      throw error instanceof Damaged && offset > 0 ? new Transient(error.message) : error;
    }
  };
  await prepareFolder(download.path, draft);
  await retrying(attempt, { progress: saved });
}

/** Writes `rest` into the draft from `offset` on, checks the whole, and gives it its name. */
async function complete(draft: string, offset: number, rest: AsyncIterable<Uint8Array>, download: Download) {
  const { path, label, size, checksum } = download;
  const file = await files.open(draft, constants.O_WRONLY | constants.O_CREAT);
  let received = offset;
  try {
    if (size === undefined || offset < size) {
      const quiet = size !== undefined && size < BAR_FROM_BYTES;
      for await (const chunk of quiet ? rest : progress(rest, { label, total: size, initial: offset, unit: 'bytes' })) {
        for (let done = 0; done < chunk.length;) {
          done += (await file.write(chunk, done, chunk.length - done, received + done)).bytesWritten;
        }
        received += chunk.length;
        if (size !== undefined && received > size) break;
      }
    }
    await file.sync();
  } finally {
    await file.close();
  }
  if (size !== undefined && received !== size) {
    throw new (received < size ? Transient : Damaged)(`expected ${size} bytes, received ${received}`);
  }
  if (checksum) await verify(draft, received, checksum);
  replaceFile(draft, path);
}

async function verify(path: string, size: number, checksum: NonNullable<Download['checksum']>): Promise<void> {
  const hash = library('node:crypto').createHash(checksum.algorithm);
  hash.update(checksum.prefix?.(size) ?? '');
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk as Buffer);
  const digest = hash.digest('hex');
  if (digest !== checksum.digest) {
    throw new Damaged(`the download is damaged: its ${checksum.algorithm} is ${digest}, not ${checksum.digest}`);
  }
}

/** Makes the file's folder, and removes the drafts that nobody will finish, which may be gigabytes. */
async function prepareFolder(path: string, ownDraft: string): Promise<void> {
  await files.mkdir(dirname(path), { recursive: true });
  for (const name of await files.readdir(dirname(path))) {
    const draft = join(dirname(path), name);
    if (name === basename(ownDraft) || !name.startsWith(`${basename(path)}.`) || !name.endsWith('.incomplete'))
      continue;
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
