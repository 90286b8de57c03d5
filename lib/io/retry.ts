// Retrying a request after a transient failure.

import { setTimeout as sleep } from 'node:timers/promises';
import { errorIn } from './checks.js';

const RETRIES = 5;
const FIRST_WAIT_MS = 250;
/** The Hub counts requests over five minutes. */
const LONGEST_WAIT_MS = 300_000;
const WARN_FROM_MS = 10_000;
const TRANSIENT_STATUSES = [408, 429, 500, 502, 503, 504];

/** A failure that is worth retrying. `waitMs` is the pause that the server asked for. */
export class Transient extends Error {
  waitMs?: number;
}

export function transient(context: string, cause: unknown): Transient {
  return new Transient(errorIn(context, cause).message, { cause });
}

export function statusError({ status, headers }: Response, message: string): Error {
  if (!TRANSIENT_STATUSES.includes(status)) return new Error(message);
  // The Hub's RateLimit header holds the requests that remain, and the seconds until there are more.
  const after = /\br=0;\s*t=(\d+)/.exec(headers.get('ratelimit') ?? '')?.[1] ?? headers.get('retry-after') ?? '';
  const waitMs = /^\d+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - Date.now();
  if (!(waitMs > 0)) return new Transient(message);
  return Object.assign(new Transient(`${message}, and asks for a wait of ${Math.ceil(waitMs / 1000)} s`), { waitMs });
}

interface RetryOptions {
  /** It gives up rather than pause for longer. */
  longestWaitMs?: number;
  /** How far the work has come. A failure does not count if this has reached a new high. */
  progress?: () => number;
}

/** Calls `attempt` again after each transient failure, with pauses that double. */
export async function retrying<T>(attempt: () => Promise<T>, options: RetryOptions = {}): Promise<T> {
  const { longestWaitMs = LONGEST_WAIT_MS, progress = () => 0 } = options;
  let furthest = progress();
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof Transient)) throw error;
      if (progress() > furthest) [furthest, failures] = [progress(), 0];
      const waitMs = error.waitMs ?? FIRST_WAIT_MS * 2 ** failures;
      if (failures === RETRIES || waitMs > longestWaitMs) throw error;
      if (waitMs >= WARN_FROM_MS) process.emitWarning(`Waiting, because ${error.message}`, { type: 'WeftWarning' });
      await sleep(waitMs);
    }
  }
}
