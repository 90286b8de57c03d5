// Finding the tokens that are matched whole, such as [MASK] or <|im_end|>, before a text is split into words.

import { skipSpace, skipSpaceBack, slice, type Aligned } from './aligned.js';
import type { AddedToken } from './definition.js';
import { WORD_CHARACTER } from './pre-tokenizers.js';

/** An added token, or with no id the text between two. */
export type Section = [text: Aligned, id?: number];

const STARTS_WORD = new RegExp(`^[${WORD_CHARACTER}]`, 'u');
const ENDS_WORD = new RegExp(`[${WORD_CHARACTER}]$`, 'u');

/** `tokens` has each token under the text to look for. Of two that start at one place, the longer wins. */
export function addedTokenSplitter(tokens: ReadonlyMap<string, AddedToken>): (text: Aligned) => Iterable<Section> {
  const longestFirst = [...tokens.keys()].filter(Boolean).sort((a, b) => b.length - a.length);
  const escaped = longestFirst.map((content) => content.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  const pattern = new RegExp(escaped.join('|'), 'g');
  return function* (source) {
    const { text } = source;
    let done = 0;
    while (escaped.length > 0 && done < text.length) {
      const found = findNext(text, done);
      if (!found) break;
      const [start, end, id] = found;
      if (start > done) yield [slice(source, done, start)];
      yield [slice(source, start, end), id];
      done = end;
    }
    if (done < text.length) yield [slice(source, done, text.length)];
  };

  function findNext(text: string, from: number): [start: number, end: number, id: number] | undefined {
    pattern.lastIndex = from;
    for (let match; (match = pattern.exec(text));) {
      const { id, single_word, lstrip, rstrip } = tokens.get(match[0]) as AddedToken;
      const [start, end] = [match.index, pattern.lastIndex];
      const [before, after] = [text.slice(Math.max(start - 2, 0), start), text.slice(end, end + 2)];
      if (single_word && (ENDS_WORD.test(before) || STARTS_WORD.test(after))) continue;
      return [lstrip ? Math.max(skipSpaceBack(text, start), from) : start, rstrip ? skipSpace(text, end) : end, id];
    }
    return undefined;
  }
}
