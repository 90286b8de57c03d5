// The second stage of a tokenizer: splitting a text into words, which no token reaches across.

import { prepend, replace, slice, toRegExp, type Aligned, type Span } from './aligned.js';
import { unsupported, type MetaspaceJson, type PreTokenizerJson, type SplitBehavior } from './definition.js';

export type PreTokenizer = (text: Aligned) => Iterable<Aligned>;

const PUNCTUATION = String.raw`\p{P}\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E`;
export const WORD_CHARACTER = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;
export const GPT2_WORD = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const SPACE = /\p{White_Space}/gu;

export function createPreTokenizer(json: PreTokenizerJson | null): PreTokenizer {
  if (!json) return (text) => [text];
  switch (json.type) {
    case 'Sequence':
      return json.pretokenizers.map(createPreTokenizer).reduce(chain, (text) => [text]);
    case 'WhitespaceSplit':
      return splitter(SPACE, 'Removed');
    case 'Whitespace':
      return splitter(new RegExp(`[${WORD_CHARACTER}]+|[^${WORD_CHARACTER}\\p{White_Space}]+`, 'gu'), 'Removed', true);
    case 'Punctuation':
      return splitter(new RegExp(`[${PUNCTUATION}]`, 'gu'), json.behavior ?? 'Isolated');
    case 'BertPreTokenizer':
      return chain(splitter(SPACE, 'Removed'), createPreTokenizer({ type: 'Punctuation' }));
    case 'Digits':
      return splitter(/\p{N}/gu, json.individual_digits ? 'Isolated' : 'Contiguous');
    case 'FixedLength':
      return splitter(new RegExp(`.{1,${Number(json.length)}}`, 'gsu'), 'Isolated');
    case 'Split':
      return splitter(toRegExp(json.pattern), json.behavior, json.invert);
    case 'Replace': {
      const pattern = toRegExp(json.pattern);
      return (text) => [replace(text, pattern, () => json.content)];
    }
    case 'Metaspace':
      return metaspace(json);
    case 'ByteLevel': {
      const words = json.use_regex === false ? undefined : splitter(toRegExp({ Regex: GPT2_WORD }), 'Isolated');
      return function* (text) {
        if (json.add_prefix_space && !text.text.startsWith(' ')) text = prepend(text, ' ');
        for (const word of words?.(text) ?? [text]) yield replace(word, /[^!-~]/gu, spellBytes);
      };
    }
    default:
      throw unsupported('pre-tokenizer', json);
  }
}

function chain(first: PreTokenizer, second: PreTokenizer): PreTokenizer {
  return function* (text) {
    for (const part of first(text)) yield* second(part);
  };
}

/** For each behavior, whether a part joins the one before it, given which of the two are delimiters. */
const JOINS: Record<SplitBehavior, (previous: boolean, current: boolean) => boolean> = {
  Removed: () => false,
  Isolated: () => false,
  MergedWithPrevious: (previous, current) => !previous && current,
  MergedWithNext: (previous, current) => previous && !current,
  Contiguous: (previous, current) => previous === current,
};

/** The delimiters are the matches of `pattern`, or with `invert` what lies between them. */
function splitter(pattern: RegExp, behavior: SplitBehavior, invert = false): PreTokenizer {
  if (!Object.hasOwn(JOINS, behavior)) throw unsupported('split behavior', { type: behavior });
  const joins = JOINS[behavior];
  return function* (source) {
    let [start, end, wasDelimiter] = [0, 0, false];
    const isKept = () => end > start && !(wasDelimiter && behavior === 'Removed');
    while (end < source.text.length) {
      for (const [partEnd, isMatch] of nextParts(source.text, pattern, end)) {
        const isDelimiter = isMatch !== invert;
        if (!joins(wasDelimiter, isDelimiter)) {
          if (isKept()) yield slice(source, start, end);
          start = end;
        }
        [end, wasDelimiter] = [partEnd, isDelimiter];
      }
    }
    if (isKept()) yield slice(source, start, end);
  };
}

/** The ends of the text before the next match, if there is any such text, and of that match. */
function nextParts(text: string, pattern: RegExp, from: number): [end: number, isMatch: boolean][] {
  let match = findMatch(text, pattern, from);
  // An empty match here would make no progress.
  if (match?.[1] === from)
    match = findMatch(text, pattern, from + ((text.codePointAt(from) as number) > 0xffff ? 2 : 1));
  if (!match) return [[text.length, false]];
  const found: [number, boolean] = [match[1], true];
  return match[0] > from ? [[match[0], false], found] : [found];
}

/** V8 overflows its stack on a match of a few million characters, so a search sees no more than this many. */
const SEARCHED = 2 ** 20;
/** A match that ends this near the edge of a search may go on beyond it. */
const MARGIN = 64;

function findMatch(text: string, pattern: RegExp, from: number): Span | undefined {
  for (let start: number | undefined; ; from += SEARCHED - 2 * MARGIN) {
    const limit = from + SEARCHED;
    pattern.lastIndex = from;
    const match = pattern.exec(limit < text.length ? text.slice(0, limit) : text);
    // A match that starts in the margin is found again by the next search.
    if (match && (match.index < limit - 2 * MARGIN || limit >= text.length)) {
      start ??= match.index;
      if (pattern.lastIndex < limit - MARGIN || limit >= text.length) return [start, pattern.lastIndex];
    } else if (limit >= text.length) return undefined;
  }
}

/** SentencePiece's convention: a visible mark stands for each space, and starts a word. */
function metaspace({ replacement, prepend_scheme, add_prefix_space, split }: MetaspaceJson): PreTokenizer {
  const scheme = prepend_scheme ?? (add_prefix_space === false ? 'never' : 'always');
  const words = split === false ? undefined : splitter(toRegExp({ String: replacement }), 'MergedWithNext');
  return (source) => {
    let text = replace(source, / /g, () => replacement);
    const needsMark = scheme === 'always' || (scheme === 'first' && source.origin(0, 1)[0] === 0);
    if (needsMark && !text.text.startsWith(replacement)) text = prepend(text, replacement);
    return words?.(text) ?? [text];
  };
}

/** GPT-2 gives every byte a printable character: its own if it has one, and otherwise the next from U+0100 on. */
const BYTE_CHARACTERS: string[] = [];
for (let byte = 0, next = 0x100; byte < 256; byte++) {
  const isPrintable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  BYTE_CHARACTERS.push(String.fromCharCode(isPrintable ? byte : next++));
}

function spellBytes(character: string): string {
  if (character < '\x80') return BYTE_CHARACTERS[character.charCodeAt(0)];
  return Buffer.from(character).reduce((spelled, byte) => spelled + BYTE_CHARACTERS[byte], '');
}
