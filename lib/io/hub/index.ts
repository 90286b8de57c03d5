// Files from the Hugging Face Hub, kept in the cache that its Python library uses, so that both share downloads.

import { errorIn } from '../checks.js';
import { NotFound } from './errors.js';
import { checkFileName, Snapshot } from './snapshot.js';

export interface HubFileOptions {
  /** A branch, a tag or a commit. Default 'main'. */
  revision?: string;
}

/**
 * The local path of a file in a Hub repository, downloaded unless the cache holds it already.
 * If the repository has no such file, the error's `code` is 'ENOENT'.
 */
export async function hubFile(repo: string, file: string, options: HubFileOptions = {}): Promise<string> {
  const snapshot = new Snapshot('hubFile', repo, options.revision);
  checkFileName('hubFile', file);
  try {
    return await snapshot.file(file);
  } catch (cause) {
    const error = errorIn(`hubFile: ${file} in ${repo}`, cause);
    throw cause instanceof NotFound ? Object.assign(error, { code: 'ENOENT' }) : error;
  }
}
