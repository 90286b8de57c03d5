// The error for what cannot be exported, as opposed to one that the model itself throws.

import { at, type Site } from '../compile/site.js';
import { usersErrors } from '../core/options.js';

export const OP = 'exportOnnx';

export class Refusal extends Error {
  constructor(reason: string, site?: Site, remedy?: string) {
    super(`${OP}: ${reason}${at(site)}${remedy ? `. ${remedy}` : ''}`);
    // It passes through the ops that it interrupts, which would put their own names on it.
    usersErrors.add(this);
  }
}

/** What a rule throws. Its message completes "cannot export conv2d ...". */
export class Unsupported extends Error {}
