// The keys and values of the tokens seen so far, so that generating a token does not recompute them.
import { keep, ones, zeros } from '../core/index.js';
import type { DType, Index, Tensor } from '../core/index.js';
import { asIndex } from '../core/ops/indexing.js';
import { aTensor, check, count, flag, formatShape, isFloat, readOptions, sameShape, size } from '../core/rules.js';
import { tracing } from '../core/tracing.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, WithDefaults } from './parameter.js';

export interface KvCacheOptions extends LayerOptions {
  /** Stores 8 bits a value, with a float32 scale for each token of each head. */
  quantized?: boolean;
}

const TIME = 2;
const FIXED_CACHE =
  'Its shapes change with each token. Compile the parts around it, or scatter into a tensor of fixed size at a position that is a tensor';

/** Room for `[batch, heads, maxLength, headDim]` values. */
interface Store {
  write(start: number, values: Tensor): void;
  read(length: number, dtype: DType): Tensor;
  reorder(length: number, rows: Index): void;
}

function plainStore(shape: number[], { device, dtype }: LayerOptions): Store {
  const data = keep(zeros(shape, { device, dtype }));
  return {
    write: (start, values) => data.narrow(TIME, start, values.shape[TIME]).copy_(values),
    read: (length, as) => data.narrow(TIME, 0, length).to(as),
    reorder(length, rows) {
      const held = data.narrow(TIME, 0, length);
      held.copy_(held.indexSelect(0, rows));
    },
  };
}

/** Each token's largest magnitude maps to ±127. There is no int8 dtype, so the levels are stored plus 128. */
function quantizedStore(shape: number[], { device }: LayerOptions): Store {
  const levels = plainStore(shape, { device, dtype: 'uint8' });
  const scales = plainStore([...shape.slice(0, -1), 1], { device, dtype: 'float32' });
  return {
    write(start, values) {
      const exact = values.to('float32');
      // The floor keeps a token of zeros from dividing by zero.
      const scale = exact.abs().max(-1, true).div(127).clamp(1e-37);
      levels.write(start, exact.div(scale).round().add(128));
      scales.write(start, scale);
    },
    read: (length, as) => levels.read(length, 'uint8').sub(128).mul(scales.read(length, 'float32')).to(as),
    reorder: (length, rows) => [levels, scales].forEach((store) => store.reorder(length, rows)),
  };
}

/** One attention layer's cache, allocated once. It is for inference: use it inside `noGrad`. */
export class KvCache {
  readonly quantized: boolean;
  readonly #keys: Store;
  readonly #values: Store;
  readonly #device: LayerOptions['device'];
  #length = 0;

  constructor(
    readonly batch: number,
    readonly heads: number,
    readonly headDim: number,
    readonly maxLength: number,
    options?: KvCacheOptions,
  ) {
    for (const [name, value] of Object.entries({ batch, heads, headDim, maxLength }))
      check('KvCache', name, value, size);
    const settings = readOptions<WithDefaults<KvCacheOptions>>('KvCache', options, {
      quantized: [flag, false],
      ...LAYER_SCHEMA,
    });
    const makeStore = settings.quantized ? quantizedStore : plainStore;
    this.quantized = settings.quantized;
    this.#device = zeros([], { device: settings.device }).device;
    this.#keys = makeStore([batch, heads, maxLength, headDim], settings);
    this.#values = makeStore([batch, heads, maxLength, headDim], settings);
  }

  /** The number of tokens held. */
  get length(): number {
    tracing.current?.guardField(this, 'length', this.#length);
    return this.#length;
  }

  /**
   * Adds `[batch, heads, time, headDim]` keys and values, and returns all so far, in the dtype that came in.
   * The results may be views of the cache, which appends after a `reset()` overwrite.
   */
  append(keys: Tensor, values: Tensor): { keys: Tensor; values: Tensor } {
    tracing.current?.refuse('KvCache.append', 'grow a cache', FIXED_CACHE);
    const time = check('KvCache.append', 'keys', keys, aTensor).shape[TIME];
    this.#checkTokens('keys', keys, time);
    this.#checkTokens('values', check('KvCache.append', 'values', values, aTensor), time);
    const length = this.#length + time;
    if (length > this.maxLength) {
      throw new Error(`KvCache.append: has room for ${this.maxLength} tokens, got ${time} more after ${this.#length}`);
    }
    this.#keys.write(this.#length, keys);
    this.#values.write(this.#length, values);
    this.#length = length;
    return { keys: this.#keys.read(length, keys.dtype), values: this.#values.read(length, values.dtype) };
  }

  /**
   * The `[queries, length]` mask, true where attention is allowed, for the last `queries` tokens appended.
   * `isCausal` will not do after cached tokens, because it lines the first query up with the first key.
   */
  causalMask(queries: number): Tensor {
    if (check('KvCache.causalMask', 'queries', queries, count) > this.#length) {
      throw new Error(`KvCache.causalMask: holds ${this.#length} tokens, got ${queries} queries. Append them first`);
    }
    return ones([queries, this.#length], { dtype: 'bool', device: this.#device }).tril(this.#length - queries);
  }

  /** Replaces each row of the batch with the one that `rows` names for it, as a beam search needs. */
  reorder(rows: Index): void {
    const given = check('KvCache.reorder', 'rows', asIndex('KvCache.reorder', rows), aTensor);
    if (!sameShape(given.shape, [this.batch])) {
      throw new Error(`KvCache.reorder: rows must have shape [${this.batch}], got ${formatShape(given.shape)}`);
    }
    for (const store of [this.#keys, this.#values]) store.reorder(this.#length, given.to({ device: this.#device }));
  }

  /** Empties the cache and keeps its memory. */
  reset(): void {
    tracing.current?.refuse('KvCache.reset', 'empty a cache', 'Do that before the call');
    this.#length = 0;
  }

  #checkTokens(name: string, tokens: Tensor, time: number): void {
    if (!sameShape(tokens.shape, [this.batch, this.heads, time, this.headDim]) || !isFloat(tokens)) {
      const needs = `floats of shape [${this.batch}, ${this.heads}, ${name === 'keys' ? 'time' : time}, ${this.headDim}]`;
      throw new Error(`KvCache.append: ${name} must be ${needs}, got ${tokens.dtype} ${formatShape(tokens.shape)}`);
    }
    if (tokens.requiresGrad) {
      throw new Error(
        `KvCache.append: the ${name} require a gradient, which a cache cannot carry. Run inside noGrad()`,
      );
    }
  }
}
