// The families that come with Weft.

import type { Family } from '../registry.js';

export const FAMILIES = [
  // One a line.
] as unknown as Family[];
