// Runs the stages of a tokenizer on one text: added tokens, normalizer, pre-tokenizer, subword model.

import { addedTokenSplitter } from './added-tokens.js';
import { original, type Aligned, type Span } from './aligned.js';
import type { Definition } from './definition.js';
import { createNormalizer } from './normalizers.js';
import { createPreTokenizer } from './pre-tokenizers.js';
import { createSubwordModel } from './subwords.js';

/** A text, or the words of a text that is split already. */
export type TextOrWords = string | readonly string[];

/** The tokens of one text. `offsets` and `wordIds` are empty unless they were asked for. */
export interface Tokens {
  ids: number[];
  offsets: Span[];
  wordIds: number[];
}

export type Segmenter = (text: TextOrWords, withOffsets: boolean) => Tokens;

/** V8 ends the process when an array outgrows about this many items. */
const MAX_LENGTH = 10 ** 8;

export function createSegmenter(definition: Definition, vocabulary: Map<string, number>): Segmenter {
  const normalize = createNormalizer(definition.normalizer);
  const splitWords = createPreTokenizer(definition.pre_tokenizer);
  const cutWord = createSubwordModel(definition.model, vocabulary);
  const [splitOriginal, splitNormalized] = [false, true].map((normalized) => {
    const tokens = definition.added_tokens.filter((token) => token.normalized === normalized);
    const spelling = (content: string) => (normalized ? normalize(original(content)).text : content);
    return addedTokenSplitter(new Map(tokens.map((token) => [spelling(token.content), token])));
  });

  function* wordsOf(text: string): Iterable<[word: Aligned, addedId?: number]> {
    // Half a surrogate pair has no bytes in UTF-8.
    for (const section of splitOriginal(original(text.replace(/\p{Cs}/gu, '\uFFFD')))) {
      for (const [part, id] of section[1] === undefined ? splitNormalized(normalize(section[0])) : [section]) {
        if (id !== undefined) yield [part, id];
        else for (const word of splitWords(part)) if (word.text !== '') yield [word];
      }
    }
  }

  return (input, withOffsets) => {
    const tokens: Tokens = { ids: [], offsets: [], wordIds: [] };
    let wordId = 0;
    const isSplit = typeof input !== 'string';
    for (const text of isSplit ? input : [input]) {
      if (text.length > MAX_LENGTH)
        throw new Error(`a text may have ${MAX_LENGTH} characters at most, got ${text.length}`);
      for (const [word, addedId] of wordsOf(text)) {
        const { ids, starts, ends } =
          addedId === undefined ? cutWord(word.text) : { ids: [addedId], starts: [0], ends: [word.text.length] };
        if (tokens.ids.length + ids.length > MAX_LENGTH)
          throw new Error(`a text may have ${MAX_LENGTH} tokens at most`);
        for (let index = 0; index < ids.length; index++) {
          tokens.ids.push(ids[index]);
          if (!withOffsets) continue;
          tokens.offsets.push(word.origin(starts[index], ends[index]));
          tokens.wordIds.push(wordId);
        }
        if (!isSplit) wordId++;
      }
      wordId++;
    }
    return tokens;
  };
}
