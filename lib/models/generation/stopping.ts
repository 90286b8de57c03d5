// When a text has ended.

import type { Settings } from './options.js';

/** Tokens read before those that a stop string can span: a tokenizer decodes the start of a text in its own way. */
const MARGIN = 4;

/** Whether the last token of `text` is an end token, or completes a stop string. */
export function hasEnded(text: number[], { endTokens, stopStrings = [], tokenizer }: Settings): boolean {
  if (endTokens.includes(text[text.length - 1])) return true;
  const stops = [stopStrings].flat();
  if (!tokenizer || stops.length === 0) return false;

  // A token is at least a byte, so only the text's end need be decoded.
  const tail = text.slice(-(MARGIN + Math.max(...stops.map((stop) => Buffer.byteLength(stop)))));
  const [before, after] = [tail.slice(0, -1), tail].map((ids) => tokenizer.decode(ids));
  // `before` may end in half a character, which the last token has replaced.
  let firstNew = 0;
  while (firstNew < before.length && before[firstNew] === after[firstNew]) firstNew++;
  return stops.some((stop) => after.includes(stop, firstNew - stop.length + 1));
}
