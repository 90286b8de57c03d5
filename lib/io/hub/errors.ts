// What the Hub's refusals mean. A 404 alone says little: its X-Error-Code header says what is missing.

import { statusError } from '../retry.js';

/** With 'uncached', the Hub was not asked. */
type Missing = 'file' | 'revision' | 'repository' | 'uncached';

export class NotFound extends Error {
  /** `commit` is the one that lacks the file, if the Hub said so. */
  constructor(
    readonly missing: Missing,
    message: string,
    readonly commit?: string,
  ) {
    super(message);
  }
}

/** A 404 that does not say what is missing. A mirror may mean the file, and a gateway that the Hub is down. */
export class BareNotFound extends NotFound {}

export interface RequestContext {
  revision: string;
  /** Where the user's token came from, if there is one. */
  tokenSource?: string;
  /** The host that answered, if a redirect led away from the Hub. */
  otherHost?: string;
}

export function errorFor(response: Response, { revision, tokenSource, otherHost }: RequestContext): Error {
  const { status, headers } = response;
  const code = headers.get('x-error-code');
  const detail = headers.has('x-error-message') ? `. It says: ${headers.get('x-error-message')}` : '';
  const token = `the token in ${tokenSource}`;
  const noToken = otherHost
    ? `${otherHost} gets no token, since a redirect led there. To send it one, set HF_ENDPOINT to that address`
    : tokenSource === undefined && 'set HF_TOKEN';

  if (code === 'RevisionNotFound') {
    return new NotFound('revision', `the repository has no revision '${revision}': it is no branch, tag or commit`);
  }
  if (code === 'GatedRepo') {
    const advice = noToken
      ? `Ask for access on its page, and ${noToken}`
      : `Ask on its page for access: ${token} has none`;
    return new Error(`the repository is gated. ${advice}${detail}`);
  }
  const access = `If it is private or gated, ${noToken || `check that ${token} is valid and may read it`}`;
  if (status === 404 && code === 'RepoNotFound') {
    return new NotFound('repository', `the Hub has no such repository. ${access}`);
  }
  if (status === 404) {
    const commit = headers.get('x-repo-commit') ?? undefined;
    if (code === 'EntryNotFound' || commit) return new NotFound('file', 'the repository has no such file', commit);
    return new BareNotFound('file', `the Hub has no such file, repository or revision ('${revision}')`);
  }
  if (status === 401 || status === 403) {
    return new Error(`the Hub refused (${status}). Check the repository's name. ${access}${detail}`);
  }
  return statusError(response, `${otherHost ?? 'the Hub'} answered with status ${status}${detail}`);
}
