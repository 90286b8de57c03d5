// Matrix products, and the ops that are built on them.

import { asAttentionMask } from '../masks.js';
import { addMethods, ops, type Tensor } from '../tensor.js';
import { asIndex, type Index } from './indexing.js';

export interface AttentionOptions {
  /** Broadcasts to `[..., queries, keys]`. A bool mask says where to attend; a float one is added to the scores. */
  attnMask?: Tensor | null;
  dropoutP?: number;
  /** Query `i` attends to keys 0 to `i`. */
  isCausal?: boolean;
  /** By default 1 / sqrt(features). */
  scale?: number;
  /** Lets groups of query heads share a key and value head. */
  enableGqa?: boolean;
}

export interface RotaryOptions {
  /** The position of the first step. */
  offset?: number;
  base?: number;
  /** Pairs neighbouring features, rather than the first half with the second as Llama does. */
  interleaved?: boolean;
}

/** The matrix product. Leading dims are a batch, and broadcast. */
export function matmul(input: Tensor, other: Tensor): Tensor {
  return ops.matmul(input, other);
}

/** `input` times the transpose of `weight` `[out, in]`, plus `bias`. */
export function linear(input: Tensor, weight: Tensor, bias?: Tensor | null): Tensor {
  return ops.linear(input, weight, bias);
}

/** Einstein summation, such as `einsum('bij,bjk->bik', a, b)`. Up to 8 operands go in the cheapest order. */
export function einsum(equation: string, ...operands: Tensor[] | [readonly Tensor[]]): Tensor {
  return ops.einsum(equation, operands.flat());
}

/** The rows of `weight` that `input` names. The row at `paddingIdx` gets no gradient. */
export function embedding(input: Index, weight: Tensor, options?: { paddingIdx?: number | null }): Tensor {
  const { paddingIdx } = options ?? {};
  return ops.embedding(asIndex('embedding', input, weight), weight, paddingIdx);
}

/** softmax(query keyᵀ · scale) value, on `[..., heads, time, features]`, without storing all the scores. */
export function scaledDotProductAttention(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  options?: AttentionOptions,
): Tensor {
  const { attnMask, dropoutP = 0, isCausal = false, scale, enableGqa = false } = options ?? {};
  return ops.scaledDotProductAttention(
    query,
    key,
    value,
    asAttentionMask(attnMask),
    dropoutP,
    isCausal,
    scale,
    enableGqa,
  );
}

/** Rotary position embedding of `[..., time, features]`. */
export function rotaryEmbedding(input: Tensor, options?: RotaryOptions): Tensor {
  const { offset = 0, base = 10000, interleaved = false } = options ?? {};
  return ops.rotaryEmbedding(input, offset, base, interleaved);
}

abstract class ProductMethods {
  /** The matrix product. Leading dims are a batch, and broadcast. */
  matmul(this: Tensor, other: Tensor): Tensor {
    return ops.matmul(this, other);
  }

  outer(this: Tensor, vec2: Tensor): Tensor {
    return ops.outer(this, vec2);
  }
}

addMethods(ProductMethods);
declare module '../tensor.js' {
  interface Tensor extends ProductMethods {}
}
