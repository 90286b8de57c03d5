// The third stage of a tokenizer: cutting a word into tokens of the vocabulary.

import { pairMerger, type Pieces } from './bpe.js';
import { modelType, unsupported, type ModelJson } from './definition.js';
import { tokenizers } from './hugging-face.js';
import { unigram } from './unigram.js';

export type SubwordModel = (word: string) => Pieces;
type Vocabulary = ReadonlyMap<string, number>;

/** Llama and Gemma take a whole text as one word. Cutting many more characters would exhaust V8's heap. */
const MAX_WORD = 2 ** 24;
const CACHED_WORDS = 20_000;
const LONGEST_CACHED = 12;

export function createSubwordModel(json: ModelJson, vocabulary: Vocabulary): SubwordModel {
  const cut = uncachedModel(json, vocabulary);
  const cache = new Map<string, Pieces>();
  return (word) => {
    if (word.length > MAX_WORD) throw new Error(`a word may have ${MAX_WORD} characters at most, got ${word.length}`);
    // V8 keeps a longer word as a slice of its text, so the cache would hold on to all of that.
    if (word.length > LONGEST_CACHED) return cut(word);
    if (cache.size === CACHED_WORDS) cache.clear();
    if (!cache.has(word)) cache.set(word, cut(word));
    return cache.get(word) as Pieces;
  };
}

function uncachedModel(json: ModelJson, vocabulary: Vocabulary): SubwordModel {
  const unknown = json.unk_id ?? vocabulary.get(json.unk_token as string);
  const idOf = (token: string): number => {
    const id = vocabulary.get(token) ?? unknown;
    if (id === undefined) throw new Error('the vocabulary lacks a part of the text, and has no unknown token');
    return id;
  };
  const whole = (word: string, token: string) => ({ ids: [idOf(token)], starts: [0], ends: [word.length] });

  switch (modelType(json)) {
    case 'BPE': {
      if (json.dropout) throw new Error('a BPE model with dropout is not supported');
      const [lookUp, merge] = [pieceFinder(json, vocabulary, unknown), pairMerger(json, vocabulary)];
      return (word) => (json.ignore_merges && vocabulary.has(word) ? whole(word, word) : merge(lookUp(word, word)));
    }
    case 'Unigram': {
      const [cut, lookUp] = [
        unigram(json.vocab as [string, number][]),
        pieceFinder({ ...json, fuse_unk: true }, vocabulary, unknown),
      ];
      return (word) => lookUp(word, cut(word));
    }
    case 'WordPiece': {
      const prefix = json.continuing_subword_prefix ?? '##';
      const model = new (tokenizers().WordPiece)({ ...json, continuing_subword_prefix: prefix });
      return (word) => {
        const tokens = model.encode([word]);
        if (tokens.length === 1) return whole(word, tokens[0]);
        let end = prefix.length;
        const ends = tokens.map((token) => (end += token.length - prefix.length));
        return { ids: tokens.map(idOf), starts: [0, ...ends.slice(0, -1)], ends };
      };
    }
    case 'WordLevel':
      return (word) => whole(word, word);
    default:
      throw unsupported('model', json);
  }
}

/**
 * Makes a function that looks up the parts of a word. One that the vocabulary lacks becomes byte tokens, or else the
 * unknown token. With neither, it is dropped, as in Python.
 */
function pieceFinder(json: ModelJson, vocabulary: Vocabulary, unknown: number | undefined) {
  const [prefix, suffix] = [json.continuing_subword_prefix ?? '', json.end_of_word_suffix ?? ''];
  const byteIds = Array.from({ length: 256 }, (_, byte) =>
    json.byte_fallback ? vocabulary.get(`<0x${byte.toString(16).toUpperCase().padStart(2, '0')}>`) : undefined,
  );
  return (word: string, parts: Iterable<string>): Pieces => {
    const { ids, starts, ends }: Pieces = { ids: [], starts: [], ends: [] };
    let [end, followsUnknown] = [0, false];
    for (const part of parts) {
      const start = end;
      end += part.length;
      const token = (start > 0 ? prefix : '') + part + (end === word.length ? suffix : '');
      const found = vocabulary.has(token)
        ? [vocabulary.get(token)]
        : Array.from(Buffer.from(token), (byte) => byteIds[byte]);
      const isUnknown = found.includes(undefined);
      if (isUnknown && unknown === undefined) continue;
      if (isUnknown && followsUnknown && json.fuse_unk) ends[ends.length - 1] = end;
      else {
        for (const id of isUnknown ? [unknown] : found) {
          ids.push(id as number);
          starts.push(start);
          ends.push(end);
        }
      }
      followsUnknown = isUnknown;
    }
    return { ids, starts, ends };
  };
}
