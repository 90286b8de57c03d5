// That package's cache for attention.

import * as weft from '../index.js';
import { adopt, type Tensor } from './tensor.js';

/** Keys and values for decoding one token at a time. Each tensor is `[batch, heads, 1, headDim]`. */
export class KvCache {
  #inner: weft.KvCache | undefined;

  constructor(batch: number, heads: number, headDim: number, maxSeq: number, quantized = true) {
    this.#inner = new weft.KvCache(batch, heads, headDim, maxSeq, { quantized });
  }

  append(k: Tensor, v: Tensor): void {
    this.#checked('append', { k, v }).append(k.detach(), v.detach());
  }

  /** Appends `k` and `v`, and attends from `q` to all so far. It records no gradient. */
  decodeStep(q: Tensor, k: Tensor, v: Tensor, scale: number): Tensor {
    const { keys, values } = this.#checked('decodeStep', { q, k, v }).append(k.detach(), v.detach());
    return adopt(weft.scaledDotProductAttention(q.detach(), keys, values, { scale }));
  }

  length(): number {
    return this.#checked('length').length;
  }

  isQuantized(): boolean {
    return this.#checked('isQuantized').quantized;
  }

  reset(): void {
    this.#checked('reset').reset();
  }

  free(): void {
    this.#inner = undefined;
  }

  #checked(method: string, tokens: Record<string, Tensor> = {}): weft.KvCache {
    if (!this.#inner) throw new Error(`KvCache.${method}: needs a live cache, got one that was freed`);
    const needed = [this.#inner.batch, this.#inner.heads, 1, this.#inner.headDim].join(', ');
    for (const [name, token] of Object.entries(tokens)) {
      const got = token instanceof weft.Tensor ? `[${token.shape.join(', ')}]` : typeof token;
      if (got !== `[${needed}]`)
        throw new Error(`KvCache.${method}: ${name} must be one token of shape [${needed}], got ${got}`);
    }
    return this.#inner;
  }
}
