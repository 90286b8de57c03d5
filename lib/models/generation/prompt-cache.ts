// The keys and values of a text, kept from one call of `generate` to the next.

import type { LaneModel } from './lanes.js';
import { Session } from './session.js';

/**
 * Pass the same one as `cache` to each turn of a chat, and `generate` reads only the part of the prompt that is new.
 * It starts afresh by itself if the model has changed.
 */
export class PromptCache {
  #session: Session | undefined;

  /** How many tokens it holds. */
  get length(): number {
    const lanes = this.#session?.lanes;
    return lanes?.count ? lanes.lengthOf(0) : 0;
  }

  /** Empties it, and frees its memory. */
  clear(): void {
    this.#session?.lanes.free();
    this.#session = undefined;
  }

  /** @internal A call from inside `work` gets a session of its own. One of over `maxBytes` is not kept afterwards. */
  lend<T>(model: LaneModel, maxBytes: number, work: (session: Session) => T): T {
    if (!this.#session?.serves(model)) this.clear();
    const session = this.#session ?? new Session(model);
    this.#session = undefined;
    try {
      return work(session);
    } finally {
      this.clear();
      if (session.lanes.bytes > maxBytes) session.lanes.free();
      this.#session = session;
    }
  }
}
