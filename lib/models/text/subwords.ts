// The third stage of a tokenizer: cutting a word into tokens of the vocabulary.

import { replace, slice, type Aligned } from './aligned.js';
import { modelType, unsupported, vocabularyOf, type ModelJson } from './definition.js';
import { tokenizers } from './hugging-face.js';
import { unigram } from './unigram.js';

/** Takes a token, which is the part of `source` from `start` to `end`. */
export type Emit = (id: number, source: Aligned, start: number, end: number) => void;
export type SubwordModel = (word: Aligned, emit: Emit) => void;

/** The package's BPE takes a few hundred bytes for each character of a word. */
const MAX_BPE_WORD = 2 ** 23;
/** A longer word is first cut where no token can span the cut. */
const LONG_WORD = 64;

export function createSubwordModel(json: ModelJson, vocabulary = vocabularyOf(json)): SubwordModel {
  const unknown = json.unk_id ?? vocabulary.get(json.unk_token as string);
  switch (modelType(json)) {
    case 'BPE':
      return bytePairs(json, vocabulary, unknown);
    case 'WordPiece':
      return wordPiece(json, vocabulary, unknown);
    case 'Unigram': {
      const cut = unigram(json.vocab as [string, number][]);
      const emitPieces = pieceEmitter({ ...json, fuse_unk: true }, vocabulary, unknown);
      return (word, emit) => emitPieces(word, cut(word.text), emit);
    }
    case 'WordLevel':
      return (word, emit) => emit(vocabulary.get(word.text) ?? orRefuse(unknown), word, 0, word.text.length);
    default:
      throw unsupported('model', json);
  }
}

function orRefuse(unknown: number | undefined): number {
  if (unknown === undefined) throw new Error('the vocabulary lacks a part of the text, and has no unknown token');
  return unknown;
}

type Vocabulary = ReadonlyMap<string, number>;

function wordPiece(json: ModelJson, vocabulary: Vocabulary, unknown: number | undefined): SubwordModel {
  const prefix = json.continuing_subword_prefix ?? '##';
  const model = new (tokenizers().WordPiece)({ ...json, continuing_subword_prefix: prefix });
  return (word, emit) => {
    const pieces = model.encode([word.text]);
    let start = 0;
    for (const piece of pieces) {
      const end = pieces.length === 1 ? word.text.length : start + piece.length - (start && prefix.length);
      emit(vocabulary.get(piece) ?? orRefuse(unknown), word, start, end);
      start = end;
    }
  };
}

function bytePairs(json: ModelJson, vocabulary: Vocabulary, unknown: number | undefined): SubwordModel {
  for (const setting of ['dropout', 'continuing_subword_prefix'] as const) {
    if (json[setting]) throw new Error(`a BPE model with ${setting} is not supported`);
  }
  const model = new (tokenizers().BPE)({ ...json, vocab: {} });
  const emitPieces = pieceEmitter(json, vocabulary, unknown);
  const cut = safeCutter(vocabulary);
  return (word, emit) => {
    const whole = json.ignore_merges ? vocabulary.get(word.text) : undefined;
    if (whole !== undefined) return emit(whole, word, 0, word.text.length);
    for (let part of word.text.length > LONG_WORD && !json.end_of_word_suffix ? cut(word) : [word]) {
      if (part.text.length > MAX_BPE_WORD) {
        throw new Error(`a word may have ${MAX_BPE_WORD} characters at most, got ${part.text.length}`);
      }
      let pieces = model.bpe(part.text);
      // With nothing to stand for an unknown character, Python drops it before its neighbours merge.
      if (unknown === undefined && !json.byte_fallback && pieces.some((piece) => !vocabulary.has(piece))) {
        part = replace(part, /./gsu, (character) => (vocabulary.has(character) ? character : ''));
        pieces = model.bpe(part.text);
      }
      emitPieces(part, pieces, emit);
    }
  };
}

/** Llama and Gemma take a whole text as one word. No merge joins two characters that are neighbours in no token. */
function safeCutter(vocabulary: Vocabulary): (word: Aligned) => Iterable<Aligned> {
  const pairAt = (text: string, index: number) => (text.charCodeAt(index - 1) << 16) | text.charCodeAt(index);
  const neighbours = new Set<number>();
  return function* (word) {
    if (neighbours.size === 0) {
      for (const token of vocabulary.keys()) for (let i = 1; i < token.length; i++) neighbours.add(pairAt(token, i));
    }
    const { text } = word;
    for (let start = 0, end = 1; end <= text.length; end++) {
      const isInsideCharacter = (text.codePointAt(end - 1) as number) > 0xffff;
      if (end < text.length && (isInsideCharacter || neighbours.has(pairAt(text, end)))) continue;
      // Unknown characters stay together, since a run of them may become one token.
      if (end < text.length && !vocabulary.has(text[end]) && !vocabulary.has(text[end - 1])) continue;
      yield slice(word, start, end);
      start = end;
    }
  };
}

/** Emits the pieces that spell a word. One that the vocabulary lacks becomes byte tokens or the unknown token. */
function pieceEmitter(json: ModelJson, vocabulary: Vocabulary, unknown: number | undefined) {
  const byteIds = Array.from({ length: 256 }, (_, byte) =>
    json.byte_fallback ? vocabulary.get(`<0x${byte.toString(16).toUpperCase().padStart(2, '0')}>`) : undefined,
  );
  const idsOf = (piece: string): number[] | undefined => {
    const id = vocabulary.get(piece);
    const ids = id === undefined ? Array.from(Buffer.from(piece), (byte) => byteIds[byte]) : [id];
    return ids.includes(undefined) ? undefined : (ids as number[]);
  };
  return (word: Aligned, pieces: readonly string[], emit: Emit): void => {
    for (let index = 0, start = 0; index < pieces.length;) {
      const ids = idsOf(pieces[index]);
      let end = start + pieces[index++].length;
      while (!ids && json.fuse_unk && index < pieces.length && !idsOf(pieces[index])) end += pieces[index++].length;
      // The last piece may carry a suffix that marks the end of a word.
      for (const id of ids ?? [orRefuse(unknown)]) emit(id, word, start, Math.min(end, word.text.length));
      start = end;
    }
  };
}
