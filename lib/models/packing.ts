// Skipping the work that nobody reads. All of a block but its attention treats each token alone, so it can run on a
// list of the tokens that matter: no padding, and in the last block only those that the head asks for.

import { scaledDotProductAttention, type Tensor } from '../core/index.js';
import type { KvCache } from '../nn/index.js';
import { placesOf, type Block } from './model.js';

/** Some of a batch's tokens. Their features are the rows of a matrix, or a grid if the set has no gaps. */
export class TokenSet {
  readonly #columns: number | undefined;
  /** Each row's place in the flattened grid, and each place's row. */
  readonly #index: { places: Tensor; rows: Tensor } | undefined;

  private constructor(columns?: number, index?: { places: Tensor; rows: Tensor }) {
    this.#columns = columns;
    this.#index = index;
  }

  static readonly ALL = new TokenSet();
  /** The first token of each text. */
  static readonly FIRST = new TokenSet(1);

  /** The tokens where a `[batch, time]` mask is true. It reads the mask. */
  static where(mask: Tensor): TokenSet {
    const places = placesOf(mask);
    if (places.size === mask.size) return TokenSet.ALL;
    // A gap repeats the row before it. Any would do, since attention hides gaps and `pack` drops them.
    const rows = mask.flatten().to('int64').cumsum(0).sub(1).clamp(0).reshape(mask.shape);
    return new TokenSet(undefined, { places, rows });
  }

  /** From `[batch, time, ...]` to this set's part of it. */
  pack(grid: Tensor): Tensor {
    return this.#index ? grid.flatten(0, 1).indexSelect(0, this.#index.places) : this.crop(grid, 1);
  }

  /** Back to a grid, in which the gaps hold nothing of use. */
  unpack(packed: Tensor): Tensor {
    if (!this.#index) return packed;
    const { rows } = this.#index;
    return packed.indexSelect(0, rows.flatten()).unflatten(0, rows.shape);
  }

  /** Cuts a dim of time to the length of this set's grid. */
  crop(x: Tensor, dim: number): Tensor {
    return this.#columns === undefined ? x : x.narrow(dim, 0, this.#columns);
  }
}

/** What a family says of one block's attention. */
export interface Sight {
  /** Broadcasts to `[batch, heads, time, time]`. True where a query sees a key, or a number to add to their score. */
  mask?: Tensor;
  /** Gives `[batch, heads, time, headDim]` queries or keys their positions. */
  rotate?: (x: Tensor) => Tensor;
  /** The keys and values of earlier tokens, to which the inputs' are added. */
  cache?: KvCache;
}

/** One block's pass: the tokens that come in, those that must go out, and how they see each other. */
export class Pass {
  constructor(
    readonly inputs: TokenSet,
    readonly outputs: TokenSet,
    readonly sight: Sight,
  ) {}

  /** Of features for the inputs, those of the outputs. */
  keep(x: Tensor): Tensor {
    return this.outputs === this.inputs ? x : this.outputs.pack(this.inputs.unpack(x));
  }

  /** Attention from the outputs' queries to the inputs' keys and values. */
  attend(queries: Tensor, keys: Tensor, values: Tensor, heads: number, dropoutP: number): Tensor {
    const { inputs, outputs } = this;
    const { mask, cache, rotate = (x: Tensor) => x } = this.sight;
    const split = (grid: Tensor): Tensor => grid.unflatten(2, [heads, -1]).transpose(1, 2);
    const [q, k, v] = [outputs.unpack(queries), inputs.unpack(keys), inputs.unpack(values)].map(split);
    const attnMask = mask && outputs.crop(mask, -2);
    const seen = cache?.append(rotate(k), v) ?? { keys: rotate(k), values: v };
    const mixed = scaledDotProductAttention(rotate(q), seen.keys, seen.values, { attnMask, dropoutP });
    return outputs.pack(mixed.transpose(1, 2).flatten(2));
  }
}

/** The tokens that a stack of blocks reads, and those among them that it must give. */
export interface Selection {
  inputs: TokenSet;
  outputs: TokenSet;
}

type PackedBlock = Block & { forward(x: Tensor, pass: Pass): Tensor };

export function runBlocks(
  blocks: readonly PackedBlock[],
  embedded: Tensor,
  { inputs, outputs }: Selection,
  sightOf: (layer: number) => Sight = () => ({}),
): Tensor {
  let x = embedded;
  for (const [layer, block] of blocks.entries()) {
    x = block.run(x, new Pass(inputs, layer === blocks.length - 1 ? outputs : inputs, sightOf(layer)));
  }
  return x;
}
