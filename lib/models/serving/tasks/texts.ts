// What the tasks that read texts share: the limit on their length, and a batch of them as a model's input.

import type { Tensor } from '../../../core/index.js';
import { count } from '../../../core/rules.js';
import type { AutoClass } from '../../auto.js';
import type { Backbone, ModelInputs, PretrainedModel } from '../../model.js';
import { loadTokenizer } from '../../text/load.js';
import { padder } from '../../text/padding.js';
import type { Encoding } from '../../text/post-processor.js';
import type { Tokenizer } from '../../text/tokenizer.js';
import { loadAdapters } from '../adapters.js';
import type { Row } from '../batcher.js';
import type { Setup } from '../protocol.js';

/** For a model that states no limit. */
const MOST_TOKENS = 8192;
/** No real text has so many. Tokenizing one that does, only to refuse it, would hold up every other call. */
const CHARACTERS_A_TOKEN = 64;
/** The tokens that `checkCharacters` allows for in a text that the model does not read at once: 2^20 characters. */
export const LONG_TEXT = 16_384;

export type TextRow = Row & Encoding;

export async function loadTextModel<Model extends PretrainedModel<object>>(auto: AutoClass<Model>, setup: Setup) {
  const model = await auto.fromPretrained(setup.source, setup.options);
  const tokenizer = await loadTokenizer(setup.source, { revision: setup.options.revision });
  const backbone = (model as Model & { baseModel: Backbone & { contextLength?: number } }).baseModel;
  const stated = Math.min(tokenizer.modelMaxLength, backbone.contextLength ?? Infinity);
  const reader = new TextReader(setup.task, tokenizer, stated === Infinity ? MOST_TOKENS : stated);
  return { model, tokenizer, reader, adapters: await loadAdapters(model, setup.adapters) };
}

export function checkCharacters(op: string, text: string, tokens: number): string {
  const most = tokens * CHARACTERS_A_TOKEN;
  if (text.length <= most) return text;
  throw new Error(`${op}: the text is too long: it may have ${most} characters at most, got ${text.length}`);
}

export class TextReader {
  constructor(
    readonly op: string,
    readonly tokenizer: Tokenizer,
    /** The most tokens in an input. */
    readonly limit: number,
  ) {}

  /** Tokenizes a text or a pair. One that is too long is cut if `truncation` is on, and else refused. */
  read(texts: readonly string[], { truncation }: { truncation?: boolean }): TextRow {
    const [text, textPair] = texts.map((each) => this.#admit(each, truncation));
    const maxLength = truncation ? this.limit : undefined;
    const encoding = this.tokenizer.encodeWithOffsets(text, { textPair, maxLength });
    return { ...encoding, length: this.#fitting(encoding.inputIds).length };
  }

  /** The ids alone, which is quicker. */
  readIds(text: string, { truncation }: { truncation?: boolean }): number[] {
    const maxLength = truncation ? this.limit : undefined;
    return this.#fitting(this.tokenizer.encode(this.#admit(text, truncation), { maxLength }));
  }

  #admit(text: string, truncation: boolean | undefined): string {
    return checkCharacters(this.op, text, truncation ? Math.max(this.limit, LONG_TEXT) : this.limit);
  }

  #fitting(ids: number[]): number[] {
    const { op, limit } = this;
    if (ids.length === 0) throw new Error(`${op}: needs a text of at least one token, got none`);
    if (ids.length <= limit) return ids;
    throw new Error(`${op}: the text is too long: the model reads ${limit} tokens at most, got ${ids.length}`);
  }
}

/** The rows, padded on the right, as `forward` takes them. */
export function batchOf(model: PretrainedModel, tokenizer: Tokenizer, rows: TextRow[]): [Tensor, ModelInputs] {
  const ids = rows.map(({ inputIds }) => inputIds);
  const pad = padder('pipeline', ids, {}, Infinity);
  // Some models find the end of a text by their config's padding token.
  const padding = [model.config.padTokenId, tokenizer.padTokenId, 0].find(count.accepts) as number;
  const ones = ids.map((row) => row.map(() => 1));
  const types = rows.map(({ tokenTypeIds }) => tokenTypeIds);
  const inputs = { attentionMask: pad(ones, 0), tokenTypeIds: tokenizer.usesTokenTypeIds ? pad(types, 0) : undefined };
  return [pad(ids, padding), inputs];
}

/** Each row's own `[length, ...]` part of padded `[batch, time, ...]` values. */
export function unpadded(values: Tensor, rows: readonly Row[]): Tensor[] {
  const onHost = values.to({ device: 'cpu', dtype: 'float32' });
  return rows.map(({ length }, row) => onHost.slice(row, [0, length]));
}
