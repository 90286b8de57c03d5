// The requests that share the steps of an encoder-decoder. Their keys and values lie in one batch, where padding on the
// left lines up the ends of their texts. When a request joins or leaves, a new batch is made of the old one's rows.

import { arange, cat, tensor, zeros, type Tensor } from '../../core/index.js';
import type { KvCache } from '../../nn/index.js';
import { withoutPadding, type Attention, type Encoded } from '../attention.js';
import type { Seq2SeqConfig, Seq2SeqModel } from '../seq2seq-model.js';

export type AnySeq2Seq = Seq2SeqModel<Seq2SeqConfig>;

const TIME = 2;
/** How many more tokens a new batch has room for. A long limit on a text then costs nothing until it is used. */
const ROOM = 64;

/** What the decoder keeps of one request. Each pair is keys and values, `[1, heads, time, headDim]`. */
export interface Memory {
  /** Of its own text, for each layer. */
  own: Tensor[][];
  /** Of the encoder's states. */
  across: Map<Attention, Tensor[]>;
}

/** All that a cache holds. */
function contentsOf(layer: KvCache, { dtype, device }: Tensor): Tensor[] {
  const nothing = zeros([layer.batch, layer.heads, 0, layer.headDim], { dtype, device });
  const { keys, values } = layer.append(nothing, nothing);
  return [keys, values];
}

/** Of a single request, which has been read through `cache`. */
export function memoryOf(cache: KvCache[], encoded: Encoded): Memory {
  return { own: cache.map((layer) => contentsOf(layer, encoded.states)), across: encoded.cache! };
}

/** Joins pairs of several lengths into one pair for the batch. */
function stackPairs(pairs: Tensor[][], side: 'left' | 'right'): Tensor[] {
  const longest = Math.max(...pairs.map(([keys]) => keys.shape[TIME]));
  const padded = (x: Tensor): Tensor => {
    const gap = zeros(x.shape.with(TIME, longest - x.shape[TIME]), { dtype: x.dtype, device: x.device });
    return gap.size === 0 ? x : cat(side === 'left' ? [gap, x] : [x, gap], TIME);
  };
  return [0, 1].map((which) => cat(pairs.map((pair) => padded(pair[which]))));
}

export class Seq2SeqBatch {
  readonly #model: AnySeq2Seq;
  readonly #cache: KvCache[];
  readonly #encoded: Encoded;
  /** For each row, how much padding comes before its text, and how long its input is. */
  readonly #padding: number[];
  readonly #inputLengths: number[];

  constructor(model: AnySeq2Seq, rows: Memory[], quantized: boolean | undefined) {
    const lengths = rows.map(({ own }) => own[0][0].shape[TIME]);
    const longest = Math.max(...lengths);
    this.#model = model;
    this.#padding = lengths.map((length) => longest - length);
    this.#cache = model.baseModel.createCache(rows.length, longest + ROOM, { quantized });
    for (const [layer, cache] of this.#cache.entries()) {
      const pairs = rows.map(({ own }) => own[layer]);
      const [keys, values] = stackPairs(pairs, 'left');
      cache.append(keys, values);
    }

    const layers = [...rows[0].across.keys()];
    const pairsOf = (layer: Attention): Tensor[][] => rows.map(({ across }) => across.get(layer)!);
    const cache = new Map(layers.map((layer) => [layer, stackPairs(pairsOf(layer), 'right')]));
    const [keys] = cache.get(layers[0])!;
    this.#inputLengths = pairsOf(layers[0]).map(([own]) => own.shape[TIME]);
    const isPadded = this.#inputLengths.some((length) => length < keys.shape[TIME]);
    const isInput = isPadded ? arange(keys.shape[TIME]).lt(column(this.#inputLengths)) : undefined;
    // With its keys and values cached, cross attention reads no more of the states than the size of the batch.
    this.#encoded = { states: keys, visibility: withoutPadding(isInput), cache };
  }

  get isFull(): boolean {
    return this.#cache[0].length === this.#cache[0].maxLength;
  }

  /** Reads one more token of each row, and gives the `[rows, vocab]` logits of what follows. */
  read(tokens: number[]): Tensor {
    const past = this.#cache[0].length;
    const padding = column(this.#padding);
    const attentionMask = this.#padding.some(Boolean) ? arange(past + 1).ge(padding) : undefined;
    const step = { ids: column(tokens), past, cache: this.#cache, attentionMask, positions: padding.neg().add(past) };
    return this.#model.nextLogits(step, this.#encoded).squeeze(1);
  }

  /** Views of each row, without its padding. */
  memories(): Memory[] {
    const { states, cache } = this.#encoded;
    const held = this.#cache.map((layer) => contentsOf(layer, states));
    return this.#padding.map((padding, row) => {
      const part = (pair: Tensor[], from: number, to: number): Tensor[] =>
        pair.map((x) => x.slice([row, row + 1], null, [from, to]));
      return {
        own: held.map((pair) => part(pair, padding, this.#cache[0].length)),
        across: new Map([...cache!].map(([layer, pair]) => [layer, part(pair, 0, this.#inputLengths[row])])),
      };
    });
  }
}

function column(values: number[]): Tensor {
  return tensor(values, { shape: [values.length, 1], dtype: 'int64' });
}
