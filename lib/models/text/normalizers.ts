// The first stage of a tokenizer: cleaning a text, such as by lowering its case.

import { prepend, remove, replace, skipSpace, skipSpaceBack, slice, toRegExp, type Aligned } from './aligned.js';
import { unsupported, type NormalizerJson } from './definition.js';

export type Normalizer = (text: Aligned) => Aligned;

/** A character with the marks or Hangul letters that may combine with it, or else any one that is not ASCII. */
const COMBINING_SEQUENCE = /.[\p{M}\u1160-\u11FF\u3131-\u318E\uFF9E-\uFFDC]{1,64}|\P{ASCII}/gsu;
const MARK = String.raw`[\p{Grapheme_Extend}\p{Mc}\p{Emoji_Modifier}\u200D\u0E33\u0EB3]`;
/** A grapheme that may have fewer than 6 bytes, or else one character. */
const SHORT_GRAPHEME = new RegExp(String.raw`\r\n|(?!${MARK})[ -~\xA0-\uFFFF]${MARK}{1,2}(?!${MARK})|.`, 'gsu');
const CONTROL = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\uFFFD]/gu;
const CHINESE =
  /[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]/gu;

export function createNormalizer(json: NormalizerJson | null): Normalizer {
  if (!json) return (text) => text;
  switch (json.type) {
    case 'Sequence': {
      const steps = json.normalizers.map(createNormalizer);
      return (text) => steps.reduce((result, step) => step(result), text);
    }
    case 'NFC':
    case 'NFD':
    case 'NFKC':
    case 'NFKD':
      return (text) => normalizeUnicode(text, json.type);
    case 'Lowercase':
      return lowercase;
    case 'StripAccents':
      return (text) => remove(text, /\p{M}/gu);
    case 'Replace': {
      const pattern = toRegExp(json.pattern);
      return (text) => replace(text, pattern, () => json.content);
    }
    case 'Prepend':
      return (text) => prepend(text, json.prepend);
    case 'Strip':
      return (source) => {
        const { text } = source;
        const end = json.strip_right ? skipSpaceBack(text, text.length) : text.length;
        return slice(source, json.strip_left ? skipSpace(text, 0) : 0, end);
      };
    case 'Precompiled':
      return json.precompiled_charsmap ? sentencePiece(json.precompiled_charsmap) : (text) => text;
    case 'BertNormalizer':
      return (text) => {
        if (json.clean_text) text = replace(remove(text, CONTROL), /[^\P{White_Space} ]/gu, () => ' ');
        if (json.handle_chinese_chars) text = replace(text, CHINESE, (character) => ` ${character} `);
        if (json.strip_accents ?? json.lowercase) text = remove(normalizeUnicode(text, 'NFD'), /\p{Mn}/gu);
        return json.lowercase ? lowercase(text) : text;
      };
    default:
      throw unsupported('normalizer', json);
  }
}

function normalizeUnicode(text: Aligned, form: string): Aligned {
  return replace(text, COMBINING_SEQUENCE, (sequence) => sequence.normalize(form));
}

/** A character at a time, so that a word's last Σ becomes σ, as it does in Python's tokenizers, and not ς. */
function lowercase(text: Aligned): Aligned {
  return replace(text, /\p{Changes_When_Lowercased}/gu, (character) => character.toLowerCase());
}

/** Applies SentencePiece's table of replacements to each short grapheme, and otherwise to each character. */
function sentencePiece(base64: string): Normalizer {
  const lookUp = readCharsMap(Buffer.from(base64, 'base64'));
  const ascii = Array.from({ length: 128 }, (_, code) => lookUp(Buffer.of(code)) ?? String.fromCharCode(code));
  const normalize = (grapheme: string): string => {
    if (grapheme.length === 1 && grapheme < '\x80') return ascii[grapheme.charCodeAt(0)];
    const whole = Buffer.byteLength(grapheme) < 6 ? lookUp(Buffer.from(grapheme)) : undefined;
    return whole ?? Array.from(grapheme, (character) => lookUp(Buffer.from(character)) ?? character).join('');
  };
  return (text) => replace(text, SHORT_GRAPHEME, normalize);
}

/**
 * The table is its trie's size, a double-array trie of UTF-8 keys in Darts-clone's layout, and the replacements, each
 * ended by a zero byte. The result gives the replacement of the shortest key that starts its argument.
 */
function readCharsMap(table: Buffer): (key: Uint8Array) => string | undefined {
  const replacements = table.subarray(4 + table.readUInt32LE(0));
  const unitAt = (node: number) => table.readInt32LE(4 + 4 * node);
  const offsetOf = (unit: number) => (unit >>> 10) << ((unit & 0x200) >> 6);
  return (key) => {
    let node = offsetOf(unitAt(0));
    for (const byte of key) {
      node ^= byte;
      const unit = unitAt(node);
      if (byte === 0 || (unit & 0x800000ff) !== byte) return undefined;
      node ^= offsetOf(unit);
      const isLeaf = unit & 0x100;
      if (!isLeaf) continue;
      const start = unitAt(node) & 0x7fffffff;
      return replacements.toString('utf8', start, replacements.indexOf(0, start));
    }
    return undefined;
  };
}
