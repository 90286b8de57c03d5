// Errors as OpenAI's API reports them.

import type { Fault } from '../../models/serving/protocol.js';

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** `param` is the field at fault. */
    readonly details: { param?: string; code?: string } = {},
  ) {
    super(message);
  }

  get body(): object {
    const { param = null, code = null } = this.details;
    const type =
      this.status >= 500 ? 'server_error' : this.status === 429 ? 'rate_limit_error' : 'invalid_request_error';
    return { error: { message: this.message, type, param, code } };
  }
}

const STATUSES: Partial<Record<Fault, number>> = { WEFT_BAD_REQUEST: 400, WEFT_QUEUE_FULL: 429 };

export function asRefusal(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  const { message, code } = error as Error & { code: Fault };
  return new Refusal(STATUSES[code] ?? 500, message);
}
