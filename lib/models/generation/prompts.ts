// The forms that `generate` takes its prompts in. The result has the same form.

import { Tensor, tensor } from '../../core/index.js';
import { describeValue } from '../../core/options.js';
import { check, count, formatShape, sameShape } from '../../core/rules.js';
import { endTokensOf, OP, tokenOf, type GenerateOptions, type TokenConfig } from './options.js';
import { longest } from './reader.js';

export type Generated = number[] | number[][] | Tensor;

/** One prompt, several, or a tensor of either. */
export class Prompts {
  /** Each prompt as it was given. */
  readonly rows: number[][];
  /** Each prompt without its padding. */
  readonly texts: number[][];
  readonly #given: unknown;
  readonly #isBatch: boolean;

  constructor(
    given: unknown,
    readonly config: TokenConfig,
    readonly options: GenerateOptions,
  ) {
    const values: unknown = given instanceof Tensor ? given.toArray() : given;
    this.#given = given;
    this.#isBatch = Array.isArray(values) && Array.isArray(values[0]);
    this.rows = Array.from(this.#isBatch ? (values as unknown[]) : [values], (prompt) => readPrompt(prompt, config));
    this.texts = options.attentionMask ? this.#unpadded(options.attentionMask) : this.rows;
  }

  /** A text for each prompt, in the form that the prompts had. */
  inSameForm(texts: number[][]): Generated {
    if (!(this.#given instanceof Tensor)) return this.#isBatch ? texts : texts[0];
    const rows = padded(texts, this.config, this.options);
    return tensor(this.#isBatch ? rows : rows[0], { dtype: 'int64', device: this.#given.device });
  }

  #unpadded(mask: Tensor): number[][] {
    const rows = mask.dims === 1 ? mask.unsqueeze(0) : mask;
    if (!this.rows.every(({ length }) => sameShape(rows.shape, [this.rows.length, length]))) {
      throw new Error(`${OP}: attentionMask must have the shape of the prompts, got ${formatShape(mask.shape)}`);
    }
    return (rows.toArray() as unknown[][]).map((isText, row) => {
      if (!isText.some(Boolean)) throw new Error(`${OP}: attentionMask hides all of prompt ${row}`);
      return this.rows[row].filter((_, place) => isText[place]);
    });
  }
}

/** Fills up the texts that ended early with the padding token, or else the end token. */
export function padded(texts: number[][], config: TokenConfig, options: GenerateOptions): number[][] {
  // Some configs say -1 for no padding token.
  const padding = [config.padTokenId, ...endTokensOf(config, options)].find(count.accepts) ?? 0;
  const length = longest(texts);
  return texts.map((text) => text.concat(Array<number>(length - text.length).fill(padding)));
}

export function readPrompt(prompt: unknown, config: TokenConfig): number[] {
  if (!Array.isArray(prompt) || prompt.length === 0) {
    const hint = typeof prompt === 'string' ? '. Pass tokenizer.encode(text)' : '';
    throw new Error(`${OP}: a prompt must be an array of one or more token ids, got ${describeValue(prompt)}${hint}`);
  }
  const anId = tokenOf(config);
  return Array.from(prompt, (id: number) => check(OP, 'each token id', id, anId));
}
