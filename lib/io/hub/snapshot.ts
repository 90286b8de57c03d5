// One commit of a repository, and when to ask the Hub about its files or to trust the cache.

import { check, errorIn } from '../checks.js';
import { retrying } from '../retry.js';
import { RepoCache } from './cache.js';
import { COMMIT, describeFile, downloadFile, listFiles, type FileMetadata, type Repo } from './client.js';
import { BareNotFound, NotFound } from './errors.js';
import { offlineVariable } from './settings.js';

const REPO = /^(?:(dataset|space)s\/)?(\w[\w.-]*(?:\/\w[\w.-]*)?)$/;
/** A model that is cached waits no longer than this between attempts, for a file that may not exist. */
const SHORT_WAIT_MS = 1000;

/** The first file that is asked for settles the commit. The rest come from it, even if the branch moves meanwhile. */
export class Snapshot {
  readonly #op: string;
  readonly #repo: Repo;
  readonly #revision: string;
  readonly #cache: RepoCache;
  #commit: string | undefined;
  /** Why the cache had to stand in for the Hub. */
  #failure: Error | undefined;
  #hasDownloaded = false;
  #hasWarned = false;

  constructor(op: string, repo: string, revision = 'main') {
    check(typeof repo === 'string' && REPO.test(repo), op, "needs a repository such as 'owner/name'", repo);
    check(staysInside(revision), op, 'revision must name a branch, a tag or a commit', revision);
    const [, type = 'model', name] = REPO.exec(repo) ?? [];
    this.#op = op;
    this.#repo = { type: type as Repo['type'], name };
    this.#revision = revision;
    this.#cache = new RepoCache(this.#repo);
    if (COMMIT.test(revision)) this.#commit = revision;
  }

  /** The file's local path. `longestWaitMs` limits the pause before another attempt. */
  async file(name: string, longestWaitMs?: number): Promise<string> {
    checkFileName(this.#op, name);
    const known = this.#commit ?? this.#cache.commitOf(this.#revision);
    const cached = known === undefined ? undefined : this.#cache.find(known, name);
    const useCache = (): string => {
      this.#commit = known;
      if (cached) return cached;
      throw new NotFound('file', 'the repository has no such file', known);
    };
    const offline = offlineVariable();
    if (cached !== undefined && (this.#commit || offline)) return useCache();
    if (offline)
      throw new NotFound('uncached', `it is not in the cache at ${this.#cache.folder}, and ${offline} is set`);

    const revision = this.#commit ?? this.#revision;
    const ask = (): Promise<FileMetadata> => describeFile(this.#repo, revision, name);
    let metadata: FileMetadata;
    try {
      metadata = await (cached === undefined ? retrying(ask, { longestWaitMs }) : ask());
    } catch (error) {
      if (error instanceof NotFound && error.commit && COMMIT.test(error.commit)) {
        await this.#cache.noteMissing(error.commit, name);
        await this.#pinCommit(revision, error.commit);
      }
      const isCertain = error instanceof NotFound && error.missing !== 'repository' && !(error instanceof BareNotFound);
      if (isCertain || (error instanceof NotFound && cached === undefined)) throw error;
      if (cached === undefined) throw errorIn('it is not in the cache', error);
      this.#failure = error as Error;
      return useCache();
    }
    const path = await this.#cache.add(name, metadata, (blob) => {
      this.#hasDownloaded = true;
      return downloadFile(this.#repo, name, metadata, blob);
    });
    await this.#pinCommit(revision, metadata.commit);
    return path;
  }

  /**
   * A file that the repository may lack. If all the files so far were cached and the Hub cannot say, it counts as
   * missing: not every program that fills the cache records what is.
   */
  async optionalFile(name: string): Promise<string | undefined> {
    const mayAssumeMissing = !this.#hasDownloaded;
    try {
      if (mayAssumeMissing && this.#failure && this.cached(name) === undefined) throw this.#failure;
      return await this.file(name, mayAssumeMissing ? SHORT_WAIT_MS : undefined);
    } catch (error) {
      if (error instanceof NotFound && (error.missing === 'file' || error.missing === 'uncached')) return undefined;
      // If a download began, the file exists.
      if (this.#hasDownloaded) throw error;
      this.#warnAssumedMissing(name, error as Error);
      return undefined;
    }
  }

  /** The file's path, null if it is known to be missing, or undefined. It makes no request. */
  cached(name: string): string | null | undefined {
    return this.#commit === undefined ? undefined : this.#cache.find(this.#commit, name);
  }

  /** The paths of the files in a subfolder. Where the Hub gives no list, as many mirrors do not, those in the cache. */
  async list(subfolder: string): Promise<string[]> {
    if (this.#commit === undefined) return [];
    const cached = this.#cache.list(this.#commit, subfolder);
    if (offlineVariable() || this.#failure) return cached;
    return listFiles(this.#repo, this.#commit, subfolder).catch(() => cached);
  }

  async #pinCommit(revision: string, commit: string): Promise<void> {
    this.#commit ??= commit;
    await this.#cache.noteCommit(revision, commit);
  }

  #warnAssumedMissing(name: string, cause: Error): void {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    const message = `${this.#repo.name} loads from the cache, without optional files such as ${name}`;
    process.emitWarning(`${this.#op}: ${message} (${cause.message})`, { type: 'WeftWarning' });
  }
}

export function checkFileName(op: string, file: string): void {
  check(staysInside(file), op, "needs a path inside the repository, such as 'config.json'", file);
}

function staysInside(path: unknown): boolean {
  return typeof path === 'string' && path.split('/').every((part) => !/^\.{0,2}$|[\\\0]/.test(part));
}
