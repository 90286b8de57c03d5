// One repository's part of the cache, laid out as huggingface_hub does it:
//   models--owner--name/blobs/<etag>              a file's content
//   models--owner--name/snapshots/<commit>/<file> a link to the blob
//   models--owner--name/refs/<revision>           the commit that a branch or tag last named
//   models--owner--name/.no_exist/<commit>/<file> an empty file, which records that the commit has no such file
// The JavaScript client's own cache function writes neither refs nor .no_exist, so it could not work offline.

import { existsSync, promises as files, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { library, vendored } from '../../core/lazy.js';
import { withLock } from '../lock.js';
import { replaceFile } from '../replace.js';
import { COMMIT, type FileMetadata, type Repo } from './client.js';
import { cacheFolder } from './settings.js';

export class RepoCache {
  readonly folder: string;
  readonly #locks: string;

  constructor(repo: Repo) {
    const name = vendored('hub').getRepoFolderName(repo);
    this.folder = join(cacheFolder(), name);
    this.#locks = join(cacheFolder(), '.locks', name);
  }

  commitOf(revision: string): string | undefined {
    const ref = join(this.folder, 'refs', revision);
    const commit = isFile(ref) ? readFileSync(ref, 'utf8').trim() : '';
    return COMMIT.test(commit) ? commit : undefined;
  }

  /** The file's path, null if the commit is known not to have it, or undefined if the cache cannot tell. */
  find(commit: string, file: string): string | null | undefined {
    const path = join(this.folder, 'snapshots', commit, file);
    if (isFile(path)) return path;
    return isFile(join(this.folder, '.no_exist', commit, file)) ? null : undefined;
  }

  list(commit: string, subfolder: string): string[] {
    const path = join(this.folder, 'snapshots', commit, subfolder);
    return existsSync(path) ? readdirSync(path).map((name) => `${subfolder}/${name}`) : [];
  }

  /** Gives the file's path. `download` fills the blob, unless another commit or another caller has done so. */
  async add(file: string, { commit, etag }: FileMetadata, download: (blob: string) => Promise<void>): Promise<string> {
    const [blob, path] = [join(this.folder, 'blobs', etag), join(this.folder, 'snapshots', commit, file)];
    if (isFile(path)) return path;
    // Python holds <etag>.lock with flock, which Node lacks, and may leave that file behind.
    await withLock(join(this.#locks, `${etag}.weft.lock`), async () => {
      if (isFile(path)) return;
      const isNew = !isFile(blob);
      if (isNew) await download(blob);
      await createAtomically(path, (draft) => linkBlob(blob, draft, isNew));
    });
    return path;
  }

  async noteCommit(revision: string, commit: string): Promise<void> {
    if (revision !== commit && this.commitOf(revision) !== commit) await this.#note(join('refs', revision), commit);
  }

  async noteMissing(commit: string, file: string): Promise<void> {
    await this.#note(join('.no_exist', commit, file), '');
  }

  /** A cache that cannot be written still serves what it holds. */
  async #note(name: string, text: string): Promise<void> {
    await createAtomically(join(this.folder, name), (draft) => files.writeFile(draft, text)).catch(() => undefined);
  }
}

function isFile(path: string): boolean {
  return existsSync(path) && statSync(path).isFile();
}

/** Windows allows symbolic links only in developer mode, and FAT has no hard ones either. A copy is the last resort. */
async function linkBlob(blob: string, path: string, isNew: boolean): Promise<void> {
  await files.symlink(relative(dirname(path), blob), path).catch(() => undefined);
  if (!isFile(path)) await files.link(blob, path).catch(() => undefined);
  if (isFile(path)) return;
  // Another commit's file may be a link to a blob that was there before.
  if (isNew) replaceFile(blob, path);
  else await files.copyFile(blob, path);
}

/** Puts what `create` makes at `path` in one step, since other processes share the cache. */
async function createAtomically(path: string, create: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.${library('node:crypto').randomUUID()}`;
  await files.mkdir(dirname(path), { recursive: true });
  try {
    await create(draft);
    replaceFile(draft, path);
  } finally {
    await files.rm(draft, { force: true });
  }
}
