// Files from the Hugging Face Hub, kept in the cache that its Python library uses, so that both share downloads:
//   models--owner--name/blobs/<etag>              a file's content
//   models--owner--name/snapshots/<commit>/<file> a link to the blob
//   models--owner--name/refs/<revision>           the commit that a branch or tag last named
// The Hub's client transfers the bytes. Its own cache function writes no refs, so it could not work offline.

import { existsSync, promises as files, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { library } from '../core/lazy.js';
import { checkOptions } from '../core/options.js';
import { check, errorIn } from './checks.js';
import { pathIn, saveDownload, userCache, type Download } from './download.js';

export interface HubFileOptions {
  /** A branch, a tag or a commit. Default 'main'. */
  revision?: string;
}

/** What the Hub says of a file. */
interface Listing {
  commit: string;
  etag: string;
  size?: number;
  url: string;
  usesXet: boolean;
}

const REPO = /^(?:(dataset|space)s\/)?(\w[\w.-]*(?:\/\w[\w.-]*)?)$/;
const COMMIT = /^[0-9a-f]{40}$/;
const MAX_REDIRECTS = 5;

/**
 * The local path of a file in a Hub repository, downloaded unless the cache holds it already.
 * If the repository has no such file, the error's `code` is 'ENOENT'.
 */
export async function hubFile(repo: string, file: string, options: HubFileOptions = {}): Promise<string> {
  checkOptions('hubFile', options, ['revision']);
  const { revision = 'main' } = options;
  check(typeof repo === 'string' && REPO.test(repo), 'hubFile', "needs a repository such as 'owner/name'", repo);
  check(staysInside(file), 'hubFile', "needs a path inside the repository, such as 'config.json'", file);
  check(staysInside(revision), 'hubFile', 'revision must name a branch, a tag or a commit', revision);
  try {
    return await fetchFile(repo, file, revision);
  } catch (cause) {
    const error = errorIn(`hubFile: ${file} in ${repo}`, cause);
    throw cause instanceof NotFound ? Object.assign(error, { code: 'ENOENT' }) : error;
  }
}

class NotFound extends Error {}

function staysInside(path: unknown): boolean {
  return typeof path === 'string' && path.split('/').every((part) => !/^\.{0,2}$|[\\\0]/.test(part));
}

async function fetchFile(repo: string, file: string, revision: string): Promise<string> {
  const hub = library('@huggingface/hub');
  const [, type = 'model', name] = REPO.exec(repo) ?? [];
  const repoId = { type: type as 'model' | 'dataset' | 'space', name };
  const folder = join(cacheFolder(), hub.getRepoFolderName(repoId));
  const ref = join(folder, 'refs', revision);
  const pinned = COMMIT.test(revision);
  const knownCommit = pinned ? revision : readIfPresent(ref);
  const cached = knownCommit && join(folder, 'snapshots', knownCommit, file);
  const offline = isOn('HF_HUB_OFFLINE');
  if (cached && existsSync(cached) && (pinned || offline)) return cached;
  if (offline) throw new NotFound(`it is not in the cache at ${folder}, and HF_HUB_OFFLINE is set`);

  const hubUrl = (process.env.HF_ENDPOINT || hub.HUB_URL).replace(/\/+$/, '');
  const path = file.split('/').map(encodeURIComponent).join('/');
  let listing: Listing;
  try {
    listing = await askHub(`${hubUrl}/${repo}/resolve/${encodeURIComponent(revision)}/${path}`);
  } catch (error) {
    if (cached && existsSync(cached) && !(error instanceof NotFound)) return cached;
    throw error;
  }

  const { commit, etag, size, url } = listing;
  const [blob, snapshot] = [join(folder, 'blobs', etag), join(folder, 'snapshots', commit, file)];
  if (!existsSync(snapshot)) {
    if (!existsSync(blob)) {
      // The client looks up where a Xet file's chunks are. Any other file needs only its address.
      const downloadInfo = listing.usesXet ? undefined : { etag, url, size: size ?? Infinity };
      const request = { repo: repoId, path: file, revision: commit, hubUrl, downloadInfo, fetch: fetchWithToken(url) };
      const content = await hub.downloadFile(request);
      if (!content) throw new NotFound('the repository has no such file');
      await saveDownload(content.stream(), { path: blob, label: file, size, checksum: checksumIn(listing) });
    }
    // Windows allows symbolic links only in developer mode.
    await place(snapshot, (draft) =>
      files.symlink(relative(dirname(snapshot), blob), draft).catch(() => files.copyFile(blob, draft)),
    );
  }
  if (commit !== knownCommit) await place(ref, (draft) => files.writeFile(draft, commit));
  return snapshot;
}

async function askHub(url: string, redirects = 0): Promise<Listing> {
  const seconds = Number(process.env.HF_HUB_ETAG_TIMEOUT) || 10;
  const signal = AbortSignal.timeout(Math.min(Math.ceil(seconds * 1000), 2 ** 31 - 1));
  const request = { method: 'HEAD', redirect: 'manual', headers: { 'accept-encoding': 'identity' }, signal } as const;
  const { status, headers } = await fetchWithToken(url)(url, request).catch((cause: unknown) => {
    throw errorIn(`it is not in the cache, and ${new URL(url).origin} cannot be reached`, cause);
  });
  if (status === 404) throw new NotFound('the Hub has no such file, revision or repository');
  if (status === 401 || status === 403) {
    throw new Error(
      `the Hub refused (${status}). Check the name, and set HF_TOKEN if the repository is private or gated`,
    );
  }
  if (status >= 400) throw new Error(`the Hub answered with status ${status}`);

  const commit = headers.get('x-repo-commit') ?? '';
  const etag = (headers.get('x-linked-etag') ?? headers.get('etag') ?? '').replace(/^W\/|"/g, '');
  const location = headers.get('location');
  const moved = location === null ? undefined : new URL(location, url);
  // A renamed repository redirects within the Hub. A redirect to storage carries the file's details itself.
  if (moved?.origin === new URL(url).origin && !(commit && etag) && redirects < MAX_REDIRECTS) {
    return askHub(moved.href, redirects + 1);
  }
  // Both become file names.
  if (!COMMIT.test(commit) || !/^[\w-]+$/.test(etag)) {
    throw new Error(`${new URL(url).origin} does not answer as the Hub does: it gave no commit or ETag`);
  }
  const length = headers.get('x-linked-size') ?? (moved ? null : headers.get('content-length'));
  const usesXet = headers.has('x-xet-hash') && !isOn('HF_HUB_DISABLE_XET');
  return { commit, etag, size: length === null ? undefined : Number(length), url, usesXet };
}

/** A large file's ETag is its SHA-256, and a small file's is its Git object id. */
function checksumIn({ etag, size }: Listing): Download['checksum'] {
  if (/^[0-9a-f]{64}$/.test(etag)) return { algorithm: 'sha256', digest: etag };
  if (COMMIT.test(etag) && size !== undefined) return { algorithm: 'sha1', digest: etag, prefix: `blob ${size}\0` };
  return undefined;
}

/** A `fetch` that sends the user's token to the host of `hubUrl`, and to no other. */
function fetchWithToken(hubUrl: string): typeof fetch {
  const token = process.env.HF_TOKEN?.trim() || readIfPresent(pathIn('HF_TOKEN_PATH') ?? join(homeFolder(), 'token'));
  return (input, init) => {
    const request = new Request(input, init);
    if (token && new URL(request.url).origin === new URL(hubUrl).origin) {
      request.headers.set('authorization', `Bearer ${token}`);
    }
    return fetch(request);
  };
}

/** Puts what `create` makes at `path` in one step, since other processes share the cache. */
async function place(path: string, create: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.${library('node:crypto').randomUUID()}`;
  await files.mkdir(dirname(path), { recursive: true });
  await create(draft);
  await files.rename(draft, path);
}

function readIfPresent(path: string): string | undefined {
  return existsSync(path) ? readFileSync(path, 'utf8').trim() : undefined;
}

function isOn(variable: string): boolean {
  return /^(1|on|yes|true)$/i.test(process.env[variable] ?? '');
}

function homeFolder(): string {
  return pathIn('HF_HOME') ?? join(userCache(), 'huggingface');
}

function cacheFolder(): string {
  return pathIn('HF_HUB_CACHE') ?? pathIn('HUGGINGFACE_HUB_CACHE') ?? join(homeFolder(), 'hub');
}
