// Requests to the Hub. The official client lists folders and fetches Xet chunks. Plain files are fetched here, since
// it gives neither a file's commit nor whether a server honoured a range.

import { vendored } from '../../core/lazy.js';
import { resumeDownload, type Download } from '../download.js';
import { bodyFrom, follow, type Reply } from '../http.js';
import { transient } from '../retry.js';
import { errorFor } from './errors.js';
import { endpoint, findToken, isEnabled, timeoutMs } from './settings.js';

export const COMMIT = /^[0-9a-f]{40}$/;

export interface Repo {
  type: 'model' | 'dataset' | 'space';
  name: string;
}

/** What the Hub says of a file. */
export interface FileMetadata {
  commit: string;
  etag: string;
  size?: number;
  usesXet: boolean;
}

export async function describeFile(repo: Repo, revision: string, file: string): Promise<FileMetadata> {
  const signal = AbortSignal.timeout(timeoutMs('HF_HUB_ETAG_TIMEOUT'));
  let commit = '';
  // A renamed repository or a mirror just redirects. A redirect to storage carries the file's details itself.
  const isFinal = ({ headers }: Response): boolean => {
    commit = headers.get('x-repo-commit') ?? commit;
    return commit !== '' && headers.has('x-linked-etag');
  };
  const hop = await request(fileUrl(repo, revision, file), { method: 'HEAD', signal }, isFinal);
  const { headers, ok } = checkStatus(hop, revision);
  const etag = (headers.get('x-linked-etag') ?? headers.get('etag') ?? '').replace(/^W\/|"/g, '');
  // Both become file names.
  if (!COMMIT.test(commit) || !/^[\w-]+$/.test(etag)) {
    throw new Error(`${hop.url.origin} does not answer as the Hub does: it gave no commit or ETag`);
  }
  if (COMMIT.test(revision) && commit !== revision) {
    throw new Error(`${hop.url.origin} was asked for commit ${revision}, and answered with ${commit}`);
  }
  const length = headers.get('x-linked-size') ?? (ok ? headers.get('content-length') : null);
  const usesXet = headers.has('x-xet-hash') && !isEnabled('HF_HUB_DISABLE_XET');
  return { commit, etag, size: length === null ? undefined : Number(length), usesXet };
}

export async function downloadFile(repo: Repo, file: string, metadata: FileMetadata, path: string): Promise<void> {
  const { commit, size } = metadata;
  let triesXet = metadata.usesXet;
  async function* readFrom(offset: number): AsyncIterable<Uint8Array> {
    // The Hub serves every Xet file over plain HTTP too, which is how a broken download goes on.
    const inChunks = triesXet && offset === 0;
    triesXet = false;
    if (inChunks) return yield* xetChunks(repo, commit, file);
    const send = async (init: RequestInit) => checkStatus(await request(fileUrl(repo, commit, file), init), commit);
    yield* bodyFrom(offset, timeoutMs('HF_HUB_DOWNLOAD_TIMEOUT'), send);
  }
  await resumeDownload(readFrom, { path, label: file, size, checksum: checksumIn(metadata.etag) });
}

/** The paths of the files in a subfolder, from the repository's root. */
export async function listFiles(repo: Repo, commit: string, subfolder: string): Promise<string[]> {
  const signal = AbortSignal.timeout(timeoutMs('HF_HUB_ETAG_TIMEOUT'));
  const query = { repo, revision: commit, path: subfolder, hubUrl: endpoint(), fetch: clientFetch({ signal }) };
  const paths = [];
  for await (const { type, path } of vendored('hub').listFiles(query)) {
    if (type === 'file' && path.startsWith(`${subfolder}/`)) paths.push(path);
  }
  return paths;
}

async function* xetChunks(repo: Repo, revision: string, path: string): AsyncIterable<Uint8Array> {
  try {
    const query = { repo, revision, path, hubUrl: endpoint(), fetch: clientFetch() };
    yield* (await vendored('hub').downloadFile(query))?.stream() ?? [];
  } catch (cause) {
    throw transient('the Xet download failed', cause);
  }
}

/** A large file's ETag is its SHA-256, and a small file's is its Git object id. */
function checksumIn(etag: string): Download['checksum'] {
  if (/^[0-9a-f]{64}$/.test(etag)) return { algorithm: 'sha256', digest: etag };
  return COMMIT.test(etag) ? { algorithm: 'sha1', digest: etag, prefix: (size) => `blob ${size}\0` } : undefined;
}

function fileUrl({ type, name }: Repo, revision: string, file: string): URL {
  const path = file.split('/').map(encodeURIComponent).join('/');
  const section = type === 'model' ? '' : `${type}s/`;
  return new URL(`${endpoint()}/${section}${name}/resolve/${encodeURIComponent(revision)}/${path}`);
}

function isHub(url: URL): boolean {
  return url.origin === new URL(endpoint()).origin;
}

/** The user's token goes to the Hub, and to no other host. */
function request(url: URL, init: RequestInit, isFinal?: (response: Response) => boolean): Promise<Reply> {
  const headers = new Headers(init.headers);
  headers.set('accept-encoding', 'identity');
  const token = findToken()?.token;
  if (token && isHub(url)) headers.set('authorization', `Bearer ${token}`);
  return follow(url, { ...init, headers }, isFinal);
}

function clientFetch(defaults?: RequestInit): typeof fetch {
  return async (url, init) => (await request(new URL(String(url)), { ...defaults, ...init })).response;
}

function checkStatus({ response, url }: Reply, revision: string): Response {
  if (response.status < 400 || response.status === 416) return response;
  throw errorFor(response, {
    revision,
    tokenSource: findToken()?.source,
    otherHost: isHub(url) ? undefined : url.origin,
  });
}
