// Text that remembers where in the user's text each part of it came from, through every edit and split.

import type { Pattern } from './definition.js';
import { tokenizers } from './hugging-face.js';

/** A start and an end, as `String.slice` takes them. */
export type Span = [start: number, end: number];

export interface Aligned {
  readonly text: string;
  /** The span of the user's text that a part of `text`, not empty, came from. */
  origin(start: number, end: number): Span;
}

export function original(text: string): Aligned {
  return { text, origin: (start, end) => [start, end] };
}

export function slice(source: Aligned, from: number, to: number): Aligned {
  return { text: source.text.slice(from, to), origin: (start, end) => source.origin(from + start, from + end) };
}

/** Replaces each match of a global pattern. The alignment is computed on first use, since most callers want only ids. */
export function replace(source: Aligned, pattern: RegExp, replacement: (match: string) => string): Aligned {
  const text = source.text.replace(pattern, replacement);
  if (text === source.text) return source;
  let alignment: { starts: Int32Array; ends: Int32Array } | undefined;
  return {
    text,
    origin(start, end) {
      alignment ??= align(source.text, text.length, pattern, replacement);
      return source.origin(alignment.starts[start], alignment.ends[end - 1]);
    },
  };
}

export function remove(source: Aligned, pattern: RegExp): Aligned {
  return replace(source, pattern, () => '');
}

/** The prefix counts as part of the first character. */
export function prepend(source: Aligned, prefix: string): Aligned {
  return replace(source, /^./gsu, (first) => prefix + first);
}

/** For each position of the edited text, its span in `before`. All of a replacement comes from all of its match. */
function align(before: string, length: number, pattern: RegExp, replacement: (match: string) => string) {
  const [starts, ends] = [new Int32Array(length), new Int32Array(length)];
  let [read, written] = [0, 0];
  const copyUpTo = (end: number) => {
    while (read < end) {
      starts[written] = read;
      ends[written++] = ++read;
    }
  };
  for (const { 0: match, index } of before.matchAll(pattern)) {
    const replaced = replacement(match);
    if (replaced === match) continue;
    copyUpTo(index);
    read += match.length;
    starts.fill(index, written, written + replaced.length);
    ends.fill(read, written, written + replaced.length);
    written += replaced.length;
  }
  copyUpTo(before.length);
  return { starts, ends };
}

/** tokenizer.json has Oniguruma's syntax, which Hugging Face's package translates. */
export function toRegExp(pattern: Pattern): RegExp {
  return new (tokenizers().SplitPreTokenizer)({ pattern }).pattern;
}

const WHITESPACE = /\p{White_Space}/u;

/** Where the whitespace from `index` on ends. */
export function skipSpace(text: string, index: number): number {
  while (index < text.length && WHITESPACE.test(text[index])) index++;
  return index;
}

/** Where the whitespace before `index` starts. A pattern such as `/\s+$/` would take quadratic time. */
export function skipSpaceBack(text: string, index: number): number {
  while (index > 0 && WHITESPACE.test(text[index - 1])) index--;
  return index;
}
