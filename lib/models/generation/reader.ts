// Feeding texts to any model through a `KvCache`. The prompts are read once; after that, each step reads only the newest tokens.

import { arange, tensor, type Device, type Tensor } from '../../core/index.js';
import type { KvCache } from '../../nn/index.js';

/** A model as generation sees it. */
export interface Predictor {
  /** The most tokens that it reads at once. */
  contextLength: number;
  device: Device;
  createCache(rows: number, maxLength: number, options: { quantized?: boolean }): KvCache[];
  /** Reads `[rows, time]` more ids, and gives the `[rows, 1, vocab]` logits of what follows them. */
  predict(ids: Tensor, inputs: { cache: KvCache[]; attentionMask?: Tensor; positionIds?: Tensor }): Tensor;
}

export function longest(texts: readonly (readonly number[])[]): number {
  return texts.reduce((most, text) => Math.max(most, text.length), 0);
}

/** The most tokens that a cache will have to hold. */
export function roomFor(model: Predictor, prompts: number[][], { maxNewTokens }: { maxNewTokens: number }): number {
  return Math.min(longest(prompts) + maxNewTokens, model.contextLength);
}

export interface TextReader {
  /** The `[rows, vocab]` logits of what follows `texts`: at first the prompts, and then each time one token longer. */
  read(texts: number[][]): Tensor;
  /** Has each row go on from the text of the row that `sources` names, which must have the same prompt. */
  reorder(sources: number[]): void;
}

export type OpenReader = (prompts: number[][]) => TextReader;

export class Reader implements TextReader {
  readonly #model: Predictor;
  readonly #cache: KvCache[];
  readonly #room: number;
  /** How much padding comes before each text, as `[rows, 1]`. Absent if none has any. */
  #padding: Tensor | undefined;

  constructor(model: Predictor, prompts: number[][], settings: { maxNewTokens: number; quantizedCache?: boolean }) {
    this.#model = model;
    this.#room = roomFor(model, prompts, settings);
    this.#cache = model.createCache(prompts.length, this.#room, { quantized: settings.quantizedCache });
  }

  read(texts: number[][]): Tensor {
    const { length } = this.#cache[0];
    if (length === 0) return this.#start(texts, this.#room);
    if (length === this.#room) return this.#start(texts, Math.ceil(this.#room / 2));
    return this.#feed(texts.map((text) => text.slice(-1)));
  }

  reorder(sources: number[]): void {
    if (sources.every((source, row) => source === row)) return;
    const rows = this.#asTensor(sources);
    for (const layer of this.#cache) layer.reorder(rows);
  }

  /** Forgets all, and reads up to `limit` tokens from the end of each text. Padding on the left lines the ends up. */
  #start(texts: number[][], limit: number): Tensor {
    for (const layer of this.#cache) layer.reset();
    const time = Math.min(longest(texts), limit);
    const padding = texts.map((text) => Math.max(time - text.length, 0));
    this.#padding = padding.some(Boolean) ? this.#asTensor(padding).unsqueeze(1) : undefined;
    return this.#feed(texts.map((text, row) => Array<number>(padding[row]).fill(0).concat(text.slice(-time))));
  }

  #feed(ids: number[][]): Tensor {
    const [past, time] = [this.#cache[0].length, ids[0].length];
    // Positions count from each text's first token, so those of its padding are negative.
    const positions = this.#padding && arange(past + time, { device: this.#model.device }).sub(this.#padding);
    const logits = this.#model.predict(this.#asTensor(ids), {
      cache: this.#cache,
      attentionMask: positions?.ge(0),
      positionIds: positions?.narrow(1, past, time).clamp(0),
    });
    return logits.squeeze(1);
  }

  #asTensor(values: number[] | number[][]): Tensor {
    return tensor(values, { dtype: 'int64', device: this.#model.device });
  }
}
