// From one text or a pair to the model's input, within a length.

import { check, either, flag, listOf, oneOf, optional, size, text, type Schema } from '../../core/rules.js';
import { errorIn } from '../../io/checks.js';
import type { Span } from './aligned.js';
import type { Definition } from './definition.js';
import {
  assemble,
  createPostProcessor,
  sliceTokens,
  trimOffsets,
  truncatedLengths,
  type Encoding,
  type Side,
  type TruncationStrategy,
} from './post-processor.js';
import { createSegmenter, type TextOrWords, type Tokens } from './segmenter.js';
import type { Settings } from './settings.js';

export interface LengthOptions {
  /** Adds what the model expects around a text, such as a start token. Default true. */
  addSpecialTokens?: boolean;
  /** The most tokens in a result, special ones included. With `truncation` on, the default is `modelMaxLength`. */
  maxLength?: number;
  /** Which text of a pair gives way. `true` is 'longestFirst', and `false` refuses a longer input. On if `maxLength` is given. */
  truncation?: boolean | TruncationStrategy;
  /** The end that is cut off. Default: the tokenizer's. */
  truncationSide?: Side;
}

export const side = oneOf('left', 'right');
export const textOrWords = either(text, listOf(text));

export const LENGTH_OPTIONS: Schema<LengthOptions> = {
  addSpecialTokens: [flag, true],
  maxLength: [optional(size)],
  truncation: [optional(either(flag, oneOf('longestFirst', 'onlyFirst', 'onlySecond')))],
  truncationSide: [optional(side)],
};

interface Request extends LengthOptions {
  textPair?: TextOrWords;
  withOffsets?: boolean;
  /** If set, what truncation cuts off follows in more windows, each repeating this many tokens of the one before. */
  stride?: number;
}

/** Gives one encoding, or with a `stride` as many as it takes. */
export type Encoder = (op: string, text: TextOrWords, request: Request) => Encoding[];

export function createEncoder(
  definition: Definition,
  vocabulary: Map<string, number>,
  tokens: readonly string[],
  settings: Settings,
): Encoder {
  const segment = createSegmenter(definition, vocabulary);
  const { single, pair, trim } = createPostProcessor(definition.post_processor);

  const strippers = new Set(definition.added_tokens.filter((t) => t.lstrip || t.rstrip).map(({ id }) => id));

  function trimmed(input: TextOrWords, { ids, wordIds, offsets }: Tokens): Tokens {
    if (!trim) return { ids, wordIds, offsets };
    const trimOne = (span: Span, index: number) => {
      const text = typeof input === 'string' ? input : input[wordIds[index]];
      const token = strippers.has(ids[index]) ? text.slice(...span) : tokens[ids[index]];
      // A space that the tokenizer put before the text covers no character.
      return trimOffsets(text, token, span, trim.addPrefixSpace && (index === 0 || span[0] === 0));
    };
    return { ids, wordIds, offsets: offsets.map(trimOne) };
  }

  function encode(texts: TextOrWords[], request: Request): Encoding[] {
    const { addSpecialTokens, truncationSide = settings.truncationSide, withOffsets = false, stride } = request;
    const { truncation = request.maxLength !== undefined || stride !== undefined } = request;
    const { maxLength = truncation ? settings.modelMaxLength : Infinity } = request;
    const slots = (texts.length === 1 ? single : pair).filter((slot) => addSpecialTokens || !('ids' in slot));
    const added = slots.reduce((sum, slot) => sum + ('ids' in slot ? slot.ids.length : 0), 0);
    if (maxLength < added) throw new Error(`maxLength must leave room for ${added} special tokens, got ${maxLength}`);

    const whole = texts.map((text) => segment(text, withOffsets));
    const lengths = whole.map(({ ids }) => ids.length);
    const total = lengths.reduce((sum, length) => sum + length, added);
    if (!truncation && total > maxLength) {
      throw new Error(`truncation is off, so the input must have ${maxLength} tokens at most, got ${total}`);
    }
    const kept = truncatedLengths(
      lengths,
      maxLength - added,
      typeof truncation === 'string' ? truncation : 'longestFirst',
    );
    const [firsts, seconds] = whole.map((text, index) =>
      windows(text, kept[index], truncationSide, stride).map((window) => trimmed(texts[index], window)),
    );
    if (firsts.length > 1 && seconds?.length > 1) {
      throw new Error("only one text of a pair can be cut into windows: set truncation to 'onlyFirst' or 'onlySecond'");
    }
    return firsts.flatMap(
      (first) => seconds?.map((second) => assemble(slots, [first, second])) ?? assemble(slots, [first]),
    );
  }

  return (op, text, request) => {
    const texts = request.textPair === undefined ? [text] : [text, request.textPair];
    for (const each of texts) check(op, 'a text', each, textOrWords);
    try {
      return encode(texts, request);
    } catch (cause) {
      throw errorIn(op, cause);
    }
  };
}

/** The `length` tokens that truncation keeps and, given a stride, the windows that cover the rest. */
function windows(tokens: Tokens, length: number, side: Side, stride: number | undefined): Tokens[] {
  const total = tokens.ids.length;
  if (total <= length) return [tokens];
  if (stride !== undefined && stride >= length) {
    throw new Error(`stride must be less than the ${length} tokens that a window has room for, got ${stride}`);
  }
  const result = [];
  for (let start = 0; ; start += length - (stride ?? 0)) {
    const end = Math.min(start + length, total);
    result.push(side === 'right' ? sliceTokens(tokens, start, end) : sliceTokens(tokens, total - end, total - start));
    if (stride === undefined || end === total) return result;
  }
}
