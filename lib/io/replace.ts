// The last step of writing a file safely.

import { native } from '../core/native.js';

/** @internal Renames `draft` over `path`. On Windows, Node's own rename fails while anyone has that open. */
export function replaceFile(draft: string, path: string): void {
  native.replaceFile(draft, path);
}
