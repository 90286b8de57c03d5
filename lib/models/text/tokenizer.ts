// A tokenizer: text to token ids and back, with the results of transformers.

import { Tensor } from '../../core/index.js';
import { check, count, flag, listOf, oneOrEach, optional, readOptions, text as aString } from '../../core/rules.js';
import { checkPath, type FilePath } from '../../io/checks.js';
import { writeFiles } from '../source.js';
import { createChatRenderer, readTemplates, type ChatMessage, type ChatTemplateOptions } from './chat.js';
import { createDetokenizer, TokenStream } from './decoder.js';
import { vocabularyOf } from './definition.js';
import { createEncoder, LENGTH_OPTIONS, textOrWords, type LengthOptions } from './encoder.js';
import type { TokenizerFiles } from './files.js';
import { padder, PADDING_OPTIONS, type PaddingOptions } from './padding.js';
import type { Encoding, Side } from './post-processor.js';
import type { TextOrWords } from './segmenter.js';
import { readSettings } from './settings.js';

export interface EncodeOptions extends LengthOptions {
  /** A second text, such as the passage after a question. */
  textPair?: TextOrWords;
}

export interface EncodeBatchOptions extends LengthOptions, PaddingOptions {
  /** A second text for each text. */
  textPairs?: readonly TextOrWords[];
}

/** Each is int64 `[batch, time]`. */
export interface EncodedBatch {
  inputIds: Tensor;
  attentionMask: Tensor;
  tokenTypeIds: Tensor;
}

/** Turns tokens into text as they come. The pieces are whole characters, and join to what `decode` gives. */
export interface DecodeStream {
  /** The text that these tokens add, which is empty while a character is incomplete. */
  push(ids: number | readonly number[]): string;
  /** What was still held back. */
  end(): string;
}

export interface Tokenizer {
  /** One more than the highest id. */
  readonly vocabSize: number;
  /** The longest input of the model, or Infinity if the tokenizer does not say. */
  readonly modelMaxLength: number;
  readonly paddingSide: Side;
  /** Whether the model tells the texts of a pair apart by `tokenTypeIds`, as BERT does. */
  readonly usesTokenTypeIds: boolean;
  readonly bosTokenId: number | undefined;
  readonly eosTokenId: number | undefined;
  readonly padTokenId: number | undefined;
  readonly unkTokenId: number | undefined;
  readonly maskTokenId: number | undefined;
  /** The ids that `skipSpecialTokens` skips. */
  readonly allSpecialIds: readonly number[];
  /** The text of the default chat template. */
  readonly chatTemplate: string | undefined;

  encode(text: string, options?: EncodeOptions): number[];
  /** Pads with the pad token, or else the end token. A text may be an array of its words. */
  encodeBatch(texts: readonly TextOrWords[], options?: EncodeBatchOptions): EncodedBatch;
  /** Also gives each token's word and characters. For an array of words, offsets count from the start of the word. */
  encodeWithOffsets(text: TextOrWords, options?: EncodeOptions): Encoding;
  /** Covers a long text with windows of `maxLength` tokens, each repeating `stride` tokens of the one before. */
  encodeWindows(text: TextOrWords, options?: EncodeOptions & { stride?: number }): Encoding[];
  /** Ids that stand for no token are skipped. */
  decode(ids: readonly number[] | Tensor, options?: { skipSpecialTokens?: boolean }): string;
  /** With a `prompt`, the pieces continue the prompt's text, so the first keeps its leading space. */
  decodeStream(options?: { skipSpecialTokens?: boolean; prompt?: readonly number[] }): DecodeStream;
  /** The conversation as text. It holds its special tokens, so encode it with `addSpecialTokens: false`. */
  applyChatTemplate(messages: readonly ChatMessage[], options?: ChatTemplateOptions): string;
  tokenToId(token: string): number | undefined;
  idToToken(id: number): string | undefined;
  /** Writes the files that `loadTokenizer` and Python's `AutoTokenizer` load. */
  savePretrained(folder: FilePath): void;
}

const ENCODE_OPTIONS = { ...LENGTH_OPTIONS, textPair: [optional(textOrWords)] } as const;

const origins = new WeakMap<object, TokenizerFiles>();

/** What a tokenizer was made from, or undefined for any other value. */
export const filesOf = (tokenizer: unknown): TokenizerFiles | undefined => origins.get(tokenizer as object);

export function createTokenizer(files: TokenizerFiles): Tokenizer {
  const { definition, config, companions } = files;
  const settings = readSettings(config, definition);
  const vocabulary = vocabularyOf(definition.model);
  const added = new Map(definition.added_tokens.map(({ content, id }) => [content, id]));
  const tokens: string[] = [];
  for (const table of [vocabulary, added]) for (const [token, id] of table) tokens[id] = token;
  const specialIds = new Set(definition.added_tokens.filter((token) => token.special).map((token) => token.id));
  const tokenToId = (token: string) => added.get(token) ?? vocabulary.get(token);
  const namedId = (name: string) => tokenToId(settings.specialTokens[`${name}_token`]);
  const encode = createEncoder(definition, vocabulary, tokens, settings);
  const detokenize = createDetokenizer(definition);
  const templates = readTemplates(files);

  // Many models pad their vocabulary to a round size, and so can draw an id that stands for no token.
  const toTokens = (ids: readonly number[], skipSpecialTokens: boolean) =>
    ids.filter((id) => id in tokens && !(skipSpecialTokens && specialIds.has(id))).map((id) => tokens[id]);

  const tokenizer: Tokenizer = {
    vocabSize: tokens.length,
    modelMaxLength: settings.modelMaxLength,
    paddingSide: settings.paddingSide,
    usesTokenTypeIds: settings.usesTokenTypeIds,
    bosTokenId: namedId('bos'),
    eosTokenId: namedId('eos'),
    padTokenId: namedId('pad'),
    unkTokenId: namedId('unk'),
    maskTokenId: namedId('mask'),
    allSpecialIds: [...specialIds],
    chatTemplate: templates.get('default'),

    encode(text, given) {
      const options = readOptions<EncodeOptions>('encode', given, ENCODE_OPTIONS);
      return encode('encode', check('encode', 'the text', text, aString), options)[0].inputIds;
    },
    encodeBatch(texts, given) {
      const op = 'encodeBatch';
      check(op, 'texts', texts, listOf(textOrWords));
      const schema = {
        ...LENGTH_OPTIONS,
        ...PADDING_OPTIONS,
        textPairs: [optional(listOf(textOrWords, texts.length))],
      } as const;
      const options = readOptions<EncodeBatchOptions>(op, given, schema);
      const { textPairs, paddingSide = settings.paddingSide, maxLength = settings.modelMaxLength } = options;
      const encodings = texts.map((text, row) => encode(op, text, { ...options, textPair: textPairs?.[row] })[0]);
      const rows = encodings.map(({ inputIds }) => inputIds);
      const pad = padder(op, rows, { ...options, paddingSide }, maxLength);
      const [ones, types] = [rows.map((row) => row.map(() => 1)), encodings.map(({ tokenTypeIds }) => tokenTypeIds)];
      return {
        inputIds: pad(rows, namedId('pad') ?? namedId('eos')),
        attentionMask: pad(ones, 0),
        tokenTypeIds: pad(types, 0),
      };
    },
    encodeWithOffsets(text, given) {
      const op = 'encodeWithOffsets';
      return encode(op, text, { ...readOptions<EncodeOptions>(op, given, ENCODE_OPTIONS), withOffsets: true })[0];
    },
    encodeWindows(text, given) {
      const op = 'encodeWindows';
      const options = readOptions<EncodeOptions & { stride?: number }>(op, given, {
        ...ENCODE_OPTIONS,
        stride: [count, 0],
      });
      return encode(op, text, { ...options, withOffsets: true });
    },
    decode(input, options) {
      const { skipSpecialTokens } = readOptions('decode', options, { skipSpecialTokens: [flag, false] });
      const ids = check('decode', 'ids', input instanceof Tensor ? input.toArray() : input, listOf(count));
      return detokenize(toTokens(ids as number[], skipSpecialTokens));
    },
    decodeStream(options) {
      const op = 'decodeStream';
      const { skipSpecialTokens, prompt } = readOptions(op, options, {
        skipSpecialTokens: [flag, false],
        prompt: [listOf(count), []],
      });
      const stream = new TokenStream(detokenize, toTokens(prompt, skipSpecialTokens));
      return {
        push(ids) {
          const given = [check(op, 'ids', ids, oneOrEach(count))].flat();
          return toTokens(given, skipSpecialTokens).reduce((text, token) => text + stream.push(token), '');
        },
        end: () => stream.end(),
      };
    },
    applyChatTemplate: createChatRenderer(templates, settings.specialTokens),
    tokenToId: (token) => tokenToId(check('tokenToId', 'the token', token, aString)),
    idToToken: (id) => tokens[check('idToToken', 'the id', id, count)],
    savePretrained(folder) {
      const op = 'Tokenizer.savePretrained';
      writeFiles(op, checkPath(op, folder), {
        ...companions,
        'tokenizer.json': { ...definition, model: { ...definition.model, scores: undefined } },
        'tokenizer_config.json': config,
      });
    },
  };
  origins.set(tokenizer, files);
  return tokenizer;
}
