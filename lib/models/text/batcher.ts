// What the collators share: encoding an example if it is still text, and padding the examples into a batch.

import type { Tensor } from '../../core/index.js';
import {
  check,
  count,
  IGNORED_LABEL,
  listOf,
  optional,
  readOptions,
  record,
  type Rule,
  type Schema,
} from '../../core/rules.js';
import { LENGTH_OPTIONS, textOrWords, type LengthOptions } from './encoder.js';
import { padder, PADDING_OPTIONS, type PaddingOptions } from './padding.js';
import type { TextOrWords } from './segmenter.js';
import type { Tokenizer } from './tokenizer.js';

/** `paddingSide` defaults to 'right' here, which keeps every token at its own position. */
export interface CollatorOptions extends LengthOptions, PaddingOptions {}

/** What a model's `loss` takes. A label of -100 is ignored. */
export type TextBatch = {
  inputIds: Tensor;
  attentionMask: Tensor;
  /** Only for a model that reads them. */
  tokenTypeIds?: Tensor;
  labels: Tensor;
};

/** Makes a batch of examples. Pass it to a `DataLoader` as `collate`. */
export type Collator<Example> = (examples: readonly Example[]) => TextBatch;

/** An example that is encoded already, special tokens included. */
export interface EncodedInput {
  inputIds: readonly number[];
  tokenTypeIds?: readonly number[];
}

export type TextInput = { text: TextOrWords; textPair?: TextOrWords } | EncodedInput;

export const tokenLabel: Rule = {
  needs: `${count.needs}, or -100`,
  accepts: (v) => v === IGNORED_LABEL || count.accepts(v),
};

const aTokenizer: Rule = {
  needs: 'the result of `await loadTokenizer(source)`',
  accepts: (value) => typeof (value as Partial<Tokenizer> | undefined)?.encodeWithOffsets === 'function',
};

export class Batcher<Own> {
  readonly options: CollatorOptions & Own;
  readonly lengthOptions: LengthOptions;
  readonly #op: string;
  readonly #tokenizer: Tokenizer;

  /** `own` has the options of one collator. */
  constructor(op: string, tokenizer: Tokenizer, given: Partial<CollatorOptions & Own> | undefined, own: Schema<Own>) {
    this.#op = op;
    this.#tokenizer = check(op, 'the tokenizer', tokenizer, aTokenizer);
    this.options = readOptions(op, given, { ...LENGTH_OPTIONS, ...PADDING_OPTIONS, ...own } as Schema<
      CollatorOptions & Own
    >);
    const { addSpecialTokens, maxLength, truncation, truncationSide } = this.options;
    this.lengthOptions = { addSpecialTokens, maxLength, truncation, truncationSide };
  }

  /** The most tokens that an example may have. */
  get maxLength(): number {
    return this.options.maxLength ?? (this.options.truncation ? this.#tokenizer.modelMaxLength : Infinity);
  }

  check<Example>(examples: readonly Example[]): readonly Example[] {
    if (Array.isArray(examples) && examples.length === 0) throw new Error(`${this.#op}: needs at least one example`);
    return check(this.#op, 'the examples', examples, listOf(record));
  }

  encode(example: TextInput): EncodedInput {
    if (!('inputIds' in example)) {
      const text = check(this.#op, "an example's text", example.text, textOrWords);
      return this.#tokenizer.encodeWithOffsets(text, { ...this.lengthOptions, textPair: example.textPair });
    }
    const { inputIds, tokenTypeIds } = example;
    check(this.#op, "an example's inputIds", inputIds, listOf(count));
    check(this.#op, "an example's tokenTypeIds", tokenTypeIds, optional(listOf(count, inputIds.length)));
    return { inputIds, tokenTypeIds };
  }

  /** The padded inputs, and a function that pads a label for each token in the same way. */
  pad(
    inputs: readonly EncodedInput[],
  ): [Omit<TextBatch, 'labels'>, (labels: readonly (readonly number[])[]) => Tensor] {
    const { padTokenId, eosTokenId, modelMaxLength, usesTokenTypeIds } = this.#tokenizer;
    const rows = inputs.map(({ inputIds }) => inputIds);
    const tooLong = rows.find((row) => row.length > this.maxLength);
    if (tooLong) {
      throw new Error(`${this.#op}: an example must have ${this.maxLength} tokens at most, got ${tooLong.length}`);
    }
    const pad = padder(this.#op, rows, this.options, this.options.maxLength ?? modelMaxLength);
    const [ones, types] = [rows.map((row) => row.map(() => 1)), inputs.map((input) => input.tokenTypeIds ?? [])];
    const batch = { inputIds: pad(rows, padTokenId ?? eosTokenId), attentionMask: pad(ones, 0) };
    return [
      usesTokenTypeIds ? { ...batch, tokenTypeIds: pad(types, 0) } : batch,
      (labels) => pad(labels, IGNORED_LABEL),
    ];
  }
}
